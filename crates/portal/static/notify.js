// Shows the news about the user's jobs as the browser's notifications, while any page of the portal is open.

const POLL_MS = 5000;
/** After a long absence, only this many are shown one by one. */
const MAX_AT_ONCE = 4;

/** Under this key, all tabs share the id of the last notification. It is there only while they are turned on. */
const KEY = `notified:${document.querySelector(".user")?.textContent}`;

/** @typedef {{id: number, job: number, name: string, text: string}} News */

function showState() {
  const isOn = Notification.permission === "granted" && localStorage.getItem(KEY) !== null;
  const state = Notification.permission === "denied" ? "blocked" : isOn ? "on" : "off";
  document.documentElement.dataset.notifications = state;
  return isOn;
}

/**
 * @param {string?} after
 * @returns {Promise<{notifications: News[], next: number}?>}
 */
async function ask(after) {
  const query = after === null ? "" : `?${new URLSearchParams({ after })}`;
  const reply = await fetch(`/api/v1/notifications${query}`).catch(() => null);
  return reply?.ok ? reply.json() : null;
}

/** @type {(title: string, options: NotificationOptions, page: string) => void} */
function show(title, options, page) {
  new Notification(title, options).onclick = () => open(page);
}

async function poll() {
  const after = localStorage.getItem(KEY);
  const reply = showState() ? await ask(after) : null;
  // Another tab may have shown these in the meantime.
  if (!reply || localStorage.getItem(KEY) !== after) return;
  localStorage.setItem(KEY, String(reply.next));
  const earlier = reply.notifications.length - MAX_AT_ONCE;
  if (earlier > 0) show("Your jobs", { body: `Earlier notifications: ${earlier}.` }, "/jobs?state=finished&sort=ended");
  for (const { id, job, name, text } of reply.notifications.slice(-MAX_AT_ONCE)) {
    // Some desktops read markup in a notification's body, so the job's name goes in the title.
    show(name, { body: text, tag: `onequeue-${id}` }, `/jobs/${job}`);
  }
}

/** @param {boolean} isWanted */
async function turn(isWanted) {
  const reply = isWanted && (await Notification.requestPermission()) === "granted" ? await ask(null) : null;
  if (reply) localStorage.setItem(KEY, String(reply.next));
  else localStorage.removeItem(KEY);
  showState();
}

if ("Notification" in window && isSecureContext) {
  document.addEventListener("click", ({ target }) => {
    const button = target instanceof Element ? target.closest("button[data-notifications]") : null;
    if (button) turn(button.getAttribute("data-notifications") === "off");
  });
  setInterval(poll, POLL_MS);
  poll();
}
