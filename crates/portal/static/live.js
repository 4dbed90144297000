// Keeps the page's `data-live` parts up to date, and shows a banner while the server cannot be reached.

import { follow, localize } from "./portal.js";

/**
 * Makes `old` look like `fresh` with as few changes as possible, so that focus, ticks and typed text survive.
 * @param {Element} old
 * @param {Element} fresh
 */
function morph(old, fresh) {
  if (fresh.hasAttribute("data-keep")) return;
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  /** @type {(node: Node) => string} */
  const key = (node) => (node instanceof Element ? `${node.nodeName}#${node.getAttribute("id")}` : node.nodeName);
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const child of [...old.childNodes].reverse()) {
    const alike = spare.get(key(child)) ?? [];
    alike.push(child);
    spare.set(key(child), alike);
  }
  const children = [...fresh.childNodes].map((child) => {
    const kept = spare.get(key(child))?.pop();
    if (kept instanceof Element && child instanceof Element) morph(kept, child);
    else if (kept && kept.nodeValue !== child.nodeValue) kept.nodeValue = child.nodeValue;
    return kept ?? child;
  });
  for (const child of [...spare.values()].flat()) child.remove();
  let next = old.firstChild;
  for (const child of children) {
    if (child === next) next = child.nextSibling;
    else old.insertBefore(child, next);
  }
}

/** The app panels whose scripts have run. Scripts from DOMParser never run, so a new panel is inserted again. */
const started = new WeakSet(document.querySelectorAll("[data-keep]"));

function startPanels() {
  for (const panel of document.querySelectorAll("[data-keep]")) {
    if (started.has(panel)) continue;
    started.add(panel);
    panel.replaceChildren(document.createRange().createContextualFragment(panel.innerHTML));
  }
}

/** @param {string} html */
function show(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  localize(page);
  const focused = document.activeElement;
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const old = document.getElementById(fresh.id);
    if (old) morph(old, fresh);
  }
  startPanels();
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
  document.dispatchEvent(new Event("refreshed"));
  return true;
}

let lastHeard = new Date();

/** @param {boolean} isBroken */
function showConnectionState(isBroken) {
  const banner = document.getElementById("offline");
  if (!banner) return;
  if (banner.textContent === "" && isBroken) {
    banner.textContent = `This page has not been updated since ${lastHeard.toLocaleTimeString()}. The portal cannot be reached, or you are signed out. Your jobs are not affected.`;
  } else if (!isBroken) {
    banner.textContent = "";
    lastHeard = new Date();
  }
}

follow(() => `/live?${new URLSearchParams({ page: location.pathname + location.search })}`, show, showConnectionState);
