// Adds progress bars and drag and drop to uploads. The upload form also works without this script.

import { find, localize } from "./portal.js";

const form = find("#upload", HTMLFormElement);
const list = find("#uploads", HTMLElement);
const chooser = find("[name=file]", HTMLInputElement, form);
const { folder, cluster = "", done = "" } = form.dataset;
let queue = Promise.resolve();
let waiting = 0;
let allArrived = true;

/**
 * The path is not put through URLSearchParams, which would mangle one that is not UTF-8.
 * @param {string} page
 * @param {File} file
 */
function address(page, file, more = "") {
  return `/files/${page}?path=${folder}/${encodeURIComponent(file.name)}&cluster=${encodeURIComponent(cluster)}${more}`;
}

/**
 * @param {File} file
 * @param {boolean} replace
 * @param {HTMLProgressElement} bar
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
function put(file, replace, bar, signal) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const request = new XMLHttpRequest();
    request.open("PUT", address("upload", file, `&replace=${replace}`));
    request.setRequestHeader("Accept", "application/json");
    request.responseType = "json";
    request.upload.onprogress = ({ loaded, total }) => (bar.value = loaded / (total || 1));
    request.onload = () => {
      const { message = `the portal answered ${request.status}`, hint } = request.response?.error ?? {};
      request.status === 204 ? resolve() : reject(new Error(hint ? `${message}; ${hint}` : message));
    };
    request.onerror = () => reject(new Error("The upload was interrupted. Try again. To upload a folder, pack it into an archive first."));
    request.onabort = () => reject(signal.reason);
    signal.onabort = () => request.abort();
    request.send(file);
  });
}

/**
 * Asks before the upload starts, so that a large file is not sent only to be refused.
 * @param {File} file
 */
async function mayReplace(file) {
  if (find("[name=replace]", HTMLInputElement, form).checked) return true;
  if (!(await fetch(address("download", file), { method: "HEAD" })).ok) return false;
  if (confirm(`${file.name} is already in this folder. Replace it?`)) return true;
  throw new Error("Skipped, since that name is taken.");
}

/** @param {File} file */
function add(file) {
  const row = document.importNode(find("*", HTMLElement, find("#upload-row", HTMLTemplateElement).content), true);
  const [name, , status] = row.children;
  const bar = find("progress", HTMLProgressElement, row);
  const cancel = find("button", HTMLElement, row);
  const stop = new AbortController();
  name.textContent = file.name;
  bar.ariaLabel = `Upload of ${file.name}`;
  cancel.onclick = () => stop.abort(new Error("Cancelled."));
  list.append(row);
  waiting += 1;
  queue = queue.then(async () => {
    try {
      await put(file, await mayReplace(file), bar, stop.signal);
      status.textContent = "Uploaded.";
    } catch (error) {
      allArrived = false;
      row.classList.add("failed");
      status.textContent = error instanceof Error ? error.message : String(error);
    }
    bar.remove();
    cancel.remove();
    if (--waiting === 0) finish();
  });
}

async function finish() {
  if (allArrived) return location.assign(done);
  // Keep the error messages on the page, and refresh only the list of files below them.
  const page = await (await fetch(done)).text();
  const entries = new DOMParser().parseFromString(page, "text/html").querySelector("#entries");
  if (entries) document.querySelector("#entries")?.replaceWith(entries);
  localize(document);
}

find("[type=submit]", HTMLElement, form).hidden = true;
find("#drop-hint", HTMLElement).hidden = false;
chooser.addEventListener("change", () => {
  [...(chooser.files ?? [])].forEach(add);
  chooser.value = "";
  form.closest("details")?.removeAttribute("open");
});

/** @param {boolean} isDropping */
const dropping = (isDropping) => document.body.classList.toggle("dropping", isDropping);
document.addEventListener("dragover", (event) => {
  if (!event.dataTransfer?.types.includes("Files")) return;
  event.preventDefault();
  dropping(true);
});
document.addEventListener("dragleave", (event) => event.relatedTarget || dropping(false));
document.addEventListener("drop", (event) => {
  if (!event.dataTransfer?.files.length) return;
  event.preventDefault();
  dropping(false);
  [...event.dataTransfer.files].forEach(add);
});
addEventListener("beforeunload", (event) => waiting > 0 && event.preventDefault());
