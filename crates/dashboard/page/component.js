// The selected component: its counts, and its charts, instances or live tuples.
"use strict";

/** @type {Chart<Reading>[]} */
const COMPONENT_CHARTS = [
  {
    title: "Tuples a second",
    format: asAmount,
    series: [["In", (it) => it.in, "busy"], ["Out", (it) => it.out, "second"], ["Set aside", (it) => it.set_aside, "full"]],
  },
  {
    title: "Load",
    format: asPercent,
    top: 1,
    series: [["Busy", (it) => it.busy, "busy"], ["Blocked", (it) => it.blocked, "blocked"]],
  },
  {
    title: "Execute latency",
    format: asDuration,
    series: [["Median", (it) => it.execute_p50, "busy"], ["p99", (it) => it.execute_p99, "second"]],
  },
  {
    title: "End-to-end latency",
    format: asDuration,
    series: [["Median", (it) => it.latency_p50, "busy"], ["p99", (it) => it.latency_p99, "second"]],
  },
  { title: "Backlog", format: asAmount, series: [["Messages or bytes to read", (it) => it.backlog, "busy"]] },
  {
    title: "Watermark lag",
    format: asDuration,
    series: [["Behind the clock", (it) => (it.watermark == null ? null : Math.max(0, it.time - it.watermark)), "busy"]],
  },
  { title: "CPU", format: asCores, series: [["Cores", (it) => it.cpu, "busy"]] },
  { title: "Memory", format: asBytes, series: [["In use", (it) => it.memory, "busy"]] },
];

/** @param {{component: string, index: number}} instance */
const instanceName = ({ component, index }) => `${component}[${index}]`;

/** @param {string} name */
const componentLink = (name) => h("a", { href: hrefTo({ component: name }) }, name);

/** @param {string} log @param {Child} text */
const logLink = (log, text = log) => h("a", { href: hrefTo({ page: "logs", log }) }, text);

/** @param {Instance[]} instances */
const instanceTable = (instances) =>
  table("Instances", instances, instanceName, [
    { title: "Instance", value: instanceName, cell: (it) => logLink(instanceName(it)) },
    ...loadColumns((/** @type {Instance} */ it) => it),
    { title: "Rate", value: (it) => it.rate, format: asRate },
    { title: "Cores", value: (it) => it.cpu, format: asCores },
    { title: "Memory", value: (it) => it.memory, format: asBytes },
    { title: "Container", value: (it) => it.container, format: known(String) },
    { title: "Process", value: (it) => it.pid, format: known(String) },
    { title: "Restarts", value: (it) => it.restarts, format: asCount },
  ]);

/** @param {Topology} topology @param {string} component */
function historyView(topology, component) {
  const { long } = route();
  return fromMaster(topology, ["history", { component, long }, long ? 30_000 : POLL_MS], (readings) =>
    readings.length > 1
      ? charts(readings, COMPONENT_CHARTS)
      : empty("Too few readings yet", `There is one every ${long ? "minute" : "2 seconds"}.`));
}

/** @param {Topology} topology @param {string} component */
function tuplesView(topology, component) {
  return fromMaster(topology, ["tuples", { component }, 1000], (tuples) =>
    tuples.length
      ? table("Live tuples", tuples.toReversed(), (it) => it.number, [
        { title: "Instance", value: (it) => instanceName({ component, index: it.index }) },
        { title: "Stream", value: (it) => it.stream },
        { title: "Tuple", cell: (it) => it.record, class: "data wide" },
      ])
      : empty("Waiting for tuples", prose(`A sample of what \`${component}\` emits will appear here.`)));
}

/** @param {Topology} topology @param {Component} component */
function componentCard(topology, component) {
  const { name, kind, parallelism, inputs, metrics } = component;
  const { view, long } = route();
  const about = [capitalized(kind), counted(parallelism, "instance")];
  if (inputs.length) about.push(`from ${inputs.map((it) => `${it.from} (${it.grouping})`).join(", ")}`);
  return h("section.card.component", { "aria-label": `Component ${name}` },
    h("header", {},
      h("h2", { tabindex: -1, "data-landing": true }, name),
      h("span.about", { title: about.join(" · ") }, about.join(" · ")),
      h("div.tools", {}, logLink(name, "Logs"), h("a", { href: hrefWith({ component: undefined }) }, "All components"))),
    stats([
      [inputs.length ? "Executed" : "Read", asCount(component.in)],
      ["Emitted", asCount(component.out)],
      ["Acked", asCount(component.acked)],
      ["Failed", asCount(component.failed), component.failed > 0],
      ["Late", asCount(component.late), component.late > 0],
      ["Bad", asCount(component.bad), component.bad > 0],
      ...Object.entries(metrics).map(([key, value]) => /** @type {[string, string]} */ ([key, asCount(value)])),
    ]),
    h("div.switches", {},
      tabs("Details", [
        ["Charts", hrefWith({ view: undefined }), !view],
        ["Instances", hrefWith({ view: "instances" }), view === "instances"],
        ["Live tuples", hrefWith({ view: "tuples" }), view === "tuples"],
      ]),
      !view && tabs("Period", [["10 minutes", hrefWith({ long: undefined }), !long], ["12 hours", hrefWith({ long: "true" }), !!long]])),
    h("div.details", { key: view },
      view === "instances" ? instanceTable(topology.instances.filter((it) => it.component === name).sort((a, b) => a.index - b.index))
        : view === "tuples" ? tuplesView(topology, name)
          : historyView(topology, name)));
}
