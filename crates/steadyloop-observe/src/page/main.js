// Asks for the state every second, follows the address, and draws. Preact changes only what differs.

import { troubleCount } from "attention";
import { recentRate } from "controllers";
import { amount, clockTime, counted, dotted, duration, sum } from "format";
import { dropAim, isSelecting, pinLayout } from "hold";
import { faint, pill } from "parts";
import { overviewPath, routeOf, searchPath } from "routes";
import { Fragment, h, render } from "preact";
import { message, view } from "views";

const REFRESH_MS = 1000;
const SLOWEST_REFRESH_MS = 10_000;
/** A slow answer is followed by a rest this many times as long, so that watching adds little load. */
const REST_PER_TIME_TAKEN = 4;
const TIMEOUT_MS = 5000;
/** How long the last view stays while the next one loads, so that typing does not flicker. */
const LOADING_MS = 400;
const TYPING_PAUSE_MS = 120;
const REPLY_SHOWN_MS = 8000;

const [main, search, status, notices] = ["main", "#search", "#status", "#notices"].map((selector) =>
  document.querySelector(selector),
);

let fragment = location.hash;
let route = routeOf(fragment);
/** The latest answer, and the latest for the overview. Each has its `query` and when it came, `at`. */
let latest = null;
let overview = null;
let asked = 0;
let askedAt = 0;
let answered = 0;
let isOffline = false;
/** When the answer that is drawn came. */
let drawnAt = null;
let reply = null;
/** Where the reader was in each view, for Back. */
const places = new Map();
let arrive = null;
let pending = [];
let lastLink = null;

function statusLine() {
  if (isOffline || !latest) return [h("span", {}, isOffline && pill("bad", "no contact")), faint("\u00a0")];
  const count = troubleCount(latest);
  const pills = [
    !latest.running ? pill("bad", "not running") : latest.ready ? pill("good", "ready") : pill("warn", "starting"),
    latest.election?.seats.every((seat) => !seat.mine) && pill("cool", "standby"),
    count > 0 && pill("bad", counted(count, "problem")),
  ];
  const summary = dotted(
    !latest.showsKeys && "keys and errors are hidden here",
    counted(latest.controllers.length, "controller"),
    `${amount(sum(latest.controllers.map(recentRate)))} reconciles/s`,
  );
  return [h("span", {}, pills), faint(summary)];
}

const lastContact = () => (latest ? `Contact was last made at ${clockTime(latest.at)}` : "Contact was never made");

function drawNotices() {
  const notice = (key, tone, ...content) => h("p", { key, class: tone }, ...content);
  // Left out of what a screen reader announces, since it changes every second.
  const ago = latest && h("span", { "aria-hidden": true }, `, ${duration(Math.max(1, (Date.now() - latest.at) / 1000))} ago`);
  const asOf = drawnAt && ` The page is as of ${clockTime(drawnAt)}.`;
  const resume = h("button", { type: "button", onClick: () => getSelection().removeAllRanges() }, "Unselect");
  const all = [
    isOffline && notice("offline", "bad", `The program does not answer. ${lastContact()}`, ago, ".", asOf),
    isSelecting() && notice("selected", "warn", "Updates are paused while text is selected.", !isOffline && asOf, resume),
    reply?.until > Date.now() && notice("reply", reply.tone, reply.text),
  ];
  render(all, notices);
}

function draw() {
  pinLayout();
  render(statusLine(), status);
  const count = latest ? troubleCount(latest) : 0;
  document.title = `${isOffline ? "(no contact) " : count > 0 ? `(${count}) ` : ""}steadyloop`;
  document.body.classList.toggle("offline", isOffline);
  if (!isSelecting()) {
    const state = latest?.query === route.query ? latest : isOffline && route.view === "overview" && overview;
    const missing = isOffline ? `Nothing can be looked up while the program does not answer. ${lastContact()}.` : "Loading…";
    main.dataset.view = route.view;
    // Keyed by the view, so that no row is held over from another.
    render(h(Fragment, { key: fragment }, state ? view({ ...state, route }) : message(missing)), main);
    drawnAt = state?.at;
    if (state) {
      arrive?.();
      arrive = null;
    }
  }
  drawNotices();
}

