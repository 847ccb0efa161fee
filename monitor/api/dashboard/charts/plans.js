// Which charts a page has, and which lines each of them holds.
//
// A plan is `{metric, title, lines}`. A line's `version` changes whenever its points may have.

import { words } from "../lib/format.js";

export const RUN_COLOURS = Array.from({ length: 10 }, (_, index) => `series-${index + 1}`);

const FIRST = ["loss", "eval_loss", "loss_scale", "grad_norm", "learning_rate", "seconds_per_step"];

export function chartsOfRun(run, restarts) {
  const resumes = restarts.map(({ data }) => data.resumed_from ?? null);
  const own = (metric, index = 0) => ({
    ...line(run, metric, titleOf(metric), RUN_COLOURS[index]),
    // Abandoned steps change only when an attempt resumes.
    abandonedVersion: resumes.some((step) => step !== null) ? resumes.join() : null,
  });
  const metrics = metricsOf([run]);
  const paired = metrics.includes("loss") && metrics.includes("eval_loss");
  return metrics
    .filter((metric) => !(paired && metric === "eval_loss"))
    .map((metric) =>
      plan(
        metric,
        paired && metric === "loss" ? [own("loss"), own("eval_loss", 1)] : [own(metric)],
      ),
    );
}

/** Each run has a `label` and a `colour`. */
export function chartsOfRuns(runs) {
  const linesOf = (metric) =>
    runs.filter((run) => has(run, metric)).map((run) => line(run, metric, run.label, run.colour));
  return metricsOf(runs).map((metric) => plan(metric, linesOf(metric)));
}

const plan = (metric, lines) => ({ metric, title: titleOf(metric), lines });

const titleOf = (metric) => (FIRST.includes(metric) || metric === "epoch" ? words(metric) : metric);

const has = (run, metric) =>
  Object.hasOwn(run.metrics, metric) ||
  (metric === "seconds_per_step" && run.seconds_per_step !== null);

function metricsOf(runs) {
  const logged = new Set(runs.flatMap((run) => Object.keys(run.metrics)));
  const others = [...logged].filter((metric) => !FIRST.includes(metric)).sort();
  // The epoch is a straight line, so it takes no other chart's place.
  others.sort((a, b) => (a === "epoch") - (b === "epoch"));
  return [...FIRST.filter((metric) => runs.some((run) => has(run, metric))), ...others];
}

function line(run, metric, label, colour) {
  // Hugging Face prints a NaN loss as 0.0, and only the alert tells that from a true zero.
  const nanSteps = run.alerts
    .filter((alert) => alert.kind === "nan")
    .map((alert) => alert.step ?? Infinity);
  return {
    runId: run.id,
    metric,
    label,
    colour,
    runStep: run.step,
    readings: run.metrics[metric]?.count,
    zeroIsNanFrom: metric === "loss" ? Math.min(...nanSteps) : Infinity,
    version: JSON.stringify([run.attempt, run.metrics[metric] ?? run.step]),
  };
}
