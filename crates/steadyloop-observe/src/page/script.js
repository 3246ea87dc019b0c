// Keys and errors are users' text. They only ever enter the page as text nodes.

const REFRESH_MS = 1000;
const TROUBLES_SHOWN = 12;
const LATEST_SHOWN = 10;
const SVG = "http://www.w3.org/2000/svg";

const byId = (id) => document.getElementById(id);
const search = byId("search");
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

function element(tag, classes, ...children) {
  const made = document.createElement(tag);
  made.className = classes;
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function duration(seconds) {
  if (seconds === 0) return "0 s";
  if (seconds < 0.001) return `${Math.round(seconds * 1e6)} µs`;
  if (seconds < 1) return `${Number((seconds * 1e3).toPrecision(2))} ms`;
  if (seconds < 90) return `${Number(seconds.toPrecision(2))} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return `${Math.round(seconds / 3600)} h`;
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const amount = (number) => compact.format(number);
const counted = (number, noun) => `${amount(number)} ${noun}${number === 1 ? "" : "s"}`;
const pill = (tone, text) => element("span", `pill ${tone}`, text);
const errorText = (text) => element("span", "error", text);

/** A key's `Debug` form, without the quotes that Rust puts around a plain string. */
const plainKey = (key) => key.replace(/^"([^"]*)"$/s, "$1");

function keyLink(state, key) {
  if (!state.showsKeys) return element("span", "faint", key);
  const link = element("a", "key", plainKey(key));
  link.href = `#${encodeURIComponent(key)}`;
  return link;
}

function table(headings, wide, rows) {
  const cell = (content, column) => element("td", wide.includes(column) ? "" : "narrow", content);
  const head = element("tr", "", headings.map((heading) => element("th", "", heading)));
  const body = rows.map((row) => element("tr", "", row.map(cell)));
  return element("div", "card", element("table", "", head, body));
}

const note = (tone, text) => element("div", "card", element("p", `note ${tone}`, text));

/** Leaves a section alone while the reader selects text in it, or when it has not changed. */
function show(id, title, ...content) {
  const section = byId(id);
  const selection = getSelection();
  if (!selection.isCollapsed && section.contains(selection.anchorNode)) return;
  const next = section.cloneNode(false);
  if (title) next.append(element("h2", "", title), ...content.filter(Boolean));
  if (!next.isEqualNode(section)) section.replaceWith(next);
}

function uniqueSources(state) {
  const all = state.controllers.flatMap((controller) =>
    controller.sources.map((source) => [sourceId(controller, source), source]),
  );
  return new Map(all);
}

/** Informers are shared between controllers. Channels, timers and polls only share a default name. */
function sourceId(controller, source) {
  const isOwn = ["channel", "handle", "poll", "timer"].includes(source.name);
  return isOwn ? `${controller.name}/${source.name}` : source.name;
}

function troubles(state, isSearching) {
  const rowsOf = (list, label, describe) =>
    state.controllers.flatMap((controller) =>
      list(controller).map((item) => [label(), controller.name, keyLink(state, item.key), ...describe(item)]),
    );
  const nextTry = (item) => {
    if (!item.gaveUp) return `next try in ${duration(item.nextTry)}`;
    return item.nextTry === null ? "gave up, and waits for a change" : `gave up, and is listed again in ${duration(item.nextTry)}`;
  };
  const failing = (item) => [
    errorText(item.error),
    `${counted(item.failures, "failure")} in ${duration(item.for)} · ${nextTry(item)}`,
  ];
  const held = (text) => (item) => [text, `for ${duration(item.for)}`];
  const isLong = (item) => isSearching || item.for > 5;
  const partDetails = (trouble) => {
    if (trouble.state === "stuck") return held("A call has not returned")(trouble);
    if (trouble.state !== "dropped") return [errorText(trouble.reason), ""];
    return [`It has dropped ${counted(trouble.dropped, trouble.part === "helper" ? "notice" : "key")}`, "since the start"];
  };
  // Controllers that share an informer share its row.
  const alike = (parts) => Map.groupBy(parts, (it) => JSON.stringify([it.name, it.state, it.reason])).values();
  const partRow = ([trouble, ...others]) => [
    pill(trouble.state === "failing" ? "bad" : "warn", trouble.dropped ? "dropped" : `${trouble.state} ${trouble.part}`),
    `${trouble.controller ?? ""}${others.length ? ` and ${others.length} more` : ""}`,
    trouble.name,
    ...partDetails(trouble),
  ];
  const byPart = Map.groupBy(isSearching ? [] : state.troubles, (trouble) => trouble.part);
  return [
    ...[...byPart.values()].map((parts) => [...alike(parts)].map(partRow)),
    rowsOf((it) => it.failing, () => pill("bad", "failing"), failing),
    rowsOf((it) => it.inHand.filter((item) => item.stuck), () => pill("warn", "stuck"), held("Its reconcile has not returned")),
    rowsOf((it) => it.hot, () => pill("hot", "hot loop"), () => ["Each of its writes wakes it again", ""]),
    rowsOf((it) => it.parked.filter(isLong), () => pill("cool", "parked"), held("Waits for a cache to show its last write")),
    rowsOf((it) => it.inHand.filter((item) => isSearching && !item.stuck), () => pill("good", "running"), held("In a worker's hand")),
  ];
}

function showAttention(state, isSearching) {
  // Each kind is cut on its own, so that a thousand failing keys do not hide a stuck one.
  const kinds = troubles(state, isSearching);
  const rows = kinds.flatMap((kind) => kind.slice(0, TROUBLES_SHOWN));
  const isCut = kinds.some((kind) => kind.length > TROUBLES_SHOWN);
  const content = rows.length
    ? table(["", "controller", "what", "why", ""], [2, 3], rows)
    : note("good", isSearching ? "No such key is failing, stuck or running." : "Nothing is failing, stuck or looping.");
  const more = isCut && element("p", "faint small", "There are more. Search to narrow them down.");
  show("attention", isSearching ? "Now" : "Needs attention", content, more);
}

function recordTable(state, limit) {
  const outcome = (record) => {
    if (record.error !== null) return element("span", "error bad", `${record.outcome}: ${record.error}`);
    return element("span", "good", record.againIn === null ? "done" : `done, again in ${duration(record.againIn)}`);
  };
  const rows = state.controllers
    .flatMap((controller) => controller.recent.map((record) => ({ ...record, controller: controller.name })))
    .sort((a, b) => a.age - b.age)
    .slice(0, limit)
    .map((record) => [
      element("span", "faint", `${duration(record.age)} ago`),
      record.controller,
      keyLink(state, record.key),
      element("span", record.ownWrite ? "hot" : "", record.cause, record.attempt > 1 && ` (try ${record.attempt})`),
      duration(record.waited),
      duration(record.took),
      outcome(record),
    ]);
  if (!rows.length) return note("faint", "None among the recent reconciles.");
  return table(["when", "controller", "key", "woken by", "waited", "took", "outcome"], [2, 6], rows);
}

function showElection(election) {
  if (!election) return show("election");
  const isSharded = election.seats.length > 1;
  const seats = election.seats.map((seat, number) => {
    const holder = seat.mine ? "this replica" : (seat.holder ?? "nobody");
    const tone = seat.mine ? "good" : seat.holder ? "faint" : "warn";
    return pill(tone, `${isSharded ? `${number}:` : "led by"} ${holder} · term ${seat.term}`);
  });
  const self = element("span", "faint small", `This replica is ${election.identity}.`);
  const error = election.error && element("p", "note bad", errorText(election.error));
  const card = element("div", "card", element("div", "seats", seats, self), error);
  show("election", `${isSharded ? "Shards" : "Leader"} of ${election.name}`, card);
}

function plot(caption, value, format, ...lines) {
  const peak = Math.max(...lines.flatMap(([, values]) => values));
  const drawn = lines
    .filter(([, values], position) => position === 0 || sum(values) > 0)
    .map(([tone, values]) => {
      const points = values.map((y, x) => `${x},${(27 - (26 * y) / (peak || 1)).toFixed(1)}`).join(" ");
      const area = shape("polygon", { points: `0,27 ${points} ${values.length - 1},27` });
      return shape("g", { class: tone }, area, shape("polyline", { points }));
    });
  const viewBox = `0 0 ${lines[0][1].length - 1} 28`;
  const title = shape("title", {}, `${caption}: peak ${format(peak)}`);
  return element(
    "div",
    "",
    element("div", "caption", element("span", "faint", caption), element("b", "", format(value))),
    shape("svg", { class: "plot", viewBox, preserveAspectRatio: "none" }, title, ...drawn),
  );
}

const recentRate = (controller) => sum(controller.perSecond.reconciles.slice(-5)) / 5;
const troubleCount = (controller) => controller.failingKeys + controller.stuckKeys + controller.hotKeys;

function controllerCard(controller) {
  const { reconciles, failures, depth, meanTime } = controller.perSecond;
  const title = element(
    "div",
    "title",
    element("b", "", controller.name),
    !controller.ready && pill("warn", "syncing"),
    controller.failingKeys > 0 && pill("bad", `${amount(controller.failingKeys)} failing`),
    controller.stuckKeys > 0 && pill("warn", `${controller.stuckKeys} stuck`),
    controller.hotKeys > 0 && pill("hot", `${controller.hotKeys} hot`),
  );
  const facts = [
    `${controller.busy}/${controller.workers} busy`,
    counted(controller.delayed, "timer"),
    counted(controller.reconciles, "run"),
  ];
  return element(
    "div",
    "card controller",
    element("div", "", title, element("div", "faint small", facts.join(" · "))),
    plot("rate", recentRate(controller), (rate) => `${amount(rate)}/s`, ["good", reconciles], ["bad", failures]),
    plot("depth", controller.depth, amount, ["cool", [...depth.slice(1), controller.depth]]),
    plot("latency", meanTime.findLast((time) => time > 0) ?? 0, duration, ["faint", meanTime]),
  );
}

function sourceCard(source) {
  const tone = source.error ? "bad" : source.synced ? "" : "warn";
  const size = !source.synced ? "syncing" : source.objects !== null && amount(source.objects);
  return element("div", `card source ${tone}`, element("span", "", source.name), element("span", "faint", size));
}

function showFlow(state) {
  const controllers = state.controllers.toSorted((a, b) => (troubleCount(b) > 0) - (troubleCount(a) > 0));
  const sources = uniqueSources({ controllers });
  const flow = element(
    "div",
    "flow",
    element("div", "sources", [...sources.values()].map(sourceCard)),
    shape("svg", { class: "wires", "aria-hidden": "true" }),
    element("div", "controllers", controllers.map(controllerCard)),
  );
  show("flow", "Sources and controllers", controllers.length ? flow : note("faint", "No controller is running."));
  if (flow.isConnected) drawWires(flow, controllers, [...sources.keys()]);
}

function drawWires(flow, controllers, sourceIds) {
  const [sourceCards, wires, controllerCards] = flow.children;
  const { top, width } = wires.getBoundingClientRect();
  const middle = (card) => card.getBoundingClientRect().top + card.offsetHeight / 2 - top;
  const paths = controllers.flatMap((controller, row) =>
    controller.sources.map((source) => {
      const from = middle(sourceCards.children[sourceIds.indexOf(sourceId(controller, source))]);
      const to = middle(controllerCards.children[row]);
      const isActive = controller.recent.some((record) => record.age < 3 && record.cause.endsWith(source.name));
      const d = `M0,${from} C${width / 2},${from} ${width / 2},${to} ${width},${to}`;
      return shape("path", { d, class: source.error ? "broken" : isActive ? "active" : "" });
    }),
  );
  wires.append(...paths);
}

function showStatus(state) {
  const phase = !state.running ? pill("bad", "stopping") : state.ready ? pill("good", "ready") : pill("warn", "starting");
  const isStandby = state.election?.seats.every((seat) => !seat.mine);
  const facts = [
    counted(state.controllers.length, "controller"),
    `${amount(sum(state.controllers.map(recentRate)))} reconciles/s`,
    !state.showsKeys && "keys and errors are hidden on this address",
  ];
  const parts = [phase, isStandby && pill("cool", "standby"), element("span", "faint", facts.filter(Boolean).join(" · "))];
  byId("status").replaceChildren(...parts.filter(Boolean));
  const count = sum(state.controllers.map(troubleCount)) + state.troubles.length;
  document.title = count ? `(${count}) steadyloop` : "steadyloop";
}

function render(state) {
  const isSearching = state.showsKeys && search.value !== "";
  search.disabled = !state.showsKeys;
  showStatus(state);
  showAttention(state, isSearching);
  show("timeline", isSearching && "Timeline", isSearching && recordTable(state, 200));
  showElection(state.election);
  showFlow(state);
  show("latest", !isSearching && "Latest reconciles", recordTable(state, LATEST_SHOWN));
}

async function refresh() {
  const asked = search.value;
  const state = await fetch(`state.json?${new URLSearchParams({ key: asked })}`, { signal: AbortSignal.timeout(5000) })
    .then((response) => response.json())
    .catch(() => null);
  document.body.classList.toggle("offline", state === null);
  if (state === null) byId("status").replaceChildren(pill("bad", "not answering"));
  else if (asked === search.value) render(state);
}

function followLink() {
  try {
    search.value = decodeURIComponent(location.hash.slice(1));
  } catch {
    search.value = location.hash.slice(1);
  }
  scrollTo(0, 0);
  return refresh();
}

search.addEventListener("input", () => {
  history.replaceState(null, "", `#${encodeURIComponent(search.value)}`);
  refresh();
});
addEventListener("hashchange", followLink);
addEventListener("keydown", (event) => {
  if (event.key === "/" && document.activeElement !== search) {
    event.preventDefault();
    search.focus();
  }
});

// A link that is replaced between the press and the release would not be followed.
let isPressed = false;
for (const kind of ["pointerdown", "pointerup", "pointercancel", "contextmenu"]) {
  addEventListener(kind, () => {
    isPressed = kind === "pointerdown";
  });
}

async function keepRefreshing() {
  if (!document.hidden && !isPressed) await refresh();
  setTimeout(keepRefreshing, REFRESH_MS);
}

followLink().then(() => setTimeout(keepRefreshing, REFRESH_MS));
