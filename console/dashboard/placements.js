// Where the placer has put each pod and why, and which pods still wait.

import { get } from "./api.js";
import { counted, html, placeholder, section, table, update } from "./dom.js";

/** @import { ClusterNode, Placements } from "./api.js" */
/** @import { Child } from "./dom.js" */

const WAITING_COLUMNS = [
  { title: "Pod", class: "name", cell: (pod) => pod.name },
  { title: "Reason", class: "prose", cell: (pod) => pod.reason },
];

/** @returns {import("./main.js").Page} */
export function placementsPage() {
  const element = html("div", { id: "placements", class: "stack" });
  return {
    title: "Placements",
    element,
    load: (signal) => [get("placements", signal).then((placements) => update(element, contentOf(placements)))],
  };
}

/** @type {(placements: Placements) => Child} */
function contentOf({ enabled, nodes, waiting }) {
  return [
    !enabled && html("div", { class: "card" }, placeholder("The placer is off, so Preheat does not place pods.")),
    enabled && nodes.length === 0 && html("div", { class: "card" }, placeholder("No pod has been placed yet.")),
    waiting.length > 0 && section("Waiting", null, table("Waiting pods", WAITING_COLUMNS, waiting, (pod) => pod.name)),
    nodes.map(nodeCard),
  ];
}

/** @type {(node: ClusterNode) => HTMLElement} */
function nodeCard({ name, pods }) {
  const details = (pod) =>
    html("details", { "data-key": pod.name }, html("summary", {}, pod.name), html("pre", {}, pod.explanation));
  const card = section(name, html("span", { class: "muted" }, counted(pods.length, "pod")), pods.map(details));
  card.dataset.key = name;
  return card;
}
