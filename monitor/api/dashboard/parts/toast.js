// Tells the reader how what they asked for is going.

import { ApiError } from "../lib/api.js";
import { h } from "../lib/dom.js";

const SHOWN_MS = 5000;
const FAILURE_SHOWN_MS = 15_000;
let timer;

export function toast(text, { failed = false } = {}) {
  const element = document.querySelector("#toast");
  element.textContent = text;
  element.classList.toggle("failed", failed);
  clearTimeout(timer);
  timer = setTimeout(() => element.replaceChildren(), failed ? FAILURE_SHOWN_MS : SHOWN_MS);
}

const toastFailure = (reason) => toast(reason, { failed: true });

/** Runs what the reader asked for, and reports it if the daemon would not do it. */
export async function attempt(action, report = toastFailure) {
  try {
    await action();
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    report(error.message);
  }
}

/** As `attempt`, while the button shows that it is busy and ignores more presses. */
export async function whileBusy(button, action, report) {
  if (button.ariaBusy) return;
  button.ariaBusy = "true";
  try {
    await attempt(action, report);
  } finally {
    button.ariaBusy = null;
  }
}

/** A button that asks the daemon for a change, and then lets `onDone` show the result. */
export function actionButton(label, change, onDone) {
  const onclick = ({ currentTarget }) =>
    whileBusy(
      currentTarget,
      async () => {
        await change();
        await attempt(onDone);
      },
      (reason) => toastFailure(`${label} failed. ${reason}`),
    );
  return h("button", { "data-key": label, onclick }, label);
}
