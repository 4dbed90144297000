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

/**
 * Why the portal would turn a form away without showing its text again, if it would.
 * @param {HTMLFormElement} form
 * @returns {Promise<string>}
 */
async function hindrance(form) {
  const reply = await fetch(form.action, { headers: { accept: "application/json" } }).catch(() => null);
  if (!reply) return "The portal cannot be reached. Try again in a while.";
  if (reply.status === 401) return "You are signed out. Sign in again in another tab, and come back.";
  return reply.headers.get("content-type")?.includes("json") ? "The portal is busy. Try again in a while." : "";
}

for (const form of document.querySelectorAll("form")) {
  if (!("precious" in form.dataset)) continue;
  let isCleared = false;
  form.addEventListener("submit", async (event) => {
    if (isCleared) return;
    event.preventDefault();
    const why = await hindrance(form);
    const banner = find("#offline", HTMLElement);
    banner.textContent = why && `Nothing was sent, and your text is still here. ${why}`;
    if (why) return banner.scrollIntoView({ block: "center" });
    isCleared = true;
    form.requestSubmit(event.submitter);
    isCleared = false;
  });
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
