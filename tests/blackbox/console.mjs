// A person's way through the console. Every page on it must pass axe, fit a phone and log no error.

import assert from "node:assert/strict";
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";

const setting = JSON.parse(process.argv[2]);
const require = createRequire(`${setting.libraries}/`);
const axe = readFileSync(require.resolve("axe-core/axe.min.js"), "utf8");
const sentinel = (...words) => spawnSync(setting.sentinel, words, { encoding: "utf8" });

let server;
process.on("exit", () => server.kill());
async function serve(port) {
  server = spawn(setting.sentinel, ["web", "--port", port], {
    stdio: ["ignore", "pipe", "ignore"],
  });
  let printed = "";
  while (!/#login=\S+\n/.test(printed)) printed += await once(server.stdout, "data");
  return new URL(/http\S+#login=\S+/.exec(printed)[0]);
}

const link = await serve("0");
const browser = await require("playwright-core").chromium.launch({
  executablePath: setting.chromium,
  args: [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ],
});
const context = await browser.newContext({ viewport: { width: 1280, height: 860 } });
context.setDefaultTimeout(40_000);
const faults = [];
let isDown = false;
context.on("console", (it) => it.type() === "error" && !isDown && faults.push(it.text()));
context.on("weberror", (it) => faults.push(String(it.error())));
context.on("request", (it) => new URL(it.url()).origin !== link.origin && faults.push(it.url()));
let agrees = true;
context.on("dialog", (it) => {
  if (it.type() !== "confirm") return faults.push(`${it.type()}: ${it.message()}`);
  return agrees ? it.accept() : it.dismiss();
});
const page = await context.newPage();
process.on("uncaughtException", async (error) => {
  console.error(error, faults, await page.innerText("body"));
  process.exit(1);
});

const see = (text, where = page) => where.getByText(text).first().waitFor();
const button = (name, where = page) => where.getByRole("button", { name, exact: true });
const card = (text, where = page) => where.locator(".need", { hasText: text });
const json = (...words) => JSON.parse(sentinel(...words, "--json").stdout);
/** No card takes an answer for half a second after one has come or gone. */
const armed = (it) => it.waitFor().then(() => page.waitForTimeout(600));

async function go(path, where = page) {
  await where.evaluate(() => document.querySelector("main")?.remove());
  const address = `${link.origin}/#/${path}`;
  await (where.url() === address ? where.reload() : where.goto(address));
  await where.locator("main h1").waitFor();
}

async function inspect(name) {
  await page.evaluate(`window.axe || (() => {${axe}})()`);
  for (const [width, height, colorScheme] of [
    [390, 800, "dark"],
    [1280, 860, "light"],
  ]) {
    await page.setViewportSize({ width, height });
    await page.emulateMedia({ colorScheme });
    const { violations } = await page.evaluate("axe.run({ resultTypes: ['violations'] })");
    const serious = violations.filter((it) => ["serious", "critical"].includes(it.impact));
    faults.push(...serious.map((it) => `${name} at ${width}: ${it.id} in ${it.nodes[0].html}`));
    if (await page.evaluate("document.documentElement.scrollWidth > innerWidth"))
      faults.push(`${name} overflows ${width}`);
    if (setting.screenshots)
      await page.screenshot({ path: `${setting.screenshots}/${name}-${width}.png` });
  }
  assert.equal(await page.getByText("This page cannot be shown").count(), 0, name);
}

async function start(task, scope = "naomi") {
  await go("chat");
  await page.getByLabel("Agent or team").selectOption(scope);
  await page.getByLabel("Message").fill(task);
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: task, level: 1 }).waitFor();
  return new URL(page.url()).hash.slice(2);
}

async function create(drawer, fill) {
  await go("agents");
  const form = page.locator("details", { hasText: drawer });
  await form.getByText(drawer).click();
  await fill(form);
  await button("Create", form).click();
  await page.getByRole("link", { name: "Edit its file" }).waitFor();
}

// The first start.
await page.goto(link.origin);
await see("Log in to Sentinel");
await inspect("login");
await page.goto(link.href);
await see("Choose a model");
assert.ok(!page.url().includes("login"));
await inspect("setup");
await page.getByLabel("OpenAI or compatible").check();
await page.getByLabel(/^Model/).fill("scripted");
await page.getByLabel("Address").fill(setting.model);
await button("Check it and go on").click();
await see("No chats yet");
await inspect("chat");

// A reply shows as Markdown while it is still arriving, and what a model writes stays text.
await start("What can you do?");
await page.locator("#draft strong", { hasText: "read" }).waitFor();
await fetch(setting.release);
await page.locator(".prose li code", { hasText: "tests" }).waitFor();
await button("Send").waitFor();
assert.equal(await page.locator(".prose").count(), 1);
await page.getByLabel("Message").fill("And?");
await button("Send").click();
await see("an image, not loaded");
assert.equal(await page.locator("main img").count(), 0);

// A team's run asks twice, and a write appears as a diff.
for (const name of ["tester", "writer"])
  await create("New agent", (form) => form.getByLabel("Name", { exact: true }).fill(name));
