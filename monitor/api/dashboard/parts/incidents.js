// Alerts, told as incidents: what happened, the evidence, and what to do.

import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ago, count, localTime, logTime, words } from "../lib/format.js";
import { alertWords, badge } from "./badges.js";
import { prose } from "./prose.js";
import { openSilenceDialog } from "./silences.js";
import { actionButton } from "./toast.js";

export const isFiring = (alert) => alert.state === "firing";

export function toneOf(alerts) {
  const firing = alerts.filter(isFiring);
  if (!firing.length) return "resolved";
  return firing.some((alert) => alert.severity === "critical") ? "critical" : "warning";
}

/** Lists of alerts that follow from each other: the worst first, then the newest. */
export function incidentsOf(alerts) {
  const incidents = new Map();
  for (const alert of alerts) {
    incidents.set(alert.incident_id, [...(incidents.get(alert.incident_id) ?? []), alert]);
  }
  const rank = (incident) => ["critical", "warning", "resolved"].indexOf(toneOf(incident));
  return [...incidents.values()].sort((a, b) => rank(a) - rank(b) || b.at(-1).id - a.at(-1).id);
}

/** `onShow`, on a run's own page, shows an alert in the charts and the log. */
export function incidentCard(alerts, { run, onChange, onShow }) {
  const [first] = alerts;
  const tone = toneOf(alerts);
  const kinds = alerts.map((alert) => alertWords(alert, run)).join(" → ");
  const owner =
    first.run_id === null ? "trainmon" : h("a", { href: `#/runs/${first.run_id}` }, first.run_name);
  return h(
    "details.card.incident",
    { class: tone, "data-key": `incident ${first.incident_id}`, open: tone !== "resolved" },
    h(
      "summary",
      null,
      h("h3", null, !onShow && [owner, ": "], kinds),
      badge(tone, words(tone)),
      h("span.muted", null, onset(first)),
    ),
    alerts.map((alert) => alertEntry(alert, onChange, onShow)),
  );
}

function onset({ step, at }) {
  return [step !== null && `from step ${count(step)}`, at && logTime(at)]
    .filter(Boolean)
    .join(" · ");
}

function blame({ rank, host, reason }) {
  const name = rank === null ? `host ${host}` : `rank ${rank}${host ? ` (${host})` : ""}`;
  return h("p.advice", null, h("strong", null, `To blame: ${name}. `), reason);
}

function alertEntry(alert, onChange, onShow) {
  const acknowledge = () => post(`alerts/${alert.id}/ack`);
  const logAddress = `#/runs/${alert.run_id}?step=${alert.step}&attempt=${alert.attempt}`;
  const silence = () =>
    openSilenceDialog({ runName: alert.run_name, kind: alert.kind, onDone: onChange });
  const time = (what, when) =>
    when && h("span", { title: localTime(when) }, `${what} ${ago(when)}`);
  return h(
    "article.alert",
    { "data-key": `alert ${alert.id}`, class: toneOf([alert]), "aria-label": words(alert.kind) },
    h("p.headline", null, alert.summary),
    alert.evidence.length > 0 &&
      h("pre", { tabindex: 0, "aria-label": "Evidence" }, alert.evidence.join("\n")),
    alert.culprit && blame(alert.culprit),
    alert.advice && h("p.advice", null, h("strong", null, "What to do. "), prose(alert.advice)),
    alert.resolution && h("p.advice", null, h("strong", null, "Resolved. "), alert.resolution),
    alert.actions.map(actionOutput),
    h(
      "footer",
      null,
      h(
        "div.facts",
        null,
        time("Raised", alert.created_at),
        time("Acknowledged", alert.acked_at),
        time("Resolved", alert.resolved_at),
        latestDeliveries(alert).map(delivery),
      ),
      h(
        "div.actions",
        null,
        onShow && h("button", { onclick: () => onShow(alert) }, "Show in charts and log"),
        !onShow && alert.step !== null && h("a.button", { href: logAddress }, "Show in log"),
        isFiring(alert) && !alert.acked_at && actionButton("Acknowledge", acknowledge, onChange),
        isFiring(alert) && h("button", { onclick: silence }, "Silence…"),
      ),
    ),
  );
}

const latestDeliveries = (alert) => [
  ...new Map(alert.deliveries.map((each) => [each.channel, each])).values(),
];

function delivery({ channel, state, last_error: error, delivered_at: deliveredAt }) {
  const failing = error && !deliveredAt;
  return h(
    "span",
    { class: failing && "error" },
    `${channel}: ${state}`,
    failing ? ` (${error})` : null,
  );
}

function actionOutput({ name, state, exit_code: exitCode, output }) {
  const outcome = exitCode === null ? state : `${state}, exit code ${exitCode}`;
  return h(
    "details",
    null,
    h("summary", null, `Action ${name}: ${outcome}`),
    output && h("pre", { tabindex: 0 }, output),
  );
}
