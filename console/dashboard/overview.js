// The overview page: savings, warm memory, the functions and the models.

import { get } from "./api.js";
import {
  UNKNOWN, badge, count, counted, dollars, duration, figure, html, modeBadge, moment, noteList, percent, placeholder,
  section, table, tile, timeElement, update,
} from "./dom.js";
import { alwaysOnTile, asleepShare, stateBadge, statesTile, untilText } from "./wakefulness.js";

/** @import { MemoryLimit, Model, Overview, Row, Saving, Savings } from "./api.js" */
/** @import { Child } from "./dom.js" */

const PAGE_SIZE = 50;
const TYPING_PAUSE_MS = 150;
const SORTS = { name: "Name", calls: "Most calls", saved: "Most saved" };
const SAVING_TITLES = { on: "Saved by pre-warming", shadow: "Pre-warming would have saved" };

/** The query outlives the page, so that going back from a function shows the same rows. */
const query = { search: "", sort: "name", offset: 0, limit: PAGE_SIZE };

/**
 * @param {() => void} refresh
 * @returns {import("./main.js").Page}
 */
export function overviewPage(refresh) {
  const summary = html("div", { id: "summary", class: "stack" });
  const functions = functionList(refresh);
  const models = html("div", { id: "models" });
  return {
    title: "Overview",
    element: html("div", { class: "stack" },
      summary, functions.element, section("The scaler's checkpoints", null, models)),
    load: (signal) => [
      get("overview", signal).then((overview) => update(summary, summaryOf(overview))),
      functions.load(signal),
      get("models", signal).then((all) => update(models, modelTable(all))),
    ],
  };
}

/** @type {(overview: Overview) => Child} */
function summaryOf(overview) {
  const { arrangement, mode, slot_seconds, function_count, warm_mb, budget_mb, savings, notes } = overview;
  const limits = overview.memory_limits.map(limitTile);
  const facts = `A ${arrangement} with ${counted(function_count, "function")}, planned every ${duration(slot_seconds)}`;
  return [
    html("p", { class: "muted" }, facts, " · mode ", modeBadge(mode)),
    noteList(notes),
    html("div", { class: "tiles" },
      statesTile(overview.states), alwaysOnTile(overview.always_on, true), savingTiles(savings),
      memoryTile(warm_mb, budget_mb), limits),
  ];
}

/** @type {(savings: Savings) => [string, Saving][]} The modes that have a saving, `on` first. */
function byMode(savings) {
  return Object.keys(SAVING_TITLES).filter((mode) => savings[mode]).map((mode) => [mode, savings[mode]]);
}

/** @type {(saving: Saving, measure: string) => {amount: number, share: ?number, tone: string}} */
function saved(saving, measure) {
  const before = saving.without[measure];
  const amount = before - saving.with[measure];
  const tone = amount > 0 ? "good" : amount < 0 ? "bad" : "";
  return { amount, share: before > 0 ? amount / before : null, tone };
}

/** @type {(savings: Savings) => Child} */
export function savingTiles(savings) {
  const tiles = byMode(savings).map(([mode, saving]) => savingTile(mode, saving));
  return tiles.length > 0 ? tiles : tile(SAVING_TITLES.on, html("p", { class: "muted" }, "There is no estimate yet."));
}

/** @type {(mode: string, saving: Saving) => HTMLElement} */
function savingTile(mode, saving) {
  const savedFigure = (measure, format, noun) => {
    const { amount, share, tone } = saved(saving, measure);
    const caption = share === null ? noun : `${percent(share)} of ${format(saving.without[measure])} ${noun}`;
    return figure(format(amount), caption, tone);
  };
  const basis = `over ${counted(saving.calls, "call")} since ${moment(saving.since)}`;
  const loss = saved(saving, "cost_usd").amount < 0 && " The plans cost more than they save.";
  return tile(
    [SAVING_TITLES[mode], " ", modeBadge(mode)],
    html("div", { class: "figures" },
      savedFigure("cost_usd", dollars, "in cost"),
      savedFigure("cold_starts", count, "cold starts")),
    html("p", { class: "footnote" }, `Estimated against the same settings without the scaler, ${basis}.`, loss),
  );
}

/** @type {(megabytes: number) => string} */
export function size(megabytes) {
  return megabytes < 1024 ? `${count(megabytes)} MB` : `${count(megabytes / 1024)} GB`;
}

/** @type {(limit: MemoryLimit) => HTMLElement} */
function limitTile({ device, held_mb, limit_mb }) {
  const tone = held_mb > limit_mb ? "bad" : "";
  return tile(
    device === null ? "Memory limit" : `Memory limit of ${device}`,
    figure(size(held_mb), `${percent(held_mb / limit_mb)} of ${size(limit_mb)}`, tone),
    html("progress", { class: tone, max: limit_mb, value: held_mb, "aria-label": "Share of the limit in use" }),
    html("p", { class: "footnote" }, "A running instance counts as the greater of its declared and measured memory."),
  );
}

/** @type {(warm: number, budget: ?number) => HTMLElement} Both are in MB. */
function memoryTile(warm, budget) {
  if (budget === null) return tile("Warm memory", figure(size(warm), "held by instances that have no call"));
  const share = budget > 0 ? `${percent(warm / budget)} of` : "against";
  const tone = warm > budget ? "bad" : "";
  return tile(
    "Warm memory",
    figure(size(warm), `${share} a budget of ${size(budget)}`, tone),
    html("progress", { class: tone, max: budget, value: warm, "aria-label": "Share of the budget in use" }),
  );
}

