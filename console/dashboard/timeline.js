// Demand, forecast, pool and cold starts along one time axis, and the reason for the selected slot.

import { functionPath, get } from "./api.js";
import {
  clock, compact, counted, definitions, duration, html, moment, noteList, percent, section, svg, update,
} from "./dom.js";

/** @import { Explanation, Slot } from "./api.js" */
/** @import { Child } from "./dom.js" */
/**
 * @typedef {(index: number) => number} XScale Maps a slot's index to its left edge.
 * @typedef {{top: number, bottom: number}} Lane
 */

const RANGES = [60, 360, 1440];
const [LEFT, RIGHT, HEIGHT] = [44, 14, 342];
// Calls and instances differ too much in size to share a scale, so each has a lane.
const CALLS = { top: 26, bottom: 166 };
const POOL = { top: 200, bottom: 270 };
const COLD = { top: 296, bottom: 316 };
/** A less likely forecast is clipped at the top, so that it does not flatten the bars of the actual calls. */
const MIN_CHANCE_TO_FIT = 0.1;
const TICK_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
const TICK_SPACING = 90;
/** Below this many pixels a slot, dashes and outlines would smear. */
const DENSE_SLOT_WIDTH = 4;
/** Under these verdicts keep-alive applied, and the count was never a plan. */
const FALLBACKS = ["too-little-history", "losing-to-keep-alive"];
const LEGEND = {
  demand: "Calls",
  band: "Forecast, low to high (fainter if less likely)",
  warm: "Warm",
  parked: "Parked",
  plan: "Planned",
  "cold-start": "Cold start",
  gap: "Not watched",
};
const HINT = "Click a slot, or use the arrow keys, Home and End, to see the reason for it.";

/**
 * @param {string} name
 * @param {() => void} refresh
 * @returns {{element: HTMLElement, load: (signal: AbortSignal) => Promise<void>}}
 */
export function timelineSection(name, refresh) {
  const path = functionPath(name);
  const ranges = html("div", { class: "ranges", role: "radiogroup", "aria-label": "Range" }, RANGES.map(rangeChoice));
  const drawing = svg("g");
  const cursor = svg("g");
  const chart = html("div", { id: "timeline", role: "slider", tabindex: 0, "aria-label": "Slot", "aria-valuemin": 0 },
    svg("svg", { width: "100%", height: HEIGHT, "aria-hidden": "true" }, hatching(), drawing, cursor));
  const readout = html("p", { id: "readout" });
  const reason = html("div", { id: "reason", "aria-live": "polite" }, html("p", { class: "muted" }, HINT));

  /** @type {Slot[]} */
  let slots = [];
  let slotSeconds = 0;
  /** @type {?Slot} The selected slot is looked up by its start, since each refresh shifts the indices. */
  let selected = null;
  let explaining = new AbortController();

  const selectedIndex = () => slots.findIndex((slot) => slot.start === selected?.start);
  const slotWidth = () => Math.max(1, chart.clientWidth - LEFT - RIGHT) / slots.length;
  const xScale = () => {
    const width = slotWidth();
    return (index) => LEFT + index * width;
  };

  /** @returns {void} */
  function draw() {
    if (slots.length === 0 || !chart.isConnected) return;
    drawing.classList.toggle("dense", slotWidth() < DENSE_SLOT_WIDTH);
    drawing.replaceChildren(...layers(slots, slotSeconds, xScale()));
    drawSelection();
  }

  /** @returns {void} */
  function drawSelection() {
    const index = selectedIndex();
    selected = slots[index] ?? selected;
    update(cursor, index >= 0 && column("cursor", xScale(), index, index + 1));
    chart.ariaValueMax = String(slots.length - 1);
    chart.ariaValueNow = String(selected ? Math.max(0, index) : slots.length - 1);
    chart.ariaValueText = selected ? moment(selected.start) : "No slot is selected";
    update(readout, selected && describeSlot(selected, index >= 0));
  }

  /** @param {number} index */
  function select(index) {
    const slot = slots[Math.min(Math.max(index, 0), slots.length - 1)];
    if (!slot || slot === selected) return;
    selected = slot;
    drawSelection();
    reason.ariaBusy = "true";
    explain();
  }

  /** @returns {Promise<void>} */
  async function explain() {
    explaining.abort();
    explaining = new AbortController();
    const { signal } = explaining;
    try {
      update(reason, describeReason(await get(`${path}/explain`, signal, { at: selected.start }), selected));
    } catch (error) {
      if (signal.aborted) return;
      const isAbsent = error.status === 404;
      const message = isAbsent ? error.message : `The reason could not be loaded: ${error.message}`;
      update(reason, html("p", { class: isAbsent ? "muted" : "bad" }, message));
    }
    reason.ariaBusy = "false";
  }

  /** @type {(signal: AbortSignal) => Promise<void>} */
  async function load(signal) {
    const range = ranges.querySelector(":checked").value;
    ({ slots, slot_seconds: slotSeconds } = await get(`${path}/timeline`, signal, { slots: range }));
    for (const radio of ranges.querySelectorAll("input")) {
      radio.nextElementSibling.textContent = duration(radio.value * slotSeconds);
    }
    draw();
    // The slot may have ended since it was selected.
    if (selected) await explain();
  }

  ranges.addEventListener("change", refresh);
  chart.addEventListener("click", (event) => {
    select(Math.floor((event.clientX - chart.getBoundingClientRect().left - LEFT) / slotWidth()));
  });
  chart.addEventListener("keydown", (event) => {
    const index = indexAfterKey(event.key, selected ? selectedIndex() : slots.length, slots.length);
    if (index === undefined || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    select(index);
  });
  new ResizeObserver(draw).observe(chart);

  const why = html("div", { class: "why" }, readout, reason);
  return { element: section("Timeline", ranges, legend(), chart, why), load };
}

/** @type {(slots: number) => HTMLElement} */
function rangeChoice(slots) {
  const radio = html("input", { type: "radio", name: "range", value: slots, checked: slots === RANGES[0] });
  return html("label", {}, radio, html("span"));
}

/** @type {(key: string, index: number, length: number) => number|undefined} */
function indexAfterKey(key, index, length) {
  const leap = Math.ceil(length / 12);
  const steps = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -leap, PageUp: leap };
  return key in steps ? index + steps[key] : { Home: 0, End: length - 1 }[key];
}

