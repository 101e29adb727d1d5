// Small parts that several pages use.
"use strict";

/** The part of its time for which `ardea why` calls an instance full. */
const FULL = 0.85;

/** Sets what is between backticks as code. @param {string} text */
const withCode = (text) => text.split(/`([^`]*)`/).map((part, index) => (index % 2 ? h("code", {}, part) : part));

/** @param {string} text */
const prose = (text) => withCode(capitalized(text));

/** @param {State} state */
const stateBadge = (state) => h("span.state", { class: state }, capitalized(state));

/** @param {string} title @param {Child} [hint] */
const empty = (title, hint) => h("div.empty", {}, h("strong", {}, title), hint && h("p", {}, hint));

/** @param {"bad" | "warn" | "plain"} tone @param {Child[]} content */
const banner = (tone, ...content) => h("div.banner", { class: tone, role: tone === "bad" ? "alert" : "status" }, content);

/** @param {string} title @param {Child} tools @param {Child[]} content */
const card = (title, tools, ...content) =>
  h("section.card", { "aria-label": title }, h("header", {}, h("h2", {}, title), h("div.tools", {}, tools)), content);

/** @param {[label: string, value: string, isBad?: boolean][]} items */
const stats = (items) =>
  h("dl.stats", {}, items.map(([label, value, isBad]) =>
    h("div", {}, h("dt", {}, label), h("dd", { class: isBad && "bad" }, value))));

/** @template T @param {Resource<T>} resource @param {(data: T) => Child} view @returns {Child} */
function loaded({ data, error }, view) {
  if (data !== undefined) return [error && h("p.note.bad", {}, "Not up to date. ", prose(error.message)), view(data)];
  if (!error) return h("div.empty.loading", { role: "status" }, "Loading…");
  return h("div", { role: "alert" }, empty(error.status === 403 ? "Not allowed" : "This can't be shown", prose(error.message)));
}

/**
 * Shows what only a running master has.
 * @template {keyof Parts} P
 * @param {Topology} topology @param {[part: P, query: Query, period: number]} what @param {(data: Parts[P]) => Child} view
 */
const fromMaster = (topology, what, view) =>
  topology.is_live ? loaded(needPart(topology, ...what), view) : empty("Not available", "Only a running master has this.");

/** @param {string} label @param {string} key The route's key that it sets @param {string} all @param {string[]} options */
function picker(label, key, all, options) {
  const value = route()[key] ?? "";
  const onchange = (/** @type {{target: HTMLSelectElement}} */ event) => go({ [key]: event.target.value });
  return h("select", { "aria-label": label, value, onchange },
    [...new Set(["", ...options, value])].map((it) => h("option", { key: it, value: it }, it || all)));
}

/** A field whose text `matchesSearch` looks for. @param {string} label */
function searchField(label) {
  const oninput = (/** @type {{target: HTMLInputElement}} */ event) => {
    location.replace(hrefWith({ search: event.target.value }));
  };
  return h("input", { type: "search", "aria-label": label, placeholder: label, value: route().search ?? "", oninput });
}

/** @template T @param {T[]} items @param {(item: T) => string} textOf */
function matchesSearch(items, textOf) {
  const search = route().search?.toLowerCase();
  return search ? items.filter((it) => textOf(it).toLowerCase().includes(search)) : items;
}

/** Links, of which the current one is marked. @param {string} label @param {[Child, string, boolean][]} links */
const tabs = (label, links) =>
  h("nav", { "aria-label": label }, links.map(([text, href, isCurrent]) =>
    h("a", { href, "aria-current": isCurrent && "true" }, text)));

/** Busy and blocked time, end to end on one track. @param {{busy: Figure, blocked: Figure} | null} load @param {number} width */
function loadBar(load, width) {
  const busy = Math.min(load?.busy ?? 0, 1);
  const blocked = Math.min(load?.blocked ?? 0, 1 - busy);
  return [
    h("rect.track", { width, height: 6, rx: 2 }),
    h("rect.mark", { class: busy >= FULL ? "full" : "busy", width: busy * width, height: 6, rx: 2 }),
    h("rect.mark.blocked", { x: busy * width, width: blocked * width, height: 6, rx: 2 }),
  ];
}

/** @param {string} command */
function copyable(command) {
  const onclick = async (/** @type {{currentTarget: HTMLElement}} */ { currentTarget }) => {
    try {
      await navigator.clipboard.writeText(command);
      announce("Copied the command");
    } catch {
      // There is no clipboard over plain HTTP, as behind some proxies.
      getSelection()?.selectAllChildren(/** @type {Element} */ (currentTarget.previousElementSibling));
      announce("The command is selected, for you to copy");
    }
  };
  return h("div.command", {}, h("code", {}, command), h("button.quiet", { onclick, "aria-label": "Copy the command" }, "Copy"));
}
