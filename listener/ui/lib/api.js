// Calls the listener's public API.

import { stored } from "./storage.js";

/**
 * @import { Query } from "./types.js"
 * @typedef {{ query?: Query, body?: unknown, timeoutMs?: number, signal?: AbortSignal }} Options
 */

const TIMEOUT_MS = 20_000;
/** A short page is filled with up to this many calls, since a search looks at a bounded number of jobs in each. */
const CALLS_PER_PAGE = 8;
export const PAGE_SIZE = 25;
export const root = new URL("..", location.href);

export class ApiError extends Error {
  /** @param {number} status 0 if there was no answer @param {string[]} messages */
  constructor(status, ...messages) {
    super(messages.join("; "));
    this.status = status;
    this.messages = messages;
  }
}

/** @param {Query} query Blank values are left out. */
export function queryText(query) {
  const given = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/** @param {string[]} path @param {Query} [query] */
export function urlOf(path, query = {}) {
  // A browser would resolve such a segment, and so call another path.
  if (path.some((segment) => /^\.{0,2}$/.test(segment))) throw new ApiError(400, "A name is blank, or only dots.");
  return new URL(path.map(encodeURIComponent).join("/") + queryText(query), root);
}

/** The token in UTF-8 with one character for each byte, which is how `fetch` and `btoa` take bytes. */
export const tokenBytes = () => String.fromCharCode(...new TextEncoder().encode(stored.get("token") ?? ""));

/** @param {string} method */
function noAnswer(method) {
  const advice = "It may have happened all the same, so check before you try again.";
  return method === "GET" ? "The listener does not answer." : `The listener did not answer. ${advice}`;
}

/** A `body` that is a string is sent as it is. @param {string} method @param {string[]} path @param {Options} options */
export async function open(
  method,
  path,
  { query, body, timeoutMs = TIMEOUT_MS, signal = AbortSignal.timeout(timeoutMs) },
) {
  const [url, token] = [urlOf(path, query), tokenBytes()];
  const text = body === undefined || typeof body === "string" ? body : JSON.stringify(body);
  const headers = new Headers(token ? { "X-Relayer-Token": token } : {});
  const response = await fetch(url, { method, body: text, headers, signal, cache: "no-store" }).catch(() => {
    throw new ApiError(0, noAnswer(method));
  });
  if (response.ok) return response;
  const { errors } = await response.json().catch(() => ({}));
  // An error that is not the listener's own comes from a proxy, which got no answer from it.
  if (!errors && response.status >= 500) throw new ApiError(0, noAnswer(method));
  const error = new ApiError(response.status, ...(errors ?? [`The listener answered ${response.status}.`]));
  if (response.status === 503 && method !== "GET") error.message += ". It may have happened all the same.";
  if (response.status === 401 && token === tokenBytes())
    dispatchEvent(new CustomEvent("unauthorized", { detail: error }));
  throw error;
}

/** @param {string} method @param {string[]} path @param {Options} [options] @returns {Promise<any>} */
export async function call(method, path, options = {}) {
  return (await open(method, path, options)).json().catch(() => {
    throw new ApiError(0, noAnswer(method));
  });
}

/** @param {string[]} path @param {Query} [query] */
export const get = (path, query) => call("GET", path, { query });

/**
 * Reads one page of the listing that an answer has under `list`.
 * @param {string[]} path @param {string} list @param {Query} query
 * @returns {Promise<{ items: any[], cursor?: string }>}
 */
export async function getPage(path, list, { cursor: first, limit = PAGE_SIZE, ...query }) {
  let [items, cursor, calls] = [/** @type {any[]} */ ([]), first ? String(first) : undefined, 0];
  do {
    const answer = await get(path, { ...query, cursor, limit: Number(limit) - items.length });
    [items, cursor, calls] = [[...items, ...answer[list]], answer.cursor, calls + 1];
  } while (cursor && items.length < Number(limit) && calls < CALLS_PER_PAGE);
  return { items, cursor };
}

/** A `catch` callback that turns a 404 into null, and rethrows any other error. @param {unknown} error */
export function unlessMissing(error) {
  if (error instanceof ApiError && error.status === 404) return null;
  throw error;
}

/** Refuses a name that is taken, since the API would replace what has it. @param {string[]} path @param {string} field */
export async function checkIsNew(path, field) {
  if (await get(path).catch(unlessMissing)) throw new ApiError(409, `this ${field} is taken; edit the one that has it`);
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
