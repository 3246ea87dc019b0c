// What every view is made of. Keys, errors and notes are users' text, and enter the page only as text nodes.

import { duration, plainKey } from "format";
import { aimedSection, focusedRow } from "hold";
import { controllerPath, keyPath } from "routes";
import { Component, h } from "preact";

/** A longer key does not fit in a request, so it gets no link and no button. */
const LONGEST_KEY_ASKED = 2500;
const LONGEST_KEY_SHOWN = 160;

export const pill = (tone, text) => h("span", { class: `pill ${tone}` }, text);
export const faint = (...content) => h("span", { class: "faint" }, ...content);
export const small = (...content) => h("div", { class: "faint small" }, ...content);
export const longText = (text, tone = "") => h("div", { class: `long ${tone}` }, text);
export const noteText = (note) => note && h("div", { class: "long note" }, note);
export const controllerLink = (name) => h("a", { href: controllerPath(name) }, name);

export function keyLink(state, controller, key) {
  if (!state.showsKeys) return faint(key);
  const text = plainKey(key);
  const shown = text.length > LONGEST_KEY_SHOWN ? `${text.slice(0, LONGEST_KEY_SHOWN)}…` : text;
  if (key.length > LONGEST_KEY_ASKED) return h("span", { class: "key" }, shown);
  return h("a", { class: "key", href: keyPath(controller, key) }, shown);
}

/** main.js sends the request. */
export function button(state, label, action, target) {
  const isAllowed = state.controls && (action !== "retry" || (state.showsKeys && target.key.length <= LONGEST_KEY_ASKED));
  const request = `${action}?${new URLSearchParams(target)}`;
  return isAllowed && h("button", { type: "button", "data-request": request }, label);
}

/** A row has four cells: what kind it is, what it is about, the details, and times or a button. */
export const row = (id, ...cells) => ({ id: JSON.stringify(id), cells });

/** A row about one key. Its controller is named unless the whole view is of that controller. */
export function keyRow(state, controller, key, kind, [lead, ...rest]) {
  const subject = [keyLink(state, controller, key), !state.route.controller && small(controllerLink(controller))];
  return row([kind, controller, key], lead, state.route.key === undefined && subject, ...rest);
}

function outcome(run) {
  if (run.error !== null) return longText(`${run.outcome}: ${run.error}`, "bad");
  return h("div", { class: "good" }, run.againIn === null ? "done" : `done, again in ${duration(run.againIn)}`);
}

export function runRow(state, controller, run) {
  const attempt = run.attempt > 1 ? `, try ${run.attempt}` : "";
  return keyRow(state, controller, run.key, run.id, [
    faint(`${duration(run.age)} ago`),
    [outcome(run), noteText(run.note)],
    [
      h("div", { class: run.ownWrite ? "hot" : "" }, `woken by ${run.cause}${attempt}`),
      small(`waited ${duration(run.waited)} · took ${duration(run.took)}`),
    ],
  ]);
}

/** Rows may share an id, as hidden keys do. Preact needs them distinct. */
function withDistinctIds(rows) {
  const seen = new Map();
  return rows.map((each) => {
    seen.set(each.id, (seen.get(each.id) ?? 0) + 1);
    return { ...each, id: `${each.id}${seen.get(each.id)}` };
  });
}

/** Brings `shown` up to date without reordering it. New rows go last, and those that `stay` are dimmed once gone. */
function inPlace(shown, latest, stay) {
  const latestById = new Map(latest.map((each) => [each.id, each]));
  const shownIds = new Set(shown.map((each) => each.id));
  const kept = shown.filter((each) => latestById.has(each.id) || stay(each));
  const updated = kept.map((each) => latestById.get(each.id) ?? { ...each, isGone: true });
  return [...updated, ...latest.filter((each) => !shownIds.has(each.id))];
}

class List extends Component {
  shown = [];

  render({ id, title, rows, empty, tone = "faint", isLog = false, footnote }) {
    const focused = focusedRow();
    const isAimedAt = aimedSection()?.id === id;
    const isHeld = this.shown.length > 0 && (isAimedAt || focused?.closest("section").id === id);
    const latest = withDistinctIds(rows);
    if (!isHeld) this.shown = latest;
    else if (!isLog) this.shown = inPlace(this.shown, latest, (each) => isAimedAt || each.id === focused.dataset.id);

    const item = ({ id: key, cells, isGone }) =>
      h("li", { key, "data-id": key, class: isGone ? "gone" : "" }, cells.map((cell) => h("div", {}, cell)));
    const held = `${isLog ? "paused" : "order held"} while ${isAimedAt ? "you point here" : "it has the focus"}`;
    return h(
      "section",
      { id },
      h("div", { class: "heading" }, h("h2", {}, title), isHeld && h("span", { class: "held faint small" }, held)),
      this.shown.length > 0 ? h("ul", { class: "card" }, this.shown.map(item)) : h("p", { class: `card ${tone}` }, empty),
      footnote && h("p", { class: "faint small" }, footnote),
    );
  }
}

/** A section that is there even when empty, so that none comes and goes above the one being read. */
export const list = (id, title, rows, options) => h(List, { key: id, id, title, rows, ...options });
