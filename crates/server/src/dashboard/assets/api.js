// Calls the API with the admin token, which lasts as long as the tab.

/** @import {ActivityList, Checked, Key, Overview, Refusal, Rule, Status} from "./types.js" */
/** @typedef {Record<string, string | number | undefined>} Query */

const TOKEN = "tokenweir-token";
const PATIENCE_MS = 60_000;

/** Something that the user can be told, beside a field if it names one. */
export class Problem extends Error {
  /** @param {string} message @param {{field?: string, status?: number}} [facts] */
  constructor(message, { field, status } = {}) {
    super(message);
    this.field = field;
    this.status = status;
  }
}

export const isSignedIn = () => sessionStorage.getItem(TOKEN) !== null;

/** @param {string} token */
export async function signIn(token) {
  await send(token, "GET", "overview");
  sessionStorage.setItem(TOKEN, token);
}

export function signOut() {
  sessionStorage.removeItem(TOKEN);
  dispatchEvent(new Event("signout"));
}

/** @param {string} token @param {string} method @param {string} path @param {object} [body] */
async function send(token, method, path, body) {
  const answer = await fetch(`api/v1/${path}`, {
    method,
    headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
    body: body && JSON.stringify(body),
    cache: "no-store",
    signal: AbortSignal.timeout(PATIENCE_MS),
  }).catch(() => {
    throw new Problem("The server cannot be reached.");
  });
  const { status } = answer;
  if (answer.ok) return status === 204 ? null : answer.json();
  const { error } = await answer.json().catch(() => ({}));
  const message = error?.message.replace(/ at line \d+ column \d+$/, "");
  throw new Problem(message ?? `The server answered ${status}.`, { field: error?.field, status });
}

/** @param {string} method @param {string} path @param {object} [body] */
async function call(method, path, body) {
  try {
    return await send(sessionStorage.getItem(TOKEN) ?? "", method, path, body);
  } catch (error) {
    if (error instanceof Problem && error.status === 401 && isSignedIn()) signOut();
    throw error;
  }
}

/** Adds to a path the parameters that are not empty. @param {string} path @param {Query} query */
export function withQuery(path, query) {
  const given = Object.entries(query).filter(([, value]) => value);
  const text = String(new URLSearchParams(given.map(([name, value]) => [name, String(value)])));
  return text ? `${path}?${text}` : path;
}

/** @param {string} path @param {Query} [query] */
const get = (path, query = {}) => call("GET", withQuery(path, query));

let clockOffsetMs = 0;

/** The time by the server's clock, which is the one that ends windows and rules. */
export const now = () => Date.now() + clockOffsetMs;

/** @returns {Promise<Overview>} */
export async function overview() {
  const answer = await get("overview");
  clockOffsetMs = Date.parse(answer.now) - Date.now();
  return answer;
}

/** @param {Query} query @returns {Promise<ActivityList>} */
export const activity = (query) => get("overview/rules", query);

/** @param {string} id @returns {Promise<Rule>} */
export const rule = (id) => get(`rules/${id}`);

/** @param {string} id @param {Query} query @returns {Promise<{children: Status[], total: number}>} */
export const children = (id, query) => get(`rules/${id}/children`, query);

/** @param {string} [search] @returns {Promise<Refusal[]>} */
export const refusals = async (search) => (await get("refusals", { search, limit: 200 })).refusals;

/** @param {Query} subjects @returns {Promise<Status[]>} */
export const statuses = async (subjects) => (await get("status", subjects)).statuses;

/** @param {Query} request @returns {Promise<Checked>} */
export const check = (request) => call("POST", "check", request);

/** @param {object} spec @returns {Promise<Rule>} */
export const saveRule = async (spec) => (await call("PUT", "rules", spec)).rules[0];

/** @param {string} id */
export const deleteRule = (id) => call("DELETE", `rules/${id}`);

/** @param {string} id @param {string | null} child */
export const reset = (id, child) => call("POST", `rules/${id}/reset`, { child });

/** @param {Query} query @returns {Promise<{keys: Key[], next?: string}>} */
export const keys = (query) => get("keys", query);

/** @param {object} holder @returns {Promise<Key & {key: string}>} */
export const createKey = (holder) => call("POST", "keys", holder);

/** @param {string} id */
export const revokeKey = (id) => call("DELETE", `keys/${encodeURIComponent(id)}`);
