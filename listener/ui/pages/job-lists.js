// The lists of unfinished jobs, ended jobs and dead letters, which several pages show for their own filters.

import { getPage } from "../lib/api.js";
import { readable, topicOf } from "../lib/format.js";
import { loaded, useLoad } from "../lib/load.js";
import { Card, badge, empty, jobLink, mono, soft, time } from "../lib/parts.js";
import { currentRoute } from "../lib/route.js";
import { pagedTable } from "../lib/table.js";
import { html, useEffect } from "../lib/view.js";
import { bulkAction, replayOne, unfinishedActions } from "./job-actions.js";

/**
 * `which` says which jobs the filters match, for dialogs. `onError` gets the error of the search, or nothing.
 * @import { Job, JobEvent, Query, Viewer } from "../lib/types.js"
 * @import { Column } from "../lib/table.js"
 * @typedef {{ title: string, viewer: Viewer, filters: Query, which?: string, isSearch?: boolean, onError?: (error: unknown) => void }} Props
 */

/** The API's `completed` and `error` are shown as what they mean. @param {{ state: string, statusCode?: number | string }} job */
export function stateOf({ state, statusCode = 200 }) {
  if (state === "completed") return String(statusCode).startsWith("2") ? "delivered" : "rejected";
  return state === "error" ? "failed" : state;
}

/** @param {JobEvent} event @returns {Job} */
export function jobOf({ task, err, result, attempt, ...event }) {
  return {
    ...event,
    attempts: attempt,
    error: err?.error,
    statusCode: result?.statusCode,
    request: task && { ...task, url: task.target },
  };
}

/** A channel's test goes past the channel's lane, and is not kept when it fails. @param {Job} job */
const isTest = ({ channel, lane }) => Boolean(channel && lane && lane.split("/")[1] !== "channels");

/** The `which` of a list that a search has narrowed. */
export const SEARCHED = "that match this search";

/** @param {boolean | undefined} isSearch @param {string} none What to say if no search has narrowed the list. */
const nothing = (isSearch, none) => empty(isSearch ? "No job matches" : none);

/** @param {Job} job */
function answerOf({ error, last_error: lastError, statusCode, location }) {
  const text = readable(error ?? lastError ?? String(statusCode ?? ""));
  return mono(location ? `${text}, with Location ${location}` : text);
}

/** @param {Viewer} viewer @param {Column<Job>} when @param {(job: Job) => import("../lib/view.js").Child} actions @returns {Column<Job>[]} */
function columns(viewer, when, actions) {
  const labels = (/** @type {Job} */ job) =>
    [
      isTest(job) && "test",
      job.name,
      topicOf(job.topic),
      viewer.admin && job.owner !== viewer.user && `user ${job.owner}`,
    ]
      .filter(Boolean)
      .join(" · ");
  return [
    ["Job", ({ id }) => jobLink(id)],
    ["State", (job) => badge(stateOf(job))],
    when,
    [
      "Request",
      (job) =>
        html`<div class="mono">${job.request?.method} ${job.request?.url}</div>
          ${soft(labels(job))}`,
      "text long",
    ],
    ["Attempts", ({ attempts }) => attempts ?? 0, "number"],
    ["Last answer", answerOf, "text"],
    ["Actions", actions, "actions"],
  ];
}

/** @param {string[]} path @param {string} list @param {Query} filters @param {string} parameter @param {Props["onError"]} onError */
function useListing(path, list, filters, parameter, onError) {
  const query = { ...filters, cursor: currentRoute().query[parameter] };
  const listing = useLoad(() => getPage(path, list, query), query);
  useEffect(() => void onError?.(listing.error), [listing.error?.message]);
  // A page that takes the error shows it beside its field.
  return onError && [400, 403].includes(listing.error?.status) ? { error: "Correct the search above." } : listing;
}

/** @param {Job} job */
const idOf = ({ id }) => id;

/** @param {Props} props */
export function UnfinishedList({ title, viewer, filters, which = "that match", isSearch, onError }) {
  // Other lists follow this one, so it is kept short unless it was asked for by state.
  const listing = useListing(
    ["jobs"],
    "jobs",
    { ...filters, limit: filters.state ? undefined : 10 },
    "unfinished",
    onError,
  );
  const actions = !viewer.isCustomer && [
    bulkAction("run", "Run all now", filters, which),
    bulkAction("cancel", "Cancel all", filters, which),
  ];
  const shown = columns(viewer, ["Next attempt", (job) => time(job.next_attempt)], (job) =>
    unfinishedActions(job, viewer),
  );
  return html`<${Card} title=${title} actions=${actions}>
    ${loaded(listing, (page) => pagedTable(page, idOf, nothing(isSearch, "No job is waiting or in flight"), shown, "unfinished"))}
  <//>`;
}

/** With `only`, just the jobs that have ended in that way are listed. With `replayed`, the list has a button that replays the dead letters with those filters. @param {Props & { only?: string, replayed?: Query }} props */
export function EndedList({ title, viewer, filters, only, replayed, which = "that match", isSearch, onError }) {
  const listing = useListing(
    ["history"],
    "events",
    { state: "completed,error,cancelled", ...filters, latest: true },
    "ended",
    onError,
  );
  const replay = (/** @type {Job} */ job) =>
    ["failed", "rejected"].includes(stateOf(job)) && !isTest(job) && replayOne(job.id);
  const shown = columns(viewer, ["Ended", (job) => time(job.date)], replay);
  return html`<${Card}
    title=${title}
    actions=${replayed && bulkAction("replay", "Replay all failures", replayed, which)}
  >
    ${loaded(listing, ({ items, cursor }) => pagedTable({ items: items.map(jobOf).filter((job) => !only || stateOf(job) === only), cursor }, idOf, nothing(isSearch, "No job has ended"), shown, "ended"))}
  <//>`;
}

/** @param {Props} props */
export function DeadList({ title, viewer, filters, which = "that failed", isSearch, onError }) {
  const listing = useListing(["dead"], "jobs", filters, "dead", onError);
  const actions = [
    bulkAction("replay", "Replay all", filters, which),
    !viewer.isCustomer && bulkAction("purge", "Delete all", filters, which),
  ];
  const shown = columns(viewer, ["Ended", (job) => time(job.date)], (job) => replayOne(job.id));
  return html`<${Card} title=${title} actions=${actions}>
    ${loaded(listing, (page) => pagedTable(page, idOf, nothing(isSearch, "Nothing has failed for good"), shown, "dead"))}
  <//>`;
}
