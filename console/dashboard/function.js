// The page of one function: its state, timeline, week, wakes, recent calls and logs.

import { functionPath, get } from "./api.js";
import {
  UNKNOWN, badge, count, definitions, dollars, duration, figure, html, modeBadge, noteList, placeholder, scroller,
  section, table, tile, timeElement, update,
} from "./dom.js";
import { savingTiles, size } from "./overview.js";
import { timelineSection } from "./timeline.js";
import { alwaysOnTile, stateCard, wakeTable } from "./wakefulness.js";
import { weekSection } from "./week.js";

/** @import { Call, LogLine, Row, Wake } from "./api.js" */
/** @import { Child } from "./dom.js" */

/**
 * @param {string} name
 * @param {() => void} refresh
 * @returns {import("./main.js").Page}
 */
export function functionPage(name, refresh) {
  const path = functionPath(name);
  const summary = html("div", { id: "summary", class: "stack" });
  const timeline = timelineSection(name, refresh);
  const week = weekSection(name);
  const wakes = html("div", { id: "wakes" });
  const calls = html("div", { id: "calls" });
  const logs = html("div", { id: "logs" });

  // The overview tells whether this is a sidecar, which explains an empty list. That cannot change, so it is cached.
  let arrangement;
  const isSidecar = async (signal) => (arrangement ??= (await get("overview", signal)).arrangement) === "sidecar";

  /** @type {(signal: AbortSignal) => Promise<void>} */
  async function loadSummary(signal) {
    const [row, recent] = await Promise.all([get(path, signal), get(`${path}/wakes`, signal)]);
    update(summary, summaryOf(row, recent[0]));
    update(wakes, wakeTable(recent));
  }

  /** @type {(signal: AbortSignal) => Promise<void>} */
  async function loadCalls(signal) {
    const all = await get(`${path}/calls`, signal);
    if (all.length > 0) update(calls, table("Recent calls", CALL_COLUMNS, all, (call) => call.arrived));
    else update(calls, placeholder(await isSidecar(signal) ? "A sidecar records no calls." : "No recent calls."));
  }

  /** @type {(signal: AbortSignal) => Promise<void>} */
  async function loadLogs(signal) {
    const lines = await get(`${path}/logs`, signal);
    if (lines.length > 0) showLogs(logs, lines);
    else update(logs, placeholder(await isSidecar(signal) ? "A sidecar collects no logs." : "No recent logs."));
  }

  return {
    title: name,
    element: html("div", { class: "stack" },
      summary, timeline.element, week.element, section("What woke it", null, wakes),
      section("Recent calls", null, calls), section("Logs", null, logs)),
    load: (signal) => [
      loadSummary(signal),
      week.load(signal),
      timeline.load(signal),
      loadCalls(signal),
      loadLogs(signal),
    ],
  };
}

/** @type {(row: Row, lastWake: ?Wake) => Child} */
function summaryOf(row, lastWake) {
  return [
    row.now && stateCard(row.now, lastWake),
    noteList(row.notes),
    definitions("card facts", [
      ["Instances ready", row.ready === null ? "unknown" : count(row.ready)],
      ["Starting", count(row.starting)],
      ["Parked", count(row.parked)],
      ["Calls running", count(row.running)],
      ["Calls waiting", count(row.waiting)],
      ["Instances wanted", [count(row.target), " ", html("span", { class: "muted" }, row.because)]],
      ["Memory of an instance", measuredMemory(row)],
      ["Policy", [row.policy, " ", modeBadge(row.mode)]],
      ["Scaler", row.scaler || UNKNOWN],
    ]),
    html("div", { class: "tiles" },
      alwaysOnTile(row.always_on, false), savingTiles(row.savings), row.scorecard && scorecardTile(row.scorecard)),
  ];
}

/** @type {(row: Row) => Child} */
function measuredMemory({ memory_mb, parked_memory_mb, resume_seconds }) {
  if (memory_mb === null) return UNKNOWN;
  const resume = resume_seconds !== null && `, resumes in ${duration(resume_seconds)}`;
  const parked =
    parked_memory_mb !== null && html("span", { class: "muted" }, `${size(parked_memory_mb)} parked`, resume);
  return [size(memory_mb), " ", parked];
}

/** @type {(scorecard: {plan_usd: number, keep_alive_usd: number}) => HTMLElement} */
function scorecardTile({ plan_usd, keep_alive_usd }) {
  return tile(
    "Is pre-warming worth it?",
    html("div", { class: "figures" },
      figure(dollars(plan_usd), "with pre-warming"),
      figure(dollars(keep_alive_usd), "with a plain timer")),
    html("p", { class: "footnote" }, "The estimated recent cost of idle time and late calls. Lower is better."),
  );
}

const CALL_COLUMNS = [
  { title: "Arrived", cell: (call) => timeElement(call.arrived) },
  { title: "Waited", class: "number", cell: (call) => duration(call.wait_seconds) },
  { title: "Duration", class: "number", cell: (call) => duration(call.duration_seconds) },
  { title: "Status", class: "number", cell: (call) => call.status || UNKNOWN },
  { title: "Instance", class: "number", cell: (call) => call.instance ?? UNKNOWN },
  { title: "Outcome", cell: outcomeCell },
];

/** @type {(call: Call) => Child} */
function outcomeCell({ outcome, cold_start }) {
  const text = { served: "served", deferred: "got the waiting page" }[outcome] ?? badge(outcome, "bad");
  return [text, cold_start && [" ", badge("cold start", "cold")]];
}

/**
 * Shows the logs and scrolls to the newest line, unless the reader has scrolled away from it.
 * @param {HTMLElement} container
 * @param {LogLine[]} lines
 */
function showLogs(container, lines) {
  const box = container.querySelector(".scroller");
  const isFollowing = !box || box.scrollHeight - box.scrollTop - box.clientHeight < 4;
  const line = ({ time, instance, text }) =>
    html("li", { "data-key": time }, timeElement(time), html("span", {}, instance), html("samp", {}, text));
  update(container, scroller("Logs", html("ol", { class: "log" }, lines.map(line))));
  if (isFollowing) container.firstChild.scrollTop = container.firstChild.scrollHeight;
}
