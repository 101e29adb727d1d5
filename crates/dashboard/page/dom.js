// Views describe elements, and `patch` changes only what differs, so focus, scrolling and selected text survive a
// refresh. A string only ever becomes a text node.
"use strict";

/** @typedef {Record<string, any>} Props Attributes, `on…` handlers, a `key` among siblings, and an `onmount` hook */
/** @typedef {{tag: string, props: Props, children: Child[]}} View */
/** @typedef {View | string | number | false | null | undefined | Child[]} Child */

const SVG_TAGS = new Set(["svg", "g", "path", "rect", "text", "title", "marker"]);

/** @type {WeakMap<Node, {key: string, props: Props}>} */
const drawn = new WeakMap();

/**
 * @param {string} selector A tag, with any classes after dots
 * @param {Props} props
 * @param {Child[]} children
 * @returns {View}
 */
function h(selector, props = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return { tag, props: { ...props, class: [...classes, props.class].filter(Boolean).join(" ") || null }, children };
}

/** @param {Element} parent @param {Child[]} children */
function patch(parent, children) {
  /** @type {Map<string, View | string>} */
  const wanted = new Map();
  /** @type {Map<string, number>} */
  const repeats = new Map();
  /** @param {Child} child @param {string} place */
  const collect = (child, place) => {
    if (Array.isArray(child)) child.forEach((it, index) => collect(it, `${place}.${index}`));
    else if (child && typeof child === "object") {
      const key = `${child.tag} ${child.props.key ?? place}`;
      repeats.set(key, (repeats.get(key) ?? 0) + 1);
      wanted.set(`${key} ${repeats.get(key)}`, child);
    } else if (child || child === 0) wanted.set(place, String(child));
  };
  collect(children, "");

  // What has gone is removed first, since moving an element would take its focus away.
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const key = drawn.get(node)?.key ?? "";
    if (wanted.has(key)) kept.set(key, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const [key, view] of wanted) {
    const node = kept.get(key) ?? createNode(view);
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    if (typeof view !== "string") patchElement(node, view);
    else if (node.data !== view) node.data = view;
    drawn.set(node, { key, props: typeof view === "string" ? {} : view.props });
  }
}

/** @param {View | string} view */
function createNode(view) {
  if (typeof view === "string") return document.createTextNode(view);
  const element = SVG_TAGS.has(view.tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", view.tag)
    : document.createElement(view.tag);
  if (view.props.onmount) queueMicrotask(() => view.props.onmount(element));
  return element;
}

/** @param {Element} element @param {View} view */
function patchElement(element, { props, children }) {
  const old = drawn.get(element)?.props ?? {};
  patch(element, children);
  for (const name in { ...old, ...props }) {
    const value = props[name];
    if (value === old[name] || name === "key") continue;
    if (name.startsWith("on") || name === "value") Reflect.set(element, name, value);
    else if (value === false || value == null) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : value);
  }
}
