// The dialogs that confirm changes or take a token, and the notices that say how they went.
"use strict";

/**
 * @typedef {object} Prompt
 * @property {string} title
 * @property {() => Child} body
 * @property {string} verb
 * @property {(form: FormData) => Promise<string>} submit Gives the notice of its success
 * @property {boolean} [isDangerous]
 * @property {boolean} [isBusy]
 * @property {string} [error]
 */

const NOTICE_MS = 5000;

/** @type {Prompt | null} */
let openPrompt = null;
/** @type {{text: string, isBad: boolean} | null} */
let notice = null;
/** The topologies that this page has killed, by their paths. A master's own server ends with it. */
const killed = new Set();

/** Bad news stays until it is dismissed. @param {string} text */
function announce(text, isBad = false) {
  const mine = (notice = { text, isBad });
  if (!isBad) setTimeout(() => notice === mine && dismissNotice(), NOTICE_MS);
  redraw();
}

function dismissNotice() {
  notice = null;
  redraw();
}

const noticeView = () =>
  h("div.notices", { role: "status" }, notice && h("div", { class: notice.isBad && "bad" },
    h("span", {}, prose(notice.text)), notice.isBad && h("button", { onclick: dismissNotice }, "Dismiss")));

/** @param {Prompt | null} prompt */
function ask(prompt) {
  openPrompt = prompt;
  redraw();
}

/** @param {Prompt} prompt @param {Child} [cancel] */
function promptForm(prompt, cancel) {
  /** @param {SubmitEvent & {target: HTMLFormElement}} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    if (prompt.isBusy) return;
    Object.assign(prompt, { isBusy: true, error: undefined });
    redraw();
    try {
      announce(await prompt.submit(new FormData(event.target)));
      event.target.closest("dialog")?.close();
    } catch (error) {
      prompt.error = /** @type {Error} */ (error).message;
      if (!event.target.isConnected) announce(prompt.error, true);
    }
    prompt.isBusy = false;
    redraw();
  };
  return h("form.prompt", { onsubmit },
    h("h2", { id: "prompt-title" }, prompt.title),
    prompt.body(),
    prompt.error && banner("bad", prose(prompt.error)),
    h("footer", {}, cancel,
      h("button", { class: prompt.isDangerous ? "danger" : "primary", "aria-disabled": prompt.isBusy && "true" },
        prompt.isBusy ? "Working…" : prompt.verb)));
}

function dialogView() {
  const onclick = (/** @type {{target: Element}} */ event) => event.target.closest("dialog")?.close();
  const onmount = (/** @type {HTMLDialogElement} */ dialog) => {
    dialog.showModal();
    dialog.querySelector("input")?.select();
  };
  return openPrompt && h("dialog", { "aria-labelledby": "prompt-title", onmount, onclose: () => ask(null) },
    promptForm(openPrompt, h("button", { type: "button", onclick }, openPrompt.isBusy ? "Hide" : "Cancel")));
}

/** @param {string} title @param {string} reason @returns {Prompt} */
const tokenPrompt = (title, reason) => ({
  title,
  verb: "Sign in",
  body: () => [
    h("p", {}, prose(`${reason} Run \`ardea token NAME\` for a topology's own page, or \`ardea token\` for the tracker's. ` +
      "Add `--operator` to make changes.")),
    h("label", {}, "Token", h("input", {
      name: "token", type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "off",
      onmount: (/** @type {HTMLElement} */ field) => field.focus(),
    })),
  ],
  submit: async (form) => {
    await signIn(String(form.get("token")).trim());
    return "Signed in";
  },
});

/** @param {Topology} topology @param {string} action @param {object} [body] */
async function change(topology, action, body = {}) {
  await request(pathOf(topology, action), { body });
  if (action === "kill") killed.add(pathOf(topology));
  refresh("topologies/");
}

const CHANGES = {
  activate: ["Its spouts will emit again.", "Activated"],
  deactivate: ["Its spouts will pause. Tuples that are on their way still arrive.", "Deactivated"],
  kill: ["It will stop at a checkpoint, and keep its state. Only `ardea submit` can start it again.", "Killed"],
};

/** @param {Topology} topology @param {keyof typeof CHANGES} action */
function confirmChange(topology, action) {
  const [consequence, done] = CHANGES[action];
  ask({
    title: `${capitalized(action)} ${topology.name}?`,
    verb: capitalized(action),
    isDangerous: action === "kill",
    body: () => h("p", {}, prose(consequence)),
    submit: () => change(topology, action).then(() => `${done} \`${topology.name}\``),
  });
}

/** The number of instances that a finding's command asks for. @param {Finding | undefined} finding */
const advisedParallelism = (finding) => finding?.command.match(/--parallelism \S+=(\d+)/)?.[1];

/** @param {Topology} topology @param {string | null} [name] The component to offer first */
function confirmRescale(topology, name) {
  const { components, verdict } = topology;
  const named = (/** @type {unknown} */ name) => components.find((it) => it.name === name);
  let chosen = named(name) ?? named(verdict.findings[0]?.component) ?? components[0];
  const onchange = (/** @type {{target: HTMLSelectElement}} */ event) => {
    chosen = named(event.target.value) ?? chosen;
    redraw();
  };
  const advised = () => verdict.findings.filter((it) => it.component === chosen.name).map(advisedParallelism).find(Boolean);
  ask({
    title: `Rescale ${topology.name}?`,
    verb: "Rescale",
    body: () => [
      h("p", {}, "New instances load their state while the others work. The job then pauses for one checkpoint."),
      h("div.fields", {},
        h("label", {}, "Component", h("select", { value: chosen.name, onchange },
          components.map((it) => h("option", { value: it.name }, it.name)))),
        h("label", {}, `Instances, now ${chosen.parallelism}`, h("input", {
          key: chosen.name, name: "count", type: "number", min: 1, required: true, autofocus: true,
          value: advised() ?? chosen.parallelism,
        }))),
    ],
    submit: async (form) => {
      const [{ name }, count] = [chosen, Number(form.get("count"))];
      await change(topology, "rescale", { parallelism: { [name]: count } });
      return `\`${name}\` now has ${counted(count, "instance")}`;
    },
  });
}
