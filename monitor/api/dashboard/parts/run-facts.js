// The panels of a run's page, other than its charts and incidents.

import { h } from "../lib/dom.js";
import { bytes, count, duration, number, pace, plural, UNKNOWN, words } from "../lib/format.js";
import { badge, lastLoss, progressBar, steps } from "./badges.js";
import { isFiring } from "./incidents.js";
import { prose } from "./prose.js";

const CHECKPOINT_TONES = { whole: "good", writing: "accent", corrupt: "critical" };
const TIME_LABELS = { startup: "Start-up", lost: "Lost to restarts" };

const panel = (title, ...content) =>
  h(
    "section.card.panel",
    { "data-key": title, "aria-label": title },
    h("h2", null, title),
    content,
  );

export function headlineFigures(run) {
  const figure = (label, value, detail) =>
    h("div", null, h("dt", null, label), h("dd", null, h("div.value", null, value), detail));
  const small = (text) => h("small", null, text);
  const { loss, eval_loss: evalLoss } = run.metrics;
  const skips = [
    plural(run.overflows, "overflow"),
    run.silent_skips && plural(run.silent_skips, "silent skip"),
  ];
  const scaled = run.loss_scale !== null || run.overflows > 0 || run.silent_skips > 0;
  return h(
    "dl.card.figures",
    { "data-key": "figures" },
    figure("Step", steps(run), progressBar(run)),
    figure(
      "Loss",
      lastLoss(loss?.last, run.alerts.filter(isFiring)),
      evalLoss && small(`evaluation ${number(evalLoss.last)}`),
    ),
    figure("Pace", pace(run.seconds_per_step)),
    run.state === "running" && figure("ETA", duration(run.eta_seconds)),
    scaled && figure("Loss scale", number(run.loss_scale), small(skips.filter(Boolean).join(", "))),
    figure("Last good checkpoint", run.last_good_checkpoint ?? UNKNOWN),
  );
}

export const noteBanner = ({ code, text, fix }) =>
  h(
    "p.banner",
    { "data-key": `note ${code} ${text}` },
    h("span", null, prose(text), fix && h("span.muted", null, " ", prose(fix))),
  );

export function checkpointsPanel(run) {
  if (!run.checkpoints.length) return null;
  const row = ({ name, step, status, path, size_bytes: size, problem, kept_at: keptAt }) => {
    const lastGood = name === run.last_good_checkpoint;
    return h(
      "tr",
      { class: lastGood && "last-good" },
      h(
        "td",
        { title: path },
        h("span", { class: status === "deleted" && "muted" }, name),
        lastGood && [" ", badge("good", "Last good")],
        problem && h("small", null, problem),
        keptAt && h("small", null, `Kept at ${keptAt}`),
      ),
      h("td.number", null, count(step)),
      h("td.number", null, bytes(size)),
      h("td", null, h("span.state", { class: CHECKPOINT_TONES[status] }, words(status))),
    );
  };
  const head = h(
    "tr",
    null,
    h("th", null, "Name"),
    h("th.number", null, "Step"),
    h("th.number", null, "Size"),
    h("th", null, "Status"),
  );
  const rows = [...run.checkpoints].reverse().map(row);
  return panel(
    "Checkpoints",
    h(
      "div.scroll",
      { tabindex: 0 },
      h("table", null, h("thead", null, head), h("tbody", null, rows)),
    ),
  );
}

export function configPanel(run) {
  const known = Object.entries(run.config).filter(([, value]) => value !== null);
  if (!known.length) return null;
  const row = ([key, value]) =>
    h("tr", null, h("td.muted", null, key), h("td.setting", null, setting(value)));
  return panel(
    "Config",
    h("div.scroll", { tabindex: 0 }, h("table", null, h("tbody", null, known.map(row)))),
  );
}

/** Unrounded, since settings get copied from here. */
export function setting(value) {
  if (value == null) return UNKNOWN;
  return typeof value === "number" && value > 0 && value < 1e-3
    ? value.toExponential()
    : String(value);
}

export function timePanel(run) {
  const parts = Object.entries(run.time_spent).filter(([, seconds]) => seconds >= 1);
  if (!parts.length) return null;
  const total = parts.reduce((sum, [, seconds]) => sum + seconds, 0);
  const row = ([name, seconds]) =>
    h(
      "tr",
      null,
      h("td", null, h("i.swatch", { class: name }), TIME_LABELS[name] ?? words(name)),
      h("td.number", null, duration(seconds)),
      h("td.number.muted", null, `${((100 * seconds) / total).toFixed(1)}%`),
    );
  return panel(
    "Where the time went",
    h(
      "div.shares",
      null,
      parts.map(([name, seconds]) => h("i", { class: name, style: `flex-grow:${seconds}` })),
    ),
    h("table", null, h("tbody", null, parts.map(row))),
  );
}

export function logPanel(run, logs) {
  const tail = ({ file, lines }, index) =>
    h(
      "details",
      { "data-key": file, open: index === 0 },
      h("summary", null, file),
      // The wrapper lays its content out from the bottom, so the newest line stays in view.
      h("div.tail", { tabindex: 0 }, h("pre", null, lines.join("\n"))),
    );
  const others = run.files.filter((name) => !logs.some(({ file }) => file === name));
  return panel(
    logs.length ? "Latest log lines" : "Files",
    logs.map(tail),
    others.length > 0 && h("p.muted", null, logs.length ? "Also read: " : "", others.join(", ")),
  );
}
