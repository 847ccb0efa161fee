// Several runs on the same charts, and every setting in which they differ.

import { Board } from "../charts/board.js";
import { chartsOfRuns, RUN_COLOURS } from "../charts/plans.js";
import { address } from "../lib/address.js";
import { get } from "../lib/api.js";
import { coalesce } from "../lib/coalesce.js";
import { h, render } from "../lib/dom.js";
import { number, pace } from "../lib/format.js";
import { distinctLabels } from "../lib/names.js";
import { DOUBTS, lastLoss, stateBadge, steps } from "../parts/badges.js";
import { isFiring } from "../parts/incidents.js";
import { prose } from "../parts/prose.js";
import { panel } from "../parts/run-facts.js";
import { differingKeys, loadSettings, settingsTable } from "../parts/settings.js";

export const MAX_COMPARED = RUN_COLOURS.length;

export function comparePage(askedIds) {
  document.title = "Compare · trainmon";
  const ids = [...new Set(askedIds)].slice(0, MAX_COMPARED);
  const hidden = new Set(address.get("hide")?.split(",").map(Number));
  const above = h("div.stack");
  const board = new Board();
  let runs = [];
  let settings;

  const load = coalesce(async () => {
    const loaded = await Promise.all(ids.map((id) => get(`runs/${id}`)));
    settings = await loadSettings(loaded.map((run) => run.id));
    const labels = distinctLabels(loaded.map((run) => run.name));
    runs = loaded.map((run, index) => ({
      ...run,
      label: labels.get(run.name),
      colour: RUN_COLOURS[index],
    }));
    await draw();
  });

  function toggle(id) {
    if (!hidden.delete(id)) hidden.add(id);
    address.set({ hide: [...hidden].join() });
    draw();
  }

  function draw() {
    const shown = runs.filter((run) => !hidden.has(run.id));
    render(
      above,
      h("div.card.flush.scroll", null, legend(runs, hidden, toggle)),
      shown.filter((run) => run.doubt || !hasCurves(run)).map(caveat),
      shown.length > 1 && differences(shown, settings),
    );
    return board.show(chartsOfRuns(shown), []);
  }

  return {
    element: h("div.stack", null, h("h1", null, "Compare runs"), above, board.element),
    refresh: (change) => (!change || runs.some((run) => change.runIds.includes(run.id))) && load(),
    close: () => board.close(),
  };
}

function legend(runs, hidden, onToggle) {
  const row = (run) => {
    const shown = h("input", {
      type: "checkbox",
      "aria-label": `Show ${run.name}`,
      style: `accent-color:var(--${run.colour})`,
      checked: !hidden.has(run.id),
      onchange: () => onToggle(run.id),
    });
    const figures = [
      steps(run),
      lastLoss(run.metrics.loss?.last, run.alerts.filter(isFiring)),
      number(run.metrics.eval_loss?.last),
      pace(run.seconds_per_step),
    ];
    return h(
      "tr",
      null,
      h("td.name", null, shown, h("a", { href: `#/runs/${run.id}`, title: run.name }, run.label)),
      h("td", null, stateBadge(run)),
      figures.map((figure) => h("td.number", null, figure)),
    );
  };
  const titles = ["Step", "Loss", "Evaluation loss", "Pace"].map((text) =>
    h("th.number", null, text),
  );
  return h(
    "table.compared",
    null,
    h("thead", null, h("tr", null, h("th", null, "Run"), h("th", null, "State"), titles)),
    h("tbody", null, runs.map(row)),
  );
}

const hasCurves = (run) => Object.keys(run.metrics).length > 0;

function caveat(run) {
  const text = [
    !hasCurves(run) && " No curves, since no reading was found in its files.",
    run.notes.filter((note) => note.code in DOUBTS).map((note) => prose(` ${note.text}`)),
  ];
  return h("p.banner.warning", null, h("span", null, h("strong", null, `${run.label}:`), text));
}

function differences(runs, settingsById) {
  const settingsOf = (run) => settingsById.get(run.id) ?? new Map();
  const known = runs.filter((run) => settingsOf(run).size);
  const unknown = runs.filter((run) => !known.includes(run)).map((run) => run.label);
  const keys = differingKeys(known.map(settingsOf));
  const headings = known.map((run) => [
    h("i.swatch", { style: `background:var(--${run.colour})` }),
    run.label,
  ]);
  return panel(
    "Settings that differ",
    keys.length > 0 && settingsTable(keys, known.map(settingsOf), headings),
    !keys.length && known.length > 1 && h("p.muted", null, "None of those that were logged."),
    unknown.length > 0 && h("p.muted", null, `No settings were found for ${unknown.join(", ")}.`),
  );
}
