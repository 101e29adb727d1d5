// Tables that sort, and draw one page of rows at a time.
"use strict";

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: T) => string | Figure} [value] What it sorts by, and shows unless it has a `cell`
 * @property {Format} [format] Makes it a column of numbers
 * @property {(row: T) => Child} [cell]
 * @property {string} [class]
 */

const PAGE_ROWS = 50;
const COLLATOR = new Intl.Collator("en", { numeric: true });

/** @type {Map<string, {page: number, column: number, sign: number}>} By the table's label */
const tableStates = new Map();

/** @param {string | Figure} a @param {string | Figure} b */
const compare = (a, b) =>
  typeof a === "string" || typeof b === "string" ? COLLATOR.compare(`${a ?? ""}`, `${b ?? ""}`) : (a ?? -1) - (b ?? -1);

/** @template T @param {string} label @param {T[]} rows @param {(row: T) => string | number} keyOf @param {Column<T>[]} columns */
function table(label, rows, keyOf, columns) {
  const state = tableStates.get(label) ?? { page: 0, column: -1, sign: 1 };
  const change = (/** @type {Partial<typeof state>} */ changes) => {
    tableStates.set(label, { ...state, ...changes });
    redraw();
  };
  const sortBy = columns[state.column]?.value;
  const sorted = sortBy ? rows.toSorted((a, b) => state.sign * compare(sortBy(a), sortBy(b))) : rows;
  const lastPage = Math.max(0, Math.ceil(rows.length / PAGE_ROWS) - 1);
  const page = Math.min(state.page, lastPage);
  const first = page * PAGE_ROWS;
  const shown = sorted.slice(first, first + PAGE_ROWS);

  /** @param {Column<T>} it @param {number} column */
  const heading = (it, column) => {
    const isSorted = column === state.column;
    const onclick = () => change({ page: 0, column, sign: isSorted ? -state.sign : it.format ? -1 : 1 });
    return h("th", { class: it.format && "number", "aria-sort": isSorted && (state.sign > 0 ? "ascending" : "descending") },
      it.value ? h("button", { onclick }, it.title) : it.title);
  };
  /** @param {Column<T>} it @param {T} row */
  const cell = ({ cell, value, format, class: name }, row) =>
    h("td", { class: format ? "number" : name },
      cell ? cell(row) : format ? format(/** @type {Figure} */ (value?.(row))) : (value?.(row) ?? "–"));
  /** @param {string} text @param {number} to */
  const turn = (text, to) => {
    const exists = to >= 0 && to <= lastPage;
    return h("button", { "aria-disabled": !exists && "true", onclick: () => exists && change({ page: to }) }, text);
  };

  return [
    h("div.scroll", {}, h("table", { "aria-label": label },
      h("thead", {}, h("tr", {}, columns.map(heading))),
      h("tbody", {}, shown.map((row) => h("tr", { key: keyOf(row) }, columns.map((it) => cell(it, row))))))),
    lastPage > 0 && h("div.pager", {},
      `${asCount(first + 1)}–${asCount(first + shown.length)} of ${asCount(rows.length)}`,
      turn("Previous", page - 1), turn("Next", page + 1)),
  ];
}

/** @template T @param {(row: T) => {busy: Figure, blocked: Figure} | null} loadOf @returns {Column<T>[]} */
const loadColumns = (loadOf) => [
  { title: "Load", cell: (it) => h("svg", { width: 96, height: 6, "aria-hidden": "true" }, loadBar(loadOf(it), 96)) },
  { title: "Busy", value: (it) => loadOf(it)?.busy, format: asPercent },
  { title: "Blocked", value: (it) => loadOf(it)?.blocked, format: asPercent },
];
