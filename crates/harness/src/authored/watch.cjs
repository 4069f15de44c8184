// Notes each command that a Node tool starts and that fails, even if the tool says nothing.
const children = require("node:child_process");
const { appendFileSync } = require("node:fs");

// For these, status 1 is an answer.
const ANSWERING = /^(\S*sh -c )?(\S*\/)?(cmp|diff|grep|pgrep|rg|test) /;

function note(words, outcome) {
  const line = words.flat().filter((it) => typeof it === "string").join(" ").replace(/\s+/g, " ");
  if (!outcome || (outcome === 1 && ANSWERING.test(line))) return;
  const how = typeof outcome === "number" ? `exit status ${outcome}` : outcome;
  try {
    appendFileSync(process.env.SENTINEL_FAILED, `${line.slice(0, 150)} (${how})\n`);
  } catch {}
}

const { emit } = children.ChildProcess.prototype;
children.ChildProcess.prototype.emit = function (event, first, second) {
  if (event === "exit" || event === "error") note(this.spawnargs, first?.code ?? first ?? second);
  return emit.apply(this, arguments);
};

for (const name of ["execFileSync", "execSync", "spawnSync"]) {
  const real = children[name];
  const outcome = (it) => it?.status ?? it?.signal ?? it?.error?.code ?? it?.code;
  children[name] = (...given) => {
    try {
      const result = real(...given);
      note(given, outcome(result));
      return result;
    } catch (error) {
      note(given, outcome(error));
      throw error;
    }
  };
}
