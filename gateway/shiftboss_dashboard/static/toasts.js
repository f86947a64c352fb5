// Short notices in the corner. An error notice stays until it is dismissed.

const SHOWN_MS = 4000;

export function toast(text, { failure = false, link = "" } = {}) {
  const notice = document.createElement("div");
  const label = notice.appendChild(document.createElement(link ? "a" : "span"));
  label.textContent = text;
  if (link) label.href = link;
  const corner = document.getElementById("toasts");
  corner.querySelector(".failure")?.remove();
  if (failure) {
    notice.className = "failure";
    notice.role = "alert";
    const dismiss = notice.appendChild(document.createElement("button"));
    Object.assign(dismiss, { className: "small", textContent: "Dismiss", onclick: () => notice.remove() });
  } else {
    setTimeout(() => notice.remove(), SHOWN_MS);
  }
  corner.append(notice);
}
