// Saves on Ctrl+S, and warns before the user leaves the page with unsaved changes.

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
