// What surrounds each of a topology's pages: its name and state, its actions, and its tabs.
"use strict";

/** @type {[key: string | undefined, title: string, view: (topology: Topology) => Child][]} */
const PAGES = [
  [undefined, "Overview", overviewPage],
  ["containers", "Containers", containersPage],
  ["checkpoints", "Checkpoints", checkpointsPage],
  ["failures", "Failures", failuresPage],
  ["logs", "Logs", logsPage],
  ["dead-letters", "Dead letters", deadLettersPage],
  ["configuration", "Configuration", configurationPage],
];

/** @param {{state: State}} topology */
const hasEnded = ({ state }) => ["stopped", "finished", "failed"].includes(state);

/** @param {Topology} topology */
const mayChange = (topology) => topology.may_operate && !hasEnded(topology);

/** @param {Topology} topology */
function actionsView(topology) {
  if (hasEnded(topology)) return null;
  const disabled = !topology.may_operate;
  const toggle = topology.state === "paused" ? "activate" : "deactivate";
  const elevate = () => ask(tokenPrompt("Sign in as an operator", "You may only view this topology."));
  return h("div.actions", {},
    disabled && h("button.quiet", { onclick: elevate }, "Sign in as an operator"),
    h("button", { disabled, onclick: () => confirmChange(topology, toggle) }, capitalized(toggle)),
    h("button", { disabled, onclick: () => confirmRescale(topology, route().component) }, "Rescale"),
    h("button.bad", { disabled, onclick: () => confirmChange(topology, "kill") }, "Kill"));
}

/** @param {Topology} topology @param {ApiError | undefined} error */
function conditionView(topology, error) {
  if (error) {
    return banner("bad", h("strong", {}, prose(`${error.message}.`)),
      ` This is how the topology was at ${asClock(topology.time)}.`, !error.status && " It may have ended.", " The page keeps trying.");
  }
  if (hasEnded(topology)) return banner("plain", h("strong", {}, "This topology has ended."), " This is what was last stored.");
  if (!topology.is_live) return banner("warn", h("strong", {}, "Its master doesn't answer."), " This is what was last stored.");
  return topology.update && banner("plain", h("strong", {}, "A change is under way:"), " ", topology.update);
}

/** @param {{name: string, cluster?: string}} target @returns {Child} */
function topologyView(target) {
  /** @type {Resource<Topology>} */
  const resource = need(pathOf(target));
  const { data: topology, error } = resource;
  if (!topology) return loaded(resource, () => null);
  const { name, cluster, state, instances, containers } = topology;
  if (error?.status === 0 && killed.has(pathOf(topology))) {
    return [
      h("div.title", {}, h("h1", {}, name), stateBadge("stopped")),
      h("div.card", {}, empty("This topology has ended", prose("Its master served this page. `ardea ui` shows what it left."))),
    ];
  }
  const page = PAGES.find(([key]) => key === route().page) ?? PAGES[0];
  document.title = `${name} · ${page[1]} · Ardea`;
  return [
    h("div.title", {},
      h("h1", {}, name),
      stateBadge(state),
      h("span.about", {}, `${cluster} · ${counted(instances.length, "instance")} in ${counted(containers.length, "container")}`),
      actionsView(topology)),
    h("div.pages", {}, tabs("Pages", PAGES.map((it) => [it[1], hrefTo({ page: it[0] }), it === page]))),
    conditionView(topology, error),
    h("div.page", { key: `${cluster} ${name} ${page[1]}`, class: error && "stale" }, page[2](topology)),
  ];
}
