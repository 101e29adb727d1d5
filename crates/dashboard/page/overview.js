// A topology's main page: what holds it back, its graph, and its components.
"use strict";

/** @param {Topology} topology @param {Finding} finding @param {Child} [heading] */
function findingView(topology, finding, heading) {
  const { cause, component, evidence, advice, command } = finding;
  const count = advisedParallelism(finding);
  return h("div.finding", { key: `${cause} ${component}` },
    heading,
    h("dl", {}, h("dt", {}, "Evidence"), h("dd", {}, prose(evidence)), h("dt", {}, "To help"), h("dd", {}, prose(advice))),
    h("div.remedy", {},
      command && copyable(command),
      count && mayChange(topology) &&
        h("button.primary", { onclick: () => confirmRescale(topology, component) }, `Rescale to ${count}…`)));
}

/** @param {Topology} topology */
function verdictView(topology) {
  const { summary, findings } = topology.verdict;
  const [worst, ...others] = findings;
  // With findings, the summary only leads into them. With an error, it repeats that.
  const headline = worst?.summary ?? summary.replace(`: ${topology.error}`, "");
  const tone = topology.state === "failed" ? "bad" : worst ? (["paused", "idle"].includes(worst.cause) ? "warn" : "bad") : topology.is_live && "good";
  return h("section.card.verdict", { class: tone, "aria-label": "Verdict" },
    h("h2", {}, headline.startsWith(`${topology.name} `) ? withCode(headline) : prose(headline)),
    topology.error && h("pre", {}, topology.error),
    worst && findingView(topology, worst),
    others.length > 0 && h("details", {},
      h("summary", {}, counted(others.length, "more finding")),
      others.map((it) => findingView(topology, it, h("h3", {}, prose(it.summary))))));
}

/** With more than a page of them, the busiest come first. @param {Component[]} components */
function componentTable(components) {
  const rows = components.length > PAGE_ROWS ? components.toSorted((a, b) => compare(b.now?.busy, a.now?.busy)) : components;
  return table("Components", rows, (it) => it.name, [
    { title: "Component", value: (it) => it.name, cell: (it) => componentLink(it.name) },
    { title: "Kind", value: (it) => capitalized(it.kind) },
    ...loadColumns((/** @type {Component} */ it) => it.now),
    { title: "In", value: (it) => it.now?.in, format: asRate },
    { title: "Out", value: (it) => it.now?.out, format: asRate },
    { title: "Execute p99", value: (it) => it.now?.execute_p99, format: asDuration },
    { title: "Late or bad", value: (it) => it.late + it.bad, format: asCount },
    { title: "Instances", value: (it) => it.parallelism, format: asCount },
  ]);
}

/** @param {Topology} topology */
function overviewPage(topology) {
  const { components } = topology;
  const { component } = route();
  const selected = components.find((it) => it.name === component);
  if (!components.length) return verdictView(topology);
  return [
    verdictView(topology),
    h("section.card", { "aria-label": "Graph" },
      graph(topology, selected?.name),
      h("div.legend.key", {},
        h("span.busy", {}, h("b", {}, "Busy"), " working"),
        h("span.full", {}, h("b", {}, "Full"), " no time to spare"),
        h("span.blocked", {}, h("b", {}, "Blocked"), " waiting for a component after it"))),
    selected ? componentCard(topology, selected) : card("Components", null, componentTable(components)),
  ];
}
