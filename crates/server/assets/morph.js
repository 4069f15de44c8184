// Brings the page up to date in place, so that drafts, focus, scroll and open folds all stay.

import { request } from "./session.js";

const ARMING = 500;
/** When a card last came or went. A click that was aimed at what stood there before must not count. */
let shifted = -ARMING;

new MutationObserver((changes) => {
  const nodes = changes.flatMap((it) => [...it.addedNodes, ...it.removedNodes]);
  if (nodes.some((it) => it instanceof Element && it.matches(".need, :has(.need)")))
    shifted = performance.now();
}).observe(document.body, { childList: true, subtree: true });

/** @param {string} html Rendered by the server, which escapes every value. @returns {DocumentFragment} */
export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  for (const time of template.content.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    time.title = date.toLocaleString();
    if (time.hasAttribute("data-clock")) time.textContent = date.toLocaleTimeString();
  }
  return template.content;
}

/** @param {Element} element @returns {boolean} */
export function isArmed(element) {
  return !element.closest(".need") || performance.now() - shifted >= ARMING;
}

/** @param {Element} old @param {ParentNode} next */
export function morph(old, next) {
  if (old.hasAttribute("data-keep")) return;
  if (old.hasAttribute("data-steady")) return steady(old, next);
  const wanted = new Set([...next.childNodes].map(key));
  const known = new Map();
  for (const child of Array.from(old.childNodes)) {
    if (key(child) && !wanted.has(key(child))) child.remove();
    else if (key(child)) known.set(key(child), child);
  }
  let place = old.firstChild;
  for (const child of Array.from(next.childNodes)) {
    const isLike = place && !key(place) && place.nodeName === child.nodeName;
    const match = key(child) ? known.get(key(child)) : isLike && place;
    known.delete(key(child));
    if (!match) {
      old.insertBefore(child, place);
      continue;
    }
    // What stands before a keyed match is stale. Moving the match would cost it its focus.
    while (place && place !== match && !key(place)) place = drop(place);
    if (place === match) place = match.nextSibling;
    else old.insertBefore(match, place);
    update(match, child);
  }
  while (place) place = drop(place);
}

/** A form is the same form only while it calls the same route. @param {Node} node @returns {string} */
function key(node) {
  if (!(node instanceof Element)) return "";
  if (node.matches("[data-edit]")) return node.getAttribute("data-api") ?? "";
  const isFixed = node.matches("form:not(.composer)");
  const form = isFixed ? `${node.getAttribute("data-api")}${node.getAttribute("data-fixed")}` : "";
  return node.getAttribute("id") ?? form;
}

/** @param {ChildNode} node @returns {ChildNode | null} */
function drop(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

/** @param {Node} old @param {Node} next */
function update(old, next) {
  if (old.isEqualNode(next)) return;
  if (!(old instanceof Element && next instanceof Element)) {
    old.nodeValue = next.nodeValue;
    return;
  }
  // An editor's text and the digest of what it replaces must only ever change together.
  if (old.hasAttribute("data-edit")) {
    if (!old.hasAttribute("data-unsaved")) old.replaceWith(next);
    return;
  }
  for (const name of old.getAttributeNames()) {
    const isOurs = ["open", "aria-busy", "data-found"].includes(name);
    if (!isOurs && !next.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  morph(old, next);
}

/**
 * No card moves: a new one goes to the end, and one that was answered stays, saying by whom.
 * @param {Element} old @param {ParentNode} next
 */
function steady(old, next) {
  const waiting = new Map([...next.children].map((card) => [card.id, card]));
  for (const card of old.children) {
    const now = waiting.get(card.id);
    waiting.delete(card.id);
    if (now) update(card, now);
    else if (!card.classList.contains("settled")) void settle(card);
  }
  for (const card of waiting.values()) old.append(card);
}

/** @param {Element} card */
async function settle(card) {
  card.classList.add("settled");
  const fate = Object.assign(document.createElement("p"), { className: "fate" });
  if (card.contains(document.activeElement) && card instanceof HTMLElement)
    card.focus({ preventScroll: true });
  card.querySelector(":scope > footer")?.append(fate);
  const response = await request(`/ui/fate/${encodeURIComponent(card.id)}`).catch(() => null);
  fate.append(parse((await response?.text()) ?? "This no longer waits"));
}
