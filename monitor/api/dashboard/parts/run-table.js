// The overview's table.

import { h } from "../lib/dom.js";
import { ago, duration, localTime, number, pace, plural } from "../lib/format.js";
import {
  causeWords,
  hidesNan,
  lastLoss,
  progressBar,
  rowBadges,
  stateBadge,
  steps,
} from "./badges.js";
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

/** Each entry is `{run, section, label, about}`. */
export function runTable(entries, { order, onOrder, maxCompared, ...rowOptions }) {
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
      entries.map((entry, index) => [
        entry.section !== (entries[index - 1]?.section ?? null) &&
          sectionRow(entry.section, maxCompared),
        row(entry, rowOptions),
      ]),
    ),
  );
}

function sectionRow({ title, path, runs = [], troubled }, maxCompared) {
  const compare = h("a", { href: `#/compare/${runs.map((run) => run.id)}` }, "Compare");
  return h(
    "tr.section",
    { "data-key": `section ${path ?? title}` },
    h(
      "th",
      { colspan: Object.keys(COLUMNS).length + 1, scope: "rowgroup" },
      h("strong", { title: path }, title),
      runs.length > 0 && h("span", null, plural(runs.length, "run")),
      troubled > 0 && h("span.error", null, `${troubled} in trouble`),
      runs.length > 0 && runs.length <= maxCompared && compare,
    ),
  );
}

function row({ run, label, about }, { sparklines, picked, onPick }) {
  const curve = sparklines.get(run.id);
  const pick = h("input", {
    type: "checkbox",
    "aria-label": `Compare ${run.name}`,
    checked: picked.has(run.id),
    onchange: () => onPick(run.id),
  });
  const cause = causeWords(run);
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
      h("a", { href: `#/runs/${run.id}`, title: run.name, "aria-label": run.name }, label),
      h("small", null, about.join(" · ")),
    ),
    h("td.state-cell", null, stateBadge(run), cause && h("small", null, cause)),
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
  const badges = rowBadges(run).map(({ tone, text, title }) =>
    h("span.badge", { class: tone, title }, text),
  );
  return badges.length ? h("div.badges", null, badges) : null;
}
