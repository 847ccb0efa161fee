// The panels of a run's page, other than its charts, incidents and log.

import { h } from "../lib/dom.js";
import { bytes, count, duration, number, pace, plural, UNKNOWN, words } from "../lib/format.js";
import { badge, DOUBTS, lastLoss, progressBar, steps } from "./badges.js";
import { isFiring } from "./incidents.js";
import { prose } from "./prose.js";
import { settingsTable } from "./settings.js";

const CHECKPOINT_TONES = {
  whole: "good",
  writing: "accent",
  corrupt: "critical",
  spoiled: "critical",
};

export const panel = (title, ...content) =>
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
    { "data-key": `note ${code} ${text}`, class: code in DOUBTS && "warning" },
    h("span", null, prose(text), fix && h("span.muted", null, " ", prose(fix))),
  );

export function checkpointsPanel(run) {
  if (!run.checkpoints.length) return null;
  const row = ({
    name,
    step,
    status,
    path,
    size_bytes: size,
    problem,
    kept_at: keptAt,
    spoiled,
  }) => {
    const verdict = spoiled ? "spoiled" : status;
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
      h("td", null, h("span.state", { class: CHECKPOINT_TONES[verdict] }, words(verdict))),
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

export function settingsPanel(settings) {
  if (!settings?.size) return null;
  return panel("Settings", settingsTable([...settings.keys()], [settings]));
}
