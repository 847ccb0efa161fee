// Arithmetic on curves. A point is `{x, value, at}`; a value that is a string is not finite.

export const isFinitePoint = (point) => typeof point.value === "number";

export function pointsOf(series, axis, { zeroIsNanFrom, readings }) {
  const hidesNan = (index) => series.values[index] === 0 && series.steps[index] >= zeroIsNanFrom;
  return axis
    .positions(series, readings)
    .map((x, index) => ({
      x,
      value: hidesNan(index) ? "nan" : series.values[index],
      at: series.times[index],
    }))
    .filter((point) => point.x !== null)
    .sort((a, b) => a.x - b.x);
}

/** The fine points where there are any, and the coarse ones on either side. */
export function spliced(coarse, fine) {
  if (!fine.length) return coarse;
  const before = coarse.filter((point) => point.x < fine[0].x);
  return before.concat(
    fine,
    coarse.filter((point) => point.x > fine.at(-1).x),
  );
}

/** Keeps a neighbour on each side, so that the curve reaches the edges. */
export function within(points, [from, to]) {
  return points.filter(
    (point, index) =>
      (points[index + 1] ?? point).x >= from && (points[index - 1] ?? point).x <= to,
  );
}

/** Each stretch of non-finite values as `[from, to]`. */
export function gapsIn(points) {
  const gaps = [];
  points.forEach((point, index) => {
    if (isFinitePoint(point)) return;
    if (index > 0 && !isFinitePoint(points[index - 1])) gaps.at(-1)[1] = point.x;
    else gaps.push([point.x, point.x]);
  });
  return gaps;
}

export function union(ranges) {
  const joined = [];
  for (const [from, to] of [...ranges].sort(([a], [b]) => a - b)) {
    const last = joined.at(-1);
    if (last && from <= last[1]) last[1] = Math.max(last[1], to);
    else joined.push([from, to]);
  }
  return joined;
}

/** An exponential moving average, corrected so that its start is not drawn towards zero. */
export function smoothed(points, weight) {
  let sum = 0;
  let total = 0;
  return points.map((point) => {
    if (!isFinitePoint(point)) return point;
    sum = sum * weight + point.value;
    total = total * weight + 1;
    return { ...point, value: sum / total };
  });
}

export function nearest(points, x) {
  return points.reduce(
    (best, point) => (Math.abs(point.x - x) < Math.abs(best.x - x) ? point : best),
    points[0],
  );
}

/** Whether a few huge values would flatten all the others on a linear axis. */
export function needsLogScale(points) {
  const values = points
    .filter(isFinitePoint)
    .map((point) => point.value)
    .sort((a, b) => a - b);
  return values[0] > 0 && values.at(-1) > 50 * values[Math.floor(values.length / 4)];
}
