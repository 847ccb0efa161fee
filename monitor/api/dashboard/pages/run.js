// One run: its curves, and below them the story.

import { Board } from "../charts/board.js";
import { marksOf } from "../charts/marks.js";
import { chartsOfRun } from "../charts/plans.js";
import { get, getAll } from "../lib/api.js";
import { coalesce } from "../lib/coalesce.js";
import { h, render } from "../lib/dom.js";
import { ago, localTime, plural, words } from "../lib/format.js";
import { badge, causeWords, DOUBTS, stateBadge } from "../parts/badges.js";
import { incidentCard, incidentsOf, isFiring, toneOf } from "../parts/incidents.js";
import { LogPanel } from "../parts/log.js";
import * as facts from "../parts/run-facts.js";
import { loadSettings } from "../parts/settings.js";
import { openSilenceDialog, silenceRow } from "../parts/silences.js";
import { timePanel } from "../parts/time-spent.js";

export function runPage(askedId) {
  let id = Number(askedId);
  let overflows = [];
  const above = h("div.stack");
  const below = h("div.stack");
  const log = new LogPanel();
  const board = new Board({ onPick: (step, attempt) => log.showStep(step, attempt) });
  const element = h("div.run", null, above, board.element, below, log.element);

  const load = coalesce(async () => {
    const run = await get(`runs/${askedId}`);
    if (run.id !== id) {
      // It proved to be part of another run.
      id = run.id;
      overflows = [];
    }
    const [{ logs }, { silences }, settings, restarts] = await Promise.all([
      get(`runs/${id}/logs`),
      get("silences", { run: run.name }),
      loadSettings([id]),
      // All of them each time, since one learns where it resumed only after it was stored.
      run.attempt > 1 ? getAll(`runs/${id}/events`, "events", { kind: "restart" }) : [],
    ]);
    if (!element.isConnected) return;
    draw(run, silences, settings.get(id));
    log.update(run, logs);
    const showCharts = () =>
      board.show(chartsOfRun(run, restarts), marksOf(run, restarts, overflows));
    // A long run may have many pages of overflows, which the curves need not wait for.
    const [, added] = await Promise.all([
      showCharts(),
      getAll(`runs/${id}/events`, "events", { kind: "overflow", after: overflows.at(-1)?.id }),
    ]);
    overflows = overflows.concat(added);
    if (added.length) await showCharts();
  });

  function showAlert(alert) {
    board.zoomAround(alert);
    log.showStep(alert.step, alert.attempt);
  }

  function draw(run, silences, settings) {
    document.title = `${run.name} · trainmon`;
    const isDoubt = (note) => note.code in DOUBTS;
    const incidents = incidentsOf(run.alerts);
    const showIncident = () => below.querySelector(".incident summary").focus();
    render(
      above,
      title(run, () => openSilenceDialog({ runName: run.name, onDone: load })),
      incidents[0]?.some(isFiring) && verdict(incidents[0], showIncident),
      run.notes.filter(isDoubt).map(facts.noteBanner),
      silences.map((silence) => silenceRow(silence, load)),
      facts.headlineFigures(run),
    );
    render(
      below,
      run.notes.filter((note) => !isDoubt(note)).map(facts.noteBanner),
      incidents.length > 0 && h("h2.section", { "data-key": "incidents" }, "Incidents"),
      incidents.map((alerts) => incidentCard(alerts, { run, onChange: load, onShow: showAlert })),
      h(
        "div.panels",
        { "data-key": "panels" },
        facts.checkpointsPanel(run),
        facts.settingsPanel(settings),
        timePanel(run),
      ),
    );
  }

  return {
    element,
    refresh: (change) => (!change || change.runIds.includes(id)) && load(),
    close: () => board.close(),
  };
}

function title(run, onSilence) {
  const { id, nodes, gpus, ends_at: endsAt } = run.job ?? {};
  const cause = causeWords(run);
  const about = [
    id && `job ${id}`,
    nodes ?? run.host,
    gpus && plural(gpus, "GPU"),
    endsAt && run.state === "running" && `time limit ${localTime(endsAt)}`,
    run.attempt > 1 && `attempt ${run.attempt}`,
    `updated ${ago(run.updated_at)}`,
  ];
  return h(
    "div.title",
    null,
    h("h1", { title: run.folder }, run.name),
    stateBadge(run),
    cause && badge("critical", cause),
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