await create("New team", async (form) => {
  await form.getByLabel("Name").fill("release");
  for (const name of ["main", "tester", "writer"])
    await form.getByRole("checkbox", { name }).check();
});
const edit = await start("Make fetch back off between retries");
await card("+    raise Unreachable(url)").waitFor();
await see("2 routine reads");
await inspect("run-waiting");
const team = await start("Prepare the release", "team:release");
await go("inbox");
await page.waitForFunction(() => document.title.startsWith("(3) "));
await go("runs");
await go("inbox");
await see("main › tester");
await inspect("inbox");

// Enter approves nothing. An answer moves no card, and a second tab sees who gave it.
const other = await context.newPage();
await go("inbox", other);
await page.bringToFront();
const places = () => page.locator(".need").evaluateAll((all) => all.map((it) => it.offsetTop));
const before = await places();
await page.keyboard.press("j");
await page.keyboard.press("Enter");
await card("client.py").getByLabel("Once").press("Enter");
assert.equal(json("approvals").length, 3);
await armed(card("client.py"));
await page.keyboard.press("a");
await see(/approved by browser-/, card("client.py"));
await see(/approved by browser-/, card("client.py", other));
assert.deepEqual(await places(), before);
await other.close();
await card("curl").getByLabel("Always").check();
await see("until you revoke it", card("curl"));
await button("Approve", card("curl")).click();
await page.getByLabel("Your answer").fill("No");
await page.keyboard.press("Enter");
await page.waitForFunction(() => document.title === "Needs you · Sentinel");

await go(team);
await see(/main reports:.*offline/s);
await inspect("run-team");
await page.getByRole("link", { name: "Timeline" }).click();
await page.locator(".timeline").waitFor();
await inspect("timeline");
await page.getByRole("link", { name: "tester Run the test suite" }).click();
await page.getByRole("link", { name: "1 blocked host" }).click();
await button("Allow for tester").click();
await see("Allowed from its next turn on");
assert.match(sentinel("agent", "show", "tester").stdout, /pypi\.example/);
await inspect("confinement");
await go("agents/tester");
await button("Revoke").click();
await see("Revoked from its next turn on");
assert.doesNotMatch(sentinel("agent", "show", "tester").stdout, /pypi\.example/);

// Padding is counted, and a second click does not approve the card that moves up.
await start("Split the work", "team:release");
await armed(card("echo start").nth(1));
assert.equal(
  await page.locator(".need .command").first().textContent(),
  "echo start\n200 blank lines\necho middle 900 blanks end\n",
);
await see("202 lines");
await page.evaluate(() => {
  const watcher = new MutationObserver(() => {
    const left = document.querySelectorAll(".need [data-key=a]");
    if (left.length !== 1) return;
    watcher.disconnect();
    setTimeout(() => left[0].click());
  });
  watcher.observe(document.body, { childList: true, subtree: true });
});
await button("Approve").first().click();
await see("nothing was sent");
assert.equal(json("approvals").length, 1);
await armed(card("echo start"));
await button("Approve").click();
await see("main reports");

// A form saves over nothing that changed since it was loaded, and keeps what was typed.
async function conflict(field, text) {
  await field.fill(text);
  isDown = true;
  await button("Save").click();
  await see("has changed since it was loaded");
  isDown = false;
  assert.equal(await field.inputValue(), text);
}
const soul = page.getByLabel("Soul");
await go("agents/writer");
sentinel("agent", "update", "writer", "--description", "Theirs");
await soul.fill("Mine");
await button("Save").click();
await page.locator("[name=description][value=Theirs]").waitFor();
assert.match(sentinel("agent", "show", "writer").stdout, /Mine/);
sentinel("agent", "update", "writer", "--soul", "Newer");
await conflict(soul, "Mine again");
agrees = false;
await Promise.all([page.waitForEvent("dialog"), page.getByRole("link", { name: "Trail" }).click()]);
await page.waitForURL(/agents\/writer/);
assert.equal(await soul.inputValue(), "Mine again");
agrees = true;
const source = page.locator("textarea.source");
await page.getByRole("link", { name: "Edit its file" }).click();
await source.waitFor();
sentinel("agent", "update", "writer", "--soul", "Newest");
await conflict(source, "soul: Mine\n");
assert.match(sentinel("agent", "show", "writer").stdout, /Newest/);
await go("config");
const configuration = await source.inputValue();
for (const steps of [70, 71]) {
  await source.fill(`${configuration}max_steps: ${steps}\n`);
  await button("Save").click();
  await page
    .locator("form[data-edit]:not([data-unsaved])", { hasText: `max_steps: ${steps}` })
    .waitFor();
}
sentinel("config", "set", "max_steps", "72");
await conflict(source, configuration);
assert.equal(sentinel("config", "get", "max_steps").stdout, "72\n");

// An MCP server is added, read and trusted.
await go("tools");
const adding = page.locator("details", { hasText: "New MCP server" });
await adding.getByText("New MCP server").click();
await adding.getByLabel("Name", { exact: true }).fill("fix");
await adding
  .getByLabel("Command")
  .fill(`python3\n-c\nexec(bytes.fromhex("${readFileSync("../server/main.py", "hex")}"))`);
