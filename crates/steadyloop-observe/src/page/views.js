// The four views. Each is a list of sections, made from one answer of state.json and its `route`.

import { attention, controllerOf, keyRows, retryButton } from "attention";
import { controllerRow, isTroubled, leaseRows, sourceRow } from "controllers";
import { counted, duration, fromNow, plainKey } from "format";
import { button, controllerLink, faint, keyLink, keyRow, list, noteText, pill, row, runRow } from "parts";
import { overviewPath } from "routes";
import { h } from "preact";

const TROUBLES_OF_A_KIND = 8;
const KEYS_SHOWN = 100;
const LATEST_SHOWN = 10;
const ALL_WELL = { empty: "Nothing is failing, stuck, looping or backed up.", tone: "good" };
const NOT_REMEMBERED =
  "That does not mean that there is no such key: a healthy one is forgotten after about 500 other reconciles.";

export const message = (text) => h("section", { key: "message", id: "message" }, h("p", { class: "card faint" }, text));

function title(trail, name, action) {
  const links = [h("a", { href: overviewPath }, "Overview"), ...trail].flatMap((link) => [link, " / "]);
  return h("section", { key: "title", id: "title" }, h("div", {}, h("nav", { class: "faint small" }, links), name), action);
}

function runs(state, id, heading, controllers, limit, empty) {
  const all = controllers.flatMap(({ name, recent }) => recent.map((run) => ({ name, run })));
  const latest = all.sort((a, b) => a.run.age - b.run.age).slice(0, limit);
  return list(id, heading, latest.map(({ name, run }) => runRow(state, name, run)), { empty, isLog: true });
}

function leases({ election }) {
  if (!election) return null;
  const heading = `${election.seats.length > 1 ? "Shards" : "Leader"} of ${election.name}`;
  return list("leases", heading, leaseRows(election), { footnote: `This replica is ${election.identity}.` });
}

const scheduledRows = (state, { name, scheduled }) =>
  scheduled.map(({ key, cause, dueIn }) =>
    keyRow(state, name, key, "scheduled", [faint(fromNow(dueIn)), cause, retryButton(state, name, key)]),
  );

const notedRows = (state, { name, noted }) =>
  noted.map((run) => keyRow(state, name, run.key, "noted", [faint(`${duration(run.age)} ago`), noteText(run.note), ""]));

/** Where the key that was asked for by its whole name stands in the queue. */
function queueRows(state, { name, found, failing }) {
  if (!found) return [];
  const isFailing = failing.some(({ key }) => key === found.key);
  const placed = (kind, text, time) => keyRow(state, name, found.key, kind, [pill("cool", kind), text, time]);
  const unlisted = [pill("bad", "failing"), "Too many keys are failing for its error to be listed", counted(found.failures, "failure")];
  return [
    found.failures > 0 && !isFailing && keyRow(state, name, found.key, "failing", unlisted),
    found.waitingFor !== null && placed("queued", "Waits for a worker", `for ${duration(found.waitingFor)}`),
    found.nextRun !== null && !isFailing && placed("scheduled", "It has a timer", `runs ${fromNow(found.nextRun)}`),
  ].filter(Boolean);
}

function overview(state) {
  const { rows, footnote } = attention(state, state.controllers, state.troubles, TROUBLES_OF_A_KIND);
  const controllers = state.controllers.toSorted((a, b) => isTroubled(state, b) - isTroubled(state, a));
  const summaries = controllers.map((controller) => controllerRow(state, controller));
  return [
    list("attention", "Needs attention", rows, { ...ALL_WELL, footnote }),
    leases(state),
    list("controllers", "Controllers", summaries, { empty: "No controller is running." }),
    runs(state, "latest", "Latest reconciles", controllers, LATEST_SHOWN, "Nothing has run yet."),
  ];
}

function oneController(state, controller) {
  const { name, paused } = controller;
  const troubles = state.troubles.filter((trouble) => controllerOf(trouble) === name || trouble.part === "lock");
  const { rows, footnote } = attention(state, [controller], troubles, KEYS_SHOWN);
  const toggle = button(state, paused ? "Resume" : "Pause", paused ? "resume" : "pause", { controller: name });
  return [
    title([], h("h2", {}, name), toggle),
    list("controllers", "Load", [controllerRow(state, controller)]),
    list("attention", "Needs attention", rows, { ...ALL_WELL, footnote }),
    list("sources", "Sources", controller.sources.map(sourceRow), { empty: "It has no source now." }),
    leases(state),
    list("scheduled", "Next scheduled keys", scheduledRows(state, controller), { empty: "No key has a timer." }),
    list("notes", "Notes on keys", notedRows(state, controller), { empty: "No key's last reconcile left a note." }),
    runs(state, "latest", "Latest reconciles", [controller], LATEST_SHOWN, "Nothing has run yet."),
    list("running", "Running now", keyRows(state, [controller], "running"), { empty: "No reconcile is running." }),
  ];
}

