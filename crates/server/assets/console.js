// Shows the page that the address names, and keeps it current.

import { explain, send, toast } from "./forms.js";
import { morph, parse } from "./morph.js";
import { Refusal, follow, keepToken, request, token } from "./session.js";

const app = /** @type {HTMLElement} */ (document.getElementById("app"));
const root = document.documentElement;
/** What is out of date, of which the first covers the others. */
const stale = { page: false, count: false, draft: false };
let shown = "";
let isFetching = false;
let stream = new AbortController();

/** @returns {string} */
function address() {
  return /^#\/[a-z][^.?]*(\?|$)/.test(location.hash) ? location.hash.slice(1) : "/inbox";
}

/** One request at a time, with pauses in proportion. @param {keyof typeof stale} part */
async function refresh(part) {
  stale[part] = true;
  if (isFetching || !token()) return;
  isFetching = true;
  while (stale.page || stale.count || stale.draft) {
    const [{ page, count, draft }, started] = [{ ...stale }, performance.now()];
    Object.assign(stale, { page: false, count: false, draft: false });
    const follows =
      app.querySelector("[data-follow]") && root.scrollHeight - scrollY - innerHeight < 60;
    try {
      if (page) await showPage();
      if (count && !page) showCount(await (await request("/ui/count")).json());
      if (draft && !page) await showDraft();
    } catch (error) {
      fail(error);
    }
    if (follows && app.querySelector("[data-follow]") && !app.querySelector(".need:hover"))
      scrollTo(0, root.scrollHeight);
    if (shown === address()) await pause(Math.min(2000, 50 + 2 * (performance.now() - started)));
  }
  isFetching = false;
}

async function showPage() {
  const wanted = address();
  const page = parse(await (await request(`/ui${wanted}`)).text());
  if (wanted !== address()) return;
  if (wanted === shown) morph(app, page);
  else enter(wanted, page);
  showCount(Number(app.querySelector("[data-count]")?.textContent));
  showLink(!root.classList.contains("offline"));
}

/** @param {string} wanted @param {DocumentFragment} page */
function enter(wanted, page) {
  const draft = /** @type {HTMLTextAreaElement | null} */ (app.querySelector("#message"));
  if (draft) sessionStorage.setItem(shown.split("?")[0] ?? "", draft.value);
  shown = wanted;
  root.classList.remove("menu-open");
  app.replaceChildren(page);
  const [path = "", query] = wanted.split("?");
  const message = /** @type {HTMLTextAreaElement | null} */ (app.querySelector("#message"));
  if (message) message.value = sessionStorage.getItem(path) ?? "";
  const isTyping = message && matchMedia("(pointer: fine)").matches && !app.querySelector(".need");
  (isTyping ? message : app.querySelector("main"))?.focus({ preventScroll: true });
  const found = document.getElementById(`at-${new URLSearchParams(query).get("at")}`);
  for (let fold = found?.closest("details"); fold; fold = fold.parentElement?.closest("details"))
    fold.open = true;
  found?.setAttribute("data-found", "");
  if (found) found.scrollIntoView();
  else scrollTo(0, app.querySelector("[data-follow]") ? root.scrollHeight : 0);
}

async function showDraft() {
  const draft = document.getElementById("draft");
  if (!draft) return;
  const response = await request(
    `/ui/runs/${draft.dataset.run}/draft?messages=${draft.dataset.messages}`,
  );
  morph(draft, parse(await response.text()));
}

/** @param {number} count */
function showCount(count) {
  for (const badge of app.querySelectorAll("[data-count]")) {
    Object.assign(badge, { hidden: !count, textContent: count });
  }
  document.title = `${count ? `(${count}) ` : ""}${app.querySelector("main")?.dataset.title} · Sentinel`;
}

/** Nothing can be approved on a page that may be out of date. @param {boolean} isUp */
function showLink(isUp) {
  root.classList.toggle("offline", !isUp);
  for (const fields of app.querySelectorAll(".need fieldset")) {
    fields.toggleAttribute("disabled", !isUp || fields.closest(".settled") !== null);
  }
}

/** @param {unknown} [error] */
function showLogin(error) {
  keepToken(null);
  stream.abort();
  shown = "";
  document.title = "Log in · Sentinel";
  app.replaceChildren(
    /** @type {HTMLTemplateElement} */ (document.getElementById("login")).content.cloneNode(true),
  );
  if (error) app.querySelector("output")?.append(explain(error));
}

/** @param {unknown} error */
function fail(error) {
  const status = error instanceof Refusal ? error.status : 0;
  if (status === 401) return showLogin(error);
  if (status === 0 || status >= 502) return showLink(false);
  toast(explain(error));
  if (address() !== "/inbox" && address() !== shown) location.replace(`#${shown || "/inbox"}`);
}

/** @param {number} milliseconds @returns {Promise<void>} */
function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** @param {string} event @param {{ run_id?: string, text?: string }} data */
function hear(event, { run_id: run, text = "" }) {
  if (event === "ready") showLink(true);
  if (event !== "text")
    return void refresh(!shown || app.querySelector("[data-live]") ? "page" : "count");
  if (run === "") app.querySelector("[data-progress]")?.replaceChildren(text);
  if (run === document.getElementById("draft")?.dataset.run) void refresh("draft");
}

