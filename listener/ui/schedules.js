// The Schedules page, which lists schedules and deletes them.

import { call, get } from "./api.js";
import { action, ask, badge, card, empty, h, head, jobLink, mono, pager, soft, table } from "./dom.js";
import { time } from "./format.js";
import { live } from "./live.js";

/**
 * @typedef {{ id: string, cron: string, timezone: string, next?: string, last_job?: string, owner: string,
 *   suspended?: string, paused: boolean, name?: string, request: { method: string, url: string } }} Schedule
 */

/** @param {Schedule} schedule */
function remove({ id, cron, request }) {
  const question = h("p", {}, `It sends to ${request.url} at ${cron}. Jobs that it has made go on.`);
  const work = async () =>
    (await ask("Delete this schedule?", question, "Delete", () => call("DELETE", ["schedules", id])))
      ? "Deleted."
      : undefined;
  return action("Delete", work, { kind: "danger", about: id });
}

/** @param {Schedule[]} all */
function schedulesTable(all) {
  if (!all.length)
    return empty(
      "There are no schedules",
      "A relay with ",
      h("code", {}, "X-Relayer-Cron: 0 9 * * MON-FRI"),
      " makes one.",
    );
  return table(all, [
    ["Name", ({ name }) => name],
    ["When", ({ cron, timezone }) => [mono(cron), " ", soft(timezone)]],
    ["Request", ({ request }) => mono(`${request.method} ${request.url}`), "text"],
    ["User", ({ owner }) => owner],
    [
      "Next",
      ({ next, suspended, paused }) =>
        suspended ? [badge("suspended"), " ", suspended] : paused ? badge("paused") : (time(next) ?? soft("never")),
    ],
    ["Last job", (schedule) => (schedule.last_job ? jobLink(schedule.last_job) : soft("none yet"))],
    ["Actions", remove, "actions"],
  ]);
}

/** @param {import("./api.js").Visit} visit */
export function schedules({ signal, query }) {
  const load = () => get(["schedules"], { cursor: query.get("cursor") });
  return [
    head("Schedules", "Requests that repeat."),
    card(
      "",
      live(signal, load, (page) => [schedulesTable(page.schedules), pager("schedules", query, page.cursor)]),
    ),
  ];
}
