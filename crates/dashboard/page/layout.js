// Places a graph in columns, from its spouts on the left. An edge that skips a column, or that closes a cycle, gets
// a lane of its own in each column that it passes, so that it crosses no node.
"use strict";

/** @typedef {{x: number, y: number, height: number, before: Cell[], after: Cell[]}} Cell A node or a lane; y is its middle */
/** @typedef {{x: number, y: number}} Point */
/** @typedef {{from: string, to: string, path: string, label: Point}} Edge */
/** @typedef {{nodes: Map<string, Cell>, edges: Edge[], width: number, height: number}} Layout */

const NODE = { width: 168, height: 76 };
const GAP = { x: 88, y: 26 };
const LABEL = { width: 44, height: 14, lift: 10 };
const MARGIN = { x: 36, y: 28 };
/** With more lanes than this, edges go straight to their ends. */
const MOST_LANES = 4000;

/** Each component's column: one after the last of its inputs, leaving out those that close a cycle. @param {Component[]} components */
function columnsOf(components) {
  /** @type {Map<string, string[]>} */
  const readers = new Map(components.map((it) => [it.name, []]));
  for (const { name, inputs } of components) for (const { from } of inputs) readers.get(from)?.push(name);
  /** @type {string[]} */
  const finished = [];
  const seen = new Set();
  const visit = (/** @type {string} */ name) => {
    if (seen.has(name)) return;
    seen.add(name);
    readers.get(name)?.forEach(visit);
    finished.push(name);
  };
  for (const { name } of [...components.filter((it) => !it.inputs.length), ...components]) visit(name);

  const columns = new Map(components.map((it) => [it.name, 0]));
  for (const name of finished.reverse()) {
    seen.delete(name);
    for (const reader of readers.get(name) ?? []) {
      if (seen.has(reader)) columns.set(reader, Math.max(columns.get(reader) ?? 0, (columns.get(name) ?? 0) + 1));
    }
  }
  return columns;
}

/** Stacks a column's cells, each as near as it can be to its neighbours on one side. @param {Cell[]} cells @param {"before" | "after"} side */
function stack(cells, side) {
  const mean = (/** @type {Cell[]} */ them) => them.reduce((sum, it) => sum + it.y, 0) / them.length;
  for (const cell of cells) if (cell[side].length) cell.y = mean(cell[side]);
  const wanted = mean(cells);
  let floor = -Infinity;
  for (const cell of cells.sort((a, b) => a.y - b.y)) {
    cell.y = Math.max(cell.y, floor + cell.height / 2);
    floor = cell.y + cell.height / 2 + GAP.y;
  }
  const drift = mean(cells) - wanted;
  for (const cell of cells) cell.y -= drift;
}

/** The first of some places along an edge that no other label has taken. @param {Cell} from @param {Cell} to @param {Point[]} taken */
function placeLabel(from, to, taken) {
  const start = from.x + NODE.width;
  const isLevel = Math.abs(to.y - from.y) < 2 * LABEL.height;
  const places = [0.5, 0.36, 0.64, 0.26, 0.74].map((t) => ({
    x: start + (to.x - start) * (1.5 * t * (1 - t) + t ** 3),
    y: from.y + (to.y - from.y) * t * t * (3 - 2 * t) - (isLevel ? LABEL.lift : 0),
  }));
  const isFree = (/** @type {Point} */ { x, y }) =>
    taken.every((it) => Math.abs(it.y - y) >= LABEL.height || Math.abs(it.x - x) >= LABEL.width);
  // Edges that cross do so in their middles, where a label could be either's.
  const mayCross = from.after.length > 1 && to.before.length > 1 && !isLevel;
  const place = places.slice(mayCross ? 1 : 0).find(isFree) ?? places[0];
  taken.push(place);
  return place;
}

