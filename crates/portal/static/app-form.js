// Applies an app form's rules. The server evaluates the rules after each change. This script touches
// only what the server's reply changes, so that the app's own script can control everything else.

import { find } from "./portal.js";

const CONTEXT = "batch_connect_session_context";

/**
 * @typedef {object} Field
 * @property {string} name
 * @property {string} value
 * @property {boolean} hidden
 * @property {boolean} required
 * @property {number | null} min
 * @property {number | null} max
 * @property {string} label HTML.
 * @property {string} help HTML.
 * @property {boolean[]} offered
 * @property {number | null} chosen
 */

const form = find(`#new_${CONTEXT}`, HTMLFormElement);
const clusterNote = find("#cluster-note", HTMLElement);
/** @type {Map<string, Field>} */
let known = new Map(JSON.parse(form.dataset.fields ?? "[]").map((/** @type {Field} */ field) => [field.name, field]));
let queue = Promise.resolve();
let unanswered = 0;
let isApplying = false;

/** Leaves out passwords and long texts: they do not belong in a URL, and no rule depends on them. */
function currentValues() {
  const values = new URLSearchParams();
  for (const [name, value] of new FormData(form)) {
    const control = form.elements.namedItem(name);
    const isPrivate = control instanceof HTMLTextAreaElement || (control instanceof HTMLInputElement && control.type === "password");
    if (!isPrivate) values.set(name, String(value));
  }
  return values;
}

/**
 * @param {Element} control
 * @param {Field} field
 */
function setValue(control, { value, chosen }) {
  if (control instanceof HTMLSelectElement) control.selectedIndex = chosen ?? -1;
  else if (control instanceof HTMLInputElement && control.type === "checkbox") control.checked = control.value === value;
  else if (control instanceof HTMLInputElement || control instanceof HTMLTextAreaElement) control.value = value;
  else for (const button of control.querySelectorAll("input")) button.checked = button.value === value;
}

/**
 * @param {Field} field
 * @param {Field} before
 * @param {string | null} sent
 * @param {string | null} now
 */
function apply(field, before, sent, now) {
  const control = document.getElementById(`${CONTEXT}_${field.name}`);
  if (!control) return;
  if (field.hidden !== before.hidden) document.getElementById(`${control.id}_wrapper`)?.toggleAttribute("hidden", field.hidden);
  if (field.required !== before.required) control.toggleAttribute("required", field.required);
  for (const limit of /** @type {const} */ (["min", "max"])) {
    if (field[limit] === before[limit]) continue;
    if (field[limit] === null) control.removeAttribute(limit);
    else control.setAttribute(limit, String(field[limit]));
  }
  for (const part of /** @type {const} */ (["label", "help"])) {
    const element = document.getElementById(`${part}-${field.name}`);
    if (element && field[part] !== before[part]) element.innerHTML = field[part];
  }
  control.querySelectorAll("option, label").forEach((choice, index) => {
    if (field.offered[index] === before.offered[index]) return;
    for (const flag of ["hidden", "disabled"]) choice.toggleAttribute(flag, !field.offered[index]);
  });
  // Keep whatever the user has typed since the request was sent.
  if (now !== sent) return;
  if (field.value !== (sent ?? before.value)) {
    setValue(control, field);
    control.dispatchEvent(new Event("change", { bubbles: true }));
  } else if (control instanceof HTMLSelectElement && control.options[control.selectedIndex]?.hidden) {
    setValue(control, field);
  }
}

/**
 * @param {URLSearchParams} values
 * @param {Record<string, string>} change
 */
async function applyRules(values, change) {
  const address = `${form.getAttribute("action")?.replace("/apps/", "/app-rules/")}?${values}&${new URLSearchParams(change)}`;
  const reply = await fetch(address, { headers: { accept: "application/json" } });
  const answer = await reply.json();
  if (!reply.ok) throw new Error(answer.error.message);
  /** @type {Field[]} */
  const fields = answer.fields;
  const now = currentValues();
  isApplying = true;
  for (const field of fields) {
    const name = `${CONTEXT}[${field.name}]`;
    const before = known.get(field.name);
    if (before) apply(field, before, values.get(name), now.get(name));
  }
  isApplying = false;
  known = new Map(fields.map((field) => [field.name, field]));
  clusterNote.textContent = answer.cluster_note;
}

/** @param {() => Promise<void>} request */
function enqueue(request) {
  unanswered += 1;
  form.ariaBusy = "true";
  queue = queue.then(request).catch((error) => {
    clusterNote.textContent = `The form's rules cannot be applied now (${error.message}). They will be checked when you launch.`;
  }).then(() => {
    unanswered -= 1;
    form.ariaBusy = String(unanswered > 0);
  });
}

/** @param {EventTarget | null} control */
function onChange(control) {
  const name = control instanceof Element && control.getAttribute("name")?.match(/\[(.*)\]$/)?.[1];
  if (!name || isApplying) return;
  enqueue(() => applyRules(currentValues(), { changed: name, was: known.get(name)?.value ?? "" }));
}

// A change that an app's script triggers through jQuery reaches only jQuery's own listeners.
const jQuery = Reflect.get(window, "jQuery");
if (jQuery) jQuery(form).on("change", (/** @type {Event} */ { target }) => onChange(target));
else form.addEventListener("change", ({ target }) => onChange(target));

// The Back button restores the values, but not the effects of the rules, so apply the rules again.
addEventListener("pageshow", () => {
  for (const [name, value] of currentValues()) {
    const field = known.get(name.slice(CONTEXT.length + 1, -1));
    if (field && field.value !== value) return enqueue(() => applyRules(currentValues(), {}));
  }
});

form.addEventListener("submit", async (event) => {
  if (unanswered === 0) return;
  event.preventDefault();
  await queue;
  form.requestSubmit();
});
