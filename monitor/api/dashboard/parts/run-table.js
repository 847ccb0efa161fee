// The overview's table.

import { h } from "../lib/dom.js";
import { ago, duration, localTime, number, pace, words } from "../lib/format.js";
import { badge, hidesNan, lastLoss, progressBar, stateBadge, steps } from "./badges.js";
import { sparkline } from "./sparkline.js";

const COLUMNS = {
  name: "Run",
  state: "State",
  trouble: "Alerts",
  progress: "Progress",
  loss: "Loss",
  pace: "Pace",
  eta: "ETA",
  updated: "Updated",
};

export const SORT_CHOICES = { ...COLUMNS, name: "Name", trouble: "Trouble first" };

export function runTable(runs, { order, onOrder, ...rowOptions }) {
  const heading = ([key, title]) => {
    const direction = { [key]: "ascending", [`-${key}`]: "descending" }[order];
    const onclick = () => onOrder(order === key ? `-${key}` : key);
    return h(
      "th",
      { class: `${key}-heading`, "aria-sort": direction },
      h("button", { onclick }, title),
    );
  };
  return h(
    "table.runs",
    null,
    h(
      "thead",
      null,
      h(
        "tr",
        null,
        h("th.pick", { "aria-label": "Compare" }),
        Object.entries(COLUMNS).map(heading),
      ),
    ),
    h(
      "tbody",
      null,
      runs.map((run) => row(run, rowOptions)),
    ),
  );
}

function row(run, { sparklines, picked, onPick, showHosts, sharedNames }) {
  const curve = sparklines.get(run.id);
  const pick = h("input", {
    type: "checkbox",
    "aria-label": `Compare ${run.name}`,
    checked: picked.has(run.id),
    onchange: () => onPick(run.id),
  });
  const about = [
    showHosts && run.host,
    run.attempt > 1 && `attempt ${run.attempt}`,
    sharedNames.has(run.name) && run.folder.split("/").slice(-2).join("/"),
  ].filter(Boolean);
  const loss =
    curve?.metric === "loss_scale"
      ? h("span.muted", null, `scale ${number(curve.values.at(-1))}`)
      : lastLoss(run.loss, run.firing);
  return h(
    "tr",
    { "data-key": run.id },
    h("td.pick", null, pick),
    h(
      "td.name",
      null,
      h("a", { href: `#/runs/${run.id}`, title: run.name }, run.name),
      h("small", null, about.join(" · ")),
    ),
    h("td.state-cell", null, stateBadge(run), run.cause && h("small", null, words(run.cause))),
    h("td.trouble", null, alertBadges(run)),
    h("td.progress", null, h("div", null, steps(run)), progressBar(run)),
    h(
      "td.loss",
      null,
      h("div", null, curve && sparkline(curve, hidesNan(run.loss, run.firing)), loss),
    ),
    h("td.pace", { class: !run.seconds_per_step && "unknown" }, pace(run.seconds_per_step)),
    h("td.eta", { class: run.eta_seconds === null && "unknown" }, duration(run.eta_seconds)),
    h("td.updated", { title: localTime(run.updated_at) }, ago(run.updated_at)),
  );
}

function alertBadges(run) {
  const newestOfEachKind = new Map(run.firing.map((alert) => [alert.kind, alert]));
  const badges = [...newestOfEachKind.values()].map(({ kind, severity, acked }) =>
    acked ? badge("", `✓ ${words(kind)}`) : badge(severity, words(kind)),
  );
  // A run that cannot be read must not look like one with nothing wrong.
  if (run.step === null && run.loss === null && run.notes.length) {
    badges.push(h("span.badge", { title: run.notes.join("\n") }, "No steps read"));
  }
  return badges.length ? h("div.badges", null, badges) : null;
}
