// Making, listing and ending silences.

import { post, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { localTime, words } from "../lib/format.js";
import { attempt, toast } from "./toast.js";

const HOURS = {
  "1 hour": 1,
  "4 hours": 4,
  "12 hours": 12,
  "1 day": 24,
  "3 days": 72,
  "1 week": 168,
};

/** A glob that matches this name alone. */
const literalGlob = (name) => name.replace(/[*?[]/g, "[$&]");

export function openSilenceDialog({ runName, kind, onDone }) {
  const field = (label, control) => h("label.field", null, label, control);
  const run = h("input", { value: runName && literalGlob(runName), placeholder: "All runs" });
  const kinds = h(
    "select",
    null,
    kind && h("option", { value: kind }, words(kind)),
    h("option", { value: "" }, "All kinds"),
  );
  const hours = h(
    "select",
    { autofocus: true },
    Object.entries(HOURS).map(([text, value]) => h("option", { value }, text)),
  );
  const comment = h("input", { placeholder: "Why, for your colleagues" });
  const problem = h("p.error", { role: "alert" });

  async function onsubmit(event) {
    event.preventDefault();
    const until = new Date(Date.now() + hours.value * 3_600_000).toISOString();
    try {
      await post("silences", {
        run: run.value || null,
        kind: kinds.value || null,
        until,
        comment: comment.value,
      });
    } catch (error) {
      problem.textContent = error.message;
      return;
    }
    dialog.close();
    toast(`Silenced until ${localTime(until)}.`);
    attempt(onDone);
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
      field("Runs, by name or a pattern such as sweep-*", run),
      field("Kind", kinds),
      field("Duration", hours),
      field("Comment", comment),
      problem,
      h(
        "div.actions",
        null,
        h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
        h("button.primary", null, "Silence"),
      ),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
}

export function silenceRow(silence, onChange) {
  const end = async () => {
    await remove(`silences/${silence.id}`);
    await onChange();
  };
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
    h("button", { onclick: () => attempt(end) }, "End silence"),
  );
}
