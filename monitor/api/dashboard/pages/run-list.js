// Which runs the overview lists, and in what order.

import { words } from "../lib/format.js";
import { percentDone } from "../parts/badges.js";

const byName = new Intl.Collator(undefined, { numeric: true });

const isActive = (run) => ["starting", "running", "stalled"].includes(run.state);
const inTrouble = (run) => run.firing.length > 0 || ["stalled", "failed"].includes(run.state);

export const GROUPS = {
  all: () => true,
  trouble: inTrouble,
  active: isActive,
  finished: (run) => run.state === "finished",
  unfinished: (run) => run.state === "unfinished",
};

const SORT_KEYS = {
  trouble: urgency,
  name: (run) => run.name,
  state: (run) => run.state,
  progress: percentDone,
  pace: (run) => run.seconds_per_step,
  eta: (run) => run.eta_seconds,
  loss: (run) => (typeof run.loss === "string" ? Infinity : run.loss),
  updated: (run) => -Date.parse(run.updated_at),
};

/** Lower comes first: what nobody has seen to, and what still burns GPU time. */
function urgency(run) {
  const open = run.firing.filter((alert) => !alert.acked);
  let level = inTrouble(run) ? 2 : 3;
  if (open.length) level = open.some((alert) => alert.severity === "critical") ? 0 : 1;
  return 2 * level + (isActive(run) ? 0 : 1);
}

export function sharedNames(runs) {
  const names = runs.map((run) => run.name).sort();
  return new Set(names.filter((name, index) => name === names[index + 1]));
}

export function matching(runs, text) {
  const terms = text.toLowerCase().split(/\s+/).filter(Boolean);
  return runs.filter((run) => {
    const kinds = run.firing.map((alert) => words(alert.kind));
    const about = [run.name, run.host, run.state, ...kinds].join(" ").toLowerCase();
    return terms.every((term) => about.includes(term));
  });
}

/** `order` is a sort key, with a leading minus for descending. Unknown values go last. */
export function sorted(runs, order) {
  const sign = order.startsWith("-") ? -1 : 1;
  const keyOf = SORT_KEYS[order.replace("-", "")] ?? urgency;
  const compare = (a, b) => {
    if (a === null || b === null) return (a === null) - (b === null);
    return sign * (typeof a === "string" ? byName.compare(a, b) : a - b);
  };
  return runs
    .map((run) => ({ run, key: keyOf(run) }))
    .sort((a, b) => compare(a.key, b.key) || b.run.id - a.run.id)
    .map(({ run }) => run);
}
