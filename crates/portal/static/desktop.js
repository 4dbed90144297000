// Shows a job's desktop, through noVNC.

import { find } from "./portal.js";

const NOVNC = "/assets/@novnc/novnc/core/rfb.js";

const screen = find("#screen", HTMLElement);
const status = find("#status", HTMLElement);
const clipboard = find("#clipboard", HTMLInputElement);
const { socket, password } = screen.dataset;

status.textContent = "Connecting…";
const { default: Rfb } = await import(NOVNC);
const address = `${location.origin.replace("http", "ws")}${socket}`;
const desktop = Object.assign(new Rfb(screen, address, { credentials: { password } }), {
  resizeSession: true,
  scaleViewport: true,
});
let closeMessage = "The connection has closed. The card says whether the job has ended.";

desktop.addEventListener("connect", () => {
  status.textContent = "Connected";
  desktop.focus();
});
desktop.addEventListener("securityfailure", () => (closeMessage = "The desktop has refused its password."));
desktop.addEventListener("disconnect", () => {
  status.textContent = closeMessage;
  find("#again", HTMLElement).hidden = false;
});
desktop.addEventListener("clipboard", (/** @type {CustomEvent} */ { detail }) => (clipboard.value = detail.text));
clipboard.addEventListener("input", () => desktop.clipboardPasteFrom(clipboard.value));
find("#full-screen", HTMLElement).addEventListener("click", () => screen.requestFullscreen());
