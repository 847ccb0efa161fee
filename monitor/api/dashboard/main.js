// Shows the page that the address names, and keeps it up to date.
//
// A page is `{element, refresh(change), close()}`. `refresh` gets a change from lib/live.js, or
// nothing when anything may have changed.

import { address, enterHistoryEntry } from "./lib/address.js";
import { ApiError, healthProblem, token } from "./lib/api.js";
import { listen } from "./lib/live.js";
import { setUpTheme } from "./lib/theme.js";
import { alertsPage } from "./pages/alerts.js";
import { comparePage } from "./pages/compare.js";
import { missingPage, ownerOnlyPage, signInPage } from "./pages/notices.js";
import { overviewPage } from "./pages/overview.js";
import { reportPage } from "./pages/report.js";
import { runPage } from "./pages/run.js";

// For what the stream does not tell: ages, deliveries, and other people's silences.
const FULL_REFRESH_MS = 30_000;
const HEALTH_CHECK_MS = 5000;

const main = document.querySelector("main");
const connection = document.querySelector("#connection");
const lost = document.querySelector("#lost");
const signOut = document.querySelector("#sign-out");

let page = null;
let stopListening = () => {};

async function navigate() {
  const scroll = enterHistoryEntry();
  const [, name = "", rest = ""] = address.path().split("/");
  if (name === "") show(overviewPage());
  else if (name === "alerts") show(alertsPage());
  else if (name === "report") show(reportPage());
  else if (name === "runs" && /^\d+$/.test(rest)) show(runPage(rest));
  else if (name === "compare" && /^\d+(,\d+)*$/.test(rest)) show(comparePage(rest.split(",")));
  else show(missingPage("There is no such page."));
  const section = ["alerts", "report"].includes(name) ? name : "runs";
  for (const link of document.querySelectorAll("nav a[data-page]")) {
    link.ariaCurrent = link.dataset.page === section ? "page" : null;
  }
  // The page is empty until it has loaded, so it is held open to be scrolled at once.
  const opened = page;
  main.style = scroll ? `min-height:${scroll + innerHeight}px;overflow-anchor:none` : "";
  scrollTo(0, scroll);
  await refresh();
  if (opened === page) main.style = "";
}

function show(next) {
  page?.close?.();
  document.querySelector("dialog")?.close();
  page = next;
  main.style = "";
  main.replaceChildren(page.element);
  scrollTo(0, 0);
  (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
}

async function refresh(change) {
  const asked = page;
  try {
    await asked.refresh?.(change);
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    if (asked !== page) return;
    if (error.status === 404 || error.status === 422) show(missingPage(error.message));
    else reconnectAfter(error);
  }
}

function connect() {
  stopListening();
  // Browsers allow six connections to a host, so a hidden tab gives up its own.
  if (document.hidden) return;
  stopListening = listen({
    onOpen() {
      showConnection("Live");
      checkHealth();
      // Another tab may have signed in meanwhile.
      if (page.asksForToken) navigate();
      else refresh();
    },
    onChange: refresh,
    onLost: showFailure,
  });
}

/** The stream may be well while the daemon can no longer read, store or send. */
async function checkHealth() {
  const isConnected = () => ["Live", "Unhealthy"].includes(connection.dataset.state);
  if (document.hidden || !isConnected()) return;
  // A daemon that does not answer at all is the stream's to report.
  const problem = await healthProblem().catch(() => undefined);
  if (problem === undefined || !isConnected()) return;
  if (problem) showConnection("Unhealthy", problem);
  else showConnection("Live");
}

/** A load failed, so the page is stale however well the stream is doing. */
function reconnectAfter(error) {
  stopListening();
  const timer = setTimeout(connect, 2000);
  stopListening = () => clearTimeout(timer);
  showFailure(error);
}

function showFailure(error) {
  if (error?.ownerOnly) return lock(ownerOnlyPage(error.message));
  if (error?.status === 401) return askForToken();
  const reason = error?.status ? error.message : "Lost the daemon.";
  showConnection("Offline", `${reason} What you see may be out of date. Trying again…`);
}

function showConnection(state, problem = "") {
  connection.textContent = connection.dataset.state = state;
  if (lost.textContent !== problem) lost.textContent = problem;
  lost.hidden = !problem;
  signOut.hidden = !token.get();
}

function askForToken() {
  if (page.asksForToken) return stopListening();
  const refused = token.get() !== null;
  token.forget();
  lock(signInPage({ refused, onToken: start }));
}

function lock(notice) {
  stopListening();
  showConnection("Locked");
  show(notice);
}

function start() {
  navigate();
  connect();
}

setUpTheme(document.querySelector("#theme"));
signOut.onclick = () => {
  token.forget();
  askForToken();
};
token.watch(() => (token.get() ? start() : askForToken()));
addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", connect);
setInterval(() => document.hidden || refresh(), FULL_REFRESH_MS);
setInterval(checkHealth, HEALTH_CHECK_MS);
start();
