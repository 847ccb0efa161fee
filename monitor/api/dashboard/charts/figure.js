// Turns curves and marks into a plotly.js figure.
//
// plotly.js reads markup in its labels, so it is given no text from a log. Titles, legends and
// tooltips are our own elements.

import { count, number } from "../lib/format.js";
import { colour } from "../lib/theme.js";
import { isAlert, MARK_STYLES } from "./marks.js";
import { gapsIn, isFinitePoint, smoothed, union } from "./points.js";

// The left one grows to fit its labels.
const MARGIN = { l: 58, r: 14, t: 6, b: 38 };

// Below this many points, each is drawn as a dot.
const FEW_POINTS = 30;
// The strip above the curves where marks sit, as a share of the chart's height.
const MARK_STRIP = 0.07;
const WIDE_ENOUGH_FOR_LABELS_PX = 600;
const MAX_LABELS = 4;
const SINGLE_PRECISION = 1e-6;

/**
 * `scale` is "linear", "log" or "log2". `lines` is `[{points, colour, attempt}]`, and only
 * those of abandoned steps have an attempt.
 */
export function figure({ lines, marks, axis, range, scale, smoothing, width, height }) {
  const font = {
    family: getComputedStyle(document.body).fontFamily,
    size: 11,
    color: colour("muted"),
  };
  const layout = {
    width,
    height,
    font,
    margin: MARGIN,
    showlegend: false,
    hovermode: false,
    // On a touch screen a drag has to scroll the page; the buttons zoom there.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    xaxis: xAxis(axis, range, width),
    yaxis: yAxis(scale, lines),
    yaxis2: { domain: [1 - MARK_STRIP, 1], range: [-1, 1], fixedrange: true, visible: false },
    shapes: [...shading(lines, axis), ...rules(marks, axis)],
    annotations: width >= WIDE_ENOUGH_FOR_LABELS_PX ? alertLabels(marks, axis, range) : [],
  };
  const curves = lines.flatMap((line) => curveTraces(line, axis, scale, smoothing));
  return { data: [...curves, ...markTraces(marks, axis, scale)], layout };
}

function xAxis(axis, range, width) {
  const ticks = Math.max(axis.type === "date" ? 3 : 5, Math.floor(width / 90));
  return {
    type: axis.type,
    range: range.map(axis.toPlotly),
    nticks: ticks,
    // There is no step 2.5.
    dtick: axis.type === "linear" && range[1] - range[0] < ticks ? 1 : undefined,
    tickangle: 0,
    showgrid: false,
    zeroline: false,
    linecolor: colour("border"),
    ticks: "outside",
    ticklen: 4,
    tickcolor: colour("border"),
  };
}

function yAxis(scale, lines) {
  const isTiny = lines.every((line) => !line.points.some((point) => Math.abs(point.value) >= 1e-3));
  return {
    type: scale === "linear" ? "linear" : "log",
    domain: [0, 1 - MARK_STRIP],
    fixedrange: true,
    nticks: 6,
    gridcolor: colour("grid"),
    zeroline: false,
    automargin: true,
    ticks: "outside",
    ticklen: 6,
    tickcolor: "rgba(0,0,0,0)",
    rangemode: lines[0].metric === "seconds_per_step" ? "tozero" : "normal",
    exponentformat: "SI",
    labelalias: { "0e+0": "0" },
    tickformat: isTiny ? ".6~e" : undefined,
    minorloglabels: "complete",
    ...(scale === "linear" && rangeOfConstant(lines)),
    ...(scale === "log2" && powersOfTwo(lines)),
  };
}

/** plotly.js would give a constant the range of ±1 around it, in which 1e-4 looks like 0. */
function rangeOfConstant(lines) {
  const values = lines.flatMap((line) => line.points.filter(isFinitePoint).map((p) => p.value));
  const [first] = values;
  const isConstant = values.every((value) => Math.abs(value / first - 1) < SINGLE_PRECISION);
  if (!first || !isConstant) return {};
  const height = Number(first.toPrecision(6));
  return {
    range: [Math.min(0, 2 * height), Math.max(0, 2 * height)],
    tickvals: [0, height],
    ticktext: ["0", number(height)],
  };
}

