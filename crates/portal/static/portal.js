// The script that every page loads, with helpers for the other scripts. Pages also work without it.

const today = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const otherDay = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/**
 * Returns an element that the page's template always has, and throws if it is missing.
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
 * Shows each `<time>` in the viewer's time zone.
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
 * Loads one of the browser libraries that is not an ES module.
 * @param {string} source
 * @returns {Promise<unknown>}
 */
export function load(source) {
  return new Promise((onload, onerror) => {
    document.head.append(Object.assign(document.createElement("script"), { src: source, onload, onerror }));
  });
}

/**
 * Follows server-sent events only while the page is visible, because a browser allows few connections to a host.
 * @param {() => string} address
 * @param {(data: any) => boolean} onData Returns false to stop following.
 * @param {(isBroken: boolean) => void} onConnectionState
 */
export function follow(address, onData, onConnectionState = () => {}) {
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
      onConnectionState(false);
      if (!onData(JSON.parse(event.data))) {
        source?.close();
        document.removeEventListener("visibilitychange", connect);
      }
    };
    // EventSource's own retry would reuse the old URL, and gives up after an error response.
    source.onerror = () => {
      source?.close();
      failures += 1;
      onConnectionState(failures > 1);
      retry = setTimeout(connect, Math.min(failures, 10) * 1000);
    };
  };
  document.addEventListener("visibilitychange", connect);
  connect();
}

/**
 * Returns why sending the form now would lose its text, or an empty string if sending is safe.
 * @param {HTMLFormElement} form
 * @returns {Promise<string>}
 */
async function reasonNotToSend(form) {
  const reply = await fetch(form.action, { headers: { accept: "application/json" } }).catch(() => null);
  if (!reply) return "The portal cannot be reached. Try again in a while.";
  if (reply.status === 401) return "You are signed out. Sign in again in another tab, and come back.";
  return reply.headers.get("content-type")?.includes("json") ? "The portal is busy. Try again in a while." : "";
}

for (const form of document.querySelectorAll("form")) {
  if (!("checkConnection" in form.dataset)) continue;
  let isCleared = false;
  form.addEventListener("submit", async (event) => {
    if (isCleared) return;
    event.preventDefault();
    const why = await reasonNotToSend(form);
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

// A `data-zoned` date and time is typed in the viewer's time zone, which the server does not know.
document.addEventListener("formdata", (event) => {
  if (!(event.target instanceof HTMLFormElement)) return;
  for (const input of event.target.querySelectorAll("input")) {
    if (!("zoned" in input.dataset) || !input.value) continue;
    const time = new Date(input.value);
    if (!Number.isNaN(time.getTime())) event.formData.set(input.name, time.toISOString());
  }
});
