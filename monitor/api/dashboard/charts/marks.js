// What happened to a run, to be marked on its curves. A mark is `{kind, step, at, text}`.

import { number, words } from "../lib/format.js";

// About one for every few pixels.
const SLOTS = 400;

/** `sign` stands for the plotly.js `symbol` in the legend. `rule` is a line down the chart. */
export const MARK_STYLES = {
  checkpoint: { label: "Checkpoint", colour: "faint", symbol: "diamond", sign: "◆" },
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
  overflow: { label: "Overflow", colour: "warning", symbol: "circle", sign: "●" },
};

export const isAlert = ({ kind }) => kind === "warning" || kind === "critical";

export function marksOf(run, events) {
  const checkpoints = run.checkpoints.map(({ name, step, status }) => ({
    kind: name === run.last_good_checkpoint ? "lastGood" : "checkpoint",
    step,
    text: `${name}, ${status}`,
  }));
  const alerts = run.alerts.map(({ kind, severity, step, at }) => ({
    kind: severity,
    step,
    at,
    text: words(kind),
  }));
  const restarts = events.restart.map(({ step, at, attempt }) => ({
    kind: "restart",
    step,
    at,
    text: `Attempt ${attempt}`,
  }));
  const overflows = events.overflow.map(({ step, at, data }) => ({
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