await adding.getByLabel("Its environment").fill("MODE=a=b");
await adding.getByLabel("Hosts that").fill("api.example");
await button("Add", adding).click();
await button("Start it and review its tools").click();
await button("Show these definitions to models").click();
await see("mcp__fix__echo");
assert.match(
  readFileSync(`${setting.workspace}/../mcp/fix/server.yaml`, "utf8"),
  /a=b.*api\.example/s,
);
await go("guardrails");
assert.equal(await page.getByLabel("mcp__fix__echo").inputValue(), "needs_approval");

// The keys answer a connection that waits.
const asking = spawn(
  setting.sentinel,
  ["exec", "--ask-hosts", "--", "curl", "-sf", "http://waiting.example/"],
  { stdio: "ignore" },
);
const refused = once(asking, "exit");
await go("inbox");
await armed(card("waiting.example"));
await card("waiting.example").press("d");
assert.deepEqual(await refused, [22, null]);
assert.match(sentinel("audit", "log", "--trail", "harness").stdout, /revoke waiting\.example/);

await go(edit);
await see("main reports");
await page.locator("summary", { hasText: "write_file" }).click();
const [receipt] = await Promise.all([
  page.waitForEvent("download"),
  button("Receipt", page.locator(".use[open]")).click(),
]);
assert.equal(sentinel("audit", "verify", "--proof", await receipt.path()).status, 0);
await go(`${edit}?view=changes`);
await inspect("changes");
await button("Undo all").click();
await see("Restored");
assert.match(readFileSync(`${setting.workspace}/client.py`, "utf8"), /continue/);

// Steering is queued while a command runs, and then delivered.
await start("Wait for the build");
await armed(card("until"));
await button("Approve").click();
await see("waits for run_command");
await page.getByLabel("Message").fill("also check the logs");
await button("Steer").click();
await see("Queued");
writeFileSync(`${setting.workspace}/go`, "");
await see("Delivered");
await see("I heard: also check the logs");

// Offline, nothing can be approved. Afterwards the draft is still there, and so is what was missed.
const hidden = await start("Hide something");
await see("echo safeU+202EU+001B[2KU+00A0<b>tail</b>", card("echo safe"));
await page.getByLabel("Message").fill("a draft");
isDown = true;
server.kill();
await once(server, "exit");
await see("Offline");
assert.ok(await button("Approve").isDisabled());
assert.equal(sentinel("steer", hidden.slice(5), "sent meanwhile").status, 0);
await serve(link.port);
await see("sent meanwhile");
await page.getByText("Offline").waitFor({ state: "hidden" });
isDown = false;
assert.equal(await page.getByLabel("Message").inputValue(), "a draft");
await page.getByLabel("Note to the agent").fill("not like that");
await button("Deny").click();
await see(/main reports:.*not like that/s);

await start("Sleep a while");
await armed(card("sleep 600"));
await button("Approve").click();
await see("waits for run_command");
await button("Stop all").click();
await see("Stopped 1. Every process is gone");

// A branch is sent back once, and then pushed.
sentinel("datasource", "add", "code", "git", "../origin");
sentinel("datasource", "sync");
sentinel("agent", "create", "coder", "--codebase", "code");
sentinel("config", "set", "tools.run_command", "auto");
await start("Branch out", "agent:coder");
await see(/coder reports/);
await go("inbox");
await armed(card("+<b>more</b>"));
await page.waitForFunction(() => document.title.startsWith("(1) "));
await inspect("review");
await page.getByLabel("Comments for the agent").fill("Once more");
await button("Send comments").click();
await armed(card("2 insertions"));
await button("Push", card("2 insertions")).click();
await see(/pushed by browser-/);
assert.match(spawnSync("git", ["-C", "../origin", "branch"]).stdout.toString(), /sentinel\/coder/);

// Every other page.
sentinel("exec", "--", "curl", "-s", "https://crates.example/");
sentinel("cron", "add", "digest", "--schedule", "30 7 * * 1-5", "Summarise yesterday's runs");
sentinel("datasource", "add", "docs", "files", process.cwd());
sentinel("workflow", "create", "notes");
sentinel("memory", "add", "Releases", "They go out on **Tuesdays**.");
const pages = `runs execs agents agents/tester teams/release edit/agents/tester automation cron/digest tools data memory
  memory?note=Releases files file?path=client.py models projects guardrails config access ${edit}?view=events&at=3 trail`;
for (const path of pages.split(/\s+/)) {
  await go(path);
  await inspect(path.replace(/runs\/\w+/, "run").replace(/\W+/g, "-"));
}
await button("Verify every entry").click();
await see("every signature valid");
for (const [list, heading] of [
  ["execs", "Hosts"],
  ["projects", "Policy"],
]) {
  await go(list);
  await page.locator("a.title").first().click();
  await page.getByRole("heading", { name: heading, exact: true }).waitFor();
  await inspect(`${list}-one`);
}
await button("Log out").click();
await see("Log in to Sentinel");
assert.equal(sentinel("token", "list", "--json").stdout.trim(), "[]");

assert.deepEqual(faults, []);
await browser.close();
process.exit();
