// A grid of charts with a shared zoom. Only those near the screen are loaded and drawn, since a
// run may log hundreds of metrics.

import { address } from "../lib/address.js";
import { coalesce } from "../lib/coalesce.js";
import { h, render } from "../lib/dom.js";
import { attempt } from "../parts/toast.js";
import { Chart } from "./chart.js";
import { markSign } from "./crosshair.js";
import { loadPlotly } from "./library.js";
import { isAlert, MARK_STYLES } from "./marks.js";
import { isFinitePoint } from "./points.js";
import { Zoom } from "./zoom.js";

// More wait behind a button, so that the incident is never far below.
const SHOWN_AT_FIRST = 8;
const MAX_SMOOTHING = 0.99;

export class Board {
  zoom = new Zoom(() => this.update());
  #charts = new Map();
  #onScreen = new Set();
  #plans = [];
  #marks = [];
  #smoothing = Math.min(Math.max(Number(address.get("smooth")) || 0, 0), MAX_SMOOTHING);
  #showsAll = address.get("charts") === "all";
  #filter = address.get("metric") ?? "";
  #closed = false;
  #toolbar = h("div.toolbar");
  #grid = h("div.charts");
  #footer = h("div.more-charts");
  element = h("div.board", null, this.#toolbar, this.#grid, this.#footer);

  #visibility = new IntersectionObserver(
    (entries) => {
      for (const { target, isIntersecting } of entries)
        this.#onScreen[isIntersecting ? "add" : "delete"](target);
      if (entries.some((entry) => entry.isIntersecting)) this.update();
    },
    { rootMargin: "300px" },
  );
  #size = new ResizeObserver(() => this.update());

