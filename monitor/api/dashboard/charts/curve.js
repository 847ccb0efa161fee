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
  #abandoned = [];
  #fineAbandoned = [];
  #answers = new Map();

  get isEmpty() {
    return !this.whole.values.length && !this.#abandoned.length;
  }

  async loadWhole() {
    [this.whole, this.#abandoned] = await this.#load("whole", { max_points: MAX_POINTS });
  }

  /** `zoom` is `[from, to]`, or undefined for none. */
  async loadFine(axis, zoom) {
    const query = zoom && (axis === STEP ? stepWindow(zoom) : { max_points: MAX_STEPLESS_POINTS });
    [this.#fine, this.#fineAbandoned] = query ? await this.#load("fine", query) : [EMPTY, []];
  }

  points(axis) {
    return this.#spliced(this.whole, this.#fine, axis);
  }

  /** For each attempt that was rolled back, the points that were lost. */
  abandoned(axis) {
    if (axis !== STEP) return [];
    return this.#abandoned.map(({ attempt, ...whole }) => {
      const fine = this.#fineAbandoned.find((each) => each.attempt === attempt) ?? EMPTY;
      return { attempt, points: this.#spliced(whole, fine, axis) };
    });
  }

  #spliced(coarse, fine, axis) {
    return spliced(...[coarse, fine].map((series) => pointsOf(series, axis, this.line)));
  }

  async #load(detail, query) {
    const { version, abandonedVersion } = this.line;
    const keptQuery = { ...query, kept_only: true };
    const [kept, abandoned] = await Promise.all([
      this.#fetch("metrics", detail, [version, abandonedVersion], keptQuery),
      abandonedVersion && this.#fetch("abandoned", detail, abandonedVersion, query),
    ]);
    return [kept ?? EMPTY, abandoned?.attempts ?? []];
  }

  /** Asks again only if the version or the query has changed. */
  async #fetch(route, detail, version, query) {
    const [slot, key] = [`${route} ${detail}`, JSON.stringify([version, query])];
    if (this.#answers.get(slot)?.key !== key) {
      const path = `runs/${this.line.runId}/${route}/${encodeURIComponent(this.line.metric)}`;
      this.#answers.set(slot, { key, answer: await get(path, query).catch(ignoreMissing) });
    }
    return this.#answers.get(slot).answer;
  }
}

/** A run may have a pace yet no series of it, and no URL can spell one named `.` or `..`. */
function ignoreMissing(error) {
  if (error.status !== 404 && error.status !== 422) throw error;
}

const stepWindow = ([from, to]) => ({
  from_step: Math.max(0, Math.floor(from)),
  to_step: Math.max(0, Math.ceil(to)),
  max_points: MAX_POINTS,
});
