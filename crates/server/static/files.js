// Uploads with their progress, and by drag and drop. The form works without this.

import { localize } from "./portal.js";

const form = document.querySelector("#upload");
const list = document.querySelector("#uploads");
const folder = form.dataset.folder;
let queue = Promise.resolve();
let waiting = 0;
let allArrived = true;

// The path is not put through URLSearchParams, which would mangle one that is not UTF-8.
function address(page, file, more = "") {
  const cluster = encodeURIComponent(form.dataset.cluster);
  return `/files/${page}?path=${folder}/${encodeURIComponent(file.name)}&cluster=${cluster}${more}`;
}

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

// Asked first, so that a large file is not sent only to be refused.
async function mayReplace(file) {
  if (form.elements.replace.checked) return true;
  if (!(await fetch(address("download", file), { method: "HEAD" })).ok) return false;
  if (confirm(`${file.name} is already in this folder. Replace it?`)) return true;
  throw new Error("Skipped, since that name is taken.");
}

function add(file) {
  const row = document.querySelector("#upload-row").content.firstElementChild.cloneNode(true);
  const [name, bar, said, cancel] = row.children;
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
      said.textContent = error.message;
    }
    bar.remove();
    cancel.remove();
    if (--waiting === 0) finish();
  });
}

async function finish() {
  if (allArrived) return location.assign(form.dataset.done);
  // The causes stay on the page, and the list is brought up to date under them.
  const page = await (await fetch(form.dataset.done)).text();
  const entries = new DOMParser().parseFromString(page, "text/html").querySelector("#entries");
  if (entries) document.querySelector("#entries").replaceWith(entries);
  localize(document);
}

form.querySelector("[type=submit]").hidden = true;
document.querySelector("#drop-hint").hidden = false;
form.elements.file.addEventListener("change", ({ target }) => {
  [...target.files].forEach(add);
  target.value = "";
  form.closest("details").open = false;
});

const dropping = (is) => document.body.classList.toggle("dropping", is);
document.addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  dropping(true);
});
document.addEventListener("dragleave", (event) => event.relatedTarget || dropping(false));
document.addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  dropping(false);
  [...event.dataTransfer.files].forEach(add);
});
addEventListener("beforeunload", (event) => waiting > 0 && event.preventDefault());
