// Shows where and when the job would run, while the user fills in the form.

const TYPING_MS = 500;

const form = document.querySelector("form#job");
const answer = document.getElementById("estimates");
let timer = 0;
let request = new AbortController();

async function estimate() {
  if (!(form instanceof HTMLFormElement) || !answer) return;
  request.abort();
  const { signal } = (request = new AbortController());
  const body = new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)]));
  try {
    const reply = await fetch("/submit/prospects", { method: "POST", body, signal });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    const fresh = page.getElementById("estimates")?.childNodes;
    answer.replaceChildren(...(fresh ?? [`There is no estimate: ${page.querySelector("h1")?.textContent}.`]));
  } catch {
    if (!signal.aborted) answer.textContent = "The portal cannot be reached.";
  }
}

form?.addEventListener("input", () => {
  clearTimeout(timer);
  timer = setTimeout(estimate, TYPING_MS);
});
// Check is the form's first button, so pressing Enter in a field checks the job instead of submitting it.
document.getElementById("check")?.addEventListener("click", (event) => {
  event.preventDefault();
  estimate();
});
estimate();
