// The live graph, with rates on its edges and load on its nodes.
"use strict";

/** The causes for which a component is full, and so sets the job's pace. */
const BOTTLENECKS = new Set(["too-few-instances", "hot-key", "uneven", "slow-host", "stuck"]);
/** A graph shrinks this far to fit, and then scrolls. */
const LEAST_SCALE = 0.72;
const NAME_LENGTH = 18;
/** Text is slow to lay out, so a graph with more nodes than this has only those within `REACH` of what is in sight. */
const MOST_NODES = 60;
const REACH = { x: 1300, y: 600 };
const SCROLL_STEP = 150;

/** The middle of what is in sight, in the layout's units. @type {Point} */
let sight = { x: Infinity, y: Infinity };

/** @type {{shape: string, layout: Layout} | undefined} */
let lastLayout;

/** @param {Component[]} components */
function layoutFor(components) {
  const shape = JSON.stringify(components.map((it) => [it.name, it.inputs.map((input) => input.from)]));
  if (lastLayout?.shape !== shape) lastLayout = { shape, layout: layOut(components) };
  return lastLayout.layout;
}

/** @param {Reading | null} now */
function describeLoad(now) {
  if (!now) return { tone: "", text: "No readings" };
  if (now.busy >= FULL) return { tone: "full", text: `Full · ${asPercent(now.busy)} busy` };
  if (now.blocked > Math.max(now.busy, 0.2)) return { tone: "blocked", text: `Waiting · ${asPercent(now.blocked)} blocked` };
  return { tone: "", text: `${asPercent(now.busy)} busy` };
}

/** @param {Component} component @param {Cell} cell @param {Finding | undefined} finding @param {boolean} isSelected @param {boolean} isTabStop */
function graphNode({ name, kind, parallelism, now }, { x, y }, finding, isSelected, isTabStop) {
  const { tone, text } = describeLoad(now);
  const flag = finding && (BOTTLENECKS.has(finding.cause) ? "Bottleneck" : capitalized(finding.cause.replaceAll("-", " ")));
  const onclick = () => go({ component: isSelected ? undefined : name });
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    onclick();
  };
  return h("g.node", {
    key: name,
    class: flag && "flagged",
    transform: `translate(${x} ${y - NODE.height / 2})`,
    role: "button",
    tabindex: isTabStop ? 0 : -1,
    "aria-pressed": String(isSelected),
    "aria-label": [name, kind, counted(parallelism, "instance"), text, flag].filter(Boolean).join(", "),
    "data-name": name,
    onclick,
    onkeydown,
  },
    h("title", {}, name),
    h("rect.ring", { x: -4, y: -4, width: NODE.width + 8, height: NODE.height + 8, rx: 12 }),
    h("rect.box", { ...NODE, rx: 8 }),
    h("text.name", { x: 12, y: 22 }, name.length > NAME_LENGTH ? `${name.slice(0, NAME_LENGTH - 1)}…` : name),
    h("text", { x: 12, y: 38 }, `${capitalized(kind)} · ${counted(parallelism, "instance")}`),
    h("g", { transform: "translate(12 46)" }, loadBar(now, NODE.width - 24)),
    h("text.load", { class: tone, x: 12, y: 67 }, text),
    flag && h("text.flag", { x: 2, y: -9 }, flag));
}

/** Moves the focus to the nearest node in an arrow key's direction. @param {KeyboardEvent & {target: SVGElement}} event @param {Layout} layout */
function stepThroughGraph(event, { nodes }) {
  const direction = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
  const from = nodes.get(event.target.dataset.name ?? "");
  if (!direction || !from || event.altKey) return;
  event.preventDefault();
  const [dx, dy] = direction;
  const distance = (/** @type {Cell} */ it) => Math.abs(it.x - from.x) * 1e3 + Math.abs(it.y - from.y);
  const [nearest] = [...nodes]
    .filter(([, it]) => (it.x - from.x) * dx + (it.y - from.y) * dy > 0)
    .sort(([, a], [, b]) => distance(a) - distance(b));
  if (!nearest) return;
  lookAt(nearest[1]);
  queueMicrotask(() => nodeElement(nearest[0])?.focus());
}

