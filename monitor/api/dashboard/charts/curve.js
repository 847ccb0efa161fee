// One line's data: the whole run, thinned by the daemon, and finer points where the reader zoomed.

import { get } from "../lib/api.js";
import { STEP } from "./axes.js";
import { pointsOf, spliced } from "./points.js";

const MAX_POINTS = 1500;
// The API narrows by step alone, so a zoom on another axis asks for more of everything.
const MAX_STEPLESS_POINTS = 20_000;
const EMPTY = { steps: [], times: [], values: [] };

export class Curve {
  /** From the chart's plan. */
  line = null;
  whole = EMPTY;
  #fine = EMPTY;
  #wholeKey = null;
  #fineKey = null;

  async loadWhole() {
    const key = this.line.version;
    if (key === this.#wholeKey) return;
    this.whole = await this.#fetch({ max_points: MAX_POINTS });
    this.#wholeKey = key;
  }

  /** `zoom` is `[from, to]`, or undefined for none. */
  async loadFine(axis, zoom) {
    const query = zoom && (axis === STEP ? stepWindow(zoom) : { max_points: MAX_STEPLESS_POINTS });
    const key = JSON.stringify([this.line.version, query]);
    if (key === this.#fineKey) return;
    this.#fine = query ? await this.#fetch(query) : EMPTY;
    this.#fineKey = key;
  }

  points(axis) {
    const [coarse, fine] = [this.whole, this.#fine].map((series) =>
      pointsOf(series, axis, this.line.zeroIsNanFrom),
    );
    return spliced(coarse, fine);
  }

  async #fetch(query) {
    try {
      return await get(
        `runs/${this.line.runId}/metrics/${encodeURIComponent(this.line.metric)}`,
        query,
      );
    } catch (error) {
      // A run may have a pace yet no series of it, and no URL can spell one named `.` or `..`.
      if (error.status === 404 || error.status === 422) return EMPTY;
      throw error;
    }
  }
}

const stepWindow = ([from, to]) => ({
  from_step: Math.max(0, Math.floor(from)),
  to_step: Math.max(0, Math.ceil(to)),
  max_points: MAX_POINTS,
});