/**
 * @param {() => void} refresh
 * @returns {{element: HTMLElement, load: (signal: AbortSignal) => Promise<void>}}
 */
function functionList(refresh) {
  const search = html("input", {
    type: "search",
    value: query.search,
    placeholder: "Search (press /)",
    spellcheck: "false",
    "aria-label": "Search functions",
    "aria-keyshortcuts": "/",
  });
  const option = ([value, label]) => html("option", { value, selected: value === query.sort }, label);
  const sort = html("select", {}, Object.entries(SORTS).map(option));
  const [previous, next] = ["Previous", "Next"].map((label) => html("button", { "aria-disabled": "true" }, label));
  const position = html("span", { id: "position", class: "muted", role: "status" });
  const rows = html("div", { id: "functions" });

  const change = (changes) => {
    Object.assign(query, { offset: 0 }, changes);
    refresh();
  };
  let typing = 0;
  search.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(() => change({ search: search.value.trim() }), TYPING_PAUSE_MS);
  });
  sort.addEventListener("change", () => change({ sort: sort.value }));
  for (const [button, step] of [[previous, -PAGE_SIZE], [next, PAGE_SIZE]]) {
    // A button that is truly disabled would drop the focus on the last page.
    button.addEventListener("click", () => {
      if (button.ariaDisabled === "false") change({ offset: Math.max(0, query.offset + step) });
    });
  }

  /** @type {(signal: AbortSignal) => Promise<void>} */
  async function load(signal) {
    const { total, functions } = await get("functions", signal, query);
    const lastOffset = Math.max(0, Math.ceil(total / PAGE_SIZE) - 1) * PAGE_SIZE;
    if (query.offset > lastOffset) {
      query.offset = lastOffset; // Functions were removed, so this page no longer exists.
      return load(signal);
    }
    previous.ariaDisabled = String(query.offset === 0);
    next.ariaDisabled = String(query.offset === lastOffset);
    const shown = `${count(query.offset + 1)}–${count(query.offset + functions.length)} of ${count(total)}`;
    update(position, total > 0 ? shown : "0 functions");
    const none = query.search ? `No function matches “${query.search}”.` : "There are no functions yet.";
    update(rows, total > 0 ? table("Functions", FUNCTION_COLUMNS, functions, (row) => row.name) : placeholder(none));
  }

  const controls = html("div", { class: "controls" },
    search,
    html("label", {}, "Sort ", sort),
    html("div", { class: "controls" }, position, previous, next));
  return { element: section("Functions", controls, rows), load };
}

const FUNCTION_COLUMNS = [
  { title: "Name", class: "name", cell: nameCell },
  { title: "State", cell: (row) => stateBadge(row.now) },
  { title: "Since", cell: (row) => (row.now ? timeElement(row.now.since) : UNKNOWN) },
  { title: "Until", cell: (row) => untilText(row.now) },
  { title: "Instances ready", class: "number", cell: (row) => (row.ready === null ? "" : count(row.ready)) },
  { title: "Time asleep", class: "number", cell: (row) => asleepShare(row.always_on) },
  { title: "Scaler", class: "wrapping", cell: scalerCell },
  { title: "Saved by pre-warming", class: "number", cell: savingCell },
  { title: "Calls in that estimate", class: "number", cell: callsCell },
];

/** @type {(row: Row) => Child} */
function nameCell({ name, notes }) {
  const link = html("a", { href: `#/function/${encodeURIComponent(name)}` }, name);
  if (notes.length === 0) return link;
  return [link, " ", html("span", { title: notes.join("\n") }, badge(counted(notes.length, "note"), "warning"))];
}

/** @type {(row: Row) => Child} */
function scalerCell({ scaler, mode }) {
  return [scaler, mode === "shadow" && [" ", modeBadge(mode)]];
}

/** @type {(row: Row) => string} */
function callsCell({ savings }) {
  const calls = byMode(savings).map(([, saving]) => saving.calls);
  return calls.length > 0 ? count(calls.reduce((sum, more) => sum + more)) : UNKNOWN;
}

/** @type {(row: Row) => Child} */
function savingCell({ savings }) {
  const lines = byMode(savings).map(([mode, saving]) => {
    const { amount, share, tone } = saved(saving, "cost_usd");
    return html("div", {},
      mode === "shadow" && html("span", { class: "muted" }, "would have saved "),
      html("span", { class: tone }, dollars(amount)),
      share !== null && html("span", { class: "muted" }, ` (${percent(share)})`));
  });
  return lines.length > 0 ? lines : UNKNOWN;
}

const MODEL_COLUMNS = [
  { title: "Checkpoint", cell: (model) => model.id },
  { title: "Saved", cell: (model) => timeElement(model.saved) },
  { title: "Size", class: "number", cell: (model) => `${count(Math.ceil(model.bytes / 1024))} KB` },
  { title: "State", class: "prose", cell: modelState },
];

/** @type {(model: Model) => Child} */
function modelState({ in_use, pinned, set_aside }) {
  return [
    in_use && [badge("in use", "good"), " "],
    pinned && [badge("pinned"), " "],
    set_aside !== null && [badge("set aside", "bad"), " ", set_aside],
  ];
}

/** @type {(models: Model[]) => HTMLElement} */
function modelTable(models) {
  if (models.length === 0) return placeholder("The scaler has saved no checkpoint yet.");
  return table("Models", MODEL_COLUMNS, models, (model) => model.id);
}
