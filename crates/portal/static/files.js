// Uploads with their progress, and by drag and drop. The form works without this.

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
    request.onerror = () => reject(new Error("It broke off. Try again; a folder has to be packed first."));
    request.onabort = () => reject(signal.reason);
    signal.onabort = () => request.abort();
    request.send(file);
  });
}

/**
 * Asked first, so that a large file is not sent only to be refused.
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
  const [name, , said] = row.children;
  const [bar, cancel] = [find("progress", HTMLProgressElement, row), find("button", HTMLElement, row)];
  const stop = new AbortController();
  name.textContent = file.name;
  bar.ariaLabel = `Upload of ${file.name}`;
  cancel.onclick = () => stop.abort(new Error("Cancelled."));
  list.append(row);
  waiting += 1;
  queue = queue.then(async () => {
    try {
      await put(file, await mayReplace(file), bar, stop.signal);
      said.textContent = "Uploaded.";
    } catch (error) {
      allArrived = false;
      row.classList.add("failed");
      said.textContent = error instanceof Error ? error.message : String(error);
    }
    bar.remove();
    cancel.remove();
    if (--waiting === 0) finish();
  });
}

async function finish() {
  if (allArrived) return location.assign(done);
  // The causes stay on the page, and the list is brought up to date under them.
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

/** @param {boolean} is */
const dropping = (is) => document.body.classList.toggle("dropping", is);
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
