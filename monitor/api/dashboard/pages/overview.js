// Every run at a glance. All rows are loaded, but only one page of them is drawn.

import { address } from "../lib/address.js";
import { get } from "../lib/api.js";
import { coalesce } from "../lib/coalesce.js";
import { h, render } from "../lib/dom.js";
import { count, words } from "../lib/format.js";
import { distinctLabels, groupBy } from "../lib/names.js";
import { runTable, SORT_CHOICES } from "../parts/run-table.js";
import { differingKeys, isBookkeeping, loadSettings, setting } from "../parts/settings.js";
import { attempt } from "../parts/toast.js";
import { MAX_COMPARED } from "./compare.js";
import { unreadFiles, welcome } from "./notices.js";
import { inSections, matching, shortPath, sorted, sweepsOf, TABS } from "./run-list.js";

const PAGE_SIZE = 50;
// A sparkline hardly changes in this time, and each one costs the daemon a query.
const SPARKLINE_FRESH_MS = 5000;
// A long list is reloaded less often, so that an open tab stays cheap for the daemon.
const REST_MS_PER_RUN = 3;
// Runs that differ in more settings than this are neighbours, not a sweep.
const MAX_SWEPT_SETTINGS = 4;
const DEFAULT_VIEW = { q: "", show: "all", sort: "trouble", page: "1" };

// Outlives the page, so that coming back from a comparison finds the same runs ticked.
const picked = new Set();

export function overviewPage() {
  document.title = "Runs · trainmon";
  const view = Object.fromEntries(
    Object.entries(DEFAULT_VIEW).map(([name, usual]) => [name, address.get(name) ?? usual]),
  );
  const settings = new Map();
  const sparklines = new Map();
  const fetched = new Map();
  let overview = null;
  let shown = [];
  let laterTimer;
  const element = h("div.overview");

  const load = coalesce(async () => {
    overview = await get("overview");
    const silences = overview.silences.map((each) => [each, new Set(each.run_ids)]);
    for (const run of overview.runs) {
      run.silences = silences.filter(([, ids]) => ids.has(run.id)).map(([silence]) => silence);
    }
    draw();
    await loadDetails();
    await new Promise((resolve) => setTimeout(resolve, REST_MS_PER_RUN * overview.runs.length));
  });

  const loadDetails = coalesce(async () => {
    const changed = shown.filter((run) => fetched.get(run.id)?.version !== versionOf(run));
    const due = changed.filter(
      (run) => !(Date.now() - fetched.get(run.id)?.at < SPARKLINE_FRESH_MS),
    );
    clearTimeout(laterTimer);
    if (due.length < changed.length) {
      laterTimer = setTimeout(() => attempt(loadDetails), SPARKLINE_FRESH_MS);
    }
    if (!due.length) return;
    // A job prints its settings as it starts, so they are asked for until it has taken a step.
    const launched = due.filter((run) => fetched.get(run.id)?.launch !== launchOf(run));
    const [answer, theirSettings] = await Promise.all([
      get("sparklines", { run_id: due.map((run) => run.id) }),
      launched.length ? loadSettings(launched.map((run) => run.id)) : [],
    ]);
    for (const [id, each] of theirSettings) settings.set(id, each);
    for (const run of due) {
      fetched.set(run.id, { version: versionOf(run), launch: launchOf(run), at: Date.now() });
    }
    for (const curve of answer.sparklines) sparklines.set(curve.run_id, curve);
    draw();
  });

  function change(changes) {
    Object.assign(view, { page: "1" }, changes);
    const unusual = ([name, value]) => [name, value === DEFAULT_VIEW[name] ? null : value];
    address.set(Object.fromEntries(Object.entries(view).map(unusual)));
    draw();
    attempt(loadDetails);
  }

  function onPick(id) {
    if (!picked.delete(id)) picked.add(id);
    draw();
  }

  function draw() {
    const { runs, monitor_alerts: monitorAlerts } = overview;
    const banners = h(
      "div.banners",
      null,
      monitorAlerts.map((summary) => h("a.banner.warning", { href: "#/alerts" }, summary)),
      overview.unread_count > 0 && unreadFiles(overview),
    );
    if (!runs.length) return render(element, banners, welcome());

    const found = matching(runs, view.q);
    const inTab = Object.hasOwn(TABS, view.show) ? TABS[view.show] : TABS.all;
    const ordered = sorted(found.filter(inTab), view.sort);
    const sweeps = sweepsOf(runs);
    // Any other order is a ranking, which headings would cut into pieces.
    const listed = inSections(ordered, view.sort === DEFAULT_VIEW.sort ? sweeps : null);
    const pages = Math.max(1, Math.ceil(listed.length / PAGE_SIZE));
    const page = Math.min(pages, Math.max(1, parseInt(view.page) || 1));
    const entries = listed.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE);
    shown = entries.map(({ run }) => run);
    const table = runTable(toldApart(entries, runs, sweeps, settings), {
      order: view.sort,
      onOrder: (sort) => change({ sort }),
      maxCompared: MAX_COMPARED,
      sparklines,
      picked,
      onPick,
    });
    render(
      element,
      h("h1", null, "Runs"),
      banners,
      toolbar(found, view, change),
      h("div.card.flush", null, shown.length ? table : h("p.empty", null, "No run matches.")),
      pages > 1 && pager(page, pages, listed.length, (next) => change({ page: String(next) })),
      picked.size > 0 && comparisonBar(() => (picked.clear(), draw())),
    );
  }

  return { element, refresh: load, close: () => clearTimeout(laterTimer) };
}

const versionOf = (run) => [run.updated_at, run.step, run.loss, run.attempt].join();
const launchOf = (run) => (run.step === null ? run.updated_at : run.attempt);

/** Gives each entry the `label` and the facts `about` it that tell it from its neighbours. */
function toldApart(entries, allRuns, sweeps, settings) {
  const labels = distinctLabels(entries.map(({ run }) => run.name));
  const namesakes = groupBy(allRuns, (run) => run.name);
  const showHosts = allRuns.some((run) => run.host !== allRuns[0].host);
  const shownSweeps = new Set(entries.map(({ run }) => sweeps.get(run.id)));
  const swept = new Map([...shownSweeps].map((sweep) => [sweep, sweptKeys(sweep, settings)]));
  return entries.map(({ run, section }) => {
    const sweep = sweeps.get(run.id);
    const own = settings.get(run.id);
    const about = [
      ...swept.get(sweep).map((key) => own?.has(key) && `${key} ${setting(own.get(key))}`),
      showHosts && run.host,
      run.attempt > 1 && `attempt ${run.attempt}`,
      namesakes.get(run.name).length > 1
        ? shortPath(run.folder)
        : section && sweep && section !== sweep && sweep.title,
    ];
    return { run, section, label: labels.get(run.name), about: about.filter(Boolean) };
  });
}

function sweptKeys(sweep, settings) {
  const known = sweep?.runs.map((run) => settings.get(run.id)).filter((each) => each?.size) ?? [];
  const keys = differingKeys(known).filter((key) => !isBookkeeping(key));
  return keys.length <= MAX_SWEPT_SETTINGS ? keys : [];
}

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
    h("div.tabs", { role: "group", "aria-label": "Show" }, Object.entries(TABS).map(tab)),
    h("input", {
      type: "search",
      placeholder: "Name, folder or alert",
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
