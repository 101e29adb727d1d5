// The tracker's first page: every topology that the user may see.
"use strict";

/** @param {Listed[]} all */
function topologyList(all) {
  if (!all.length) return empty("No topologies", prose("Start one with `ardea submit`, and it will appear here."));
  const { role, environment } = route();
  const rows = all.filter((it) => (!role || it.role === role) && (!environment || it.environment === environment));
  if (!rows.length) return empty("No topology has that role and environment");
  return table("Topologies", rows, (it) => `${it.cluster} ${it.name}`, [
    {
      title: "Topology",
      value: (it) => it.name,
      cell: (it) => h("a.strong", { href: `#${encodeQuery({ cluster: it.cluster, topology: it.name })}` }, it.name),
    },
    { title: "State", value: (it) => it.state, cell: (it) => stateBadge(it.state) },
    { title: "Cluster", value: (it) => it.cluster.split("/")[0] },
    { title: "Role", value: (it) => it.role },
    { title: "Environment", value: (it) => it.environment },
    { title: "Containers", value: (it) => it.containers, format: asCount },
    { title: "Instances", value: (it) => it.instances, format: asCount },
    { title: "Reads", value: (it) => (hasEnded(it) ? null : it.rate), format: asRate },
    { title: "Verdict", value: (it) => it.verdict, cell: (it) => prose(it.verdict?.split("\n")[0] ?? "–"), class: "text" },
  ]);
}

function trackerView() {
  // The whole list is asked for, since the filters' choices come from it.
  /** @type {Resource<Listed[]>} */
  const resource = need("topologies");
  const all = resource.data ?? [];
  return [
    h("div.title", {},
      h("h1", {}, "Topologies"),
      h("div.actions", {},
        picker("Role", "role", "All roles", all.map((it) => it.role).sort()),
        picker("Environment", "environment", "All environments", all.map((it) => it.environment).sort()))),
    h("div.card.list", {}, loaded(resource, topologyList)),
  ];
}
