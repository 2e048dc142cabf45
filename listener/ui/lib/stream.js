// Follows a topic's events. A WebSocket is tried first, because a browser has only six HTTP connections to a site for all
// its tabs. Plain HTTP serves behind a proxy that passes no WebSocket, and tells us the reason for a refusal.

import { ApiError, open, tokenBytes, urlOf } from "./api.js";
import { pause } from "./load.js";

/**
 * @typedef {{ onOpen: () => void, onEvent: (text: string) => void, onMissed?: () => void, onError: (error: unknown) => void }} Watcher
 * @typedef {ReadableStream<Uint8Array<ArrayBuffer>>} Bytes
 */

/** The listener sends a comment every 15 seconds, so a stream that is silent for this long is dead. */
const SILENCE_MS = 35_000;

/** Resolves to null if the socket does not open. @param {string[]} path @param {AbortSignal} signal @returns {Promise<Bytes | null>} */
function openSocket(path, signal) {
  const token = btoa(tokenBytes()).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  const socket = new WebSocket(urlOf(path).href.replace(/^http/, "ws"), [
    "relayer.stream",
    ...(token ? [`relayer.token.${token}`] : []),
  ]);
  socket.binaryType = "arraybuffer";
  return new Promise((resolve) => {
    const bytes = new ReadableStream({
      start(controller) {
        const end = () => {
          [socket.onmessage, socket.onclose] = [null, null];
          socket.close();
          controller.error(new ApiError(0, "The stream has ended. Connecting again…"));
          resolve(null);
        };
        socket.onopen = () => resolve(bytes);
        socket.onmessage = ({ data }) => controller.enqueue(new Uint8Array(data));
        socket.onclose = end;
        signal.addEventListener("abort", end);
      },
    });
  });
}

/** @param {string} filter @param {AbortSignal} left @param {Watcher} watcher */
async function readStream(filter, left, { onOpen, onEvent, onMissed }) {
  const [path, ended] = [["topics", filter, "stream"], new AbortController()];
  const signal = AbortSignal.any([left, ended.signal]);
  let silence = setTimeout(() => ended.abort(), SILENCE_MS);
  try {
    const bytes = (await openSocket(path, signal)) ?? (await open("GET", path, { signal })).body;
    const reader = bytes?.pipeThrough(new TextDecoderStream()).getReader();
    onOpen();
    for (
      let chunk, unread = "";
      (chunk = (await reader?.read().catch(() => null))?.value) !== undefined && !left.aborted;
    ) {
      clearTimeout(silence);
      silence = setTimeout(() => ended.abort(), SILENCE_MS);
      const blocks = (unread + chunk).split("\n\n");
      unread = blocks.pop() ?? "";
      for (const block of blocks) {
        if (block.startsWith("event: missed")) onMissed?.();
        else if (block.startsWith("data: ")) onEvent(block.slice("data: ".length).replaceAll("\ndata: ", "\n"));
      }
    }
  } finally {
    clearTimeout(silence);
    ended.abort();
  }
  throw new ApiError(0, "The stream has ended. Connecting again…");
}

/**
 * Follows the stream until `signal` aborts. It connects again after any failure, unless the filter is invalid.
 * @param {string} filter @param {AbortSignal} signal @param {Watcher} watcher
 */
export async function follow(filter, signal, watcher) {
  while (!signal.aborted) {
    const error = await readStream(filter, signal, watcher).catch((cause) => cause);
    if (signal.aborted) return;
    watcher.onError(error);
    if (error instanceof ApiError && error.status === 400) return;
    await pause(2000, signal);
  }
}

/**
 * Returns an event's `data` exactly as it was published. Parsing it would round its numbers and reorder its keys.
 * @param {string} event
 */
export function dataOf(event) {
  let [depth, start, previous] = [0, -1, ""];
  for (const { 0: token, index } of event.matchAll(/"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\]:,]/g)) {
    if (depth === 1 && start >= 0 && (token === "," || token === "}")) return event.slice(start, index).trim();
    if (depth === 1 && token === ":" && previous === '"data"') start = index + 1;
    depth += "{[".includes(token) ? 1 : "}]".includes(token) ? -1 : 0;
    previous = token;
  }
  return "";
}
