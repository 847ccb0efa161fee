// What a chart is drawn against: steps, or failing that the log's time, or else plain order.
// A position is always a number; a time is in milliseconds, read as if the log were in UTC.

import { count, logTime } from "../lib/format.js";

const parseTime = (text) => (text ? Date.parse(`${text}Z`) : null);
const timeText = (x) => new Date(x).toISOString().slice(0, -1);
const same = (x) => x;

export const STEP = {
  name: "Step",
  key: "steps",
  type: "linear",
  narrowest: 4,
  positions: (series) => series.steps,
  place: (mark) => mark.step,
  describe: (x) => `Step ${count(Math.round(x))}`,
  toPlotly: same,
  fromPlotly: same,
};

export const TIME = {
  name: "Time in the log",
  key: "times",
  type: "date",
  narrowest: 4000,
  positions: (series) => series.times.map(parseTime),
  place: (mark) => parseTime(mark.at),
  describe: (x) => logTime(timeText(x)),
  toPlotly: timeText,
  // plotly.js leaves off the parts of a time that are zero.
  fromPlotly: (text) =>
    parseTime(text.replace(" ", "T") + "0000-01-01T00:00:00".slice(text.length)),
};

export const ORDER = {
  ...STEP,
  name: "Reading",
  key: "readings",
  // A thinned series has fewer points than the run has readings, so they are spread over those.
  positions: ({ values }, readings = values.length) =>
    values.map((_, index) => 1 + Math.round((index * (readings - 1)) / (values.length - 1 || 1))),
  place: () => null,
  describe: (x) => `Reading ${count(Math.round(x))}`,
};

export const AXES = [STEP, TIME, ORDER];

/** The first axis that places most of some series' points. */
export function axisFor(allSeries) {
  const placesMost = (axis) => (series) =>
    2 * axis.positions(series).filter((x) => x !== null).length > series.values.length;
  if (allSeries.every((series) => !series.values.length)) return STEP;
  return [STEP, TIME].find((axis) => allSeries.some(placesMost(axis))) ?? ORDER;
}
