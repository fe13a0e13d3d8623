// A workflow drawn from left to right, with each node one column past the last that feeds it.

/** @import { Graph, State } from "./types.js" */
import { el, svg } from "./dom.js";
import { clipped } from "./format.js";
import { STATES } from "./states.js";

const [WIDTH, HEIGHT, GAP_X, GAP_Y, MARGIN] = [136, 48, 52, 28, 3];

/** @typedef {{ column: number, x: number, y: number }} Place */

/** @param {Graph} graph */
function layOut({ nodes, edges }) {
  const feeders = Map.groupBy(edges, (edge) => edge.target);
  /** @type {Map<string, Place>} */
  const places = new Map();
  /** @type {number[]} How many nodes each column has. */
  const heights = [];
  for (const { nodeId } of nodes) {
    const before = (feeders.get(nodeId) ?? []).flatMap((edge) => places.get(edge.source) ?? []);
    const column = Math.max(-1, ...before.map((place) => place.column)) + 1;
    const row = heights[column] ?? 0;
    heights[column] = row + 1;
    places.set(nodeId, { column, x: column * (WIDTH + GAP_X), y: row * (HEIGHT + GAP_Y) });
  }
  return { places, columns: Math.max(1, heights.length), rows: Math.max(1, ...heights) };
}

/**
 * A state machine's way back goes under the nodes.
 * @param {Place} from
 * @param {Place} to
 */
function drawReturn(from, to) {
  const [x1, x2, y2] = [from.x + WIDTH / 2 + 14, to.x + WIDTH / 2 - 14, to.y + HEIGHT];
  const lane = Math.max(from.y, to.y) + HEIGHT + GAP_Y / 2;
  return svg("path", {
    class: "edge",
    d: `M${x1},${from.y + HEIGHT} V${lane} H${x2} V${y2} m-4,6 l4,-6 l4,6`,
  });
}

/**
 * @param {Graph["edges"][number]} edge
 * @param {Map<string, Place>} places
 * @param {number} labelsBefore How many other labels stand at its target.
 */
function drawEdge({ source, port, target }, places, labelsBefore) {
  const [from, to] = [places.get(source), places.get(target)];
  if (!from || !to) return [];
  if (to.column <= from.column) return [drawReturn(from, to)];
  const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
  const bend = GAP_X / 2;
  // An edge that skips columns runs in the gap under their nodes.
  const lane = y1 + (HEIGHT + GAP_Y) / 2;
  const detour = `${x1 + bend},${lane} ${x1 + GAP_X},${lane} H${x2 - GAP_X} C${x2 - bend},${lane}`;
  const course = `C${x1 + bend},${y1} ${to.column - from.column > 1 ? detour : ""}`;
  return [
    svg("path", {
      class: "edge",
      d: `M${x1},${y1} ${course} ${x2 - bend},${y2} ${x2},${y2} m-6,-4 l6,4 l-6,4`,
    }),
    port !== "default" &&
      svg("text", { class: "port", x: x2 - 4, y: y2 - 8 - 11 * labelsBefore }, clipped(port, 8)),
  ];
}

/**
 * @param {Graph["nodes"][number]} node
 * @param {Place} place
 * @param {State | undefined} state
 */
function drawNode({ nodeId, type }, { x, y }, state) {
  const { word = "not reached", sign = "", tone = undefined } = state ? STATES[state] : {};
  return svg(
    "g",
    { class: "node", transform: `translate(${x},${y})`, "data-tone": tone, role: "img" },
    svg("title", {}, `${nodeId}: ${word}`),
    svg("rect", { width: WIDTH, height: HEIGHT, rx: 9 }),
    svg("text", { class: "mark", x: WIDTH - 10, y: 20 }, sign),
    svg("text", { class: "name", x: 11, y: 20 }, clipped(nodeId.replace(/^state\//, ""), 13)),
    svg("text", { class: "type", x: 11, y: 37 }, clipped(type, 17)),
  );
}

export const graphFrame = () =>
  el("div", { class: "graph", tabindex: 0, role: "group", "aria-label": "Graph" });

/**
 * @param {Graph} graph
 * @param {Map<string, State>} states
 */
export function drawGraph(graph, states = new Map()) {
  const { places, columns, rows } = layOut(graph);
  const width = columns * (WIDTH + GAP_X) - GAP_X + 2 * MARGIN;
  const height = rows * (HEIGHT + GAP_Y) - GAP_Y / 2 + 2 * MARGIN;
  const boxes = graph.nodes.map((node) => {
    const place = places.get(node.nodeId);
    return place && drawNode(node, place, states.get(node.nodeId));
  });
  const labelled = Map.groupBy(
    graph.edges.filter(({ port }) => port !== "default"),
    ({ target }) => target,
  );
  const arrows = graph.edges.flatMap((edge) =>
    drawEdge(edge, places, labelled.get(edge.target)?.indexOf(edge) ?? 0),
  );
  return svg("svg", { width, height, viewBox: `${-MARGIN} ${-MARGIN} ${width} ${height}` }, arrows, boxes);
}

/**
 * Scrolls a wide graph to the node that needs attention, if there is one.
 * @param {HTMLElement} frame
 */
export function centreGraph(frame) {
  const node = frame
    .querySelector("[data-tone=busy], [data-tone=wait], [data-tone=bad]")
    ?.getBoundingClientRect();
  if (node)
    frame.scrollLeft += node.left - frame.getBoundingClientRect().left - (frame.clientWidth - node.width) / 2;
}
