// What happened overnight, over all runs.

import { address } from "../lib/address.js";
import { get } from "../lib/api.js";
import { coalesce } from "../lib/coalesce.js";
import { h, render } from "../lib/dom.js";
import { localTime, percent, plural, words } from "../lib/format.js";
import { stateBadge, steps } from "../parts/badges.js";
import { prose } from "../parts/prose.js";
import { panel } from "../parts/run-facts.js";
import { sharesBar, timePanel } from "../parts/time-spent.js";

const PERIODS = { "12h": "12 hours", "24h": "24 hours", "3d": "3 days", "7d": "7 days" };
const SHOWN_AT_ONCE = 50;

export function reportPage() {
  document.title = "Report · trainmon";
  const element = h("div.stack.report");
  let since = address.get("since") ?? "12h";
  let limit = SHOWN_AT_ONCE;
  let report = null;

  const load = coalesce(async () => {
    report = await get("report", { since });
    draw();
  });

  function periodButton([period, label]) {
    const onclick = () => {
      since = period;
      address.set({ since });
      load();
    };
    return h("button", { "aria-pressed": String(period === since), onclick }, label);
  }

  function showMore() {
    limit += SHOWN_AT_ONCE;
    draw();
  }

  function draw() {
    const shown = report.runs.slice(0, limit);
    const hidden = report.runs.length - limit;
    const needsYou = (run) => run.outcome === "needs_you";
    const others = shown.filter((run) => !needsYou(run));
    render(
      element,
      h(
        "div.title",
        null,
        h("h1", null, "Report"),
        h("div.tabs.end", null, Object.entries(PERIODS).map(periodButton)),
      ),
      h(
        "p",
        null,
        h("strong", null, words(report.headline)),
        h("span.muted", null, ` since ${localTime(report.since)}`),
      ),
      report.monitor_alerts.map((summary) => h("p.banner.critical", null, summary)),
      runsPanel("Needs you", shown.filter(needsYou)),
      h("div.panels", null, timePanel(report), hostsPanel(report.hosts_blamed)),
      runsPanel(others.length < shown.length ? "Other runs" : "Runs", others),
      hidden > 0 && h("button", { onclick: showMore }, `Show more (${plural(hidden, "run")} left)`),
    );
  }

  // Steps alone change little here, so they wait for the next full refresh.
  return { element, refresh: (change) => (!change || change.alerts) && load() };
}

const runsPanel = (title, runs) => runs.length > 0 && panel(title, h("ul", null, runs.map(runRow)));

const runRow = (run) =>
  h(
    "li",
    { "data-key": run.id },
    h("a", { href: `#/runs/${run.id}` }, run.name),
    stateBadge(run),
    h("span.number", null, steps(run)),
    h(
      "div.goodput",
      null,
      run.goodput !== null && [
        sharesBar(run.time_spent),
        h("span.number", { title: "Goodput" }, percent(run.goodput)),
      ],
    ),
    run.summary && h("p", { class: !run.advice && "muted" }, prose(run.summary)),
    run.advice && h("p.muted", null, prose(run.advice)),
  );

function hostsPanel(hosts) {
  const row = ({ host, failures, runs, reason }) =>
    h(
      "tr",
      null,
      h("td", null, h("strong", null, host), h("p.muted", null, reason)),
      h("td.number", null, plural(failures, "failure"), h("p.muted", null, runs.join(", "))),
    );
  return hosts.length > 0 && panel("Hosts blamed", h("table", null, h("tbody", null, hosts.map(row))));
}
