// A topology's other pages.
"use strict";

/** For what is costly to read, or seldom changes. */
const SLOW_POLL_MS = 6000;

/** @param {Instance[]} instances @param {"cpu" | "memory"} key */
const totalOf = (instances, key) =>
  instances.some((it) => it[key] != null) ? instances.reduce((sum, it) => sum + (it[key] ?? 0), 0) : null;

/** @template T @param {(row: T) => Instance[]} instancesOf @returns {Column<T>[]} */
const usageColumns = (instancesOf) => [
  { title: "Instances", value: (it) => instancesOf(it).length, format: asCount },
  { title: "Cores", value: (it) => totalOf(instancesOf(it), "cpu"), format: asCores },
  { title: "Memory", value: (it) => totalOf(instancesOf(it), "memory"), format: asBytes },
];

/** @param {Topology} topology */
function containersPage(topology) {
  const { containers, instances, gauges } = topology;
  const byContainer = Map.groupBy(instances, (it) => it.container);
  const held = (/** @type {{id: number}} */ it) => byContainer.get(it.id) ?? [];
  const hosts = [...Map.groupBy(containers.filter((it) => it.host), (it) => it.host ?? "")];
  const chosen = route().container;
  return [
    card("Containers", null, !containers.length ? empty("No containers") : table("Containers", containers, (it) => it.id, [
      { title: "Container", value: (it) => `${it.id}`, cell: (it) => logLink(`container-${it.id}`) },
      { title: "Host", value: (it) => it.host },
      ...usageColumns(held),
      { title: "Process", value: (it) => it.pid, format: known(String) },
      { title: "Restarts", value: (it) => it.restarts, format: asCount },
    ])),
    hosts.length > 0 && card("Hosts", null, table("Hosts", hosts, ([host]) => host, [
      { title: "Host", value: ([host]) => host },
      { title: "Containers", value: ([, them]) => them.length, format: asCount },
      ...usageColumns((/** @type {(typeof hosts)[0]} */ [, them]) => them.flatMap(held)),
    ])),
    card("Partitions", null, fromMaster(topology, ["partitions", {}, SLOW_POLL_MS], (readers) =>
      !readers.length ? empty("No partitions", "Only a source has them.") : table("Partitions", readers, instanceName, [
        { title: "Instance", value: instanceName },
        { title: "Container", value: (it) => it.container, format: known(String) },
        { title: "Partitions", value: (it) => it.count, format: asCount },
        {
          title: "Names",
          cell: ({ names, count }) => names.join(", ") + (count > names.length ? ` and ${asCount(count - names.length)} more` : ""),
          class: "data wide",
        },
      ]))),
    Object.keys(gauges).length > 0 && card("The master's gauges", null,
      h("div.gauges", {}, stats(Object.entries(gauges).map(([name, value]) =>
        [capitalized(name.replace(/_bytes$/, "").replaceAll("_", " ")), (name.endsWith("_bytes") ? asBytes : asCount)(value)])))),
    card("Instances", picker("Container", "container", "All containers", containers.map((it) => `${it.id}`)),
      instanceTable(chosen ? held({ id: Number(chosen) }) : instances)),
  ];
}

/** @param {Topology} topology */
function checkpointsPage({ checkpoints: { count, latest } }) {
  const last = latest.at(-1);
  return card("Checkpoints", null,
    stats([
      ["Committed", asCount(count)],
      ["Latest", asClock(last?.time)],
      ["It took", asDuration(last?.seconds)],
      ["State", asBytes(last?.bytes)],
    ]),
    latest.length > 1 && charts(latest, [
      { title: "Time taken", format: asDuration, series: [["To commit", (it) => it.seconds, "busy"]] },
      { title: "Size", format: asBytes, series: [["All state", (it) => it.bytes, "busy"]] },
    ]),
    !last ? empty("No recent checkpoints", "An idle job takes none, nor does one that isn't exactly-once.")
      : table("Checkpoints", latest.toReversed(), (it) => it.number, [
        { title: "Checkpoint", value: (it) => it.number },
        { title: "Committed", value: (it) => it.time, cell: (it) => asDate(it.time) },
        { title: "Time taken", value: (it) => it.seconds, format: asDuration },
        { title: "Size", value: (it) => it.bytes, format: asBytes },
      ]));
}

