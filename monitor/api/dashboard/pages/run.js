// One run: its curves, and below them the story.

import { Board } from "../charts/board.js";
import { marksOf } from "../charts/marks.js";
import { chartsOfRun } from "../charts/plans.js";
import { get, getAll } from "../lib/api.js";
import { coalesce } from "../lib/coalesce.js";
import { h, render } from "../lib/dom.js";
import { ago, words } from "../lib/format.js";
import { badge, stateBadge } from "../parts/badges.js";
import { incidentCard, incidentsOf, isFiring, toneOf } from "../parts/incidents.js";
import * as facts from "../parts/run-facts.js";
import { openSilenceDialog, silenceRow } from "../parts/silences.js";

export function runPage(askedId) {
  let id = Number(askedId);
  let events = { overflow: [], restart: [] };
  const above = h("div.stack");
  const below = h("div.stack");
  const board = new Board();
  const element = h("div.stack", null, above, board.element, below);

  const load = coalesce(async () => {
    const run = await get(`runs/${askedId}`);
    if (run.id !== id) {
      // It proved to be part of another run.
      id = run.id;
      events = { overflow: [], restart: [] };
    }
    const [{ logs }, { silences }] = await Promise.all([
      get(`runs/${id}/logs`),
      get("silences", { run: run.name }),
    ]);
    if (!element.isConnected) return;
    draw(run, logs, silences);
    const showCharts = () => board.show(chartsOfRun(run), marksOf(run, events));
    // A long run may have many pages of overflows, which the curves need not wait for.
    const [, ...added] = await Promise.all([
      showCharts(),
      ...Object.keys(events).map(loadNewEvents),
    ]);
    if (added.some(Boolean)) await showCharts();
  });

  async function loadNewEvents(kind) {
    const known = events[kind];
    const added = await getAll(`runs/${id}/events`, "events", { kind, after: known.at(-1)?.id });
    events[kind] = known.concat(added);
    return added.length > 0;
  }

  function draw(run, logs, silences) {
    document.title = `${run.name} · trainmon`;
    const incidents = incidentsOf(run.alerts);
    const showIncident = () => below.querySelector(".incident summary").focus();
    render(
      above,
      title(run, () => openSilenceDialog({ runName: run.name, onDone: load })),
      incidents[0]?.some(isFiring) && verdict(incidents[0], showIncident),
      silences.map((silence) => silenceRow(silence, load)),
      facts.headlineFigures(run),
    );
    render(
      below,
      run.notes.map(facts.noteBanner),
      incidents.length > 0 && h("h2.section", { "data-key": "incidents" }, "Incidents"),
      incidents.map((alerts) =>
        incidentCard(alerts, { onChange: load, onShow: (alert) => board.zoomAround(alert) }),
      ),
      h(
        "div.panels",
        { "data-key": "panels" },
        facts.checkpointsPanel(run),
        facts.configPanel(run),
        facts.timePanel(run),
      ),
      facts.logPanel(run, logs),
    );
  }

  return {
    element,
    refresh: (change) => (!change || change.runIds.includes(id)) && load(),
    close: () => board.close(),
  };
}

function title(run, onSilence) {
  const about = [
    run.host,
    run.attempt > 1 && `attempt ${run.attempt}`,
    `updated ${ago(run.updated_at)}`,
  ];
  return h(
    "div.title",
    null,
    h("h1", { title: run.folder }, run.name),
    stateBadge(run),
    run.cause && badge("critical", words(run.cause)),
    h("span.muted", null, about.filter(Boolean).join(" · ")),
    h("button.end", { onclick: onSilence }, "Silence run…"),
  );
}

function verdict(incident, onShow) {
  const tone = toneOf(incident);
  const latest = incident.findLast((alert) => isFiring(alert) && alert.severity === tone);
  return h(
    "div.banner",
    { class: tone, "data-key": "verdict" },
    h("span", null, h("strong", null, words(tone)), " · ", latest.summary),
    h("button", { onclick: onShow }, "What to do"),
  );
}