async function refresh() {
  const { query } = route;
  const number = ++asked;
  askedAt = Date.now();
  const state = await fetch(`state.json?${query}`, { signal: AbortSignal.timeout(TIMEOUT_MS) })
    .then((response) => (response.ok ? response.json() : null))
    .catch(() => null);
  if (number < answered || query !== route.query) return;
  answered = number;
  isOffline = state === null;
  if (state) latest = { ...state, query, at: Date.now() };
  if (state && route.view === "overview") overview = latest;
  draw();
}

async function keepRefreshing() {
  // A hidden tab asks seldom, and only for the count in its title.
  const isDue = !document.hidden || Date.now() - askedAt >= SLOWEST_REFRESH_MS;
  if (isDue) await refresh().catch(reportError);
  const rest = isDue && !isOffline ? (Date.now() - askedAt) * REST_PER_TIME_TAKEN : 0;
  setTimeout(keepRefreshing, Math.min(Math.max(rest, REFRESH_MS), SLOWEST_REFRESH_MS));
}

/** Shows the view that the address now names. `onArrival` runs once that is drawn. */
function navigate(onArrival, delay = 0) {
  if (!arrive) places.set(fragment, { top: scrollY, link: lastLink });
  [fragment, route, arrive, lastLink] = [location.hash, routeOf(location.hash), onArrival, null];
  if (isSelecting()) getSelection().removeAllRanges();
  dropAim();
  pending.forEach(clearTimeout);
  pending = [setTimeout(refresh, delay), setTimeout(() => arrive && draw(), LOADING_MS)];
}

function returnTo({ top = 0, link } = {}) {
  scrollTo(0, top);
  const links = [...(document.getElementById(link?.section)?.querySelectorAll("a") ?? [])];
  const target = links.find(({ hash }) => hash === link.hash) ?? main;
  if (document.activeElement !== search) target.focus({ preventScroll: true });
}

history.scrollRestoration = "manual";
history.replaceState("visited", "");
addEventListener("popstate", () => {
  const place = history.state === "visited" ? places.get(location.hash) : undefined;
  history.replaceState("visited", "");
  navigate(() => returnTo(place));
  search.value = route.typed ?? "";
});

search.addEventListener("input", () => {
  // One entry for a whole search, so that Back returns to where it began.
  const isTyping = route.view === "search" || Boolean(route.typed);
  history[isTyping ? "replaceState" : "pushState"]("visited", "", search.value ? searchPath(search.value) : overviewPath);
  navigate(() => scrollTo(0, 0), TYPING_PAUSE_MS);
});

addEventListener("keydown", (event) => {
  if (event.key === "/" && document.activeElement !== search) {
    event.preventDefault();
    search.select();
  }
});

async function send(request) {
  const options = { method: "POST", headers: { "Steadyloop-Control": "1" }, signal: AbortSignal.timeout(TIMEOUT_MS) };
  const [isDone, text] = await fetch(request, options)
    .then(async (response) => [response.ok, await response.text()])
    .catch(() => [false, "No answer came, so it may or may not have been done."]);
  reply = { tone: isDone ? "good" : "bad", text, until: Date.now() + REPLY_SHOWN_MS };
  getSelection().removeAllRanges();
  await refresh();
}

main.addEventListener("click", ({ target }) => {
  const link = target.closest("a");
  if (link) lastLink = { hash: link.hash, section: link.closest("section").id };
  if (target.dataset.request) send(target.dataset.request);
});

document.addEventListener("selectionchange", drawNotices);
document.addEventListener("visibilitychange", refresh);
search.value = route.typed ?? "";
keepRefreshing();
