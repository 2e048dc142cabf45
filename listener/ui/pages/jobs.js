// The Jobs page, which searches all jobs and shows each once, in its present state.

import { choice, field, filterForm, plainOptions } from "../lib/form.js";
import { viewerZone } from "../lib/format.js";
import { Card, Head, alert } from "../lib/parts.js";
import { href } from "../lib/route.js";
import { html, useState } from "../lib/view.js";
import { DeadList, EndedList, SEARCHED, UnfinishedList } from "./job-lists.js";

/** @import { Query, Values, Visit } from "../lib/types.js" */

const FILTERS = ["url", "status", "since", "until", "id", "name", "traceID", "topic", "channel", "lane", "owner"];
const UNFINISHED = ["pending", "processing", "retrying"];
/** How the API finds the jobs that have ended in each way. @type {Record<string, Query>} */
const ENDED = {
  delivered: { state: "completed", status: "2xx" },
  rejected: { state: "completed", status: "3xx,4xx,5xx" },
  failed: { state: "error" },
  cancelled: { state: "cancelled" },
};

/** The filters in a page's parameters, as the API takes them. @param {Values} query @returns {Query} */
export function filtersOf(query) {
  const given = Object.fromEntries(FILTERS.filter((name) => query[name]).map((name) => [name, query[name]]));
  return { ...given, tz: (query.since || query.until) && (query.tz ?? viewerZone) };
}

/** @param {Visit} visit */
export function jobFields({ viewer, query }) {
  const input = (/** @type {string} */ label, /** @type {string} */ name, placeholder = "", wide = false) =>
    field(label, name, { value: query[name], placeholder, wide });
  return [
    input("URL contains", "url", "/orders/4711", true),
    input("Status", "status", "500 or 5xx"),
    input("Since", "since", "yesterday 22:00"),
    input("Until", "until", "now"),
    input("Id starts with", "id"),
    input("Name", "name"),
    input("Trace id", "traceID"),
    input("Topic", "topic"),
    query.channel && input("Channel", "channel"),
    input("Lane", "lane"),
    viewer.admin && input("User", "owner"),
  ];
}

/** @param {Visit} visit */
export function Jobs(visit) {
  const { viewer, query } = visit;
  const [error, setError] = useState(/** @type {unknown} */ (null));
  const [filters, state = ""] = [filtersOf(query), query.state];
  const isSearch = [state, ...Object.values(filters)].some(Boolean);
  const common = {
    viewer,
    isSearch,
    which: isSearch ? SEARCHED : "of any kind, since you have not searched",
    onError: setError,
  };
  const states = choice(
    "State",
    "state",
    { "": "Any", ...plainOptions([...UNFINISHED, ...Object.keys(ENDED)]) },
    state,
  );
  const ended = { ...ENDED[state], ...filters };
  const hasFailures = !["delivered", "cancelled"].includes(state);
  const otherZone = query.tz && query.tz !== viewerZone ? ` Since and Until are in ${query.tz}.` : "";
  const about = `Times are in your zone, ${viewerZone}.${otherZone}`;
  const noHistory =
    "This listener has no history, so of the jobs that have ended it knows only the dead letters. Start it with --mongo-url.";
  return html`
    <${Head} title="Jobs" about=${about}><a class="button" href=${href("send")}>Send a relay</a><//>
    <${Card}>${filterForm([jobFields(visit), states], error)}<//>
    ${!(state in ENDED) && html`<${UnfinishedList} title="Unfinished" filters=${{ ...filters, state }} ...${common} />`}
    ${
      !UNFINISHED.includes(state) &&
      (viewer.history
        ? html`<${EndedList}
            title="Ended"
            only=${state}
            filters=${ended}
            replayed=${hasFailures && ended}
            ...${common}
          />`
        : [alert("plain", noHistory), hasFailures && html`<${DeadList} title="Ended" filters=${ended} ...${common} />`])
    }
  `;
}
