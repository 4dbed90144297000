// Answers where and when a job would run, while its form is filled in.

const TYPING_MS = 500;

const form = document.querySelector("form#job");
const answer = document.getElementById("prospects");
let timer = 0;
let request = new AbortController();

async function ask() {
  if (!(form instanceof HTMLFormElement) || !answer) return;
  request.abort();
  const { signal } = (request = new AbortController());
  const body = new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)]));
  try {
    const reply = await fetch("/submit/prospects", { method: "POST", body, signal });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    const fresh = page.getElementById("prospects")?.childNodes;
    answer.replaceChildren(...(fresh ?? [`The portal cannot say: ${page.querySelector("h1")?.textContent}.`]));
  } catch {
    if (!signal.aborted) answer.textContent = "The portal cannot be reached.";
  }
}

form?.addEventListener("input", () => {
  clearTimeout(timer);
  timer = setTimeout(ask, TYPING_MS);
});
// It is the form's first button, so Enter in a field checks, and does not submit.
document.getElementById("check")?.addEventListener("click", (event) => {
  event.preventDefault();
  ask();
});
ask();
