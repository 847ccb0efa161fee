// Every run at a glance. All rows are loaded, but only one page of them is drawn.

import { get } from "../lib/api.js";
import { coalesce } from "../lib/coalesce.js";
import { h, render } from "../lib/dom.js";
import { count, words } from "../lib/format.js";
import { runTable, SORT_CHOICES } from "../parts/run-table.js";
import { attempt } from "../parts/toast.js";
import { MAX_COMPARED } from "./compare.js";
import { welcome } from "./notices.js";
import { GROUPS, matching, sharedNames, sorted } from "./run-list.js";

const PAGE_SIZE = 50;
// A sparkline hardly changes in this time, and each one costs the daemon a query.
const SPARKLINE_FRESH_MS = 5000;
// A long list is reloaded less often, so that an open tab stays cheap for the daemon.
const REST_MS_PER_RUN = 3;
const DEFAULT_VIEW = { q: "", show: "all", sort: "trouble", page: "1" };

// Outlives the page, so that coming back from a comparison finds the same runs ticked.
const picked = new Set();

export function overviewPage(query) {
  document.title = "Runs · trainmon";
  const view = { ...DEFAULT_VIEW, ...Object.fromEntries(query) };
  const sparklines = new Map();
  const fetched = new Map();
  let overview = null;
  let shown = [];
  let laterTimer;
  const element = h("div.overview");

  const load = coalesce(async () => {
    overview = await get("overview");
    draw();
    await loadSparklines();
    await new Promise((resolve) => setTimeout(resolve, REST_MS_PER_RUN * overview.runs.length));
  });

  const loadSparklines = coalesce(async () => {
    const changed = shown.filter((run) => fetched.get(run.id)?.version !== versionOf(run));
    const due = changed.filter(
      (run) => !(Date.now() - fetched.get(run.id)?.at < SPARKLINE_FRESH_MS),
    );
    clearTimeout(laterTimer);
    if (due.length < changed.length) {
      laterTimer = setTimeout(() => attempt(loadSparklines), SPARKLINE_FRESH_MS);
    }
    if (!due.length) return;
    const answer = await get("sparklines", { run_id: due.map((run) => run.id) });
    for (const run of due) fetched.set(run.id, { version: versionOf(run), at: Date.now() });
    for (const curve of answer.sparklines) sparklines.set(curve.run_id, curve);
    draw();
  });

  /** The view lives in the address, so it can be shared and outlasts a visit to a run. */
  function change(changes) {
    Object.assign(view, { page: "1" }, changes);
    const chosen = Object.entries(view).filter(([name, value]) => value !== DEFAULT_VIEW[name]);
    history.replaceState(null, "", chosen.length ? `#/?${new URLSearchParams(chosen)}` : "#/");
    draw();
    attempt(loadSparklines);
  }

  function onPick(id) {
    if (!picked.delete(id)) picked.add(id);
    draw();
  }

  function draw() {
    const { runs, monitor_alerts: monitorAlerts } = overview;
    const banners = monitorAlerts.map((summary) =>
      h("a.banner.warning", { href: "#/alerts" }, summary),
    );
    if (!runs.length) return render(element, banners, welcome());

    const found = matching(runs, view.q);
    const listed = sorted(found.filter(GROUPS[view.show] ?? GROUPS.all), view.sort);
    const pages = Math.max(1, Math.ceil(listed.length / PAGE_SIZE));
    const page = Math.min(pages, Math.max(1, parseInt(view.page) || 1));
    shown = listed.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE);
    const table = runTable(shown, {
      order: view.sort,
      onOrder: (sort) => change({ sort }),
      showHosts: runs.some((run) => run.host !== runs[0].host),
      sharedNames: sharedNames(runs),
      sparklines,
      picked,
      onPick,
    });
    render(
      element,
      h("h1", null, "Runs"),
      h("div.banners", null, banners),
      toolbar(found, view, change),
      h("div.card.flush", null, shown.length ? table : h("p.empty", null, "No run matches.")),
      pages > 1 && pager(page, pages, listed.length, (next) => change({ page: String(next) })),
      picked.size > 0 && comparisonBar(() => (picked.clear(), draw())),
    );
  }

  return { element, refresh: load, close: () => clearTimeout(laterTimer) };
}

const versionOf = (run) => [run.updated_at, run.step, run.loss].join();

function toolbar(runs, view, change) {
  const tab = ([show, belongs]) =>
    h(
      "button",
      { "aria-pressed": String(view.show === show), onclick: () => change({ show }) },
      words(show),
      h("span.tally", null, count(runs.filter(belongs).length)),
    );
  const option = ([key, title]) => h("option", { value: key, selected: key === view.sort }, title);
  return h(
    "div.toolbar",
    null,
    h("div.tabs", { role: "group", "aria-label": "Show" }, Object.entries(GROUPS).map(tab)),
    h("input", {
      type: "search",
      placeholder: "Name, host or alert",
      "aria-label": "Filter runs",
      value: view.q,
      oninput: (event) => change({ q: event.target.value }),
    }),
    // A phone has no column headings to sort by.
    h(
      "select.narrow-only",
      { "aria-label": "Sort by", onchange: (event) => change({ sort: event.target.value }) },
      Object.entries(SORT_CHOICES).map(option),
    ),
  );
}

function pager(page, pages, total, turnTo) {
  const last = Math.min(total, page * PAGE_SIZE);
  return h(
    "div.pager",
    null,
    h("span.muted", null, `${count((page - 1) * PAGE_SIZE + 1)}–${count(last)} of ${count(total)}`),
    h("button", { disabled: page === 1, onclick: () => turnTo(page - 1) }, "Previous"),
    h("button", { disabled: page === pages, onclick: () => turnTo(page + 1) }, "Next"),
  );
}

function comparisonBar(onClear) {
  const ready = picked.size > 1 && picked.size <= MAX_COMPARED;
  return h(
    "div.card.comparison-bar",
    { "data-key": "comparison" },
    ready
      ? h("a.button.primary", { href: `#/compare/${[...picked]}` }, `Compare ${picked.size} runs`)
      : h("span", null, `Tick 2 to ${MAX_COMPARED} runs to compare them`),
    h("button.quiet", { onclick: onClear }, "Clear"),
  );
}
