// The Dead letters page, which lists them by cause and by time.

import { get } from "../lib/api.js";
import { field, filterForm } from "../lib/form.js";
import { count, readable } from "../lib/format.js";
import { loaded, useLoad } from "../lib/load.js";
import { Card, Head, alert, empty, explained, laneLink, laneTitle, link, time } from "../lib/parts.js";
import { href, hrefWith } from "../lib/route.js";
import { table } from "../lib/table.js";
import { html, useState } from "../lib/view.js";
import { bulkAction } from "./job-actions.js";
import { DeadList, SEARCHED } from "./job-lists.js";
import { filtersOf, jobFields } from "./jobs.js";

/** @import { Cause, Visit } from "../lib/types.js" */

const FIRST_CAUSES = 10;

/** @param {Cause[]} causes */
export function causesTable(causes) {
  const none = empty("Nothing has failed for good", "A job that uses up its retries shows here, ready to replay.");
  const replay = (/** @type {Cause} */ { error, lane, channel }) =>
    bulkAction(
      "replay",
      "Replay",
      { error, lane },
      `of ${laneTitle(lane, channel)} that ended with ${readable(error)}`,
    );
  return table(causes, ({ error, lane }) => `${lane} ${error}`, none, [
    ["Cause", ({ error }) => explained(error), "text"],
    ["Lane", ({ lane, channel }) => laneLink(lane, channel), "text"],
    [
      "Jobs",
      (cause) => link(href("dead", { error: readable(cause.error), lane: cause.lane }), count(cause.count)),
      "number",
    ],
    ["Latest", ({ latest }) => time(latest)],
    ["Actions", replay, "actions"],
  ]);
}

/** @param {{ showsAll: boolean }} props */
function Causes({ showsAll }) {
  const draw = (/** @type {{ causes: Cause[], more: boolean }} */ { causes, more }) => [
    more && alert("warn", "There are too many to count them all."),
    causesTable(showsAll ? causes : causes.slice(0, FIRST_CAUSES)),
    !showsAll &&
      causes.length > FIRST_CAUSES &&
      link(hrefWith({ causes: "all" }), `Show ${count(causes.length - FIRST_CAUSES)} more`),
  ];
  return html`<${Card} title="By cause"
    >${loaded(
      useLoad(() => get(["dead", "causes"]), null),
      draw,
    )}<//
  >`;
}

/** @param {Visit} visit */
export function DeadLetters(visit) {
  const { viewer, query } = visit;
  const [error, setError] = useState(/** @type {unknown} */ (null));
  const filters = { ...filtersOf(query), error: query.error };
  const isSearch = Object.values(filters).some(Boolean);
  const which = isSearch ? SEARCHED : `that failed, of ${viewer.admin ? "any user" : "yours"}`;
  return html`
    <${Head} title="Dead letters" about="Jobs that failed for good. Mend the cause, then replay them." />
    ${!isSearch && !query.dead && html`<${Causes} showsAll=${Boolean(query.causes)} />`}
    <${Card}>${filterForm([jobFields(visit), field("Exact error", "error", { value: query.error })], error)}<//>
    <${DeadList}
      title="Newest first"
      viewer=${viewer}
      filters=${filters}
      which=${which}
      isSearch=${isSearch}
      onError=${setError}
    />
  `;
}
