import { ApiError } from "../lib/api.js";

let loading = null;

/** plotly.js is megabytes, so it loads when the first chart needs it. */
export function loadPlotly() {
  loading ??= new Promise((resolve, reject) => {
    const script = document.createElement("script");
    script.src = "static/plotly.js";
    script.onload = resolve;
    script.onerror = () => {
      loading = null;
      reject(new ApiError(0, "The chart library did not load."));
    };
    document.head.append(script);
  });
  return loading;
}
