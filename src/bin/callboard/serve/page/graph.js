// A workflow drawn from left to right, with each node one column past the last that feeds it.

import { svg } from "./dom.js";

const [WIDTH, HEIGHT, GAP_X, GAP_Y, MARGIN] = [132, 48, 56, 28, 3];

const clip = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

function layOut({ nodes, edges }) {
  const feeders = Map.groupBy(edges, (edge) => edge.target);
  const [places, heights] = [new Map(), []];
  for (const { nodeId } of nodes) {
    const before = (feeders.get(nodeId) ?? []).flatMap((edge) => places.get(edge.source) ?? []);
    const column = Math.max(-1, ...before.map((place) => place.column)) + 1;
    const row = (heights[column] = (heights[column] ?? 0) + 1) - 1;
    places.set(nodeId, { column, x: column * (WIDTH + GAP_X), y: row * (HEIGHT + GAP_Y) });
  }
  return { places, columns: heights.length, rows: Math.max(1, ...heights) };
}

/** A state machine's way back goes under the nodes. */
function drawReturn(from, to) {
  const [x1, x2, y2] = [from.x + WIDTH / 2 + 14, to.x + WIDTH / 2 - 14, to.y + HEIGHT];
  const lane = Math.max(from.y, to.y) + HEIGHT + GAP_Y / 2;
  return svg("path", { class: "edge", d: `M${x1},${from.y + HEIGHT} V${lane} H${x2} V${y2} m-4,6 l4,-6 l4,6` });
}

function drawEdge({ source, port, target }, places) {
  const [from, to] = [places.get(source), places.get(target)];
  if (!from || !to) return [];
  if (to.column <= from.column) return drawReturn(from, to);
  const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
  const bend = GAP_X / 2;
  // An edge that skips columns runs in the gap under their nodes.
  const lane = y1 + (HEIGHT + GAP_Y) / 2;
  const course = to.column - from.column > 1
    ? `C${x1 + bend},${y1} ${x1 + bend},${lane} ${x1 + GAP_X},${lane} H${x2 - GAP_X} C${x2 - bend},${lane}`
    : `C${x1 + bend},${y1}`;
  return [
    svg("path", { class: "edge", d: `M${x1},${y1} ${course} ${x2 - bend},${y2} ${x2},${y2} m-6,-4 l6,4 l-6,4` }),
    port !== "default" && svg("text", { class: "port", x: x2 - 4, y: y2 - 8 }, clip(port, 9)),
  ];
}

/** Gives the picture, and a function that sets a node's state and keeps the busy ones in sight. */
export function drawGraph(workflow) {
  const { places, columns, rows } = layOut(workflow);
  const boxes = new Map(workflow.nodes.map(({ nodeId, type }) => {
    const { x, y } = places.get(nodeId);
    return [nodeId, svg("g", { class: "node", transform: `translate(${x},${y})` },
      svg("title", {}, nodeId),
      svg("rect", { width: WIDTH, height: HEIGHT, rx: 9 }),
      svg("text", { class: "mark", x: WIDTH - 10, y: 20 }),
      svg("text", { class: "name", x: 11, y: 20 }, clip(nodeId, 13)),
      svg("text", { class: "type", x: 11, y: 37 }, clip(type, 16)))];
  }));
  const width = Math.max(1, columns) * (WIDTH + GAP_X) - GAP_X + 2 * MARGIN;
  const height = rows * (HEIGHT + GAP_Y) - GAP_Y / 2 + 2 * MARGIN;
  const picture = svg("svg",
    { width, height, viewBox: `${-MARGIN} ${-MARGIN} ${width} ${height}`, role: "group", "aria-label": "Graph" },
    workflow.edges.flatMap((edge) => drawEdge(edge, places)), [...boxes.values()]);

  function setState(nodeId, state) {
    const box = boxes.get(nodeId);
    if (!box || box.dataset.state === state) return;
    box.dataset.state = state;
    box.querySelector("title").textContent = `${nodeId}: ${state.toLowerCase() || "idle"}`;
    box.querySelector(".mark").textContent = { SUCCESS: "✓", FAILURE: "✕", WAITING: "?", RUNNING: "…" }[state] ?? "";
    if (state !== "RUNNING" && state !== "WAITING") return;
    const frame = picture.parentElement;
    frame.scrollLeft = places.get(nodeId).x + (WIDTH - frame.clientWidth) / 2;
  }
  return { picture, setState };
}
