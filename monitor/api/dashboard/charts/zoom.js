// The range that a board's charts share, one for each kind of axis. It is kept in the address.

import { address } from "../lib/address.js";
import { AXES } from "./axes.js";

// Room at the ends of the unzoomed axis, as a share of its length.
const PADDING = 0.01;
// No step or date lies beyond this.
const FARTHEST = 8e15;

export class Zoom {
  #chosen = new Map();
  #extents = new Map();

  constructor(onChange) {
    this.onChange = onChange;
    for (const axis of AXES) {
      const [from, to] = address.get(axis.key)?.split(",").map(Number) ?? [];
      if (-FARTHEST < from && from < to && to < FARTHEST) this.#chosen.set(axis, [from, to]);
    }
  }

  get isActive() {
    return this.#chosen.size > 0;
  }

  /** `[from, to]`, or undefined if that axis is not zoomed. */
  of(axis) {
    return this.#chosen.get(axis);
  }

  range(axis) {
    return this.of(axis) ?? this.#extents.get(axis);
  }

  /** Makes the unzoomed axis reach all these positions. */
  fit(axis, positions) {
    const [from, to] = [Math.min(...positions), Math.max(...positions)];
    const padding = (to - from) * PADDING || axis.narrowest / 2;
    this.#extents.set(axis, [from - padding, to + padding]);
  }

  to(axis, [from, to]) {
    const rounded = (x) => Math.round(10 * x) / 10;
    const [first, last] = this.#extents.get(axis);
    const width = Math.max(to - from, axis.narrowest);
    const start = Math.max(first, Math.min((from + to - width) / 2, last - width));
    // Rounding must not leave a zoom that shows everything yet no longer follows the run.
    if (width >= 0.999 * (last - first)) this.#chosen.delete(axis);
    else this.#chosen.set(axis, [start, start + width].map(rounded));
    this.#changed();
  }

  /** Stretches every axis by `factor`, and moves it by `shift` times its width. */
  adjust(factor, shift = 0) {
    for (const axis of this.#extents.keys()) {
      const [from, to] = this.range(axis);
      const middle = (from + to) / 2 + shift * (to - from);
      const half = (factor * (to - from)) / 2;
      this.to(axis, [middle - half, middle + half]);
    }
  }

  around(mark) {
    for (const [axis, [first, last]] of this.#extents) {
      const x = axis.place(mark);
      const half = (last - first) / 10;
      if (x !== null) this.to(axis, [x - half, x + half]);
    }
  }

  reset() {
    this.#chosen.clear();
    this.#changed();
  }

  #changed() {
    address.set(Object.fromEntries(AXES.map((axis) => [axis.key, this.of(axis)?.join()])));
    this.onChange();
  }
}
