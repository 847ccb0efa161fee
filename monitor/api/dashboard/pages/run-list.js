// Which runs the overview lists, in what order, and under which headings.

import { words } from "../lib/format.js";
import { groupBy } from "../lib/names.js";
import { hidesNan, percentDone, rowBadges, stateWords } from "../parts/badges.js";

const byName = new Intl.Collator(undefined, { numeric: true });

const isActive = (run) => ["starting", "running", "stalled"].includes(run.state);
const inTrouble = (run) => run.firing.length > 0 || ["stalled", "failed"].includes(run.state);
const hasNanLoss = (run) => typeof run.loss === "string" || hidesNan(run.loss, run.firing);

export const TABS = {
  all: () => true,
  trouble: inTrouble,
  active: isActive,
  finished: (run) => run.state === "finished",
  unfinished: (run) => ["unfinished", "cancelled"].includes(run.state),
};

const SORT_KEYS = {
  trouble: urgency,
  name: (run) => run.name,
  state: (run) => run.state,
  progress: percentDone,
  pace: (run) => run.seconds_per_step,
  eta: (run) => run.eta_seconds,
  loss: (run) => (hasNanLoss(run) ? null : run.loss),
  updated: (run) => -Date.parse(run.updated_at),
};

/** Lower comes first: what nobody has seen to, and what still burns GPU time. */
function urgency(run) {
  const open = run.firing.filter((alert) => !alert.acked);
  let level = inTrouble(run) ? 2 : 3;
  if (open.length) level = open.some((alert) => alert.severity === "critical") ? 0 : 1;
  return 4 * level + (isActive(run) ? 0 : 2) + (run.doubt ? 0 : 1);
}

/** A term may be any part of a name or folder, but only the start of one of our own words. */
export function matching(runs, text) {
  const terms = text.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = (run) => {
    const names = [run.name, `${run.folder}/`, run.host, run.job?.id].join(" ").toLowerCase();
    const kinds = run.firing.map((alert) => words(alert.kind));
    const badges = rowBadges(run).map((badge) => badge.text);
    const shown = ["", stateWords(run), run.cause && words(run.cause), ...kinds, ...badges];
    const ownWords = shown.join(" ").toLowerCase();
    return terms.every(
      (term) => names.includes(term) || ownWords.includes(` ${term.replaceAll("_", " ")}`),
    );
  };
  return terms.length ? runs.filter(matches) : runs;
}

/** `order` is a sort key, with a leading minus for descending. Unknown values and NaNs go last. */
export function sorted(runs, order) {
  const sign = order.startsWith("-") ? -1 : 1;
  const column = order.replace("-", "");
  const keyOf = Object.hasOwn(SORT_KEYS, column) ? SORT_KEYS[column] : urgency;
  const compare = (a, b) => {
    if (a === null || b === null) return (a === null) - (b === null);
    return sign * (typeof a === "string" ? byName.compare(a, b) : a - b);
  };
  const nanLast = (a, b) => (column === "loss" ? hasNanLoss(a) - hasNanLoss(b) : 0);
  return runs
    .map((run) => ({ run, key: keyOf(run) }))
    .sort((a, b) => compare(a.key, b.key) || nanLast(a.run, b.run) || b.run.id - a.run.id)
    .map(({ run }) => run);
}

/** For each run's id, the job array or the folder that it shares with others. */
export function sweepsOf(runs) {
  const sweeps = new Map();
  const gather = (keyOf, describe) => {
    const left = runs.filter((run) => !sweeps.has(run.id));
    for (const [key, members] of groupBy(left, keyOf)) {
      if (!key || members.length < 2) continue;
      const sweep = { ...describe(key), runs: members, troubled: members.filter(inTrouble).length };
      for (const run of members) sweeps.set(run.id, sweep);
    }
  };
  const array = (id) => ({ title: `Job array ${id}`, path: id });
  const folder = (path) => ({ title: shortPath(path), path });
  gather((run) => run.job?.id?.match(/^(\d+)_\d+$/)?.[1], array);
  gather((run) => run.folder, folder);
  gather((run) => run.folder.replace(/\/[^/]*$/, ""), folder);
  return sweeps;
}

export const shortPath = (path) => path.split("/").slice(-2).join("/");

/**
 * Sorted runs as `{run, section}`, each sweep's together unless `sweeps` is null. Trouble stays on
 * top, or a large sweep would push another's failure off the page.
 */
export function inSections(runs, sweeps) {
  if (!sweeps) return runs.map((run) => ({ run, section: null }));
  const [trouble, others] = [{ title: "In trouble" }, { title: "Other runs" }];
  const sections = groupBy(runs, (run) =>
    inTrouble(run) ? trouble : (sweeps.get(run.id) ?? others),
  );
  const hasSweeps = [...sections.keys()].some((section) => section.runs);
  return [...sections].flatMap(([section, members]) =>
    members.map((run) => ({ run, section: hasSweeps ? section : null })),
  );
}
