// Calls Muzzle's listener through each provider's official SDK, whole and streamed, and prints what
// each SDK made of the reply. Arguments: the folder that holds the SDKs, the URL, the key, a prompt.
import { createRequire } from "node:module";

const [folder, url, apiKey, prompt] = process.argv.slice(2);
const require = createRequire(`${folder}/`);
const anthropic = new (require("@anthropic-ai/sdk").Anthropic)({
  baseURL: url,
  apiKey,
  maxRetries: 0,
});
const openai = new (require("openai").OpenAI)({ baseURL: `${url}/v1`, apiKey, maxRetries: 0 });
const gemini = new (require("@google/genai").GoogleGenAI)({
  apiKey,
  httpOptions: { baseUrl: url },
});
const ollama = new (require("ollama").Ollama)({
  host: url,
  headers: { Authorization: `Bearer ${apiKey}` },
});

const model = "scripted";
const messages = [{ role: "user", content: prompt }];
const all = async (stream) => {
  const chunks = [];
  for await (const chunk of await stream) chunks.push(chunk);
  return chunks;
};

const ofAnthropic = ({ content: [text, call] }) => [text.text, call.name, call.input];
const ofChat = ({ choices: [{ message }] }) => {
  const call = message.tool_calls[0].function;
  return [message.content, call.name, JSON.parse(call.arguments)];
};
const ofResponse = ({ output: [text, call] }) => [
  text.content[0].text,
  call.name,
  JSON.parse(call.arguments),
];
const ofGemini = (chunks) => {
  const parts = chunks.flatMap((chunk) => chunk.candidates[0].content.parts);
  const call = parts.at(-1).functionCall;
  return [parts.map((part) => part.text ?? "").join(""), call.name, call.args];
};
const ofOllama = (chunks) => {
  const call = chunks.at(-1).message.tool_calls[0].function;
  return [chunks.map((chunk) => chunk.message.content).join(""), call.name, call.arguments];
};

const ways = {
  anthropic: async () =>
    ofAnthropic(await anthropic.messages.create({ model, messages, max_tokens: 9 })),
  "anthropic stream": async () =>
    ofAnthropic(await anthropic.messages.stream({ model, messages, max_tokens: 9 }).finalMessage()),
  chat: async () => ofChat(await openai.chat.completions.create({ model, messages })),
  "chat stream": async () =>
    ofChat(await openai.chat.completions.stream({ model, messages }).finalChatCompletion()),
  responses: async () => ofResponse(await openai.responses.create({ model, input: prompt })),
  "responses stream": async () => {
    const stream = openai.responses.stream({ model, input: prompt });
    const events = await all(stream);
    const joined = (type) =>
      events.map((event) => (event.type === type ? event.delta : "")).join("");
    const [, name] = ofResponse(await stream.finalResponse());
    return [
      joined("response.output_text.delta"),
      name,
      JSON.parse(joined("response.function_call_arguments.delta")),
    ];
  },
  gemini: async () => ofGemini([await gemini.models.generateContent({ model, contents: prompt })]),
  "gemini stream": async () =>
    ofGemini(await all(gemini.models.generateContentStream({ model, contents: prompt }))),
  ollama: async () => ofOllama([await ollama.chat({ model, messages })]),
  "ollama stream": async () => ofOllama(await all(ollama.chat({ model, messages, stream: true }))),
};

const results = {};
for (const [name, call] of Object.entries(ways)) {
  results[name] = await call().catch((error) => String(error.message));
}
console.log(JSON.stringify(results));
