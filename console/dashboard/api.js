// The client of the server's read-only API, and the storage of its token.

/**
 * @typedef {{cost_usd: number, idle_usd: number, cold_starts: number, late_calls: number, wait_seconds: number}} Tally
 * @typedef {{since: string, calls: number, without: Tally, with: Tally}} Saving Without and with the scaler's plans.
 * @typedef {{on: ?Saving, shadow: ?Saving}} Savings
 * @typedef {{arrangement: "gateway"|"sidecar", mode: string, slot_seconds: number, function_count: number,
 *   warm_mb: number, budget_mb: ?number, memory_limits: MemoryLimit[], savings: Savings,
 *   states: Record<string, number>, always_on: ?AlwaysOn, notes: string[]}} Overview
 * @typedef {{state: string, since: string, until: ?string, kept_awake_by: ?string,
 *   starts_are_failing: boolean}} CurrentState
 * @typedef {{watched_seconds: number, asleep_seconds: number, parked_seconds: number, always_on_usd: number,
 *   saved_usd: number}} AlwaysOn
 * @typedef {{at: string, woken_by: string}} Wake
 * @typedef {{calls: number, watched_slots: number, awake_slots: number}} Hour
 * @typedef {{time_zone: string, days: {date: string, hours: Hour[]}[], habit: ?string, pattern: ?(?number)[][]}} Week
 * @typedef {{device: ?string, held_mb: number, limit_mb: number}} MemoryLimit
 * @typedef {{name: string, policy: string, mode: string, ready: ?number, starting: ?number, running: ?number,
 *   waiting: ?number, target: number, because: string, scaler: string, parked: number, memory_mb: ?number,
 *   parked_memory_mb: ?number, resume_seconds: ?number, now: ?CurrentState, always_on: ?AlwaysOn,
 *   scorecard: ?{plan_usd: number, keep_alive_usd: number}, savings: Savings, notes: string[]}} Row
 * @typedef {{warm: number, parked: number, verdict: string, chance: number, low: number, median: number,
 *   high: number}} Plan
 * @typedef {{start: string, watched: boolean, calls: ?number, warm: ?number, late_calls: ?number,
 *   parked: ?number, cold_starts: ?number, plan: ?Plan}} Slot
 * @typedef {{slot_start: string, summary: string, lines: [string, string][], notes: string[]}} Explanation
 * @typedef {{arrived: string, wait_seconds: number, duration_seconds: number, status: number, outcome: string,
 *   cold_start: boolean, instance: ?number}} Call
 * @typedef {{time: string, instance: string, text: string}} LogLine
 * @typedef {{name: string, pods: {name: string, explanation: string}[]}} ClusterNode
 * @typedef {{enabled: boolean, nodes: ClusterNode[], waiting: {name: string, reason: string}[]}} Placements
 * @typedef {{id: number, saved: string, bytes: number, pinned: boolean, in_use: boolean, set_aside: ?string}} Model
 */

const TOKEN_KEY = "preheat-token";
const TIMEOUT_SECONDS = 30;

/** A request that failed. Its `status` is 0 if there was no response. */
export class RequestError extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @returns {boolean} */
export function hasToken() {
  return Boolean(sessionStorage.getItem(TOKEN_KEY));
}

/** @param {string} token The token is kept until the tab closes. */
export function keepToken(token) {
  sessionStorage.setItem(TOKEN_KEY, token.trim());
}

/** @returns {void} */
export function forgetToken() {
  sessionStorage.removeItem(TOKEN_KEY);
}

/**
 * @param {string} name
 * @returns {string} The function's path, for `get`.
 */
export function functionPath(name) {
  return `functions/${encodeURIComponent(name)}`;
}

/**
 * @param {string} path The path after `/api/`.
 * @param {AbortSignal} signal After an abort nothing is returned, so a stale response cannot replace a newer one.
 * @param {Record<string, string|number>} [query]
 * @returns {Promise<any>}
 */
export async function get(path, signal, query) {
  const address = query ? `/api/${path}?${new URLSearchParams(query)}` : `/api/${path}`;
  const headers = authorization();
  const deadline = AbortSignal.timeout(TIMEOUT_SECONDS * 1000);
  let response, body;
  try {
    response = await fetch(address, { headers, cache: "no-store", signal: AbortSignal.any([signal, deadline]) });
    body = await response.text();
  } catch {
    signal.throwIfAborted();
    const problem = deadline.aborted ? `did not answer in ${TIMEOUT_SECONDS} s` : "cannot be reached";
    throw new RequestError(0, `Preheat ${problem}`);
  }
  signal.throwIfAborted();
  if (!response.ok) throw new RequestError(response.status, body.trim() || `status ${response.status}`);
  return JSON.parse(body);
}

/** @returns {Headers} */
function authorization() {
  try {
    return new Headers({ Authorization: `Bearer ${sessionStorage.getItem(TOKEN_KEY)}` });
  } catch {
    // A token that is not a valid header value is wrong, so the sign-in form must be shown again.
    throw new RequestError(401, "the token is not valid");
  }
}
