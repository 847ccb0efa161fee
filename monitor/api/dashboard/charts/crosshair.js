// The line that follows the pointer across all charts, and the tooltip on the one that it is over.

import { h, render } from "../lib/dom.js";
import { logTime, number } from "../lib/format.js";
import { STEP, TIME } from "./axes.js";
import { MARK_STYLES } from "./marks.js";
import { isFinitePoint, nearest } from "./points.js";

const MOUSE_REACH_PX = 6;
const FINGER_REACH_PX = 16;
const MAX_MARKS_LISTED = 5;
// A double click resets the zoom, so a click waits this long to be sure that it is single.
const DOUBLE_CLICK_MS = 250;

export class Crosshair {
  #x = null;
  #isTouched = false;
  #clickTimer;
  #line = h("div.crosshair", { hidden: true });
  #tooltip = h("div.tooltip", { hidden: true });

  constructor(chart, frame) {
    this.chart = chart;
    this.frame = frame;
    frame.append(this.#line, this.#tooltip);
    // A finger leaves as soon as it is lifted, so its tooltip stays until a tap elsewhere.
    frame.onpointermove = (event) => event.pointerType !== "touch" && this.#follow(event);
    frame.onpointerleave = (event) => event.pointerType !== "touch" && this.#point(null);
    frame.onpointerdown = (event) => void (this.#isTouched = event.pointerType === "touch");
    frame.onclick = (event) => this.#onClick(event);
    addEventListener("pointerdown", this.#dismiss);
  }

  /** Null hides it. */
  moveTo(x) {
    this.#x = x;
    if (this.chart.drawn) this.redraw();
  }

  redraw() {
    const pixels = this.chart.pixels();
    const [from, to] = this.chart.drawn.range;
    const x = pixels && this.#x >= from && this.#x <= to ? this.#x : null;
    this.#line.hidden = x === null;
    if (x !== null) this.#line.style.left = `${pixels.ofX(x)}px`;
    this.chart.showValuesAt(x);
  }

  close() {
    clearTimeout(this.#clickTimer);
    removeEventListener("pointerdown", this.#dismiss);
  }

  #dismiss = ({ target }) => {
    if (!this.#tooltip.hidden && !this.frame.contains(target)) this.#point(null);
  };

  #follow(event) {
    this.#isTouched = false;
    this.#point(this.#spotAt(event));
  }

  #onClick(event) {
    if (this.#tooltip.contains(event.target)) return;
    const spot = this.#spotAt(event);
    clearTimeout(this.#clickTimer);
    if (this.#isTouched) this.#point(spot);
    // plotly.js passes on clicks of its own making, and no `dblclick`.
    else if (event.detail > 1) this.chart.board.zoom.reset();
    else if (spot && this.#canPick()) {
      this.#clickTimer = setTimeout(() => this.#pick(spot), DOUBLE_CLICK_MS);
    }
  }

  #canPick() {
    return this.chart.axis === STEP && Boolean(this.chart.board.onPick);
  }

  #pick({ x, attempt }) {
    this.chart.board.onPick(Math.max(0, Math.round(x)), attempt);
  }

  /** `{x, attempt}` of the point nearest the pointer. Height counts, or a spike is hard to hit. */
  #spotAt({ clientX, clientY }) {
    const pixels = this.chart.drawn && this.chart.pixels();
    if (!pixels) return null;
    const frame = this.frame.getBoundingClientRect();
    const [left, top] = [clientX - frame.left, clientY - frame.top];
    const { range, lines } = this.chart.drawn;
    const x = pixels.toX(left);
    if (x < range[0] || x > range[1]) return null;
    const reach = this.#isTouched ? FINGER_REACH_PX : MOUSE_REACH_PX;
    const spots = lines.flatMap(({ points, attempt }) =>
      points.map((point) => {
        const across = Math.abs(pixels.ofX(point.x) - left);
        const up = isFinitePoint(point) ? pixels.ofValue(point.value) - top || 0 : reach;
        // Any point within reach beats all that are not.
        const distance = across <= reach ? Math.hypot(across, up) : frame.height + across;
        return { x: point.x, attempt, distance };
      }),
    );
    return spots.reduce((best, spot) => (spot.distance < best.distance ? spot : best), {
      x,
      distance: Infinity,
    });
  }

  #point(spot) {
    this.chart.board.pointAt(this.chart.axis, spot?.x ?? null);
    this.#tooltip.hidden = !spot;
    if (!spot) return;
    const onclick = () => {
      this.#pick(spot);
      this.#tooltip.hidden = true;
    };
    const offer = this.#isTouched
      ? h("button", { onclick }, "Show the log here")
      : h("small", null, "Click for the log");
    render(this.#tooltip, this.#describe(spot.x), this.#canPick() && offer);
    const left = this.chart.pixels().ofX(spot.x);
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
    const { ofX } = this.chart.pixels();
    const marks = drawn.marks.filter((mark) => Math.abs(ofX(mark.x) - ofX(x)) <= MOUSE_REACH_PX);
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
}

export function markSign(kind) {
  const { sign, colour } = MARK_STYLES[kind];
  return h("i.sign", { style: `color:var(--${colour})`, "aria-hidden": "true" }, sign);
}
