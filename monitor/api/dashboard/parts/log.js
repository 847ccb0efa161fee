// A run's log: its latest lines, or any part of it. It docks below the charts once a part is asked
// for, and the address says which.

import { address } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h, render } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { attempt } from "./toast.js";

const POSITIONS = ["step", "attempt", "log", "around", "before", "after"];
const NOTHING_ASKED = Object.fromEntries([...POSITIONS, "search"].map((name) => [name, null]));
const LINES_A_PAGE = 100;
// Past the end of any file.
const END = 10 ** 14;

export class LogPanel {
  #run = null;
  /** The last lines of each log, which the daemon keeps. */
  #tails = [];
  #page = null;
  #failure = null;
  #newestRequest = null;
  #asked = {
    ...Object.fromEntries(POSITIONS.map((name) => [name, address.integer(name)])),
    search: address.get("search"),
  };

  #heading = h("div.log-heading");
  #notes = h("div.log-notes", { role: "status" });
  #lines = h("div.lines", { tabindex: 0, role: "group", "aria-label": "Log lines" });
  #paging = h("div.log-paging");
  #step = h("input", { type: "number", min: 0, max: END, placeholder: "Step" });
  #search = h("input", { type: "search", maxlength: 200, placeholder: "Text" });
  #forms = h(
    "div.log-forms",
    null,
    form(this.#step, "Go to step", () => this.showStep(this.#step.valueAsNumber)),
    form(this.#search, "Search the log", () => this.#find(this.#search.value.trim())),
  );
  element = h(
    "section.card.log",
    { "aria-label": "Log", hidden: true, onkeydown: (event) => this.#onKey(event) },
    this.#heading,
    this.#forms,
    this.#paging,
    this.#notes,
    this.#lines,
  );

  update(run, tails) {
    const isFirst = !this.#run;
    const box = this.#lines;
    const followsEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 20;
    [this.#run, this.#tails] = [run, tails];
    if (isFirst && this.#isDocked()) return void this.#ask(this.#asked);
    this.#draw();
    if (followsEnd && !this.#isDocked()) box.scrollTop = box.scrollHeight;
  }

  /** With no `attempt`, the newest that took this step. With no step, the log's end. */
  showStep(step, attempt = null) {
    this.#ask(Number.isInteger(step) ? { step, attempt } : { before: END });
  }

  #onKey({ key }) {
    if (key === "Escape" && this.#isDocked()) this.#ask({});
  }

  #isDocked() {
    return Object.values(this.#asked).some((value) => value !== null);
  }

  #shown() {
    return (this.#isDocked() && this.#page) || this.#tails[0];
  }

  #find(search) {
    const log = this.#shown()?.id;
    this.#ask(search ? { log, search } : { log, before: END });
  }

  async #ask(asked) {
    const request = (this.#newestRequest = this.#asked = { ...NOTHING_ASKED, ...asked });
    address.set(request);
    this.#step.value = request.step ?? "";
    this.#search.value = request.search ?? "";
    this.element.ariaBusy = "true";
    this.element.classList.toggle("docked", this.#isDocked());
    let [page, failure] = [null, null];
    const load = async () => {
      [page] = (await get(`runs/${this.#run.id}/logs`, { ...request, limit: LINES_A_PAGE })).logs;
    };
    if (this.#isDocked()) await attempt(load, (reason) => (failure = reason));
    if (request !== this.#newestRequest) return;
    [this.#page, this.#failure, this.element.ariaBusy] = [page, failure, null];
    this.#draw();
    const box = this.#lines;
    const marked = box.querySelector("[aria-current]");
    const startsAtTop = request.search !== null || request.after !== null;
    box.scrollLeft = 0;
    if (marked) box.scrollTop = marked.offsetTop - (box.clientHeight - marked.offsetHeight) / 2;
    else box.scrollTop = startsAtTop ? 0 : box.scrollHeight;
  }

  #draw() {
    const shown = this.#failure ? null : this.#shown();
    const { search } = this.#asked;
    const others = this.#run.files.filter((name) => !this.#tails.some(({ file }) => file === name));
    const note = (text, tone) => text && h("p", { class: tone }, text);
    this.element.hidden = false;
    this.#forms.hidden = !this.#tails.length;
    this.#lines.hidden = !shown?.lines.length;
    render(this.#heading, h("h2", null, this.#title(shown)), this.#fileChoice(shown));
    render(this.#paging, this.#pagingButtons(shown));
    render(
      this.#notes,
      note(this.#failure ?? shown?.problem, "error"),
      search && shown && !shown.lines.length && note(noMatch(shown), "muted"),
      !this.#isDocked() && others.length > 0 && note(`Files read: ${others.join(", ")}`, "muted"),
    );
    render(
      this.#lines,
      h(
        "div",
        null,
        shown?.lines.map((_, index) => this.#line(shown, index)),
      ),
    );
  }

  #title(shown) {
    const { search, step } = this.#asked;
    if (!this.#isDocked()) return this.#tails.length ? "Latest log lines" : "No console log";
    if (search) return "Matching lines";
    return step === null || shown?.step == null ? "Log" : `Log at step ${count(shown.step)}`;
  }

  #fileChoice(shown) {
    if (this.#tails.length < 2) return h("span.muted", null, shown?.file);
    const { step, attempt, search } = this.#asked;
    const onchange = ({ target }) => {
      const place = search ? { search } : step === null ? { before: END } : { step, attempt };
      this.#ask({ log: Number(target.value), ...place });
    };
    const option = ({ id, file }) => h("option", { value: id, selected: id === shown?.id }, file);
    const key = `showing ${shown?.id}`;
    return h(
      "select",
      { "data-key": key, "aria-label": "File", onchange },
      this.#tails.map(option),
    );
  }

  #pagingButtons(shown) {
    const { search } = this.#asked;
    const button = (label, asked) =>
      h("button", { "data-key": label, disabled: !asked, onclick: () => this.#ask(asked) }, label);
    const from = (side) => shown?.[side] != null && { log: shown.id, search, [side]: shown[side] };
    if (!this.#isDocked()) return shown && button("Earlier", { log: shown.id, before: END });
    return [button("Earlier", from("before")), button("Later", from("after")), button("Close", {})];
  }

  #line({ id, lines, offsets, marked }, index) {
    const { search } = this.#asked;
    const offset = offsets?.[index];
    if (!search || offset === undefined) {
      const isMarked = offset !== undefined && offset === marked;
      return h("div", { "aria-current": isMarked && "true" }, lines[index]);
    }
    const onclick = () => this.#ask({ log: id, around: offset });
    return h("button", { title: "Show in its place", onclick }, highlighted(lines[index], search));
  }
}

function form(input, label, onSubmit) {
  input.ariaLabel = label;
  input.enterKeyHint = "go";
  const onsubmit = (event) => {
    event.preventDefault();
    onSubmit();
  };
  return h("form", { onsubmit }, input, h("button", null, label.split(" ")[0]));
}

const noMatch = ({ after }) =>
  after === null ? "No line matches." : "No match so far. Later searches the next part.";

function highlighted(line, search) {
  const escaped = search.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return line
    .split(new RegExp(`(${escaped})`, "i"))
    .map((part, index) => (index % 2 ? h("mark", null, part) : part));
}
