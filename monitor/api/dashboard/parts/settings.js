// A run's settings, and those in which several runs differ.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { UNKNOWN } from "../lib/format.js";

/** For each run's id, a map of every setting that it has shown. */
export async function loadSettings(runIds) {
  const { runs } = await get("settings", { run_id: runIds });
  return new Map(runs.map((run) => [run.run_id, new Map(Object.entries(run.settings))]));
}

/** Output folders and names differ between any two runs, and tell nothing of the experiment. */
export const isBookkeeping = (key) =>
  /(?:dir|folder|output|save|(?:run|job|exp)_(?:name|id)|port)$|^name$/i.test(key);

export function differingKeys(allSettings) {
  const keys = new Set(allSettings.flatMap((settings) => [...settings.keys()]));
  const known = (key) => allSettings.filter((settings) => settings.has(key)).length;
  return [...keys]
    .filter((key) => new Set(allSettings.map((settings) => settings.get(key) ?? null)).size > 1)
    .sort(
      (a, b) => isBookkeeping(a) - isBookkeeping(b) || known(b) - known(a) || a.localeCompare(b),
    );
}

/** Unrounded, since settings get copied from here. */
export function setting(value) {
  if (value === undefined) return UNKNOWN;
  return typeof value === "number" && value > 0 && value < 1e-3
    ? value.toExponential()
    : String(value ?? "None");
}

/** A row for each key, and a column for each map of settings. */
export function settingsTable(keys, allSettings, headings) {
  const row = (key) =>
    h(
      "tr",
      null,
      h("th", { scope: "row" }, key),
      allSettings.map((settings) => h("td", null, setting(settings.get(key)))),
    );
  const titles = headings?.map((heading) => h("th", null, heading));
  return h(
    "div.scroll",
    { tabindex: 0 },
    h(
      "table.settings",
      null,
      titles && h("thead", null, h("tr", null, h("th", null, "Setting"), titles)),
      h("tbody", null, keys.map(row)),
    ),
  );
}
