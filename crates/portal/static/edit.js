// Saves by Ctrl+S, and asks before a text that is not saved is left.

import { find } from "./portal.js";

const form = find("#file", HTMLFormElement);
let isUnsaved = "unsaved" in form.dataset;

form.addEventListener("input", () => (isUnsaved = true));
form.addEventListener("submit", (event) => (isUnsaved &&= event.defaultPrevented));
addEventListener("beforeunload", (event) => isUnsaved && event.preventDefault());
addEventListener("keydown", (event) => {
  if (event.key !== "s" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  form.requestSubmit();
});
