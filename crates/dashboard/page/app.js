// Chooses what to show, draws it, and starts the page.
"use strict";

const THEME_KEY = "ardea-theme";
const DARK_SYSTEM = matchMedia("(prefers-color-scheme: dark)");
const HERON = "M22 6l-7-2c-4-1-5 3-3 6 3 5-3 8-9 7 2-4 5-6 9-6M9 17v5";
const SIGN_IN = {
  missing: tokenPrompt("Sign in", "This page needs a token."),
  refused: tokenPrompt("Sign in again", "Your token has expired, or isn't for this page."),
};

let isDrawDue = false;

const systemTheme = () => (DARK_SYSTEM.matches ? "dark" : "light");
const currentTheme = () => localStorage.getItem(THEME_KEY) ?? systemTheme();

/** Switching back to the system's theme follows the system again. */
function switchTheme() {
  const theme = currentTheme() === "dark" ? "light" : "dark";
  if (theme === systemTheme()) localStorage.removeItem(THEME_KEY);
  else localStorage.setItem(THEME_KEY, theme);
  redraw();
}

function toggleFreeze() {
  connection.isFrozen = !connection.isFrozen;
  redraw();
}

/** @param {Session | undefined} session */
function topBar(session) {
  const { isFrozen } = connection;
  return h("header.top", {}, h("div", {},
    h("a.brand", { href: "#" }, h("svg", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: HERON })), "Ardea"),
    session?.is_tracker && route().topology && h("a", { href: "#" }, "All topologies"),
    h("div.tools", {},
      session && h("span.about", { title: session.expires != null && `Until ${asDate(session.expires)}` }, session.user.includes(" ") ? capitalized(session.user) : session.user),
      session && h("button.quiet", { class: isFrozen && "frozen", onclick: toggleFreeze }, isFrozen ? "Resume updates" : "Hold updates"),
      h("button.quiet", { onclick: switchTheme }, currentTheme() === "dark" ? "Light theme" : "Dark theme"))));
}

/** @param {Session} session @returns {Child} */
function content(session) {
  const { topology: name, cluster } = route();
  if (name) return topologyView({ name, cluster });
  if (session.is_tracker) return trackerView();
  /** @type {Resource<Listed[]>} */
  const list = need("topologies", Infinity);
  return loaded(list, ([only]) => (only ? topologyView(only) : empty("No topology that you may see")));
}

function draw() {
  isDrawDue = false;
  const focused = /** @type {HTMLElement | null} */ (document.activeElement);
  const { refusal } = connection;
  if (refusal) openPrompt = null;
  /** @type {Resource<Session> | null} */
  const session = refusal ? null : need("session", Infinity);
  document.title = "Ardea";
  document.documentElement.dataset.theme = currentTheme();
  patch(/** @type {Element} */ (document.getElementById("app")), [
    topBar(session?.data),
    h("main", { tabindex: -1, "data-landing": true }, session
      ? loaded(session, content)
      : h("div.card.sign-in", {}, promptForm(refusal?.hadToken ? SIGN_IN.refused : SIGN_IN.missing))),
    dialogView(),
    noticeView(),
  ]);
  dropUnneeded();
  if (focused === document.activeElement) return;
  // The focused element has moved, as in a sorted table, or has gone, as a link to another page does.
  if (focused?.isConnected) focused.focus({ preventScroll: true });
  else [.../** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("[data-landing]"))].at(-1)?.focus({ preventScroll: true });
}

/** Draws once, after whatever else is changing now. */
function redraw() {
  if (!isDrawDue) queueMicrotask(draw);
  isDrawDue = true;
}

takeTokenFromAddress();
addEventListener("hashchange", ({ oldURL }) => {
  const old = new URLSearchParams(new URL(oldURL).hash.slice(1));
  if (["topology", "page"].some((key) => (old.get(key) ?? undefined) !== route()[key])) scrollTo(0, 0);
  chartCursor = null;
  redraw();
});
DARK_SYSTEM.addEventListener("change", redraw);
setInterval(poll, TICK_MS);
draw();
