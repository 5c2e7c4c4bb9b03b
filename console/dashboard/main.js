// Handles sign-in, routing and periodic refresh.

import { forgetToken, hasToken, keepToken } from "./api.js";
import { clock, html, update } from "./dom.js";
import { functionPage } from "./function.js";
import { overviewPage } from "./overview.js";
import { placementsPage } from "./placements.js";

/**
 * @typedef {object} Page
 * @property {string} title
 * @property {HTMLElement} element
 * @property {(signal: AbortSignal) => Promise<void>[]} load Starts a request for each part, so that each fails alone.
 */

const REFRESH_SECONDS = 5;

const [navigation, updated, failure, login, tokenField, refusal, container] =
  ["navigation", "updated", "failure", "login", "token", "refusal", "page"].map((id) => document.getElementById(id));

/** @type {?Page} */
let page = null;
let loading = new AbortController();
let timer = 0;

/** Shows the page that the URL names. */
function route() {
  takeTokenFromAddress();
  if (!hasToken()) {
    askForToken("");
    return;
  }
  show(pageAt(location.hash));
  for (const link of navigation.children) link.ariaCurrent = link.hash === (location.hash || "#/") ? "page" : null;
  // A screen reader then announces the page, and Tab goes on from its top.
  container.querySelector("h1").focus({ preventScroll: true });
  scrollTo(0, 0);
  refresh();
}

/** Stores the token and removes it from the URL, where it could be bookmarked or shared. */
function takeTokenFromAddress() {
  const token = location.hash.match(/^#token=(.*)$/)?.[1];
  if (token === undefined) return;
  history.replaceState(null, "", "#/");
  keepToken(decode(token));
}

/** @type {(text: string) => string} */
function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // A stray % is taken literally.
  }
}

/** @type {(hash: string) => Page} */
function pageAt(hash) {
  const name = hash.match(/^#\/function\/(.+)$/)?.[1];
  if (name) return functionPage(decode(name), refresh);
  return hash === "#/placements" ? placementsPage() : overviewPage(refresh);
}

/** @param {?Page} next The page to show, or null for the sign-in form. */
function show(next) {
  stopLoading();
  page = next;
  document.title = `${page?.title ?? "Sign in"} · Preheat`;
  login.hidden = page !== null;
  navigation.hidden = page === null;
  update(updated);
  update(failure);
  container.ariaBusy = String(page !== null);
  container.replaceChildren();
  if (page) container.append(html("h1", { tabindex: -1 }, page.title), page.element);
}

/** @param {string} reason */
function askForToken(reason) {
  forgetToken();
  show(null);
  update(refusal, reason);
  tokenField.focus();
}

/** @returns {void} */
function stopLoading() {
  clearTimeout(timer);
  loading.abort();
}

/** Loads the page now. The next refresh is timed from the end of this one, so slow requests never pile up. */
async function refresh() {
  stopLoading();
  if (!page) return;
  loading = new AbortController();
  const { signal } = loading;
  const results = await Promise.allSettled(page.load(signal));
  if (signal.aborted) return;
  const errors = results.filter((result) => result.status === "rejected").map((result) => result.reason);
  if (errors.some((error) => error.status === 401)) {
    askForToken("That token was refused.");
    return;
  }
  container.ariaBusy = "false";
  update(failure, errors.length > 0 && describeFailure(errors[0]));
  if (errors.length === 0) update(updated, `Updated ${clock(Date.now())}`);
  timer = setTimeout(refreshIfVisible, REFRESH_SECONDS * 1000);
}

/** @returns {void} */
function refreshIfVisible() {
  if (!document.hidden) refresh();
}

/** @type {(error: Error) => HTMLElement} */
function describeFailure(error) {
  const consequence = `What is shown may be out of date. Trying again every ${REFRESH_SECONDS} s.`;
  return html("p", {}, html("strong", {}, `A request failed: ${error.message}`), " ", html("span", {}, consequence));
}

login.addEventListener("submit", (event) => {
  event.preventDefault();
  keepToken(tokenField.value);
  login.reset();
  route();
});
document.addEventListener("keydown", (event) => {
  const search = container.querySelector("input[type=search]");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || !search || event.target === search) return;
  event.preventDefault();
  search.focus();
  search.select();
});
document.addEventListener("visibilitychange", refreshIfVisible);
addEventListener("hashchange", route);
route();
