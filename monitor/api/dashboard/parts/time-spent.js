// Where the time went, for one run or for a report.

import { h } from "../lib/dom.js";
import { duration, number, percent, words } from "../lib/format.js";
import { panel } from "./run-facts.js";

const LABELS = {
  steps: "Kept steps",
  startup: "Start-up",
  saves: "Saving",
  lost: "Spoiled or repeated steps",
  waiting: "Waiting between attempts",
};

const shownParts = (spent) => Object.entries(spent).filter(([, seconds]) => seconds >= 1);

export const sharesBar = (spent) =>
  h(
    "div.shares",
    null,
    shownParts(spent).map(([name, seconds]) =>
      h("i", { class: name, style: `flex-grow:${seconds}`, title: LABELS[name] ?? words(name) }),
    ),
  );

export function timePanel({ time_spent: spent, goodput, gpu_hours_lost: gpuHours }) {
  const parts = shownParts(spent);
  if (!parts.length) return null;
  const total = Object.values(spent).reduce((sum, seconds) => sum + seconds);
  const row = ([name, seconds]) =>
    h(
      "tr",
      null,
      h("td", null, h("i.swatch", { class: name }), LABELS[name] ?? words(name)),
      h("td.number", null, duration(seconds)),
      h("td.number.muted", null, percent(seconds / total)),
    );
  const lost = gpuHours >= 0.05 && ` · ${number(Number(gpuHours.toFixed(1)))} GPU-hours lost`;
  return panel(
    "Where the time went",
    h("p.muted", null, `Goodput ${percent(goodput)}`, lost),
    sharesBar(spent),
    h("table", null, h("tbody", null, parts.map(row))),
  );
}