function powersOfTwo(lines) {
  const powers = lines
    .flatMap((line) => line.points.map((point) => Math.log2(point.value)))
    .filter(Number.isFinite);
  if (!powers.length) return {};
  const low = Math.floor(powers.reduce((a, b) => Math.min(a, b)));
  const high = Math.ceil(powers.reduce((a, b) => Math.max(a, b)));
  const stride = Math.ceil((high - low + 1) / 7);
  const ticks = [];
  for (let power = high; power >= low; power -= stride) ticks.push(power);
  return {
    range: [low - 0.5, high + 0.5].map((power) => power * Math.log10(2)),
    tickvals: ticks.map((power) => 2 ** power),
    ticktext: ticks.map((power) =>
      low >= 0 && high <= 17 ? count(2 ** power) : `2<sup>${power}</sup>`,
    ),
  };
}

function curveTraces({ points, colour: name, attempt }, axis, scale, smoothing) {
  const trace = (shown, style) => ({
    x: shown.map((point) => axis.toPlotly(point.x)),
    y: shown.map((point) => (isFinitePoint(point) ? point.value : null)),
    mode:
      (shown.length < FEW_POINTS && scale !== "log2") || shown.length === 1
        ? "lines+markers"
        : "lines",
    marker: { size: 5, color: colour(name) },
    line: {
      color: colour(name),
      width: shown.length > 400 ? 1.25 : 1.75,
      shape: scale === "log2" ? "hv" : "linear",
      dash: attempt && shown.length <= 400 ? "dot" : "solid",
    },
    ...style,
  });
  if (attempt) return [trace(smoothed(points, scale === "log2" ? 0 : smoothing), { zorder: -1 })];
  if (!smoothing || scale === "log2" || points.length < FEW_POINTS) return [trace(points)];
  return [trace(points, { opacity: 0.2 }), trace(smoothed(points, smoothing))];
}

function markTraces(marks, axis, scale) {
  return Object.entries(MARK_STYLES).flatMap(([kind, style]) => {
    const own = marks.filter((mark) => mark.kind === kind);
    if (!own.length) return [];
    const onCurve = kind === "overflow" && scale === "log2";
    return {
      x: own.map((mark) => axis.toPlotly(mark.x)),
      y: own.map((mark) => (onCurve ? mark.scale : 0)),
      yaxis: onCurve ? "y" : "y2",
      mode: "markers",
      marker: { symbol: style.symbol, size: style.rule ? 9 : 6, color: colour(style.colour) },
      cliponaxis: false,
    };
  });
}

const spanning = (axis, from, to) => ({
  x0: axis.toPlotly(from),
  x1: axis.toPlotly(to),
  yref: "paper",
  y0: 0,
  layer: "below",
});

/** Red for one run, and grey for its abandoned steps; in each run's colour if several are shown. */
function shading(lines, axis) {
  if (lines.some((line) => line.runId !== lines[0].runId)) {
    return lines.flatMap((line) => bands(gapsIn(line.points), axis, colour(line.colour)));
  }
  const gapsOf = (some) => union(some.flatMap((line) => gapsIn(line.points)));
  return [
    ...bands(gapsOf(lines.filter((line) => line.attempt)), axis, colour("faint")),
    ...bands(gapsOf(lines.filter((line) => !line.attempt)), axis, colour("critical")),
  ];
}

function bands(gaps, axis, fill) {
  return gaps.map(([from, to]) => ({
    ...spanning(axis, from, to),
    type: "rect",
    y1: 1 - MARK_STRIP,
    fillcolor: `${fill}22`,
    // The outline keeps one NaN in a million steps visible.
    line: { width: 2, color: `${fill}55` },
  }));
}

function rules(marks, axis) {
  return marks.flatMap(({ kind, x }) => {
    const { rule, colour: name } = MARK_STYLES[kind];
    if (!rule) return [];
    const line = { width: 1, color: colour(name), dash: rule };
    return { ...spanning(axis, x, x), type: "line", y1: 1 - MARK_STRIP / 2, opacity: 0.7, line };
  });
}

/** The kinds of the newest alerts, one under the other so that none covers another. */
function alertLabels(marks, axis, [from, to]) {
  return marks
    .filter(isAlert)
    .slice(-MAX_LABELS)
    .map(({ kind, x, label }, row) => ({
      text: label,
      x: axis.toPlotly(x),
      xanchor: x - from < (to - from) / 4 ? "left" : "right",
      y: 1 - MARK_STRIP,
      yref: "paper",
      yanchor: "top",
      yshift: -18 * row,
      borderpad: 3,
      bgcolor: `${colour("surface")}bb`,
      showarrow: false,
      font: { color: colour(kind), weight: 550 },
    }));
}
