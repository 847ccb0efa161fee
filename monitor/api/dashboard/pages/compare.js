// Several runs on the same charts.

import { Board } from "../charts/board.js";
import { chartsOfRuns, RUN_COLOURS } from "../charts/plans.js";
import { get } from "../lib/api.js";
import { coalesce } from "../lib/coalesce.js";
import { h, render } from "../lib/dom.js";
import { number, pace } from "../lib/format.js";
import { lastLoss, stateBadge, steps } from "../parts/badges.js";
import { isFiring } from "../parts/incidents.js";
import { setting } from "../parts/run-facts.js";

export const MAX_COMPARED = RUN_COLOURS.length;

export function comparePage(askedIds) {
  document.title = "Compare · trainmon";
  const ids = [...new Set(askedIds)].slice(0, MAX_COMPARED);
  const hidden = new Set();
  const legend = h("div.card.flush.scroll");
  const board = new Board();
  let runs = [];

  const load = coalesce(async () => {
    runs = await Promise.all(ids.map((id) => get(`runs/${id}`)));
    await draw();
  });

  function toggle(id) {
    if (!hidden.delete(id)) hidden.add(id);
    draw();
  }

  function draw() {
    render(legend, table(runs, hidden, toggle));
    return board.show(chartsOfRuns(runs, hidden), []);
  }

  return {
    element: h("div.stack", null, h("h1", null, "Compare runs"), legend, board.element),
    refresh: (change) => (!change || runs.some((run) => change.runIds.includes(run.id))) && load(),
    close: () => board.close(),
  };
}

/** The charts' legend, with the settings in which the runs differ. */
function table(runs, hidden, onToggle) {
  const keys = [...new Set(runs.flatMap((run) => Object.keys(run.config)))];
  const differing = keys.filter(
    (key) => new Set(runs.map((run) => run.config[key] ?? null)).size > 1,
  );
  const row = (run, index) => {
    const shown = h("input", {
      type: "checkbox",
      "aria-label": `Show ${run.name}`,
      style: `accent-color:var(--${RUN_COLOURS[index]})`,
      checked: !hidden.has(run.id),
      onchange: () => onToggle(run.id),
    });
    const figures = [
      steps(run),
      lastLoss(run.metrics.loss?.last, run.alerts.filter(isFiring)),
      number(run.metrics.eval_loss?.last),
      pace(run.seconds_per_step),
      ...differing.map((key) => setting(run.config[key])),
    ];
    return h(
      "tr",
      null,
      h("td.name", null, shown, h("a", { href: `#/runs/${run.id}` }, run.name)),
      h("td", null, stateBadge(run)),
      figures.map((figure) => h("td.number", null, figure)),
    );
  };
  const titles = ["Step", "Loss", "Evaluation loss", "Pace", ...differing].map((text) =>
    h("th.number", null, text),
  );
  return h(
    "table.compared",
    null,
    h("thead", null, h("tr", null, h("th", null, "Run"), h("th", null, "State"), titles)),
    h("tbody", null, runs.map(row)),
  );
}
