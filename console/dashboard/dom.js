// DOM helpers, formatters and components that the pages share. Strings are always inserted as text, never as HTML.

/**
 * @typedef {Node|string|number|false|null|undefined|Child[]} Child
 * @typedef {Record<string, string|number|boolean|null|undefined>} Attributes False and null omit an attribute.
 */

/**
 * @param {string} tag
 * @param {Attributes} [attributes]
 * @param {...Child} children
 * @returns {HTMLElement}
 */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Attributes} [attributes]
 * @param {...Child} children
 * @returns {SVGElement}
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @type {<E extends Element>(element: E, attributes: Attributes, children: Child[]) => E} */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (isPresent(value)) element.setAttribute(name, value === true ? "" : value);
  }
  for (const node of toNodes(children)) element.append(node);
  return element;
}

/** @type {(value: unknown) => boolean} */
function isPresent(value) {
  return value !== false && value !== null && value !== undefined;
}

/** @type {(children: Child[]) => Node[]} */
function toNodes(children) {
  const present = children.flat(Infinity).filter(isPresent);
  return present.map((child) => (child instanceof Node ? child : document.createTextNode(child)));
}

/**
 * Gives `parent` these children by changing only what differs, so that focus, scrolling, selected text and open
 * details survive a refresh. Old elements are matched by tag and `data-key`; the new ones must have no listeners.
 * @param {Element} parent
 * @param {...Child} children
 */
export function update(parent, ...children) {
  const focused = document.activeElement;
  reconcile(parent, toNodes(children));
  // An element loses the focus when its row moves.
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
}

/** @type {(parent: Element, wanted: Node[]) => void} */
function reconcile(parent, wanted) {
  const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const unused = Map.groupBy(parent.childNodes, identity);
  const nodes = wanted.map((fresh) => {
    const old = unused.get(identity(fresh))?.shift();
    if (old && !old.isEqualNode(fresh)) copyInto(old, fresh);
    return old ?? fresh;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @type {(old: Node, fresh: Node) => void} */
function copyInto(old, fresh) {
  if (old instanceof Text) {
    old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  reconcile(old, [...fresh.childNodes]);
}

/** The text shown for an unknown value. */
export const UNKNOWN = "–";

/** @type {(options: Intl.NumberFormatOptions) => (value: ?number) => string} */
function numberFormat(options) {
  const format = new Intl.NumberFormat("en-US", { signDisplay: "negative", ...options });
  return (value) => (Number.isFinite(value) ? format.format(value).replace("-", "−") : UNKNOWN);
}

export const count = numberFormat({ maximumFractionDigits: 1 });
export const compact = numberFormat({ notation: "compact", maximumSignificantDigits: 3 });
export const percent = numberFormat({ style: "percent", maximumFractionDigits: 1 });
/** Amounts have three significant digits, since a saving may be $0.000042. */
export const dollars = numberFormat({
  style: "currency",
  currency: "USD",
  minimumSignificantDigits: 3,
  maximumSignificantDigits: 3,
});

/** @type {(amount: number, noun: string) => string} */
export function counted(amount, noun) {
  return `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/** @type {(seconds: ?number) => string} */
export function duration(seconds) {
  if (!Number.isFinite(seconds)) return UNKNOWN;
  if (seconds < 1) return `${count(seconds * 1000)} ms`;
  if (seconds < 60) return `${compact(seconds)} s`;
  if (seconds >= 2 * 86400) return `${count(seconds / 86400)} days`;
  return seconds < 3600 ? `${count(seconds / 60)} min` : `${count(seconds / 3600)} h`;
}

const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const DAY = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short" });

/** @type {(time: string|number) => string} The local time of day. */
export function clock(time) {
  return CLOCK.format(new Date(time));
}

/** @type {(time: string|number) => string} The local time, with its day unless that is today. */
export function moment(time) {
  const date = new Date(time);
  return date.toDateString() === new Date().toDateString() ? clock(time) : `${DAY.format(date)} ${clock(time)}`;
}

/** @type {(time: string) => HTMLElement} */
export function timeElement(time) {
  return html("time", { datetime: time, title: time }, moment(time));
}

/** @type {(text: string, tone?: "good"|"bad"|"warning"|"cold") => HTMLElement} */
export function badge(text, tone) {
  return html("span", { class: `badge ${tone ?? ""}` }, text);
}

/** @type {(mode: string) => HTMLElement} */
export function modeBadge(mode) {
  return badge(mode, { on: "good", shadow: "warning" }[mode]);
}

/** @type {(text: string) => HTMLElement} The message shown in place of an empty list. */
export function placeholder(text) {
  return html("p", { class: "placeholder" }, text);
}

/** @type {(notes: string[]) => Child} */
export function noteList(notes) {
  return notes.length > 0 && html("ul", { class: "notes" }, notes.map((note) => html("li", {}, note)));
}

/** @type {(className: string, pairs: [string, Child][]) => HTMLElement} */
export function definitions(className, pairs) {
  const entry = ([label, value]) => html("div", {}, html("dt", {}, label), html("dd", {}, value));
  return html("dl", { class: className }, pairs.map(entry));
}

/** @type {(title: string, controls: Child, ...body: Child[]) => HTMLElement} */
export function section(title, controls, ...body) {
  return html("section", { class: "card" }, html("header", {}, html("h2", {}, title), controls), body);
}

/** @type {(label: string, ...children: Child[]) => HTMLElement} A box that the keyboard can scroll. */
export function scroller(label, ...children) {
  return html("div", { class: "scroller", role: "group", "aria-label": label, tabindex: 0 }, children);
}

/**
 * @template Item
 * @param {string} label
 * @param {{title: string, cell: (item: Item) => Child, class?: string}[]} columns
 * @param {Item[]} items
 * @param {(item: Item) => string|number} keyOf
 * @returns {HTMLElement}
 */
export function table(label, columns, items, keyOf) {
  const headings = columns.map((column) => html("th", { scope: "col", class: column.class }, column.title));
  const cells = (item) => columns.map((column) => html("td", { class: column.class }, column.cell(item)));
  const rows = items.map((item) => html("tr", { "data-key": keyOf(item) }, cells(item)));
  return scroller(label, html("table", {}, html("thead", {}, html("tr", {}, headings)), html("tbody", {}, rows)));
}

/** @type {(title: Child, ...body: Child[]) => HTMLElement} */
export function tile(title, ...body) {
  return html("section", { class: "card tile" }, html("h2", {}, title), body);
}

/** @type {(value: string, caption: string, tone?: string) => HTMLElement} */
export function figure(value, caption, tone = "") {
  return html("p", { class: "figure" }, html("strong", { class: tone }, value), " ", html("span", {}, caption));
}
