// One card with one plot. Its board says what range to show.

import { address } from "../lib/address.js";
import { h, render } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { axisFor, ORDER, STEP } from "./axes.js";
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
  #header = h("header");
  #plot = h("div.plot");
  #footer = h("footer");

  constructor(board) {
    this.board = board;
    const frame = h("div.frame", { tabindex: 0, role: "group" }, this.#plot);
    this.crosshair = new Crosshair(this, frame);
    this.element = h("section.card.chart", null, this.#header, frame, this.#footer);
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
    const isByReading = address.get("by") === "reading";
    this.axis = isByReading ? ORDER : axisFor(curves.map((curve) => curve.whole));
    await Promise.all(
      curves.map((curve) => curve.loadFine(this.axis, this.board.zoom.of(this.axis))),
    );
    this.isEmpty = curves.every((curve) => curve.isEmpty);
  }

  /** Positions that the unzoomed axis has to reach. */
  ends() {
    return this.#lines().flatMap(({ points, runStep }) => {
      const ends = [points[0]?.x, points.at(-1)?.x, this.axis === STEP ? runStep : null];
      return ends.filter((x) => x != null);
    });
  }

  async draw(range, marks, smoothing) {
    const whole = this.#lines();
    const lines = whole.map((line) => ({ ...line, points: within(line.points, range) }));
    render(this.#footer, this.#axisNote(whole));
    const scale = this.#scale(lines);
    const isNew = !this.drawn;
    this.drawn = { range, lines, scale, marks: placed(marks, this.axis, range) };
    const { clientWidth: width, clientHeight: height } = this.#plot;
    const { data, layout } = figure({ ...this.drawn, axis: this.axis, smoothing, width, height });
    this.showValuesAt(null);
    await Plotly.react(this.#plot, data, layout, PLOTLY_CONFIG);
    this.crosshair.redraw();
    if (isNew) this.#plot.on("plotly_relayout", (change) => this.#onDrag(change));
  }

  /** Where things are in the frame, in pixels; null until plotly.js has drawn. */
  pixels() {
    const { xaxis, yaxis } = this.#plot._fullLayout ?? {};
    if (!xaxis?._length) return null;
    const [from, to] = this.drawn.range;
    return {
      ofX: (x) => xaxis._offset + (xaxis._length * (x - from)) / (to - from),
      toX: (left) => from + ((left - xaxis._offset) * (to - from)) / xaxis._length,
      ofValue: (value) => yaxis._offset + yaxis.d2p(value),
    };
  }

  /** Each line's point nearest to `x`, or its last if `x` is null. */
  valuesAt(x) {
    const reaches = ({ points }) => x !== null && points[0].x <= x && x <= points.at(-1).x;
    const lines = this.drawn.lines.filter(
      (line) => line.points.length && (!line.attempt || reaches(line)),
    );
    return lines.map((line) => ({
      ...line,
      point: nearest(line.points, x ?? this.drawn.range[1]),
    }));
  }

  showValuesAt(x) {
    const { scale } = this.drawn;
    const lines = this.drawn.lines.filter((line) => !line.attempt);
    const values = this.valuesAt(x).filter((line) => !line.attempt);
    const value = ({ label, colour, point }) =>
      h(
        "span.reading",
        { title: label, class: !isFinitePoint(point) && "error" },
        lines.length > 1 && h("i.swatch", { style: `background:var(--${colour})` }),
        lines.length > 1 && h("span.muted.label", null, label),
        number(point.value),
      );
    const toggleScale = () => {
      address.set({ [this.#scaleKey()]: scale === "log" ? "linear" : "log" });
      this.board.update();
    };
    render(
      this.#header,
      h("h3", { title: this.plan.title }, this.plan.title),
      this.axis !== STEP && h("span.muted", null, `by ${this.axis.name.toLowerCase()}`),
      h("div.readings", null, lines.length <= 2 && values.map(value)),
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
    this.crosshair.close();
    if (this.drawn) Plotly.purge(this.#plot);
    this.element.remove();
  }

  /** Each curve's line, and after those a line for each attempt's abandoned steps. */
  #lines() {
    const curves = [...this.#curves.values()];
    const abandoned = curves.flatMap((curve) =>
      curve.abandoned(this.axis).map(({ attempt, points }) => ({
        ...curve.line,
        label: `${curve.line.label}, attempt ${attempt}`,
        colour: "faint",
        attempt,
        points,
      })),
    );
    const kept = (curve) => ({
      ...curve.line,
      points: curve.points(this.axis),
      isUnplaced: curve.whole.values.length > 0 && !curve.points(this.axis).length,
    });
    return [...curves.map(kept), ...abandoned];
  }

  /** Names the lines that have no place on this axis, and offers one that has room for all. */
  #axisNote(lines) {
    const switchTo = (by, text) => {
      const onclick = () => {
        address.set({ by });
        this.board.update();
      };
      return h("button", { onclick }, text);
    };
    if (address.get("by") === "reading") return switchTo(null, "Draw by step");
    const unplaced = lines.filter((line) => line.isUnplaced).map((line) => line.label);
    const text = `Not drawn, for lack of ${this.axis.key}: ${unplaced.join(", ")}`;
    return unplaced.length > 0 && [h("span", null, text), switchTo("reading", "Draw by reading")];
  }

  #scaleKey() {
    return `scale.${this.plan.metric}`;
  }

  #scale(lines) {
    if (this.plan.metric === "loss_scale") return "log2";
    const suitsLog = () =>
      this.plan.metric !== "learning_rate" && needsLogScale(lines.flatMap((line) => line.points));
    const chosen = address.get(this.#scaleKey());
    return (chosen ? chosen === "log" : suitsLog()) ? "log" : "linear";
  }

  #onDrag(change) {
    const ends = change["xaxis.range"] ?? [change["xaxis.range[0]"], change["xaxis.range[1]"]];
    if (!ends.includes(undefined)) this.board.zoom.to(this.axis, ends.map(this.axis.fromPlotly));
  }
}
