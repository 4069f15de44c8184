// Talks to `sentinel api` through OpenAI's own SDK. Arguments: its folder, the URL and two tokens.

import assert from "node:assert/strict";
import { createRequire } from "node:module";

const [sdks, url, operator, narrow] = process.argv.slice(2);
const { OpenAI } = createRequire(`${sdks}/`)("openai");
const [client, limited] = [operator, narrow].map(
  (apiKey) => new OpenAI({ apiKey, baseURL: `${url}/v1` }),
);
const user = (content) => ({ role: "user", content });

assert.deepEqual(
  (await client.models.list()).data.map((it) => it.id),
  ["main", "helper"],
);
const messages = [{ role: "system", content: "Be brief." }, user([{ type: "text", text: "Who?" }])];
const whole = await client.chat.completions.create({ model: "helper", messages, temperature: 0 });
assert.equal(whole.choices[0].message.content, "I am helper.");
assert.ok(whole.usage.total_tokens > 0);
const stream = client.chat.completions.stream({ model: "main", messages: [user("Who?")] });
assert.equal(await stream.finalContent(), "Looking.\n\nI am main.");

await assert.rejects(
  client.chat.completions.create({ model: "nobody", messages }),
  OpenAI.NotFoundError,
);
await assert.rejects(
  client.chat.completions.create({ model: "main", messages: [user("fail")] }),
  /has failed/,
);
assert.deepEqual(
  (await limited.models.list()).data.map((it) => it.id),
  ["ask"],
);
await assert.rejects(
  limited.chat.completions.create({ model: "main", messages }),
  OpenAI.NotFoundError,
);
const own = await limited.chat.completions.create({ model: "ask", messages });
assert.equal(own.choices[0].message.content, "I am helper.");
