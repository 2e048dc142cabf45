// Keeps data from the API up to date.

import { messageOf } from "./api.js";
import { Time } from "./parts.js";
import { html, useEffect, useState } from "./view.js";

/** @import { Child } from "./view.js" */

const [WAIT_FACTOR, MAX_WAIT_MS] = [10, 30_000];

/** Makes everything on the page load again at once, after an action or an outage. */
export const reloadAll = () => dispatchEvent(new Event("changed"));

/**
 * Waits until the time is up, `reloadAll` is called, the tab is shown or hidden, or `signal` aborts.
 * @param {number} millis @param {AbortSignal} signal
 */
export function pause(millis, signal) {
  return new Promise((resolve) => {
    const done = new AbortController();
    const end = () => resolve(done.abort());
    setTimeout(end, millis);
    addEventListener("changed", end, { signal: done.signal });
    document.addEventListener("visibilitychange", end, { signal: done.signal });
    signal.addEventListener("abort", end, { signal: done.signal });
  });
}

/**
 * Calls `load` again and again. What was loaded for other `inputs` is never returned.
 * @template T
 * @param {() => Promise<T>} load @param {unknown} inputs
 * @returns {{ data?: T, loadedAt?: string, error?: any }}
 */
export function useLoad(load, inputs, everyMillis = 2000) {
  const key = JSON.stringify(inputs ?? null);
  const [state, setState] = useState(
    /** @type {{ key: string, data?: T, loadedAt?: string, error?: any }} */ ({ key }),
  );
  useEffect(() => {
    const left = new AbortController();
    let isOutdated = false;
    addEventListener("changed", () => (isOutdated = true), { signal: left.signal });
    const repeat = async () => {
      for (let isFirst = true; !left.signal.aborted; isFirst = false) {
        let waitMs = everyMillis;
        isOutdated = false;
        if (isFirst || !document.hidden) {
          const began = performance.now();
          try {
            const data = await load();
            if (!left.signal.aborted) setState({ key, data, loadedAt: new Date().toISOString() });
          } catch (error) {
            if (!left.signal.aborted) setState((old) => ({ ...(old.key === key && old), key, error }));
          }
          // A slow answer probably cost the stores more work, so we wait longer before asking again.
          waitMs = Math.max(waitMs, Math.min(WAIT_FACTOR * (performance.now() - began), MAX_WAIT_MS));
        }
        if (!isOutdated) await pause(waitMs, left.signal);
      }
    };
    repeat();
    return () => left.abort();
  }, [key]);
  return state.key === key ? state : {};
}

/**
 * Draws what `useLoad` returned. Data that could not be refreshed is marked with its age.
 * @template T
 * @param {{ data?: T, loadedAt?: string, error?: unknown }} state @param {(data: T) => Child} draw
 */
export function loaded({ data, loadedAt, error }, draw) {
  if (data === undefined) {
    return error
      ? html`<div class="alert bad" role="alert">${messageOf(error)}</div>`
      : html`<div class="empty">Loading…</div>`;
  }
  const age = html`<span class="corner badge bad" role="alert"
    >${messageOf(error)} This is from <${Time} value=${loadedAt} />.</span
  >`;
  return html`<div class="stack loaded">${error ? age : null}${draw(data)}</div>`;
}
