// What is firing across all runs, and what is silenced.

import { address } from "../lib/address.js";
import { get, getAll } from "../lib/api.js";
import { coalesce } from "../lib/coalesce.js";
import { h, render } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { incidentCard, incidentsOf } from "../parts/incidents.js";
import { openSilenceDialog, silenceRow } from "../parts/silences.js";

const SHOWN_AT_ONCE = 25;

export function alertsPage() {
  document.title = "Alerts · trainmon";
  const element = h("div.stack");
  let limit = address.integer("limit") ?? SHOWN_AT_ONCE;
  let incidents = [];
  let silences = [];
  let runs = new Map();

  const load = coalesce(async () => {
    const [alerts, overview] = await Promise.all([
      getAll("alerts", "alerts", { state: "firing" }),
      get("overview"),
    ]);
    incidents = incidentsOf(alerts);
    silences = overview.silences;
    runs = new Map(overview.runs.map((run) => [run.id, run]));
    draw();
  });

  function showMore() {
    limit += SHOWN_AT_ONCE;
    address.set({ limit });
    draw();
  }

  function draw() {
    const hidden = incidents.length - limit;
    render(
      element,
      h(
        "div.title",
        null,
        h("h1", null, "Alerts"),
        h("button.end", { onclick: () => openSilenceDialog({ onDone: load }) }, "New silence…"),
      ),
      silences.map((silence) => silenceRow(silence, load)),
      incidents
        .slice(0, limit)
        .map((alerts) => incidentCard(alerts, { run: runs.get(alerts[0].run_id), onChange: load })),
      hidden > 0 &&
        h(
          "button",
          { "data-key": "more", onclick: showMore },
          `Show more (${plural(hidden, "incident")} left)`,
        ),
      !incidents.length &&
        h("p.card.empty", null, "Nothing is firing. Resolved alerts are on their run’s page."),
    );
  }

  return { element, refresh: (change) => (!change || change.alerts) && load() };
}