  #keys = {
    "+": () => this.zoom.adjust(0.5),
    "=": () => this.zoom.adjust(0.5),
    "-": () => this.zoom.adjust(2),
    0: () => this.zoom.reset(),
    ArrowLeft: () => this.zoom.adjust(1, -0.25),
    ArrowRight: () => this.zoom.adjust(1, 0.25),
  };

  /** `onPick(step, attempt)` hears of a click on a curve. */
  constructor({ onPick } = {}) {
    this.onPick = onPick;
    this.#size.observe(this.#grid);
    addEventListener("themechange", this.update);
    this.#grid.onkeydown = (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey || !this.#keys[event.key]) return;
      event.preventDefault();
      this.#keys[event.key]();
    };
  }

  show(plans, marks) {
    this.#plans = plans;
    this.#marks = marks;
    return this.#sync();
  }

  update = () => attempt(this.#sync);

  zoomAround(mark) {
    this.zoom.around(mark);
    this.element.scrollIntoView();
  }

  pointAt(axis, x) {
    for (const chart of this.#visibleCharts())
      chart.crosshair.moveTo(chart.axis === axis ? x : null);
  }

  close() {
    this.#closed = true;
    this.#visibility.disconnect();
    this.#size.disconnect();
    removeEventListener("themechange", this.update);
    for (const chart of this.#charts.values()) chart.close();
  }

  #sync = coalesce(async () => {
    if (this.#closed) return;
    this.#arrange();
    const charts = this.#visibleCharts();
    await Promise.all([charts.length && loadPlotly(), ...charts.map((chart) => chart.load())]);
    for (const chart of charts) chart.element.hidden = chart.isEmpty;
    const filled = [...this.#charts.values()].filter((chart) => chart.isEmpty === false);
    for (const axis of new Set(filled.map((chart) => chart.axis))) {
      const ends = filled.filter((chart) => chart.axis === axis).flatMap((chart) => chart.ends());
      this.zoom.fit(axis, [...ends, ...this.#alertPositions(axis)]);
    }
    for (const chart of charts.filter((each) => !each.isEmpty)) {
      if (this.#closed) return;
      await chart.draw(this.zoom.range(chart.axis), this.#marksFor(chart), this.#smoothing);
    }
    this.#drawControls();
  });

  #visibleCharts() {
    // An empty chart is hidden, so never on screen, yet it may get points.
    return [...this.#charts.values()].filter(
      (chart) => this.#onScreen.has(chart.element) || chart.isEmpty,
    );
  }

  #alertPositions(axis) {
    return this.#marks
      .filter(isAlert)
      .map(axis.place)
      .filter((x) => x !== null);
  }

  /** Overflows would crowd every chart, so they go with the loss scale, or else with the loss. */
  #marksFor(chart) {
    const home = this.#charts.has("loss_scale") ? "loss_scale" : "loss";
    return this.#marks.filter(({ kind }) => kind !== "overflow" || chart.plan.metric === home);
  }

  #arrange() {
    const found = this.#plans.filter(({ metric, title }) =>
      `${metric} ${title}`.toLowerCase().includes(this.#filter),
    );
    const plans = this.#showsAll || this.#filter ? found : found.slice(0, SHOWN_AT_FIRST);
    const old = this.#charts;
    this.#charts = new Map(plans.map(({ metric }) => [metric, old.get(metric) ?? new Chart(this)]));
    for (const [metric, chart] of old) {
      if (this.#charts.has(metric)) continue;
      this.#visibility.unobserve(chart.element);
      this.#onScreen.delete(chart.element);
      chart.close();
    }
    plans.forEach((plan, index) => {
      const chart = this.#charts.get(plan.metric);
      const here = this.#grid.children[index] ?? null;
      chart.setPlan(plan);
      if (here !== chart.element) this.#grid.insertBefore(chart.element, here);
      this.#visibility.observe(chart.element);
    });
    this.element.hidden = !this.#plans.length;
    this.#drawControls();
  }

  #drawControls() {
    const { isActive } = this.zoom;
    const button = (key, label, text, enabled) =>
      h(
        "button",
        {
          "aria-label": label,
          title: label,
          "aria-disabled": String(!enabled),
          onclick: this.#keys[key],
        },
        text,
      );
    const set = (change) => (event) => {
      change(event.target.value);
      this.update();
    };
    const hasMany = this.#plans.length > SHOWN_AT_FIRST || this.#filter !== "";
    render(
      this.#toolbar,
      h("div.legend", null, this.#legend()),
      hasMany &&
        h("input", {
          type: "search",
          "data-key": "filter",
          placeholder: "Find a metric",
          "aria-label": "Find a metric",
          value: this.#filter,
          oninput: set((text) => {
            this.#filter = text.trim().toLowerCase();
            address.set({ metric: this.#filter });
          }),
        }),
      h(
        "label.smoothing",
        null,
        "Smoothing",
        h("input", {
          type: "range",
          max: MAX_SMOOTHING,
          step: 0.01,
          value: this.#smoothing,
          oninput: set((weight) => (this.#smoothing = Number(weight))),
          // Browsers limit how often the address may change, so it waits for the drag to end.
          onchange: () => address.set({ smooth: this.#smoothing || null }),
        }),
      ),
      h(
        "div.joined",
        { role: "group", "aria-label": "Zoom" },
        button("ArrowLeft", "Pan left", "‹", isActive),
        button("-", "Zoom out", "−", isActive),
        button("+", "Zoom in", "+", true),
        button("ArrowRight", "Pan right", "›", isActive),
        button(0, "Reset zoom", "Reset", isActive),
      ),
    );
    const toggleText = this.#showsAll
      ? "Show fewer charts"
      : `Show all ${this.#plans.length} charts`;
    const onclick = set(() => {
      this.#showsAll = !this.#showsAll;
      address.set({ charts: this.#showsAll ? "all" : null });
    });
    render(this.#footer, hasMany && !this.#filter && h("button", { onclick }, toggleText));
  }

  #legend() {
    const drawn = [...this.#charts.values()].flatMap((chart) => chart.drawn ?? []);
    const kinds = new Set(drawn.flatMap(({ marks }) => marks.map((mark) => mark.kind)));
    const lines = drawn.flatMap((chart) => chart.lines).filter((line) => line.points.length);
    const hasGaps = lines.some((line) => !line.attempt && !line.points.every(isFinitePoint));
    return [
      Object.entries(MARK_STYLES).map(
        ([kind, { label }]) => kinds.has(kind) && h("span", null, markSign(kind), label),
      ),
      hasGaps && h("span", null, h("i.swatch.gap"), "NaN or ∞"),
      lines.some((line) => line.attempt) &&
        h("span", null, h("i.swatch.abandoned"), "Abandoned steps"),
    ];
  }
}
