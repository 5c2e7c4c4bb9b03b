// Whether functions are awake, what woke them, and what their sleep has saved.

import {
  UNKNOWN, badge, count, definitions, dollars, duration, figure, html, percent, placeholder, table, tile, timeElement,
} from "./dom.js";

/** @import { AlwaysOn, CurrentState, Wake } from "./api.js" */
/** @import { Child } from "./dom.js" */

const TONES = { awake: "good", waking: "warning", parked: "cold", asleep: "" };

/** @type {(now: ?CurrentState) => Child} */
export function stateBadge(now) {
  if (!now) return UNKNOWN;
  return [badge(now.state, TONES[now.state]), now.starts_are_failing && [" ", badge("fails to start", "bad")]];
}

/** @type {(now: ?CurrentState) => Child} When the state is expected to end. */
export function untilText(now) {
  if (!now) return UNKNOWN;
  if (now.until) return ["about ", timeElement(now.until)];
  const isDormant = now.state === "asleep" || now.state === "parked";
  return html("span", { class: "muted" }, isDormant ? "next use" : "not known yet");
}

/** @type {(now: CurrentState, lastWake: ?Wake) => HTMLElement} */
export function stateCard(now, lastWake) {
  const lines = [
    ["Since", timeElement(now.since)],
    ["Until", untilText(now)],
    now.kept_awake_by && ["Kept awake by", now.kept_awake_by],
    lastWake && ["Last woken by", [lastWake.woken_by, ", at ", timeElement(lastWake.at)]],
  ];
  return html("section", { id: "state", class: "card tile" },
    html("h2", { class: `state ${TONES[now.state]}` }, now.state),
    definitions("lines", lines.filter(Boolean)));
}

/** @type {(states: Record<string, number>) => Child} */
export function statesTile(states) {
  const present = Object.keys(TONES).filter((state) => states[state] > 0);
  const figures = present.map((state) => figure(count(states[state]), state, TONES[state]));
  return present.length > 0 && tile("Functions now", html("div", { class: "counts" }, figures));
}

/** @type {(alwaysOn: ?AlwaysOn, isTotal: boolean) => Child} */
export function alwaysOnTile(alwaysOn, isTotal) {
  if (!alwaysOn?.watched_seconds) return null;
  const { watched_seconds, asleep_seconds, parked_seconds, always_on_usd, saved_usd } = alwaysOn;
  const dormant = percent((asleep_seconds + parked_seconds) / watched_seconds);
  const basis = isTotal ? "of each function, for as long as it has been served" : `for ${duration(watched_seconds)}`;
  return tile(
    "Saved against always-on",
    html("div", { class: "figures" },
      figure(dollars(saved_usd), `of ${dollars(always_on_usd)}`, saved_usd > 0 ? "good" : ""),
      figure(dormant, parked_seconds > 0 ? "of the time asleep or parked" : "of the time asleep")),
    html("p", { class: "footnote" }, `Always-on is the memory of one instance ${basis}, at the idle price.`),
  );
}

/** @type {(alwaysOn: ?AlwaysOn) => string} */
export function asleepShare(alwaysOn) {
  return alwaysOn ? percent(alwaysOn.asleep_seconds / alwaysOn.watched_seconds) : UNKNOWN;
}

const WAKE_COLUMNS = [
  { title: "Time", cell: (wake) => timeElement(wake.at) },
  { title: "Woken by", class: "cause", cell: (wake) => wake.woken_by },
];

/** @type {(wakes: Wake[]) => HTMLElement} */
export function wakeTable(wakes) {
  if (wakes.length === 0) return placeholder("No wake has been recorded lately.");
  return table("Wakes", WAKE_COLUMNS, wakes, (wake) => wake.at);
}
