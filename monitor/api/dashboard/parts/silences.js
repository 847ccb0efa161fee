// Making, listing and ending silences.

import { get, post, remove } from "../lib/api.js";
import { coalesce } from "../lib/coalesce.js";
import { h, render } from "../lib/dom.js";
import { localTime, plural, words } from "../lib/format.js";
import { actionButton, attempt, toast, whileBusy } from "./toast.js";

const MINUTES_IN = { minutes: 1, hours: 60, days: 24 * 60, weeks: 7 * 24 * 60 };
const MAX_AMOUNT = 100_000;

/** A glob that matches this name alone. The daemon would trim a bare space at either end. */
const literalGlob = (name) => name.replace(/[*?[]|^\s|\s$/g, "[$&]");

const coverage = (runs) =>
  runs ? `Covers ${plural(runs, "run")} now.` : "No run has such a name yet.";

export function openSilenceDialog({ runName, kind, onDone }) {
  if (document.querySelector("dialog")) return;
  const field = (label, control) => h("label.field", null, label, control);
  const option = (value, text, chosen) => h("option", { value, selected: value === chosen }, text);
  const run = h("input", {
    value: runName && literalGlob(runName),
    placeholder: "All runs",
    autocapitalize: "off",
    oninput: () => attempt(preview, showProblem),
  });
  const covered = h("small", { "aria-live": "polite" }, "Counting runs…");
  const kinds = h("select");
  const amount = h("input", {
    type: "number",
    value: 1,
    min: 0.1,
    max: MAX_AMOUNT,
    step: "any",
    required: true,
    autofocus: true,
  });
  const units = Object.keys(MINUTES_IN).map((name) => option(name, name, "hours"));
  const unit = h("select", null, units);
  const comment = h("input", { placeholder: "Why, for your colleagues" });
  const problem = h("p.error", { role: "alert" });
  const submit = h("button.primary", null, "Silence");

  const showProblem = (reason) => (problem.textContent = reason);
  const offerKinds = (offered, chosen) =>
    kinds.replaceChildren(
      option("", "All kinds", chosen),
      ...offered.map((each) => option(each, words(each), chosen)),
    );

  const preview = coalesce(async () => {
    const answer = await get("silences/preview", { run: run.value });
    render(covered, h("span", { class: !answer.runs && "error" }, coverage(answer.runs)));
    if (kinds.length <= answer.kinds.length) offerKinds(answer.kinds, kinds.value);
    return answer.runs;
  });

  async function silence() {
    showProblem("");
    const until = new Date(Date.now() + amount.value * MINUTES_IN[unit.value] * 60_000);
    const runs = await preview();
    const body = { run: run.value.trim() || null, kind: kinds.value || null };
    await post("silences", { ...body, until, comment: comment.value });
    dialog.close();
    toast(`${coverage(runs)} The silence ends on ${localTime(until)}.`);
    attempt(onDone);
  }

  function onsubmit(event) {
    event.preventDefault();
    whileBusy(submit, silence, (reason) => showProblem(`Silence failed. ${reason}`));
  }

  const dialog = h(
    "dialog.card",
    { "aria-label": "Silence alerts", onclose: () => dialog.remove() },
    h(
      "form",
      { onsubmit },
      h("h2", null, "Silence alerts"),
      h(
        "p.muted",
        null,
        "They still show here, but are not sent. What is still firing at the end is sent then.",
      ),
      h("div", null, field("Runs, by name or a pattern such as sweep-*", run), covered),
      field("Kind", kinds),
      h("div.pair", null, field("Duration", amount), field("Unit", unit)),
      field("Comment", comment),
      problem,
      h(
        "div.actions",
        null,
        h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
        submit,
      ),
    ),
  );
  offerKinds(kind ? [kind] : [], kind);
  document.body.append(dialog);
  dialog.showModal();
  attempt(preview, showProblem);
}

export function silenceRow(silence, onChange) {
  return h(
    "div.banner.silence",
    { "data-key": `silence ${silence.id}` },
    h(
      "span",
      null,
      h("strong", null, silence.kind ? `${words(silence.kind)} alerts` : "All alerts"),
      silence.run && [" of ", h("code", null, silence.run)],
      ` are silenced until ${localTime(silence.until)}`,
      silence.comment && h("span.muted", null, ` · ${silence.comment}`),
    ),
    actionButton("End silence", () => remove(`silences/${silence.id}`), onChange),
  );
}
