// Small signs that several pages share.

import { h } from "../lib/dom.js";
import { count, number, UNKNOWN, words } from "../lib/format.js";

const STATE_TONES = {
  starting: "accent",
  running: "good",
  stalled: "critical",
  failed: "critical",
  finished: "accent",
};

export const badge = (tone, ...text) => h("span.badge", { class: tone }, text);

export const stateBadge = (run) =>
  h("span.state", { class: STATE_TONES[run.state] }, words(run.state));

export const percentDone = (run) =>
  run.step !== null && run.total_steps ? Math.min(100, (100 * run.step) / run.total_steps) : null;

/** Hugging Face prints a NaN loss as 0.0, which must not pass for a perfect fit. */
export const hidesNan = (loss, firing) => loss === 0 && firing.some(({ kind }) => kind === "nan");

export function lastLoss(loss, firing) {
  if (hidesNan(loss, firing)) return h("span.error", { title: "Logged as 0.0" }, "NaN");
  return h("span", { class: typeof loss === "string" && "error" }, number(loss));
}

export function steps(run) {
  if (run.step === null && !run.total_steps) return UNKNOWN;
  return [
    count(run.step),
    run.total_steps !== null && h("span.muted", null, ` / ${count(run.total_steps)}`),
  ];
}

export function progressBar(run) {
  const percent = percentDone(run);
  if (percent === null) return null;
  const attributes = {
    role: "progressbar",
    "aria-label": "Steps done",
    "aria-valuenow": Math.floor(percent),
    class: STATE_TONES[run.state],
  };
  return h("div.meter", attributes, h("span", { style: `width:${percent.toFixed(1)}%` }));
}