/** @param {Cell} from @param {Cell[]} lanes @param {Cell} to @param {Point[]} labels Those placed so far */
function trace(from, lanes, to, labels) {
  /** @param {number} x1 @param {number} y1 @param {number} x2 @param {number} y2 */
  const curve = (x1, y1, x2, y2) => `C${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2} ${y2} ${x2} ${y2}`;
  const above = (/** @type {Point} */ lane) => ({ x: lane.x + NODE.width / 2, y: lane.y - LABEL.lift });
  const start = from.x + NODE.width;
  let path = `M${start} ${from.y}`;
  if (to.x > from.x) {
    let last = from;
    for (const cell of [...lanes, to]) {
      path += curve(last.x + NODE.width, last.y, cell.x, cell.y) + (cell === to ? "" : `h${NODE.width}`);
      last = cell;
    }
    return { path, label: lanes.length ? above(lanes[0]) : placeLabel(from, to, labels) };
  }
  const below = (/** @type {Cell} */ cell) => ({ x: cell.x, y: cell.y + (NODE.height + GAP.y) / 2 });
  const back = lanes.length ? lanes.toReversed() : [below(from), below(to)];
  const turn = MARGIN.x;
  let last = back[0];
  path += `C${start + turn} ${from.y} ${start + turn} ${last.y} ${start} ${last.y}H${last.x}`;
  for (const lane of back.slice(1)) {
    path += `${curve(last.x, last.y, lane.x + NODE.width, lane.y)}H${lane.x}`;
    last = lane;
  }
  path += `C${to.x - turn} ${last.y} ${to.x - turn} ${to.y} ${to.x} ${to.y}`;
  return { path, label: above(back[0]) };
}

/** @param {Component[]} components @returns {Layout} */
function layOut(components) {
  /** @type {Cell[][]} */
  const grid = [];
  /** @param {number} column @param {number} height @returns {Cell} */
  const addCell = (column, height) => {
    const cell = { x: MARGIN.x + column * (NODE.width + GAP.x), y: 0, height, before: [], after: [] };
    (grid[column] ??= []).push(cell);
    return cell;
  };
  const columns = columnsOf(components);
  const nodes = new Map([...columns].map(([name, column]) => [name, addCell(column, NODE.height)]));
  const links = components.flatMap(({ name: to, inputs }) =>
    [...new Set(inputs.map((it) => it.from))].flatMap((from) => {
      const [source, target, first, last] = [nodes.get(from), nodes.get(to), columns.get(from) ?? 0, columns.get(to) ?? 0];
      const span = last > first ? { column: first + 1, length: last - first - 1 } : { column: last, length: first - last + 1 };
      return source && target ? [{ from, to, source, target, span }] : [];
    }));
  const hasLanes = links.reduce((sum, it) => sum + it.span.length, 0) <= MOST_LANES;

  const routes = links.map(({ span, ...link }) => {
    const { source, target } = link;
    const lanes = Array.from({ length: hasLanes ? span.length : 0 }, (_, step) => addCell(span.column + step, 0));
    const chain = target.x > source.x ? [source, ...lanes, target] : lanes;
    chain.slice(1).forEach((cell, step) => {
      cell.before.push(chain[step]);
      chain[step].after.push(cell);
    });
    if (chain === lanes && lanes.length) {
      lanes[0].before = target.before;
      lanes[lanes.length - 1].after = source.after;
    }
    return { ...link, lanes };
  });

  for (const cells of grid) stack(cells, "before");
  for (const cells of grid.toReversed()) stack(cells, "after");
  for (const cells of grid) stack(cells, "before");

  const cells = grid.flat();
  const top = Math.min(...cells.map((it) => it.y - it.height / 2));
  for (const cell of cells) cell.y = Math.round(cell.y - top + MARGIN.y);
  /** @type {Point[]} */
  const labels = [];
  return {
    nodes,
    edges: routes.map(({ from, to, source, lanes, target }) => ({ from, to, ...trace(source, lanes, target, labels) })),
    width: 2 * MARGIN.x + grid.length * (NODE.width + GAP.x) - GAP.x,
    height: Math.max(...cells.map((it) => it.y + it.height / 2)) + MARGIN.y,
  };
}
