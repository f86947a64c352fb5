// Short notices, over the bar, where they cover no action. An error stays until it is dismissed.

const SHOWN_MS = 4000;
const MOST_SHOWN = 2;
const CARRIED_KEY = "notice";

export function toast(text, { failure = false, warning = false, link = "" } = {}) {
  const notice = document.createElement("div");
  const label = notice.appendChild(document.createElement(link ? "a" : "span"));
  label.append(text);
  if (link) label.href = link;
  const corner = document.getElementById("toasts");
  corner.querySelector(".failure")?.remove();
  if (failure) {
    notice.className = "failure";
    notice.role = "alert";
    const dismiss = notice.appendChild(document.createElement("button"));
    Object.assign(dismiss, { className: "small", textContent: "Dismiss", onclick: () => notice.remove() });
  } else {
    notice.classList.toggle("warning", warning);
    notice.onclick = () => notice.remove();
    setTimeout(() => notice.remove(), SHOWN_MS);
  }
  corner.append(notice);
  if (corner.childElementCount > MOST_SHOWN) corner.firstElementChild.remove();
}

export function toastOnNextPage(...notice) {
  sessionStorage.setItem(CARRIED_KEY, JSON.stringify(notice));
}

export function showCarriedToast() {
  const notice = JSON.parse(sessionStorage.getItem(CARRIED_KEY));
  sessionStorage.removeItem(CARRIED_KEY);
  if (notice) toast(...notice);
}
