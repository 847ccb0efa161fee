// One card with one plot. Its board says what range to show.

import { h, render } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { axisFor, STEP } from "./axes.js";
import { Crosshair } from "./crosshair.js";
import { Curve } from "./curve.js";
import { figure } from "./figure.js";
import { placed } from "./marks.js";
import { isFinitePoint, nearest, needsLogScale, within } from "./points.js";

const PLOTLY_CONFIG = {
  displayModeBar: false,
  doubleClick: false,
  showTips: false,
  showAxisDragHandles: false,
};

export class Chart {
  axis = STEP;
  /** What is drawn now: `{range, lines, marks}`. */
  drawn = null;
  #curves = new Map();
  #logScale = null;
  #header = h("header");
  #plot = h("div.plot");

  constructor(board) {
    this.board = board;
    const frame = h("div.frame", { tabindex: 0, role: "img" }, this.#plot);
    this.crosshair = new Crosshair(this, frame);
    this.element = h("section.card.chart", null, this.#header, frame);
  }

  setPlan(plan) {
    this.plan = plan;
    const known = this.#curves;
    this.#curves = new Map();
    for (const line of plan.lines) {
      const key = `${line.runId} ${line.metric}`;
      this.#curves.set(key, Object.assign(known.get(key) ?? new Curve(), { line }));
    }
    this.element.ariaLabel = plan.title;
    this.#plot.parentNode.ariaLabel = `${plan.title} chart. Plus and minus zoom, arrows pan, 0 resets.`;
    if (!this.drawn) render(this.#header, h("h3", null, plan.title));
  }

  async load() {
    const curves = [...this.#curves.values()];
    await Promise.all(curves.map((curve) => curve.loadWhole()));
    this.axis = axisFor(curves.map((curve) => curve.whole));
    await Promise.all(
      curves.map((curve) => curve.loadFine(this.axis, this.board.zoom.of(this.axis))),
    );
    this.isEmpty = curves.every((curve) => !curve.whole.values.length);
  }

  /** Positions that the unzoomed axis has to reach. */
  ends() {
    return [...this.#curves.values()].flatMap((curve) => {
      const points = curve.points(this.axis);
      const ends = [points[0]?.x, points.at(-1)?.x, this.axis === STEP ? curve.line.runStep : null];
      return ends.filter((x) => x != null);
    });
  }

  async draw(range, marks, smoothing) {
    const lines = [...this.#curves.values()].map((curve) => ({
      ...curve.line,
      points: within(curve.points(this.axis), range),
    }));
    const scale = this.#scale(lines);
    const isNew = !this.drawn;
    this.drawn = { range, lines, scale, marks: placed(marks, this.axis, range) };
    const { clientWidth: width, clientHeight: height } = this.#plot;
    const { data, layout } = figure({ ...this.drawn, axis: this.axis, smoothing, width, height });
    this.crosshair.redraw();
    await Plotly.react(this.#plot, data, layout, PLOTLY_CONFIG);
    if (isNew) this.#plot.on("plotly_relayout", (change) => this.#onDrag(change));
  }

  /** Each line's point nearest to `x`, or its last if `x` is null. */
  valuesAt(x) {
    const lines = this.drawn.lines.filter((line) => line.points.length);
    return lines.map((line) => ({
      ...line,
      point: nearest(line.points, x ?? this.drawn.range[1]),
    }));
  }

  showValuesAt(x) {
    const { scale, lines } = this.drawn;
    const value = ({ label, colour, point }) =>
      h(
        "span.reading",
        { title: label, class: !isFinitePoint(point) && "error" },
        lines.length > 1 && h("i.swatch", { style: `background:var(--${colour})` }),
        lines.length > 1 && h("span.muted.label", null, label),
        number(point.value),
      );
    const toggleScale = () => {
      this.#logScale = scale !== "log";
      this.board.update();
    };
    render(
      this.#header,
      h("h3", { title: this.plan.title }, this.plan.title),
      this.axis !== STEP && h("span.muted", null, `by ${this.axis.name.toLowerCase()}`),
      h("div.readings", null, lines.length <= 2 && this.valuesAt(x).map(value)),
      scale === "log2"
        ? h("span.scale", null, "log₂")
        : h(
            "button.scale",
            {
              "aria-pressed": String(scale === "log"),
              title: "Logarithmic scale",
              onclick: toggleScale,
            },
            "log",
          ),
    );
  }

  close() {
    if (this.drawn) Plotly.purge(this.#plot);
    this.element.remove();
  }

  #scale(lines) {
    if (this.plan.metric === "loss_scale") return "log2";
    const suitsLog = () =>
      this.plan.metric !== "learning_rate" && needsLogScale(lines.flatMap((line) => line.points));
    return (this.#logScale ?? suitsLog()) ? "log" : "linear";
  }

  #onDrag(change) {
    const ends = change["xaxis.range"] ?? [change["xaxis.range[0]"], change["xaxis.range[1]"]];
    if (!ends.includes(undefined)) this.board.zoom.to(this.axis, ends.map(this.axis.fromPlotly));
  }
}
