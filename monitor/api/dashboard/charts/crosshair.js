// The line that follows the pointer across all charts, and the tooltip on the one that it is over.

import { h, render } from "../lib/dom.js";
import { logTime, number } from "../lib/format.js";
import { TIME } from "./axes.js";
import { MARGIN } from "./figure.js";
import { MARK_STYLES } from "./marks.js";
import { nearest } from "./points.js";

const MARK_REACH_PX = 6;
const MAX_MARKS_LISTED = 5;

export class Crosshair {
  #x = null;
  #line = h("div.crosshair", { hidden: true });
  #tooltip = h("div.tooltip", { hidden: true });

  constructor(chart, frame) {
    this.chart = chart;
    this.frame = frame;
    frame.append(this.#line, this.#tooltip);
    frame.onpointermove = frame.onpointerdown = (event) => this.#follow(event);
    frame.onpointerleave = () => this.#point(null);
  }

  /** Null hides it. */
  moveTo(x) {
    this.#x = x;
    if (this.chart.drawn) this.redraw();
  }

  redraw() {
    const [from, to] = this.chart.drawn.range;
    const x = this.#x >= from && this.#x <= to ? this.#x : null;
    this.#line.hidden = x === null;
    this.#line.style.left = `${this.#pixel(x)}px`;
    this.chart.showValuesAt(x);
  }

  #follow(event) {
    if (!this.chart.drawn) return;
    const [from, to] = this.chart.drawn.range;
    const share =
      (event.clientX - this.frame.getBoundingClientRect().left - MARGIN.l) / this.#width();
    this.#point(share >= 0 && share <= 1 ? from + share * (to - from) : null);
  }

  #point(x) {
    this.chart.board.pointAt(this.chart.axis, x);
    this.#tooltip.hidden = x === null;
    if (x === null) return;
    render(this.#tooltip, this.#describe(x));
    const left = this.#pixel(x);
    const { offsetWidth: width } = this.#tooltip;
    const fitsRight = left + width + 16 < this.frame.clientWidth;
    this.#tooltip.style.left = `${Math.max(0, fitsRight ? left + 12 : left - width - 12)}px`;
  }

  #describe(x) {
    const { axis, drawn } = this.chart;
    const values = this.chart.valuesAt(x);
    const closest = nearest(
      values.map(({ point }) => point),
      x,
    ) ?? { x };
    const marks = drawn.marks.filter(
      (mark) => Math.abs(this.#pixel(mark.x) - this.#pixel(x)) <= MARK_REACH_PX,
    );
    return [
      h(
        "div",
        null,
        h("strong", null, axis.describe(closest.x)),
        axis !== TIME && closest.at && h("span.muted", null, logTime(closest.at)),
      ),
      values.map(({ label, colour, point }) =>
        h(
          "div",
          null,
          h("i.swatch", { style: `background:var(--${colour})` }),
          h("span.label", null, label),
          point.x !== closest.x && h("span.muted", null, axis.describe(point.x).toLowerCase()),
          h("strong", null, number(point.value)),
        ),
      ),
      marks
        .slice(-MAX_MARKS_LISTED)
        .map(({ kind, text }) => h("div", null, markSign(kind), h("span.label", null, text))),
    ];
  }

  #width() {
    return this.frame.clientWidth - MARGIN.l - MARGIN.r;
  }

  #pixel(x) {
    const [from, to] = this.chart.drawn.range;
    return MARGIN.l + (this.#width() * (x - from)) / (to - from);
  }
}

export function markSign(kind) {
  const { sign, colour } = MARK_STYLES[kind];
  return h("i.sign", { style: `color:var(--${colour})`, "aria-hidden": "true" }, sign);
}
