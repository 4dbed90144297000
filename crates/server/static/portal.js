// What every page has. Each works without it.

const today = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const otherDay = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/**
 * An element that the page's template always has.
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} kind
 * @param {ParentNode} root
 * @returns {T}
 */
export function find(selector, kind, root = document) {
  const found = root.querySelector(selector);
  if (found instanceof kind) return found;
  throw new Error(`The page has no ${selector}`);
}

/**
 * Puts the times in the viewer's zone.
 * @param {ParentNode} root
 */
export function localize(root) {
  for (const element of root.querySelectorAll("time")) {
    const time = new Date(element.dateTime);
    const isToday = time.toDateString() === new Date().toDateString();
    element.textContent = (isToday ? today : otherDay).format(time);
    element.title = time.toString();
  }
}

/**
 * Loads one of the browser libraries that is no module.
 * @param {string} source
 * @returns {Promise<unknown>}
 */
export function load(source) {
  return new Promise((onload, onerror) => {
    document.head.append(Object.assign(document.createElement("script"), { src: source, onload, onerror }));
  });
}

/**
 * Follows server-sent events while the page is in view: a browser allows a host few connections.
 * @param {() => string} address
 * @param {(data: any) => boolean} take Returns whether to go on.
 * @param {(isBroken: boolean) => void} tell
 */
export function follow(address, take, tell = () => {}) {
  /** @type {EventSource | undefined} */
  let source;
  let retry = 0;
  let failures = 0;
  const connect = () => {
    source?.close();
    clearTimeout(retry);
    if (document.hidden) return;
    source = new EventSource(address());
    source.onmessage = (event) => {
      failures = 0;
      tell(false);
      if (!take(JSON.parse(event.data))) {
        source?.close();
        document.removeEventListener("visibilitychange", connect);
      }
    };
    // Its own retry would ask for the old address, and stops at an answer that is an error.
    source.onerror = () => {
      source?.close();
      failures += 1;
      tell(failures > 1);
      retry = setTimeout(connect, Math.min(failures, 10) * 1000);
    };
  };
  document.addEventListener("visibilitychange", connect);
  connect();
}

localize(document);

document.addEventListener("change", ({ target }) => {
  if (target instanceof HTMLInputElement && target.dataset.ticks) {
    for (const box of target.form?.querySelectorAll("input") ?? []) {
      if (box.name === target.dataset.ticks) box.checked = target.checked;
    }
  }
});

if ("assets" in document.documentElement.dataset && document.querySelector("[data-editor]")) {
  import("./editor.js");
}