/** @type {(slot: Slot, isInRange: boolean) => Child} */
function describeSlot({ start, watched, calls, late_calls, cold_starts, warm, parked, plan }, isInRange) {
  const seen = [[calls, "call"], [late_calls, "late call"], [cold_starts, "cold start"], [warm, "warm instance"]];
  if (parked > 0) seen.push([parked, "parked instance"]);
  const facts = watched ? seen.filter(([value]) => value !== null).map((pair) => counted(...pair)) : ["not watched"];
  if (plan) facts.push(`${percent(plan.chance)} chance of a call`);
  if (!isInRange) facts.push("no longer in the range shown");
  return [html("strong", {}, moment(start)), " ", html("span", { class: "muted" }, facts.join(" · "))];
}

/** @type {(explanation: Explanation, slot: Slot) => Child} */
function describeReason({ slot_start, summary, lines, notes }, slot) {
  const isEarlier = Date.parse(slot_start) !== Date.parse(slot.start);
  return [
    html("p", { class: "verdict" }, isEarlier && `Decided for ${moment(slot_start)}: `, summary),
    definitions("lines", lines),
    noteList(notes),
  ];
}

/** @returns {HTMLElement} */
function legend() {
  const shapes = { plan: "M0 6H16", "cold-start": diamond(8, 6) };
  const swatch = (series) => svg("svg", { width: 16, height: 12, "aria-hidden": "true" },
    svg("path", { class: series, d: shapes[series] ?? "M1 1H15V11H1Z" }));
  const entries = Object.entries(LEGEND).map(([series, label]) => html("li", {}, swatch(series), label));
  return html("ul", { class: "legend" }, entries);
}

