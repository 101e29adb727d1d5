// Credentials, requests and polling. A view says what it needs as it is drawn, and that is polled until no view does.
"use strict";

/**
 * @template T
 * @typedef {object} Resource
 * @property {T} [data] The last answer, which outlasts an error
 * @property {ApiError} [error]
 * @property {number} period Milliseconds between requests
 * @property {number} due When to ask again; never while a request is open
 * @property {Promise<unknown>} [asking] The latest request, whose answer alone counts
 * @property {boolean} isNeeded
 */

const POLL_MS = 2000;
const TICK_MS = 250;
const TIMEOUT_MS = 15_000;

// YARN's proxy also serves the page at an address with no final slash, and serves many topologies from one origin.
const BASE = new URL(location.origin + location.pathname.replace(/\/?$/, "/"));
const TOKEN_KEY = `ardea-token ${BASE.pathname}`;

/** @type {Map<string, Resource<any>>} */
const resources = new Map();

const connection = {
  isFrozen: false,
  /** @type {{hadToken: boolean} | null} Set once the server has answered 401 */
  refusal: null,
};

class ApiError extends Error {
  /** @param {number} status 0 if there was no answer @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

function takeTokenFromAddress() {
  const address = new URL(location.href);
  const token = address.searchParams.get("token");
  if (token === null) return;
  sessionStorage.setItem(TOKEN_KEY, token);
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}

/** @param {string} path @param {{body?: object, token?: string | null}} options With a body, it is a POST */
async function request(path, { body, token = sessionStorage.getItem(TOKEN_KEY) } = {}) {
  const response = await fetch(new URL(`api/v1/${path}`, BASE), {
    cache: "no-store",
    headers: { ...(token && { Authorization: `Bearer ${token}` }), ...(body && { "Content-Type": "application/json" }) },
    ...(body ? { method: "POST", body: JSON.stringify(body) } : { signal: AbortSignal.timeout(TIMEOUT_MS) }),
  }).catch(() => {
    throw new ApiError(0, "The server doesn't answer");
  });
  // A proxy's own errors are HTML.
  const answer = await response.json().catch(() => undefined);
  if (response.ok && answer !== undefined) return answer;
  if (response.status === 401 && token === sessionStorage.getItem(TOKEN_KEY)) {
    connection.refusal ??= { hadToken: Boolean(token) };
    sessionStorage.removeItem(TOKEN_KEY);
  }
  throw new ApiError(response.status, answer?.error ?? `An answer with status ${response.status} wasn't Ardea's`);
}

/** Tries a token first, so that a mistyped one doesn't replace one that works. @param {string} token */
async function signIn(token) {
  await request("session", { token });
  sessionStorage.setItem(TOKEN_KEY, token);
  connection.refusal = null;
  refresh("");
}

/** @param {string} path @param {Resource<unknown>} resource */
async function load(path, resource) {
  const started = performance.now();
  const asking = request(path).then((data) => ({ data, error: undefined }), (error) => ({ error }));
  Object.assign(resource, { asking, due: Infinity });
  const outcome = await asking;
  if (resource.asking !== asking) return;
  Object.assign(resource, outcome, { due: started + (outcome.error ? POLL_MS : resource.period) });
  redraw();
}

/** @param {string} path @returns {Resource<any>} */
function need(path, period = POLL_MS) {
  let resource = resources.get(path);
  if (!resource) {
    resource = { period, due: 0, isNeeded: true };
    resources.set(path, resource);
    load(path, resource);
  }
  resource.isNeeded = true;
  return resource;
}

/** @param {{name: string, cluster?: string}} topology @param {string} [part] @param {Query} [query] */
const pathOf = ({ name, cluster }, part, query) =>
  `topologies/${encodeURIComponent(name)}${part ? `/${part}` : ""}?${encodeQuery({ cluster, ...query })}`;

/**
 * @template {keyof Parts} P
 * @param {Topology} topology @param {P} part @param {Query} [query] @param {number} [period]
 * @returns {Resource<Parts[P]>}
 */
const needPart = (topology, part, query, period) => need(pathOf(topology, part, query), period);

/** Forgets whatever no view has needed since the last call. */
function dropUnneeded() {
  for (const [path, resource] of resources) {
    if (!resource.isNeeded) resources.delete(path);
    resource.isNeeded = false;
  }
}

/** @param {string} prefix Of the paths to ask for again now */
function refresh(prefix) {
  for (const [path, resource] of resources) if (path.startsWith(prefix)) load(path, resource);
}

function poll() {
  if (document.hidden || connection.isFrozen) return;
  for (const [path, resource] of resources) if (resource.due <= performance.now()) load(path, resource);
}
