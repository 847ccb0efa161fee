// A curve the size of a word. Plain SVG, so the overview never loads the chart library.

import { h } from "../lib/dom.js";
import { words } from "../lib/format.js";

const WIDTH = 132;
const HEIGHT = 30;
const PADDING = 2;

export function sparkline({ metric, steps, values: logged }, zeroIsNan) {
  const values = logged.map((value) => (zeroIsNan && value === 0 ? "nan" : value));
  const scale = metric === "loss_scale" ? Math.log2 : (value) => value;
  const heights = values.map((value) => (typeof value === "number" ? scale(value) : NaN));
  const finite = heights.filter(Number.isFinite);
  const low = Math.min(...finite);
  const span = Math.max(...finite) - low;
  const places = steps.includes(null) ? [...steps.keys()] : steps;
  const x = (index) =>
    ((WIDTH * (places[index] - places[0])) / (places.at(-1) - places[0] || 1)).toFixed(1);
  const y = (height) =>
    (PADDING + (HEIGHT - 2 * PADDING) * (span ? 1 - (height - low) / span : 0.5)).toFixed(1);

  let curve = "";
  let gaps = "";
  heights.forEach((height, index) => {
    if (Number.isFinite(height)) {
      // The `h0` gives a lone point a round cap to show.
      curve += `${Number.isFinite(heights[index - 1]) ? "L" : "M"}${x(index)} ${y(height)}h0`;
    } else if (typeof values[index] === "string") {
      const from = x(Math.max(0, index - 1));
      gaps += `M${from} 0H${x(index)}V${HEIGHT}H${from}z`;
    }
  });
  return h(
    "svg.sparkline",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `${words(metric)} so far` },
    gaps ? h("path.gaps", { d: gaps }) : null,
    h("path.curve", { d: curve }),
  );
}