function oneKey(state, controller) {
  const { name, found } = controller;
  const { key } = state.route;
  if (!state.showsKeys) return [message("Keys are hidden on this address.")];
  const pause = state.troubles.filter((trouble) => trouble.state === "paused" && trouble.name === name);
  const now = [
    ...attention(state, [controller], pause, KEYS_SHOWN).rows,
    ...keyRows(state, [controller], "running"),
    ...queueRows(state, controller),
  ];
  const timeline = (found?.timeline ?? []).map((run) => runRow(state, name, run));
  const others = state.controllers.filter((other) => other !== controller && other.found);
  const otherRow = (other) => row([other.name], controllerLink(other.name), keyLink(state, other.name, other.found.key), "", "");
  return [
    title([controllerLink(name)], h("h2", { class: "key long" }, plainKey(key)), button(state, "Retry now", "retry", { controller: name, key })),
    list("now", "Now", now, { empty: "This replica does not list it as running, queued, scheduled or failing. A durable source lists only its first keys." }),
    list("timeline", "Timeline", timeline, {
      isLog: true,
      empty: `No recent run of this key on this replica. ${NOT_REMEMBERED}`,
      footnote: timeline.length > 0 && "Its latest runs in a row. Earlier ones are not kept.",
    }),
    list("others", "The same key in other controllers", others.map(otherRow), { empty: `None has run it lately.${state.controllers.every(({ lookedUp }) => lookedUp) ? "" : " Those with very many keys were not searched."}` }),
  ];
}

function search(state) {
  const text = state.route.typed.trim().toLowerCase();
  const named = state.controllers.filter((controller) =>
    [controller, ...controller.sources].some(({ name }) => name.toLowerCase().includes(text)),
  );
  const summaries = named.map((controller) => controllerRow(state, controller));
  const controllers = list("controllers", "Controllers", summaries, { empty: "No controller or source has that in its name." });
  if (!state.showsKeys) return [controllers, message("Keys are hidden on this address, and cannot be searched.")];

  const { rows, footnote } = attention(state, state.controllers, [], TROUBLES_OF_A_KIND * 3);
  const hasRow = ({ found, failing }, key) => [found, ...failing].some((each) => each?.key === key);
  const others = state.controllers.flatMap((controller) => [
    ...keyRows(state, [controller], "running"),
    ...queueRows(state, controller),
    ...scheduledRows(state, { ...controller, scheduled: controller.scheduled.filter(({ key }) => !hasRow(controller, key)) }),
    ...notedRows(state, controller),
  ]);
  const lookUpRow = ({ name }) =>
    keyRow(state, name, state.route.typed.trim(), "large", [pill("faint", "not searched"), "Its queue is large. Open the key to look it up", ""]);
  const now = [...rows, ...others.slice(0, KEYS_SHOWN), ...state.controllers.filter(({ lookedUp }) => !lookedUp).map(lookUpRow)];
  const withRuns = state.controllers.map((each) => (each.recent.length > 0 ? each : { ...each, recent: each.found?.timeline ?? [] }));
  return [
    controllers,
    list("now", "Keys now", now, {
      empty: "No key with that text is failing or running. A queued key is found by its whole name.",
      footnote: others.length > KEYS_SHOWN ? "Not all are shown." : footnote,
    }),
    runs(state, "timeline", "Their latest reconciles", withRuns, KEYS_SHOWN, `No recent run of a key with that text. ${NOT_REMEMBERED}`),
  ];
}

export function view(state) {
  const { route } = state;
  if (route.view === "overview") return overview(state);
  if (route.view === "search") return search(state);
  const controller = state.controllers.find(({ name }) => name === route.controller);
  if (!controller) return [title([], h("h2", {}, route.controller)), message("No controller of that name is running.")];
  return route.view === "key" ? oneKey(state, controller) : oneController(state, controller);
}
