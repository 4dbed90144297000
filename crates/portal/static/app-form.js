// Makes an app's form follow its rules. The server has those, and is asked after each change.
// Only what its answers change is touched, so that an app's own script can work on the rest.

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
const prospect = find("#prospect", HTMLElement);
/** @type {Map<string, Field>} */
let known = new Map(JSON.parse(form.dataset.fields ?? "[]").map((/** @type {Field} */ field) => [field.name, field]));
let asking = Promise.resolve();
let unanswered = 0;
let isApplying = false;

/** An address is no place for a password or a long text, and no rule depends on one. */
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
  control.querySelectorAll("option, label").forEach((choice, place) => {
    if (field.offered[place] === before.offered[place]) return;
    for (const flag of ["hidden", "disabled"]) choice.toggleAttribute(flag, !field.offered[place]);
  });
  // What was typed since the question stands.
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
async function ask(values, change) {
  const address = `${form.getAttribute("action")?.replace("/apps/", "/app-rules/")}?${values}&${new URLSearchParams(change)}`;
  const reply = await fetch(address, { headers: { accept: "application/json" } });
  const answer = await reply.json();
  if (!reply.ok) throw new Error(answer.error.message);
  /** @type {Field[]} */
  const fields = answer.fields;
  const now = currentValues();
  isApplying = true;
  for (const field of fields) {
    const [name, before] = [`${CONTEXT}[${field.name}]`, known.get(field.name)];
    if (before) apply(field, before, values.get(name), now.get(name));
  }
  isApplying = false;
  known = new Map(fields.map((field) => [field.name, field]));
  prospect.textContent = answer.prospect;
}

/** @param {() => Promise<void>} question */
function inTurn(question) {
  unanswered += 1;
  form.ariaBusy = "true";
  asking = asking.then(question).catch((error) => {
    prospect.textContent = `The form cannot follow its rules now (${error.message}). They are checked at the launch.`;
  }).then(() => {
    unanswered -= 1;
    form.ariaBusy = String(unanswered > 0);
  });
}

/** @param {EventTarget | null} control */
function follow(control) {
  const name = control instanceof Element && control.getAttribute("name")?.match(/\[(.*)\]$/)?.[1];
  if (!name || isApplying) return;
  inTurn(() => ask(currentValues(), { changed: name, was: known.get(name)?.value ?? "" }));
}

// jQuery hears the changes that an app's script makes through it, and the browser does not.
const jQuery = Reflect.get(window, "jQuery");
if (jQuery) jQuery(form).on("change", (/** @type {Event} */ { target }) => follow(target));
else form.addEventListener("change", ({ target }) => follow(target));

// The Back button brings the values back, and not what followed from them.
addEventListener("pageshow", () => {
  for (const [name, value] of currentValues()) {
    const field = known.get(name.slice(CONTEXT.length + 1, -1));
    if (field && field.value !== value) return inTurn(() => ask(currentValues(), {}));
  }
});

form.addEventListener("submit", async (event) => {
  if (unanswered === 0) return;
  event.preventDefault();
  await asking;
  form.requestSubmit();
});