/** @param {Topology} topology */
function failuresPage({ failures, error }) {
  return [
    error && card("Why it failed", null, h("pre", {}, error)),
    card("Failures and changes", null,
      !failures.length && empty("No failures", "Restarts, lost containers and changes of plan will be listed here."),
      failures.toReversed().map(({ number, time, text }) => {
        // A trace of Python's names its exception last.
        const gist = withCode(text.replace(/Traceback \(most recent call last\):\n( .*\n)*/, "").split("\n")[0]);
        return h("article.failure", { key: number }, h("time", {}, time == null ? "Earlier" : asDate(time)),
          text.trimEnd().includes("\n") ? h("details", {}, h("summary", {}, gist), h("pre", {}, text)) : h("p", {}, gist));
      })),
  ];
}

/** @param {Topology} topology */
function logsPage(topology) {
  const { log, search } = route();
  const names = ["master", ...topology.components.map((it) => it.name), ...topology.containers.map((it) => `container-${it.id}`)];
  return card("Logs", [picker("Log", "log", "All logs", names), searchField("Filter lines")],
    loaded(needPart(topology, "logs", { log }), (all) => {
      const lines = matchesSearch(all, (it) => it.line);
      if (!lines.length) return empty(search ? "No recent line matches" : "Nothing has been logged");
      return h("div.log", { key: log, tabindex: 0, role: "group", "aria-label": "Lines" }, h("div", {},
        lines.map((it) => h("div", { key: `${it.log} ${it.line}` }, h("span", {}, it.log), h("samp", {}, it.line)))));
    }));
}

/** @param {Topology} topology */
function deadLettersPage(topology) {
  const { component } = route();
  return card("Dead letters", picker("Component", "component", "All components", topology.components.map((it) => it.name)),
    loaded(needPart(topology, "dead-letters", { component }, SLOW_POLL_MS), (letters) =>
      !letters.length ? empty("No dead letters", "Records that are late or bad are set aside, and listed here.")
        : table("Dead letters", letters, (it) => `${it.component} ${it.position} ${it.record}`, [
          { title: "Component", value: (it) => it.component, cell: (it) => componentLink(it.component) },
          { title: "Kind", value: (it) => capitalized(it.kind) },
          { title: "Reason", value: (it) => it.reason, class: "text" },
          { title: "Position", value: (it) => it.position, cell: (it) => withCode(it.position), class: "text" },
          { title: "Record", cell: (it) => it.record, class: "data text" },
        ])));
}

/** @param {Topology} topology */
function configurationPage(topology) {
  return card("Configuration", searchField("Filter settings"),
    fromMaster(topology, ["configuration", {}, SLOW_POLL_MS], (sections) => {
      const all = sections.flatMap(({ component, settings }) => Object.entries(settings).map(([key, value]) => ({ component, key, value })));
      const rows = matchesSearch(all, (it) => `${it.component ?? ""} ${it.key} ${it.value}`);
      if (!rows.length) return empty(all.length ? "No setting matches" : "No settings");
      return [
        h("p.note", {}, "The settings as they were written. Secrets are hidden."),
        table("Configuration", rows, (it) => `${it.component} ${it.key}`, [
          { title: "Of", value: (it) => it.component, cell: (it) => (it.component === null ? "The topology" : componentLink(it.component)) },
          { title: "Setting", value: (it) => it.key },
          { title: "Value", cell: (it) => it.value, class: "data wide" },
        ]),
      ];
    }));
}
