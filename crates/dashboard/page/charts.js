// Line charts over time. The charts of a group share a cursor, which the pointer or the arrow keys move.
"use strict";

/**
 * @template T
 * @typedef {object} Chart
 * @property {string} title
 * @property {Format} format
 * @property {number} [top] The axis's end, if it doesn't follow the values
 * @property {[label: string, value: (point: T) => Figure, tone: string][]} series
 */

/** The time under the cursor, or null for the latest. @type {number | null} */
let chartCursor = null;

/** @param {number | null} time */
function moveCursor(time) {
  chartCursor = time;
  redraw();
}

/** The end of an axis, which is round in the unit that it is shown in. @param {number} most @param {Format} format */
function axisTop(most, format) {
  if (most <= 0) return 1;
  const units = format === asBytes ? [2 ** 10, 2 ** 20, 2 ** 30] : format === asDuration ? [60, 3600, 86400] : [];
  const unit = units.findLast((it) => it <= most) ?? 1;
  const power = unit * 10 ** Math.floor(Math.log10(most / unit));
  const top = power * ([1, 2, 3, 4, 6, 8].find((it) => it * power >= most) ?? 10);
  return format === asCores ? Math.max(top, 0.1) : top;
}

/** Leaves out a chart that has no values. @template {{time: number}} T @param {T[]} points @param {Chart<T>[]} specs */
function charts(points, specs) {
  const start = points[0].time;
  const end = points[points.length - 1].time;
  const xOf = (/** @type {T} */ point) => (100 * (point.time - start)) / (end - start || 1);
  const cursor = chartCursor;
  const index = cursor === null ? points.length - 1 : Math.max(0, points.findLastIndex((it) => it.time <= cursor));

  /** @param {PointerEvent & {currentTarget: Element}} event */
  const onpointermove = (event) => {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    moveCursor(start + ((event.clientX - left) / width + 0.5 / points.length) * (end - start));
  };
  /** @param {KeyboardEvent} event */
  const onkeydown = (event) => {
    const to = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: points.length - 1 }[event.key];
    if (to === undefined || !points[to]) return;
    event.preventDefault();
    moveCursor(points[to].time);
  };
  const release = () => moveCursor(null);

  /** @param {Chart<T>} spec */
  const chart = ({ title, format, series, top: fixedTop }) => {
    const values = series.flatMap(([, value]) => points.flatMap((it) => value(it) ?? []));
    if (!values.length) return null;
    const top = fixedTop ?? axisTop(Math.max(...values), format);
    /** A value that isn't known leaves a gap. @param {(point: T) => Figure} value */
    const line = (value) => points.map((point, at) => {
      const y = value(point);
      if (y == null) return "";
      const place = `${xOf(point).toFixed(2)} ${(100 - (100 * Math.min(y, top)) / top).toFixed(1)}`;
      return at > 0 && value(points[at - 1]) != null ? `L${place}` : `M${place}h0`;
    }).join("");
    return h("figure.chart", { key: title },
      h("figcaption", {}, title),
      h("div.legend", {}, series.map(([label, value, tone]) =>
        h("span", { class: tone }, label, " ", h("b", {}, format(value(points[index])))))),
      h("div.y-axis", {}, [top, top / 2, 0].map((it) => h("span", {}, it ? format(it) : 0))),
      h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true", onpointermove, onpointerleave: release },
        h("path.grid", { d: "M0 0H100M0 50H100M0 100H100" }),
        series.toReversed().map(([, value, tone]) => h("path.line", { class: tone, d: line(value) })),
        cursor !== null && h("path.cursor", { d: `M${xOf(points[index])} 0V100` })),
      h("div.x-axis", {}, cursor === null
        ? [h("span", {}, asClock(start)), h("span", {}, asClock(end))]
        : h("b", {}, asClock(points[index].time))));
  };
  const label = "Charts. The arrow keys move through time";
  return h("div.charts", { role: "group", "aria-label": label, tabindex: 0, onkeydown, onblur: release }, specs.map(chart));
}
