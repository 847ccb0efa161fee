// Numbers, times and names as a person would write them.

export const UNKNOWN = "–";

const NON_FINITE = { nan: "NaN", inf: "∞", "-inf": "−∞" };
const WORDS = {
  nan: "NaN",
  nccl: "NCCL error",
  eval_regression: "Evaluation regression",
  eval_loss: "Evaluation loss",
  grad_norm: "Gradient norm",
  gave_up: "Gave up restarting",
};
const GROUPED = new Intl.NumberFormat("en-US");
const LOCAL_TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];

/** For the API's own identifiers: `loss_spike` is "Loss spike". */
export const words = (name) =>
  WORDS[name] ?? name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

export const count = (value) => (value == null ? UNKNOWN : GROUPED.format(value));

export const percent = (share) => `${(100 * share).toFixed(1)}%`;

export const plural = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;

export function number(value) {
  if (value == null) return UNKNOWN;
  if (typeof value === "string") return NON_FINITE[value];
  const size = Math.abs(value);
  if (size >= 1e10 || (size > 0 && size < 1e-3))
    return Number(value.toPrecision(4)).toExponential();
  return size >= 1000 ? count(Math.round(value)) : String(Number(value.toPrecision(4)));
}

export function duration(seconds) {
  if (seconds == null) return UNKNOWN;
  const whole = Math.round(seconds);
  const index = UNITS.findIndex(([, length]) => whole >= length);
  if (index < 0) return "0s";
  const [[unit, length], [nextUnit, nextLength] = []] = UNITS.slice(index);
  const rest = Math.floor((whole % length) / nextLength);
  return `${Math.floor(whole / length)}${unit}${rest ? ` ${rest}${nextUnit}` : ""}`;
}

export function pace(secondsPerStep) {
  if (!secondsPerStep) return UNKNOWN;
  const round = (value) => number(Number(value.toPrecision(3)));
  return secondsPerStep >= 1
    ? `${round(secondsPerStep)} s/step`
    : `${round(1 / secondsPerStep)} steps/s`;
}

export function bytes(size) {
  if (size == null) return UNKNOWN;
  const power = Math.min(4, Math.floor(Math.log10(Math.max(size, 1)) / 3));
  return `${Number((size / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function ago(time) {
  const seconds = (Date.now() - Date.parse(time)) / 1000;
  return seconds < 60 ? "just now" : `${duration(seconds).split(" ")[0]} ago`;
}

/** One of the daemon's UTC times, in the reader's zone. */
export const localTime = (time) => LOCAL_TIME.format(new Date(time));

/** A log's own time has no zone, so it is shown as written. */
export const logTime = (time) => time.slice(0, 19).replace("T", " ");
