// The terminal. Binary WebSocket messages carry its bytes, and text messages carry JSON control messages.

import { find } from "./portal.js";

const libraries = ["addon-fit/lib/addon-fit", "xterm/lib/xterm"].map((name) => import(`/assets/@xterm/${name}.mjs`));
const [{ FitAddon }, { Terminal }] = await Promise.all(libraries);

// The output is paused while this many bytes are waiting to be drawn, so that Ctrl-C takes effect quickly.
const MAX_BACKLOG_BYTES = 256 << 10;
const MESSAGE_BYTES = 64 << 10;
/** @type {Record<string, string>} */
const KEYS = { escape: "\x1b", tab: "\t", interrupt: "\x03" };
/** @type {Record<string, string>} */
const ARROWS = { up: "A", down: "B", right: "C", left: "D" };

const screen = find("#terminal", HTMLElement);
const status = find("#terminal-status", HTMLElement);
const again = find("#terminal-again", HTMLElement);
const reader = find("#terminal-reader", HTMLInputElement);

const terminal = new Terminal({
  cursorBlink: !matchMedia("(prefers-reduced-motion)").matches,
  fontFamily: getComputedStyle(screen).fontFamily,
  fontSize: innerWidth < 600 ? 12 : 14,
  // With a smaller line height, some fonts lose their underscores.
  lineHeight: 1.15,
  minimumContrastRatio: 4.5,
  scrollback: 10000,
  theme: { background: getComputedStyle(find(".terminal-frame", HTMLElement)).backgroundColor, foreground: "#e6e9ef" },
});
const fit = new FitAddon();
terminal.loadAddon(fit);
terminal.open(screen);
fit.fit();
new ResizeObserver(() => fit.fit()).observe(screen);

/** @type {WebSocket} */
let socket;
/** @param {string | Uint8Array<ArrayBuffer>} message */
const send = (message) => socket.readyState === WebSocket.OPEN && socket.send(message);
const size = () => ({ rows: terminal.rows, columns: terminal.cols });

/** @param {Uint8Array<ArrayBuffer>} bytes */
function type(bytes) {
  if (socket.readyState === WebSocket.CONNECTING) {
    return socket.addEventListener("open", () => type(bytes));
  }
  for (let at = 0; at < bytes.length; at += MESSAGE_BYTES) {
    send(bytes.subarray(at, at + MESSAGE_BYTES));
  }
}

/**
 * @param {string} state
 * @param {string} message
 */
function showStatus(state, message) {
  status.dataset.state = state;
  status.textContent = message;
}

function connect() {
  const url = new URL(`/shell/socket${location.search}`, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  Object.entries(size()).forEach(([name, value]) => url.searchParams.set(name, value));
  let end = { succeeded: false, message: "The connection was lost." };
  let waiting = 0;
  let paused = false;
  /** @param {number} bytes */
  const pace = (bytes) => {
    waiting += bytes;
    if (paused ? waiting < MAX_BACKLOG_BYTES / 4 : waiting > MAX_BACKLOG_BYTES) {
      paused = !paused;
      send(JSON.stringify({ paused }));
    }
  };

  again.hidden = true;
  showStatus("waiting", "Connecting…");
  socket = new WebSocket(url);
  socket.binaryType = "arraybuffer";
  socket.onopen = () => send(JSON.stringify(size()));
  socket.onmessage = ({ data }) => {
    if (typeof data === "string") {
      end = JSON.parse(data);
      return;
    }
    if (status.dataset.state !== "open") showStatus("open", "Connected");
    pace(data.byteLength);
    terminal.write(new Uint8Array(data), () => pace(-data.byteLength));
  };
  socket.onclose = () => {
    showStatus(end.succeeded ? "ended" : "failed", end.message);
    again.hidden = false;
  };
  terminal.focus();
}

terminal.onData((/** @type {string} */ text) => type(new TextEncoder().encode(text)));
terminal.onBinary((/** @type {string} */ text) => type(Uint8Array.from(text, (character) => character.charCodeAt(0))));
terminal.onResize(() => send(JSON.stringify(size())));
// The shell uses Tab, so Shift+Tab is left to the browser as the way out of the terminal.
terminal.attachCustomKeyEventHandler((/** @type {KeyboardEvent} */ event) => !(event.key === "Tab" && event.shiftKey));

again.addEventListener("click", () => {
  terminal.reset();
  connect();
});
reader.addEventListener("change", () => (terminal.options.screenReaderMode = reader.checked));
for (const button of document.querySelectorAll("[data-key]")) {
  button.addEventListener("click", () => {
    const key = button.getAttribute("data-key") ?? "";
    const lead = terminal.modes.applicationCursorKeysMode ? "\x1bO" : "\x1b[";
    terminal.input(KEYS[key] ?? lead + ARROWS[key]);
    terminal.focus();
  });
}

connect();
