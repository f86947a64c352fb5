// A desktop's live screen, which is view-only until the user takes over.

import RFB from "/novnc/core/rfb.js";
import { storedToken } from "./token.js";

const RETRY_MS = 1500;
const RETURN_KEYSYM = 0xff0d;
const MODIFIER_KEYSYMS = { ShiftLeft: 0xffe1, ShiftRight: 0xffe2, ControlLeft: 0xffe3, AltLeft: 0xffe9 };
const UNICODE_KEYSYMS = 0x01000000;

const screen = document.getElementById("screen");
const status = document.getElementById("screen-status");
const takeOver = document.getElementById("take-over");
const typing = document.getElementById("typing");
let session = null;
let connected = false;
let taken = false;

const isRunning = () => document.querySelector("h1").dataset.state === "running";

function show() {
  if (session) session.viewOnly = !taken;
  screen.classList.toggle("taken", taken && connected);
  // A phone shows no keyboard for a canvas.
  typing.hidden = !(taken && connected && matchMedia("(pointer: coarse)").matches);
  if (takeOver) Object.assign(takeOver, { textContent: taken ? "Hand back" : "Take over", disabled: !connected });
  if (connected) status.textContent = taken ? "You have the keyboard and the pointer. Shift-Esc hands them back." : "Watching.";
  else status.textContent = isRunning() ? "Connecting…" : "The screen shows here once the desktop runs.";
}

function connect() {
  if (!session && isRunning()) {
    const url = `${location.origin.replace("http", "ws")}/v1/desktops/${screen.dataset.id}:attach`;
    session = new RFB(screen, url, { wsProtocols: ["binary", `bearer.${storedToken()}`] });
    Object.assign(session, { scaleViewport: true, background: "transparent" });
    session.addEventListener("connect", () => {
      connected = true;
      show();
    });
    session.addEventListener("disconnect", () => {
      [session, connected, taken] = [null, false, false];
      show();
      setTimeout(connect, RETRY_MS);
    });
  }
  show();
}

function take(wanted) {
  // In view-only mode noVNC sends no key releases, so Shift would stay down while the agent types.
  if (!wanted) for (const [code, keysym] of Object.entries(MODIFIER_KEYSYMS)) session.sendKey(keysym, code, false);
  taken = wanted;
  show();
  (taken ? session : takeOver).focus();
}

takeOver?.addEventListener("click", () => take(!taken));
screen.addEventListener(
  "keydown",
  (event) => {
    // The screen captures Tab too, so keyboard users need another way to leave it.
    if (!taken || event.key !== "Escape" || !event.shiftKey) return;
    event.stopPropagation();
    take(false);
  },
  true,
);
typing.addEventListener("submit", (event) => {
  event.preventDefault();
  for (const character of typing.elements[0].value) {
    const code = character.codePointAt(0);
    session.sendKey(code < 0x100 ? code : UNICODE_KEYSYMS + code);
  }
  session.sendKey(RETURN_KEYSYM);
  typing.reset();
});
document.addEventListener("acted", ({ target }) => target.dataset.call.startsWith("DELETE") && location.assign("/desktops"));
document.addEventListener("drawn", connect);
connect();
