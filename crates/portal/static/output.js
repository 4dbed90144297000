// Appends a job's output to the page as the job writes it.

import { follow } from "./portal.js";

const MAX_CHARACTERS = 500_000;

/** @param {HTMLElement} section */
function watch(section) {
  const output = section.querySelector("pre");
  const cut = section.querySelector("[data-part=cut]");
  const errorNote = section.querySelector("[data-part=read-error]");
  if (!output || !cut || !errorNote) return;
  let offset = Number(section.dataset.offset);
  let hasEnded = false;
  output.scrollTop = output.scrollHeight;

  /** @param {{text: string, start: number, end: number, read_error: string?, is_last: boolean}} tail */
  const append = (tail) => {
    const isAtEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 40;
    if (tail.start !== offset) {
      output.replaceChildren();
      cut.toggleAttribute("hidden", tail.start === 0);
    }
    if (tail.text) output.append(tail.text);
    if (tail.text && output.textContent.length > MAX_CHARACTERS) {
      output.textContent = output.textContent.slice(-MAX_CHARACTERS / 2);
      cut.removeAttribute("hidden");
    }
    if (isAtEnd) output.scrollTop = output.scrollHeight;
    errorNote.textContent = tail.read_error;
    offset = tail.end;
    hasEnded = tail.is_last;
    return !hasEnded;
  };
  const start = () => follow(() => `${section.dataset.output}&offset=${offset}`, append);
  // An ended job can be requeued. Its Cancel button then reappears, which is the sign to follow it again.
  document.addEventListener("refreshed", () => {
    if (hasEnded && document.getElementById("order-cancel")) {
      hasEnded = false;
      start();
    }
  });
  start();
}

for (const section of document.querySelectorAll("[data-output]")) {
  if (section instanceof HTMLElement) watch(section);
}
