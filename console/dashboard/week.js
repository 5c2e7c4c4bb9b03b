// A function's last seven days by the hour, beside the weekly pattern that the scaler has learnt.

import { functionPath, get } from "./api.js";
import { counted, html, percent, section, update } from "./dom.js";

/** @import { Hour, Week } from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @typedef {{label: string, cells: {share: ?number, text: string}[]}} HeatRow A null share was not watched. */

const WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const DATE = new Intl.DateTimeFormat("en-GB", { weekday: "short", day: "numeric", timeZone: "UTC" });
/** The upper bounds of the shades. Most hours of most functions have few calls, so the low shades are closer. */
const SHADES = [0, 0.05, 0.25, 0.6, 1];
/** A week changes slowly, and takes long to sum. */
const RELOAD_MS = 60_000;

/** @type {(name: string) => {element: HTMLElement, load: (signal: AbortSignal) => Promise<void>}} */
export function weekSection(name) {
  const [zone, body] = [html("span", { class: "muted" }), html("div", { id: "week" })];
  let loadedAt = -Infinity;

  /** @type {(signal: AbortSignal) => Promise<void>} */
  async function load(signal) {
    if (Date.now() < loadedAt + RELOAD_MS) return;
    const week = await get(`${functionPath(name)}/week`, signal);
    loadedAt = Date.now();
    update(zone, `Hours are in ${week.time_zone}`);
    update(body, lastDays(week), pattern(week));
  }

  return { element: section("The week", zone, body), load };
}

/** @type {(week: Week) => HTMLElement} */
function lastDays({ days }) {
  const cell = ({ calls, watched_slots, awake_slots }) => {
    const share = watched_slots > 0 ? awake_slots / watched_slots : null;
    return { share, text: `awake ${percent(share)} of the time, ${counted(calls, "call")}` };
  };
  const rows = days.map(({ date, hours }) => ({ label: DATE.format(new Date(date)), cells: hours.map(cell) }));
  const calls = days.flatMap((day) => day.hours).reduce((sum, hour) => sum + hour.calls, 0);
  const caption = `The share of each hour for which it was awake. It had ${counted(calls, "call")} in these days.`;
  return heatMap("The last seven days", "awake", rows, caption);
}

/** @type {(week: Week) => HTMLElement} */
function pattern({ pattern, habit }) {
  const title = "What the scaler has learnt";
  if (!pattern) {
    const text = "Nothing yet. The scaler saves each function's weekly pattern every few hours, if it plans for it.";
    return html("figure", {}, html("h3", {}, title), html("p", { class: "muted" }, text));
  }
  const cell = (share) => ({ share, text: `a call in ${percent(share)} of the minutes` });
  const rows = pattern.map((hours, day) => ({ label: WEEKDAYS[day], cells: hours.map(cell) }));
  const caption = "The share of each hour's minutes that had a call, over the last four weeks.";
  return heatMap(title, "used", rows, [caption, habit && ` It is ${habit}.`]);
}

/** @type {(title: string, kind: string, rows: HeatRow[], caption: Child) => HTMLElement} */
function heatMap(title, kind, rows, caption) {
  const shade = (share) => (share === null ? "unwatched" : `shade-${SHADES.findIndex((bound) => share <= bound)}`);
  const twoDigits = (hour) => String(hour).padStart(2, "0");
  const cells = ({ label, cells }) => cells.map(({ share, text }, hour) => {
    const title = `${label}, ${twoDigits(hour)}:00: ${share === null ? "not watched" : text}`;
    return html("i", { class: shade(share), title });
  });
  const hours = [0, 6, 12, 18].map((hour) => html("b", {}, `${twoDigits(hour)}:00`));
  const key = (share, label) => html("li", {}, html("i", { class: shade(share) }), label);
  const keys = SHADES.map((bound) => key(bound, bound === 0 ? "none" : bound === 1 ? "more" : `≤ ${percent(bound)}`));
  return html("figure", { class: kind },
    html("h3", {}, title),
    html("div", { class: "heat", role: "img", "aria-label": title },
      html("span"), hours, rows.map((row) => [html("span", {}, row.label), cells(row)])),
    html("ul", { class: "legend" }, keys, key(null, "not watched")),
    html("figcaption", { class: "footnote" }, caption));
}
