// A controller's summary and plots, its sources, and the leases that it works under.

import { controllerOf, keyTroubles } from "attention";
import { amount, counted, dotted, duration, sum } from "format";
import { controllerLink, faint, longText, pill, row, small } from "parts";
import { h } from "preact";

export const recentRate = (controller) => sum(controller.perSecond.reconciles.slice(-5)) / 5;
const partTroubles = (state, controller) => state.troubles.filter((trouble) => controllerOf(trouble) === controller.name);
export const isTroubled = (state, controller) => keyTroubles(controller) > 0 || partTroubles(state, controller).length > 0;

function plot(caption, value, format, ...lines) {
  const peak = Math.max(...lines.flatMap(([, values]) => values));
  const last = lines[0][1].length - 1;
  const drawn = lines.map(([tone, values], position) => {
    const points = values.flatMap((y, x) => (y === null ? [] : `${x},${(27 - (26 * y) / (peak || 1)).toFixed(1)}`)).join(" ");
    const shapes = [h("polygon", { points: `0,27 ${points} ${last},27` }), h("polyline", { points })];
    return (position === 0 || sum(values) > 0) && h("g", { class: tone }, shapes);
  });
  const label = h("title", {}, peak > 0 ? `${caption}: peak ${format(peak)}` : `${caption}: none in two minutes`);
  return [
    h("div", { class: "caption" }, faint(caption), value === undefined ? faint("no runs") : h("b", {}, format(value))),
    h("svg", { class: "plot", role: "img", viewBox: `0 0 ${last} 28`, preserveAspectRatio: "none" }, label, drawn),
  ];
}

function badges(state, controller) {
  const parts = partTroubles(state, controller).map(({ part, state }) => (part === "source" ? `${state} source` : state));
  return [
    !controller.ready && pill("warn", "syncing"),
    [...new Set(parts)].map((text) => pill(text === "paused" ? "warn" : "bad", text)),
    controller.failingKeys > 0 && pill("bad", `${amount(controller.failingKeys)} failing`),
    controller.stuckKeys > 0 && pill("warn", `${controller.stuckKeys} stuck`),
    controller.hotKeys > 0 && pill("hot", `${controller.hotKeys} hot`),
  ];
}

/** Reconciles and requests sample the depth. While a key waited, a second with no sample is unknown, not empty. */
function depths({ perSecond, depth, oldestWait }) {
  const samples = [...perSecond.depth.slice(1), depth];
  return samples.map((sample, second) => (sample === 0 && samples.length - 1 - second < oldestWait ? null : sample));
}

export function controllerRow(state, controller) {
  const { reconciles, failures, meanTime } = controller.perSecond;
  const sources = [...new Set(controller.sources.map((source) => source.name))];
  const facts = dotted(
    `${controller.busy}/${controller.workers} busy`,
    counted(controller.delayed, "timer"),
    counted(controller.reconciles, "run"),
  );
  const isAlone = state.route.view === "controller";
  return row(
    [controller.name],
    [
      h("div", { class: "title" }, !isAlone && h("b", {}, controllerLink(controller.name)), badges(state, controller), small(facts)),
      !isAlone && h("div", { class: "long faint small" }, sources.length > 0 ? `from ${sources.join(", ")}` : "no source now"),
    ],
    plot("rate", recentRate(controller), (rate) => `${amount(rate)}/s`, ["good", reconciles], ["bad", failures]),
    plot("queued", controller.depth, amount, ["cool", depths(controller)]),
    plot("latency", meanTime.findLast((_, second) => reconciles[second] > 0), duration, ["faint", meanTime]),
  );
}

export function sourceRow(source) {
  const phase = source.synced ? pill("good", "synced") : pill("warn", "syncing");
  const calls = source.lists > 0 && small(dotted(counted(source.lists, "list"), counted(source.watchRestarts, "watch restart")));
  return row(
    [source.name],
    source.error !== null ? pill("bad", "failing") : source.stuck ? pill("warn", "stuck") : phase,
    source.name,
    source.error !== null && longText(source.error),
    [source.objects !== null && h("div", {}, counted(source.objects, "object")), calls],
  );
}

/** One row for each holder, so that a hundred shards take a few lines. */
export function leaseRows(election) {
  const isSharded = election.seats.length > 1;
  const numbered = election.seats.map((seat, number) => ({ ...seat, number }));
  const byHolder = [...Map.groupBy(numbered, (seat) => (seat.mine ? election.identity : seat.holder))];
  return byHolder.map(([holder, seats]) => {
    const held = seats.filter((seat) => seat.mine).length;
    const lead = held > 0 ? pill("good", "this replica") : holder === null ? pill("warn", "vacant") : pill("faint", "elsewhere");
    const shards = `${counted(seats.length, "shard")}: ${seats.map((seat) => seat.number).join(", ")}`;
    const leads = holder === null ? "No replica leads" : held > 0 ? "Leads" : "Holds the lease";
    return row([holder], lead, holder, isSharded ? longText(shards) : leads, !isSharded && `term ${seats[0].term}`);
  });
}