/** @returns {SVGElement} The fill of a gap. */
function hatching() {
  const tiling = { width: 6, height: 6, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" };
  return svg("defs", {}, svg("pattern", { id: "hatching", ...tiling }, svg("rect", { width: 1.5, height: 6 })));
}

/** @type {(slots: Slot[], slotSeconds: number, x: XScale) => SVGElement[]} The layers, from back to front. */
function layers(slots, slotSeconds, x) {
  const seen = (field) => slots.map((slot) => (slot.watched ? slot[field] : null));
  const [calls, warm] = [seen("calls"), seen("warm")];
  const withParked = slots.map((slot) => (slot.watched && slot.parked > 0 ? slot.warm + slot.parked : null));
  const planned = slots.map(({ plan }) => (plan && !FALLBACKS.includes(plan.verdict) ? plan.warm : null));
  const likely = slots.map(({ plan }) => (plan?.chance >= MIN_CHANCE_TO_FIT ? plan.high : null));
  const [maxCalls, maxWarm] = [ceiling([...calls, ...likely]), ceiling([...warm, ...withParked, ...planned])];
  const [callsY, poolY] = [scale(CALLS, maxCalls), scale(POOL, maxWarm)];
  const right = x(slots.length);
  return [
    runs(slots.map((slot) => (slot.watched ? null : 1))).map(([from, to]) => column("gap", x, from, to)),
    laneAxis(`Calls in ${duration(slotSeconds)}`, CALLS, maxCalls, right),
    laneAxis("Instances", POOL, maxWarm, right),
    svg("text", { class: "lane", x: LEFT, y: COLD.top - 3 }, "Cold starts"),
    timeAxis(slots, slotSeconds, x),
    slots.flatMap(({ plan }, index) => (plan ? forecastCell(plan, index, x, callsY) : [])),
    svg("path", { class: "demand", d: bars(calls, x, callsY) }),
    svg("path", { class: "parked", d: steps(withParked, x, poolY, true) }),
    svg("path", { class: "warm", d: steps(warm, x, poolY, true) }),
    svg("path", { class: "plan", d: steps(planned, x, poolY, false) }),
    slots.flatMap((slot, index) => (slot.cold_starts > 0 ? coldStartMark(x(index + 0.5)) : [])),
  ].flat();
}

/** @type {(values: ?number[]) => number} A round axis maximum whose half is a whole number. */
function ceiling(values) {
  const max = Math.max(2, ...values);
  const power = 10 ** Math.floor(Math.log10(max));
  const tops = [10, 12, 16, 20, 30, 40, 60, 80, 100].map((tenths) => (tenths * power) / 10);
  return tops.find((top) => top >= max && top % 2 === 0);
}

/** @type {(lane: Lane, max: number) => (value: number) => number} */
function scale({ top, bottom }, max) {
  return (value) => bottom - (bottom - top) * Math.min(value / max, 1);
}

/** @type {(values: ?number[]) => [number, number][]} The start and end of each run of non-null values. */
function runs(values) {
  const found = [];
  values.forEach((value, index) => {
    if (value === null) return;
    if (found.at(-1)?.[1] === index) found.at(-1)[1] += 1;
    else found.push([index, index + 1]);
  });
  return found;
}

/** @type {(className: string, x: XScale, from: number, to: number) => SVGElement} A column across all lanes. */
function column(className, x, from, to) {
  const size = { width: x(to) - x(from), height: COLD.bottom - CALLS.top };
  return svg("rect", { class: className, x: x(from), y: CALLS.top, ...size });
}

/** @type {(title: string, lane: Lane, max: number, right: number) => SVGElement} */
function laneAxis(title, lane, max, right) {
  const y = scale(lane, max);
  const level = (value) => [
    svg("path", { class: "grid", d: `M${LEFT} ${y(value)}H${right}` }),
    svg("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, compact(value)),
  ];
  return svg("g", {}, svg("text", { class: "lane", x: LEFT, y: lane.top - 9 }, title), [0, max / 2, max].map(level));
}

/** @type {(slots: Slot[], slotSeconds: number, x: XScale) => SVGElement} Ticks fall on round local times. */
function timeAxis(slots, slotSeconds, x) {
  const right = x(slots.length);
  const pixelsPerSecond = (x(1) - x(0)) / slotSeconds;
  const minStep = TICK_SPACING / pixelsPerSecond;
  const step = TICK_SECONDS.find((seconds) => seconds >= minStep) ?? Math.ceil(minStep / 86400) * 86400;
  const first = new Date(slots[0].start);
  const start = first.getTime() / 1000;
  const localStart = start - first.getTimezoneOffset() * 60;
  const ticks = [];
  for (let offset = (step - (localStart % step)) % step; offset < slots.length * slotSeconds; offset += step) {
    const [at, time] = [LEFT + offset * pixelsPerSecond, Math.round((start + offset) * 1000)];
    const label = step < 60 ? clock(time) : moment(time).slice(0, -":00".length);
    if (at > right - 24) break; // The label would be cut off.
    ticks.push(
      svg("path", { class: "axis", d: `M${at} ${COLD.bottom}v5` }),
      svg("text", { x: at, y: COLD.bottom + 19, "text-anchor": "middle" }, label),
    );
  }
  return svg("g", {}, svg("path", { class: "axis", d: `M${LEFT} ${COLD.bottom}H${right}` }), ticks);
}

/** @type {(plan: import("./api.js").Plan, index: number, x: XScale, y: (value: number) => number) => SVGElement} */
function forecastCell({ low, high, chance }, index, x, y) {
  // The margin keeps a forecast of exactly one count visible.
  const margin = 3;
  const box = { x: x(index), y: y(high) - margin, width: x(1) - x(0), height: Math.abs(y(low) - y(high)) + 2 * margin };
  return svg("rect", { class: "band", opacity: chance, ...box });
}

/** @type {(values: ?number[], x: XScale, y: (value: number) => number) => string} */
function bars(values, x, y) {
  const width = Math.max(1, (x(1) - x(0)) * 0.5);
  const top = (value) => Math.min(y(value), y(0) - 1); // One call must show beside thousands.
  const bar = (value, index) => `M${x(index + 0.5) - width / 2} ${y(0)}V${top(value)}h${width}V${y(0)}Z`;
  return values.map((value, index) => (value > 0 ? bar(value, index) : "")).join("");
}

/** @type {(values: ?number[], x: XScale, y: (value: number) => number, isArea: boolean) => string} Nulls leave gaps. */
function steps(values, x, y, isArea) {
  const segment = ([from, to]) => {
    const line = values.slice(from, to).map((value, index) => `V${y(value)}H${x(from + index + 1)}`).join("");
    return isArea ? `M${x(from)} ${y(0)}${line}V${y(0)}` : `M${x(from)} ${y(values[from])}${line}`;
  };
  return runs(values).map(segment).join("");
}

/** @type {(x: number) => SVGElement} */
function coldStartMark(x) {
  return svg("path", { class: "cold-start", d: diamond(x, (COLD.top + COLD.bottom) / 2) });
}

/** @type {(x: number, y: number) => string} */
function diamond(x, y) {
  return `M${x} ${y - 5}l5 5l-5 5l-5 -5Z`;
}
