// Pages with one thing to say.

import { token } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { prose } from "../parts/prose.js";

export function missingPage(reason) {
  document.title = "Not found · trainmon";
  const back = h("a.button", { href: "#/" }, "See all runs");
  return {
    element: h("section.card.notice", null, h("h1", null, "Not found"), h("p", null, reason), back),
  };
}

export function ownerOnlyPage(reason) {
  document.title = "Locked · trainmon";
  const heading = h("h1", null, "This daemon is another user’s");
  return { element: h("section.card.notice", null, heading, h("p", null, prose(reason))) };
}

export function signInPage({ refused, onToken }) {
  document.title = "Sign in · trainmon";
  const input = h("input", { type: "password", required: true, autofocus: true });
  const onsubmit = (event) => {
    event.preventDefault();
    token.set(input.value.trim());
    onToken();
  };
  const element = h(
    "form.card.notice",
    { onsubmit },
    h("h1", null, "This daemon needs its token"),
    h(
      "p",
      null,
      "It is the value of ",
      h("code", null, "--token"),
      " or ",
      h("code", null, "TRAINMON_TOKEN"),
      ". This browser keeps it until you sign out.",
    ),
    h("label.field", null, "Token", input),
    refused && h("p.error", { role: "alert" }, "That token was refused."),
    h("button.primary", null, "Sign in"),
  );
  return { element, asksForToken: true };
}

/** What a limit or an error makes the daemon pass over. */
export function unreadFiles({ unread, unread_count: total }) {
  const item = ({ path, reason }) => h("li", null, h("code", null, path), " ", reason);
  const what = total === 1 ? "1 file or folder is" : `${count(total)} files or folders are`;
  return h(
    "details.banner.warning.unread",
    { "data-key": "unread" },
    h("summary", null, h("strong", null, "Not watched"), ` · ${what} passed over`),
    h("ul", null, unread.map(item)),
    total > unread.length && h("p.muted", null, `And ${count(total - unread.length)} more.`),
  );
}

export function welcome() {
  const step = (text, command) => [h("p", null, text), h("pre", null, command)];
  return h(
    "section.card.notice",
    null,
    h("h1", null, "No runs yet"),
    h("p", null, "A run shows up here as soon as a watched folder holds a training log."),
    step(
      "Point trainmon at a job’s folder, which need not exist yet:",
      "trainmon watch path/to/job",
    ),
    step(
      "If it is watching one already, ask what it makes of the files:",
      "trainmon doctor path/to/job",
    ),
    step("With no job at hand, watch a made-up run go wrong:", "trainmon demo"),
  );
}
