// What the dashboard and the customers' page have in common: knowing who is there, and whether the listener answers.

import { ApiError, call, messageOf } from "./api.js";
import { pause, reloadAll } from "./load.js";
import { Card, empty, link, time } from "./parts.js";
import { href, useRoute } from "./route.js";
import { html, useEffect, useRef, useState } from "./view.js";

/**
 * @import { Page, Visit } from "./types.js"
 * @typedef {{ viewer?: Visit["viewer"], answeredAt?: string, outage?: unknown, refusal?: ApiError }} Session
 */

/** A listener that hangs is noticed within the sum of these. */
const [STATUS_INTERVAL_MS, STATUS_TIMEOUT_MS] = [1500, 3000];

export function useSession() {
  const [session, setSession] = useState(/** @type {Session} */ ({}));
  useEffect(() => {
    const never = new AbortController().signal;
    addEventListener("unauthorized", (event) => {
      setSession((old) => ({ ...old, outage: undefined, refusal: /** @type {CustomEvent} */ (event).detail }));
    });
    const watch = async () => {
      for (let isFirst = true, hasFailed = false; ; isFirst = false) {
        try {
          if (isFirst || !document.hidden) {
            const viewer = await call("GET", ["status"], { timeoutMs: STATUS_TIMEOUT_MS });
            setSession({ viewer, answeredAt: new Date().toISOString() });
            if (hasFailed) reloadAll();
            hasFailed = false;
          }
        } catch (error) {
          hasFailed = true;
          if (!(error instanceof ApiError && [401, 429].includes(error.status)))
            setSession((old) => ({ ...old, outage: error }));
        }
        await pause(STATUS_INTERVAL_MS, never);
      }
    };
    watch();
  }, []);
  return session;
}

/** Stays at the top of the window while the data is old. @param {Session} session */
export function outageBanner({ outage, answeredAt }) {
  const age = answeredAt ? html`What you see is from ${time(answeredAt)}.` : "Trying again…";
  return Boolean(outage) && html`<div class="alert bad outage" role="alert"><b>${messageOf(outage)}</b> ${age}</div>`;
}

/** Shows the page that the URL names. @param {{ pages: Page[], viewer: Visit["viewer"], site: string }} props */
export function Content({ pages, viewer, site }) {
  const { name, query } = useRoute();
  const page = pages.find((known) => known.name === name);
  const [main, isFirst] = [useRef(/** @type {HTMLElement | null} */ (null)), useRef(true)];
  useEffect(() => {
    document.title = `${page?.title ?? "Not found"} · ${site}`;
    if (!isFirst.current) main.current?.focus({ preventScroll: true });
    isFirst.current = false;
    scrollTo(0, 0);
  }, [name]);
  return html`<main tabindex="-1" ref=${main}>
    ${
      page
        ? html`<${page.view} key="${viewer.user} ${name}" viewer=${viewer} query=${query} />`
        : html`<${Card}>${empty("There is no such page", link(href(""), "Go to the start"))}<//>`
    }
  </main>`;
}
