// Small signs that several pages share.

import { h } from "../lib/dom.js";
import { count, localTime, number, UNKNOWN, words } from "../lib/format.js";

const STATE_TONES = {
  starting: "accent",
  running: "good",
  stalled: "critical",
  failed: "critical",
  finished: "accent",
};

export const DOUBTS = {
  no_steps: "No steps read",
  no_loss: "No loss read",
  loss_guessed: "Loss guessed",
};

export const badge = (tone, ...text) => h("span.badge", { class: tone }, text);

// The scheduler ended these jobs; nothing in them crashed.
const SCHEDULED_ENDS = ["time_limit", "preempted"];

export const endedByScheduler = (run) =>
  run?.state === "failed" && SCHEDULED_ENDS.includes(run.cause);

export const stateWords = (run) => words(endedByScheduler(run) ? run.cause : run.state);

/** Why it failed, unless its state says so already. */
export const causeWords = (run) =>
  run.state === "failed" && run.cause && !endedByScheduler(run) && words(run.cause);

/** A run whose loss is in doubt is not green, since trainmon might miss its failure. */
const stateTone = (run) =>
  run.doubt && STATE_TONES[run.state] !== "critical" ? "warning" : STATE_TONES[run.state];

export const stateBadge = (run) => h("span.state", { class: stateTone(run) }, stateWords(run));

/** What a badge or a heading calls an alert. `run` may be unknown. */
export function alertWords(alert, run) {
  if (alert.kind === "crash" && endedByScheduler(run) && alert.state !== "resolved") {
    return words(run.cause);
  }
  return alert.rule ?? words(alert.kind);
}

/** The badges of a run's row in the list, each as `{tone, text, title}`. */
export function rowBadges(run) {
  const newest = new Map(run.firing.map((alert) => [alertWords(alert, run), alert]));
  const alerts = [...newest].map(([text, { severity, acked }]) =>
    acked ? { text: `✓ ${text}`, title: "Acknowledged" } : { tone: severity, text },
  );
  const silences = new Map(
    run.silences.map(({ kind, until }) => [
      kind ? `${words(kind)} silenced` : "Silenced",
      `Until ${localTime(until)}`,
    ]),
  );
  const doubt = { tone: "warning", text: DOUBTS[run.doubt], title: run.notes.join("\n") };
  const silenced = [...silences].map(([text, title]) => ({ text, title }));
  return [...alerts, ...(run.doubt ? [doubt] : []), ...silenced];
}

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
    class: stateTone(run),
  };
  return h("div.meter", attributes, h("span", { style: `width:${percent.toFixed(1)}%` }));
}