/** @param {Point} point */
function lookAt(point) {
  if (Math.hypot(point.x - sight.x, point.y - sight.y) < SCROLL_STEP) return;
  sight = point;
  redraw();
}

/** @param {Element} frame */
function followScroll(frame) {
  const svg = /** @type {SVGSVGElement} */ (frame.firstElementChild);
  const scale = svg.clientWidth / svg.viewBox.baseVal.width;
  lookAt({ x: (frame.scrollLeft + frame.clientWidth / 2) / scale, y: (frame.scrollTop + frame.clientHeight / 2) / scale });
}

/** @param {string} name @returns {SVGElement | null} */
const nodeElement = (name) => document.querySelector(`.node[data-name="${CSS.escape(name)}"]`);

/** Scrolls the graph, and not the page, to a node that is out of sight. @param {string} name */
function reveal(name) {
  const node = nodeElement(name);
  const frame = node?.closest(".graph");
  if (!node || !frame) return;
  const [it, view] = [node.getBoundingClientRect(), frame.getBoundingClientRect()];
  if (it.left < view.left || it.right > view.right || it.top < view.top || it.bottom > view.bottom) {
    frame.scrollBy((it.left + it.right - view.left - view.right) / 2, (it.top + it.bottom - view.top - view.bottom) / 2);
  }
  followScroll(frame);
}

/** @param {Topology} topology @param {string | undefined} selected */
function graph({ components, verdict }, selected) {
  const layout = layoutFor(components);
  const { nodes, edges, width, height } = layout;
  const byName = new Map(components.map((it) => [it.name, it]));
  const findings = Map.groupBy(verdict.findings, (it) => it.component);
  const ofInterest = selected ?? verdict.findings.find((it) => byName.has(it.component ?? ""))?.component;
  const subject = ofInterest ?? components[0].name;

  const focused = document.activeElement?.getAttribute("data-name");
  const isNear = (/** @type {Point} */ { x, y }) =>
    nodes.size <= MOST_NODES || (Math.abs(x - sight.x) < REACH.x && Math.abs(y - sight.y) < REACH.y);

  const flows = edges.map((edge) => {
    const inputs = byName.get(edge.to)?.inputs.filter((it) => it.from === edge.from) ?? [];
    return { ...edge, rate: inputs[0]?.rate ?? null, grouping: inputs.map((it) => it.grouping).join(", ") };
  });
  const fastest = flows.reduce((most, it) => Math.max(most, it.rate ?? 0), 1);
  const thickness = (/** @type {Figure} */ rate) => (1 + 1.5 * Math.sqrt((rate ?? 0) / fastest)).toFixed(1);
  const label = "Components. The arrow keys move between them";
  const fit = (/** @type {SVGElement} */ svg) => {
    svg.style.minWidth = `${width * LEAST_SCALE}px`;
    svg.style.maxWidth = `${width}px`;
    reveal(subject);
  };

  return h("div.graph", {
    onkeydown: (/** @type {KeyboardEvent & {target: SVGElement}} */ event) => stepThroughGraph(event, layout),
    onscroll: (/** @type {{target: Element}} */ event) => followScroll(event.target),
  },
    h("svg", { key: width, viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": label, onmount: fit },
      h("marker", { id: "arrow", markerUnits: "userSpaceOnUse", markerWidth: 8, markerHeight: 8, refX: 7, refY: 4, orient: "auto" },
        h("path", { d: "M0 0L8 4L0 8Z" })),
      flows.map(({ from, to, path, rate, grouping }) =>
        h(rate === 0 ? "path.edge.idle" : "path.edge",
          { d: path, class: (from === selected || to === selected) && "selected", "stroke-width": thickness(rate) },
          h("title", {}, `${from} → ${to}: ${grouping}`))),
      flows.map(({ label, rate }) => rate !== null && isNear(label) && h("text.rate", { ...label, dy: 4 }, asRate(rate))),
      components.map((it) => {
        const cell = /** @type {Cell} */ (nodes.get(it.name));
        return (isNear(cell) || it.name === subject || it.name === focused) &&
          graphNode(it, cell, findings.get(it.name)?.[0], it.name === selected, it.name === subject);
      }),
      ofInterest && h("g", { key: `subject ${subject}`, onmount: () => reveal(subject) })));
}
