// Sends a form to the route that it names. `console/act.rs` writes the attributes read here.

import { isArmed, parse } from "./morph.js";
import { Refusal, request } from "./session.js";

/** @typedef {Record<string, any>} Fields */

/** @param {HTMLFormElement} form @returns {Promise<boolean>} Whether anything was done. */
export async function send(form) {
  const { api = "", confirm, save } = form.dataset;
  if (!isArmed(form)) {
    toast(element("div", "notice warn", "The cards have just changed, so nothing was sent"));
    return false;
  }
  if (form.ariaBusy || (confirm && !window.confirm(confirm))) return false;
  const output = form.querySelector(":scope > output");
  output?.replaceChildren();
  form.ariaBusy = "true";
  try {
    const [method = "", template = ""] = api.split(" ");
    const fields = {
      ...JSON.parse(form.dataset.fixed ?? "{}"),
      ...(form.dataset.edit === "changes" ? changed(form) : read(form)),
    };
    const path = template.replace(/\{(\w+)\}/g, (_, name) =>
      encodeURIComponent(take(fields, name)),
    );
    const response = await request(
      path,
      method === "GET" ? {} : { method, body: encode(form, fields) },
    );
    delete form.dataset.unsaved;
    if (save) download(await response.blob(), save);
    else if (response.headers.get("content-type")?.startsWith("text/html"))
      output?.append(parse(await response.text()));
    else conclude(form, await response.json());
    return true;
  } catch (error) {
    const problem = explain(error);
    if (output && !form.matches(".inline")) output.append(problem);
    else toast(problem);
    return false;
  } finally {
    form.ariaBusy = null;
  }
}

/** @param {unknown} error @returns {HTMLElement} */
export function explain(error) {
  const problem = element("div", "notice bad", "");
  problem.append(quoted("", error instanceof Error ? error.message : String(error)));
  if (error instanceof Refusal && error.remedy) problem.append(quoted("remedy", error.remedy));
  return problem;
}

/** @param {HTMLElement} note */
export function toast(note) {
  document.getElementById("toasts")?.append(note);
  setTimeout(() => note.remove(), note.matches(".bad, .warn") ? 12_000 : 4000);
}

/** @param {string} tag @param {string} className @param {string} textContent @returns {HTMLElement} */
function element(tag, className, textContent) {
  return Object.assign(document.createElement(tag), { className, textContent });
}

/** @param {string} className @param {string} message @returns {HTMLElement} */
function quoted(className, message) {
  const paragraph = element("p", className, "");
  paragraph.append(
    ...message.split("`").map((part, at) => (at % 2 ? element("code", "", part) : part)),
  );
  return paragraph;
}

/** @param {Fields} fields @param {string} name @returns {string} */
function take(fields, name) {
  const value = fields[name];
  delete fields[name];
  return value;
}

/** @param {HTMLFormElement} form @returns {Fields} */
function changed(form) {
  const loaded = /** @type {HTMLFormElement} */ (form.cloneNode(true));
  loaded.reset();
  const before = read(loaded);
  return Object.fromEntries(
    Object.entries(read(form)).filter(
      ([name, value]) => JSON.stringify(value) !== JSON.stringify(before[name]),
    ),
  );
}

/** @param {string} line @returns {string[]} */
function pair(line) {
  const parts = /^(.+?)\s*[=:]\s*(.*)$/.exec(line);
  if (!parts) throw new Error("Each line needs a name, then `=` or `:`, then a value");
  return parts.slice(1);
}

/** @param {HTMLFormElement} form @returns {Fields} */
function read(form) {
  const fields = /** @type {Fields} */ ({});
  for (const control of /** @type {Iterable<HTMLInputElement>} */ (
    form.querySelectorAll(":scope > fieldset [name]")
  )) {
    const { name, value, type, checked, dataset } = control;
    const [outer = "", inner] = name.split(".");
    const [target, key] = inner ? [(fields[outer] ??= {}), inner] : [fields, name];
    const items = value.split(dataset.type === "list" ? "," : "\n").map((it) => it.trim());
    if (dataset.type === "several")
      target[key] = [...(target[key] ?? []), ...(checked ? [value] : [])];
    else if (dataset.type === "list" || dataset.type === "lines")
      target[key] = items.filter(Boolean);
    else if (dataset.type === "pairs")
      target[key] = Object.fromEntries(items.filter(Boolean).map(pair));
    else if (dataset.type === "json") target[key] = JSON.parse(value);
    else if (type === "checkbox") target[key] = checked;
    else if (
      type === "file" ||
      (type === "radio" && !checked) ||
      (type === "password" && !control.checkVisibility())
    )
      continue;
    else if (value || dataset.type === "text") target[key] = value;
  }
  return fields;
}

/** @param {HTMLFormElement} form @param {Fields} fields @returns {BodyInit} */
function encode(form, fields) {
  const files = /** @type {HTMLInputElement | null} */ (form.querySelector("[type=file]"))?.files;
  if (!files) return JSON.stringify(fields);
  const parts = new FormData();
  for (const [name, value] of Object.entries(fields)) parts.append(name, value);
  for (const file of files) parts.append("file", file);
  return parts;
}

/** @param {HTMLFormElement} form @param {Fields} reply */
function conclude(form, reply) {
  const { done, then, show } = form.dataset;
  if (reply.queued === false)
    throw new Error("The run has just ended or asked a question, so this was not sent");
  if (show)
    form
      .querySelector(":scope > output")
      ?.append(
        element("pre", "command", reply[show] ?? "(blocked)"),
        ...(show === "token" ? [copier(reply.token)] : []),
      );
  else if (form.matches(".composer") || !form.dataset.api?.startsWith("PUT")) form.reset();
  if (reply.stopped) toast(stopped(reply.stopped.length, reply.pending.length));
  else if (done) toast(element("div", "notice good", done));
  form.closest("output")?.replaceChildren();
  if (then)
    location.hash = then.replace(/\{(\w+)\}/g, (_, name) => encodeURIComponent(reply[name]));
}

/** @param {string} text @returns {HTMLElement} */
function copier(text) {
  const button = Object.assign(element("button", "", "Copy"), { type: "button" });
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(text);
      toast(element("div", "notice good", "Copied"));
    } catch {
      toast(element("div", "notice bad", "The browser refused. Select the text, and copy it"));
    }
  });
  return button;
}

/** @param {number} gone @param {number} pending @returns {HTMLElement} */
function stopped(gone, pending) {
  if (pending)
    return element("div", "notice bad", `${pending} did not answer, and may still be running`);
  return element(
    "div",
    "notice good",
    gone ? `Stopped ${gone}. Every process is gone` : "Nothing was running",
  );
}

/** @param {Blob} content @param {string} name */
function download(content, name) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
