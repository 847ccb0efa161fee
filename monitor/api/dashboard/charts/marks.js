// What happened to a run, to be marked on its curves. A mark is `{kind, step, at, text}`.

import { number } from "../lib/format.js";
import { alertWords } from "../parts/badges.js";

// About one for every few pixels.
const SLOTS = 400;

/** `sign` stands for the plotly.js `symbol` in the legend. `rule` is a line down the chart. */
export const MARK_STYLES = {
  checkpoint: { label: "Checkpoint", colour: "faint", symbol: "diamond", sign: "◆" },
  spoiled: { label: "Spoiled", colour: "critical", symbol: "x", sign: "✖" },
  lastGood: { label: "Last good", colour: "good", symbol: "diamond", sign: "◆", rule: "dot" },
  restart: {
    label: "Restart",
    colour: "series-4",
    symbol: "triangle-right",
    sign: "▶",
    rule: "dash",
  },
  warning: {
    label: "Warning",
    colour: "warning",
    symbol: "triangle-down",
    sign: "▼",
    rule: "solid",
  },
  critical: {
    label: "Critical",
    colour: "critical",
    symbol: "triangle-down",
    sign: "▼",
    rule: "solid",
  },
  past: { label: "Earlier attempt’s alert", colour: "muted", symbol: "triangle-down", sign: "▼" },
  overflow: { label: "Overflow", colour: "warning", symbol: "circle", sign: "●" },
};

export const isAlert = ({ kind }) => kind === "warning" || kind === "critical";

export function marksOf(run, restartEvents, overflowEvents) {
  const checkpoints = run.checkpoints.map(({ name, step, status, spoiled }) => ({
    kind: name === run.last_good_checkpoint ? "lastGood" : spoiled ? "spoiled" : "checkpoint",
    step,
    text: `${name}, ${spoiled ? "spoiled" : status}`,
  }));
  const alerts = run.alerts.map((alert) => ({
    kind: alert.state === "resolved" && alert.attempt < run.attempt ? "past" : alert.severity,
    step: alert.step,
    at: alert.at,
    // Only `label` may reach plotly.js, since the user words a rule's name.
    label: alertWords({ ...alert, rule: null }, run),
    text: alertWords(alert, run),
  }));
  const restarts = restartEvents.map(({ step, at, attempt, data }) => ({
    kind: "restart",
    step: data.resumed_from ?? step,
    at,
    text: `Attempt ${attempt}`,
  }));
  const overflows = overflowEvents.map(({ step, at, data }) => ({
    kind: "overflow",
    step,
    at,
    scale: data.scale_after ?? data.scale_before,
    text: data.scale_before ? `Overflow at scale ${number(data.scale_before)}` : "Overflow",
  }));
  return [...overflows, ...checkpoints, ...restarts, ...alerts];
}

/** The marks in range, with an `x`. Those of a kind that would cover each other count once. */
export function placed(marks, axis, [from, to]) {
  const slots = new Map();
  for (const mark of marks) {
    const x = axis.place(mark);
    if (x === null || x < from || x > to) continue;
    const slot = isAlert(mark) ? mark.text + x : Math.round((SLOTS * (x - from)) / (to - from));
    slots.set(`${mark.kind} ${slot} ${mark.scale}`, { ...mark, x });
  }
  return [...slots.values()];
}