/** A browser has six connections for each host, so a tab that is out of sight only asks for the count. */
async function listen() {
  for (let beat = 0; ; beat += 1) {
    if (token() && document.hidden && beat % 10 === 0) void refresh("count");
    if (token() && !document.hidden) {
      stream = new AbortController();
      await follow(stream, hear).catch((error) => error instanceof Refusal && fail(error));
      showLink(false);
    }
    await Promise.race([
      pause(1000),
      new Promise((resolve) => (document.onvisibilitychange = resolve)),
    ]);
  }
}

/** @returns {boolean} */
function mayLeave() {
  if (app.querySelector("[data-unsaved]") && !confirm("Leave without saving your changes?"))
    return false;
  app.querySelectorAll("[data-unsaved]").forEach((it) => it.removeAttribute("data-unsaved"));
  return true;
}

/** The code leaves the address first, so that it stays out of the history. */
async function navigate() {
  if (address() !== shown && !mayLeave()) return history.replaceState(null, "", `#${shown}`);
  const code = /^#login=([\w-]+)$/.exec(location.hash)?.[1];
  if (code) {
    history.replaceState(null, "", "#/inbox");
    try {
      keepToken((await (await request("/api/login", { method: "POST" }, code)).json()).token);
    } catch (error) {
      if (!token()) return showLogin(error);
    }
  }
  if (token()) await refresh("page");
  else showLogin();
}

/** @param {HTMLFormElement} form */
async function submit(form) {
  const fields = /** @type {[string, string][]} */ ([...new FormData(form)]);
  if (form.dataset.go) {
    location.hash = `${form.dataset.go}?${new URLSearchParams(fields)}`;
  } else if (form.hasAttribute("data-login")) {
    keepToken(fields[0]?.[1].trim() ?? "");
    await navigate();
  } else if ((await send(form)) && !form.dataset.api?.startsWith("GET")) {
    await refresh("page");
  }
}

/** @param {KeyboardEvent} event */
function press(event) {
  const { key, target } = event;
  if (
    !(target instanceof HTMLElement) ||
    event.isComposing ||
    event.ctrlKey ||
    event.metaKey ||
    event.altKey
  )
    return;
  const card = /** @type {HTMLElement | null} */ (target.closest(".need"));
  if (key === "Escape") return card?.focus();
  if (key === "Enter" && target.matches(".approve input")) return event.preventDefault();
  if (key === "Enter" && !event.shiftKey && target.matches("[data-enter-sends]")) {
    event.preventDefault();
    return target.closest("form")?.requestSubmit();
  }
  if (target.matches("input:not([type=radio]), textarea, select")) return;
  if (key === "j" || key === "k") {
    const cards = /** @type {HTMLElement[]} */ ([...app.querySelectorAll(".need")]);
    if (key === "k") cards.reverse();
    const next = cards
      .slice(card ? cards.indexOf(card) + 1 : 0)
      .find((it) => !it.matches(".settled"));
    next?.focus();
    next?.scrollIntoView({ block: "nearest" });
  } else if ((key === "a" || key === "d") && !event.repeat) {
    event.preventDefault();
    const control = /** @type {HTMLElement | null | undefined} */ (
      card?.querySelector(`[data-key=${key}]`)
    );
    if (control instanceof HTMLButtonElement) control.click();
    else control?.focus();
  }
}

/** @param {MouseEvent} event */
function click({ target }) {
  if (!(target instanceof Element)) return;
  if (target.closest("[data-submit]")) target.closest("form")?.requestSubmit();
  if (target.closest("[data-menu]")) root.classList.toggle("menu-open");
  if (target.closest("nav a")) root.classList.remove("menu-open");
  if (target.closest("a")?.getAttribute("href") === `#${shown}` && mayLeave()) {
    shown = "";
    void refresh("page");
  }
  if (target.closest("[data-logout]"))
    void request("/api/logout", { method: "POST" }).then(() => showLogin(), fail);
  if (target.closest("[data-theme-switch]")) {
    const isDark = root.dataset.theme
      ? root.dataset.theme === "dark"
      : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.setItem("theme", (root.dataset.theme = isDark ? "light" : "dark"));
  }
}

root.dataset.theme = localStorage.getItem("theme") ?? "";
addEventListener("hashchange", () => void navigate());
addEventListener("keydown", press);
addEventListener("click", click);
addEventListener("input", ({ target }) => {
  if (target instanceof Element) target.closest("[data-edit]")?.setAttribute("data-unsaved", "");
});
addEventListener("beforeunload", (event) => {
  if (app.querySelector("[data-unsaved]")) event.preventDefault();
});
// The event of a form within another form's output does not bubble.
addEventListener(
  "submit",
  (event) => {
    event.preventDefault();
    if (event.target instanceof HTMLFormElement) void submit(event.target);
  },
  { capture: true },
);
document.addEventListener("visibilitychange", () => document.hidden && stream.abort());
await navigate();
void listen();
