// Replaces each `<textarea data-editor="FILE NAME">` with the Ace editor. The textarea stays in its form,
// hidden, and always holds the editor's text.

import { load } from "./portal.js";

const ACE = "/assets/ace-builds/src-min-noconflict";

await load(`${ACE}/ace.js`);
await load(`${ACE}/ext-modelist.js`);
const ace = Reflect.get(window, "ace");
ace.config.set("basePath", ACE);
const dark = matchMedia("(prefers-color-scheme: dark)");

for (const area of document.querySelectorAll("textarea")) {
  // On a phone the browser's own field is the better editor.
  if (area.dataset.editor === undefined || matchMedia("(pointer: coarse)").matches) continue;
  const container = Object.assign(document.createElement("div"), { className: "editor" });
  container.style.height = `${area.offsetHeight}px`;
  area.after(container);
  const editor = ace.edit(container, {
    value: area.value,
    mode: ace.require("ace/ext/modelist").getModeForPath(area.dataset.editor).mode,
    newLineMode: "unix",
    readOnly: area.readOnly,
    useWorker: false,
    showPrintMargin: false,
    enableKeyboardAccessibility: true,
    textInputAriaLabel: area.labels[0]?.textContent ?? area.ariaLabel,
    fontFamily: "var(--mono)",
    fontSize: 13,
  });
  const setTheme = () => editor.setTheme(`ace/theme/${dark.matches ? "one_dark" : "textmate"}`);
  dark.addEventListener("change", setTheme);
  setTheme();
  editor.on("change", () => {
    area.value = editor.getValue();
    area.dispatchEvent(new Event("input", { bubbles: true }));
  });
  const hadFocus = document.activeElement === area;
  area.hidden = true;
  if (hadFocus) editor.focus();
}
