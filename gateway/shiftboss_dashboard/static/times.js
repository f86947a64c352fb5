// Times in the reader's own zone. The server writes them in UTC.

const DAY_MS = 86_400_000;
const UNITS = [["d", 86_400], ["h", 3600], ["m", 60], ["s", 1]];

function length(ms, unitCount) {
  let left = Math.max(0, Math.floor(ms / 1000));
  const parts = [];
  for (const [unit, size] of UNITS) {
    if (left >= size || parts.length) parts.push(`${Math.floor(left / size)}${unit}`);
    left %= size;
  }
  return parts.slice(0, unitCount).join(" ") || "0s";
}

function clock(then, now) {
  const days = Math.round((new Date(then).setHours(0, 0, 0, 0) - new Date(now).setHours(0, 0, 0, 0)) / DAY_MS);
  const time = then.toLocaleTimeString([], { hour: "numeric", minute: "2-digit" });
  const near = { "-1": "yesterday ", 0: "", 1: "tomorrow " }[days];
  return `${near ?? `${then.toLocaleDateString([], { dateStyle: "medium" })} `}${time}`;
}

function ago(then, now) {
  if (now - then > 30 * DAY_MS) return then.toLocaleDateString([], { dateStyle: "medium" });
  return now - then < 60_000 ? "just now" : `${length(now - then, 1)} ago`;
}

const FORMS = { ago, clock, for: (then, now) => length(now - then, 2) };

export function localize(root, selector = "time[data-as]") {
  const now = new Date();
  for (const element of root.querySelectorAll(selector)) {
    const then = new Date(element.dateTime);
    const text = FORMS[element.dataset.as](then, now);
    if (element.textContent !== text) element.textContent = text;
    element.title ||= then.toLocaleString();
  }
}

/** Parses HTML from the server, and localizes its times. */
export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  localize(template.content);
  return template.content;
}

export function tomorrowMorning() {
  const then = new Date();
  then.setDate(then.getDate() + 1);
  then.setHours(9, 0, 0, 0);
  return then.toISOString();
}
