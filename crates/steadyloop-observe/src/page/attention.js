// What needs attention, as rows, the widest trouble first.

import { amount, counted, dotted, duration, fromNow, sum } from "format";
import { button, controllerLink, faint, keyRow, longText, noteText, pill, row, small } from "parts";
import { h } from "preact";

/** A key is parked briefly after every write. */
const PARKED_TOO_LONG_S = 5;
const STATE_ORDER = ["lost", "failing", "stuck", "backlogged", "paused", "kept", "dropped"];

export const keyTroubles = (controller) => controller.failingKeys + controller.stuckKeys + controller.hotKeys;
export const troubleCount = (state) => sum(state.controllers.map(keyTroubles)) + partGroups(state.troubles).length;
export const controllerOf = (trouble) => (trouble.part === "controller" ? trouble.name : trouble.controller);

/** Controllers that share an informer share its row. */
function partGroups(troubles) {
  const sorted = troubles.toSorted((a, b) => STATE_ORDER.indexOf(a.state) - STATE_ORDER.indexOf(b.state));
  const identity = ({ part, name, state, reason }) => JSON.stringify([part, name, state, reason]);
  return [...Map.groupBy(sorted, identity).values()];
}

function backlog(controller) {
  const before = controller.perSecond.depth.slice(-5).find((depth) => depth > 0);
  const trend = controller.depth > before ? ", and rising" : controller.depth < before ? ", and falling" : "";
  return [
    pill("bad", "backlog"),
    `${counted(controller.depth, "key")} queued${trend}. ${controller.busy} of ${counted(controller.workers, "worker")} busy`,
    controller.oldestWait !== null && `the oldest has waited ${duration(controller.oldestWait)}`,
  ];
}

function partCells(state, trouble) {
  const controller = state.controllers.find(({ name }) => name === trouble.name);
  switch (trouble.state) {
    case "lost":
      return [pill("bad", "lost lease"), "This replica lost its leadership, or a shard", `${duration(trouble.for)} ago`];
    case "backlogged":
      return backlog(controller);
    case "paused":
      return [
        pill("warn", "paused"),
        `No key runs until it is resumed. ${counted(controller.depth, "key")} queued`,
        !state.route.controller && button(state, "Resume", "resume", { controller: trouble.name }),
      ];
    case "stuck":
      return [pill("warn", `stuck ${trouble.part}`), "A call has not returned", `for ${duration(trouble.for)}`];
    case "dropped": {
      const what = counted(trouble.dropped, trouble.part === "helper" ? "notice" : "key");
      return [pill("warn", "dropped"), `It has dropped ${what}`, "since the start"];
    }
    default:
      return [pill(trouble.state === "failing" ? "bad" : "warn", `${trouble.state} ${trouble.part}`), longText(trouble.reason), ""];
  }
}

function partRow(state, [trouble, ...others]) {
  const [lead, ...rest] = partCells(state, trouble);
  const subject = [
    trouble.part === "controller" ? controllerLink(trouble.name) : h("span", {}, trouble.name),
    trouble.controller && small(controllerLink(trouble.controller), others.length > 0 && ` and ${others.length} more`),
  ];
  return row([trouble.part, trouble.controller, trouble.name, trouble.state], lead, subject, ...rest);
}

function nextTry(item) {
  if (!item.gaveUp) return `next try ${fromNow(item.nextTry)}`;
  return item.nextTry === null ? "waits for a change" : `listed again ${fromNow(item.nextTry)}`;
}

export const retryButton = (state, controller, key) =>
  state.route.key === undefined && button(state, "Retry now", "retry", { controller, key });

const failingCells = (item, state, controller) => [
  pill("bad", item.gaveUp ? "gave up" : "failing"),
  longText(item.error),
  [
    h("div", {}, nextTry(item)),
    small(`${counted(item.failures, "failure")} in ${duration(item.for)}`),
    retryButton(state, controller, item.key),
  ],
];
const heldCells = (tone, label, text) => (item) => [
  pill(tone, label),
  [text, noteText(item.note)],
  `for ${duration(item.for)}`,
];

/** For each kind of key: which ones a controller has, and their cells. */
const KINDS = {
  gaveUp: [(controller) => controller.gaveUp, failingCells],
  stuck: [
    (controller) => controller.inHand.filter((item) => item.stuck),
    heldCells("warn", "stuck", "Its reconcile has not returned"),
  ],
  failing: [(controller) => controller.retrying, failingCells],
  hot: [(controller) => controller.hot, () => [pill("hot", "hot loop"), "Each of its writes wakes it again", ""]],
  parked: [
    (controller, state) => controller.parked.filter((item) => state.route.isNarrowed || item.for > PARKED_TOO_LONG_S),
    heldCells("cool", "parked", "Waits for a cache to show its last write"),
  ],
  running: [(controller) => controller.inHand.filter((item) => !item.stuck), heldCells("good", "running", "")],
};
const TROUBLED = ["stuck", "gaveUp", "failing", "hot", "parked"];

export function keyRows(state, controllers, kind) {
  const [itemsOf, cells] = KINDS[kind];
  // A key that gives up keeps its row, and so the focus.
  const rowKind = kind === "gaveUp" ? "failing" : kind;
  const rowsOf = (controller) =>
    itemsOf(controller, state).map((item) => keyRow(state, controller.name, item.key, rowKind, cells(item, state, controller.name)));
  // By turns, so that one controller's thousand keys do not hide another's one.
  const ranked = controllers.flatMap((controller) => rowsOf(controller).map((each, rank) => ({ each, rank })));
  return ranked.sort((a, b) => a.rank - b.rank).map(({ each }) => each);
}

/** Each kind is cut on its own, so that a thousand failing keys do not hide a stuck one. */
export function attention(state, controllers, troubles, limit) {
  const parts = Map.groupBy(partGroups(troubles), ([trouble]) => `${trouble.state} ${trouble.part}`);
  const kinds = [
    ...[...parts.values()].map((groups) => groups.map((group) => partRow(state, group))),
    ...TROUBLED.map((kind) => keyRows(state, controllers, kind)),
  ];
  const failingKeys = sum(controllers.map((controller) => controller.failingKeys));
  const isCut = kinds.some((kind) => kind.length > limit) || (!state.route.isNarrowed && failingKeys > limit * 2);
  const inAll = !state.route.isNarrowed && failingKeys > 0 && `${amount(failingKeys)} failing in all`;
  return {
    rows: kinds.flatMap((kind) => kind.slice(0, limit)),
    footnote: isCut && faint(dotted("Not all are shown. Open a controller, or search", inAll)),
  };
}
