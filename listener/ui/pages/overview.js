// The Overview page: totals, charts, what is failing, and the event handlers.

import { get } from "../lib/api.js";
import { chart } from "../lib/chart.js";
import { age, brief, count, latency, plural } from "../lib/format.js";
import { loaded, useLoad } from "../lib/load.js";
import { Card, Head, alert, empty, explained, laneLink, link, soft, tile, time } from "../lib/parts.js";
import { href } from "../lib/route.js";
import { table } from "../lib/table.js";
import { html } from "../lib/view.js";
import { causesTable } from "./dead.js";
import { INTAKE_PERCENT } from "./usage.js";

/**
 * @import { Cause, Lane, LaneList, Period, Totals, Visit } from "../lib/types.js"
 * @import { Child } from "../lib/view.js"
 */

const WORST = 5;

/** @param {number[]} values */
const sum = (values) => values.reduce((total, value) => total + value, 0);
/** @param {number[]} values */
const highest = (values) => Math.max(...values);

/** @param {Period[]} periods @param {string} last */
function charts(periods, last) {
  return html`<div class="charts">
    ${chart({
      title: last === "day" ? "Jobs in 15 minutes" : "Jobs a minute",
      periods,
      format: brief,
      summary: sum,
      about: "in all",
      lines: [
        ["Accepted", "accent", (period) => period.accepted],
        ["Delivered", "good", (period) => period.delivered],
        ["Failed attempts", "plain", (period) => period.failed_attempts],
        ["Rejected", "warn", (period) => period.rejected],
        ["Failed", "bad", (period) => period.failed],
      ],
    })}
    ${chart({
      title: "Latency",
      periods,
      format: latency,
      summary: highest,
      about: "at the highest",
      lines: [
        ["Mean", "accent", (period) => period.mean_ms],
        ["Slowest", "warn", (period) => period.max_ms],
      ],
    })}
    ${chart({ title: "Backlog", periods, format: brief, summary: highest, about: "at the highest", lines: [["Jobs", "accent", (period) => period.backlog]] })}
  </div>`;
}

/** @param {{ totals: Totals, retrying?: number, last: string }} props */
function Activity({ totals, retrying = 0, last }) {
  const { consumers, backlog, redis_memory_share: memory } = totals;
  const activity = useLoad(() => get(["activity"], { last }), last, 3000);
  return [
    consumers === 0 &&
      alert("bad", html`No consumer is running, so nothing is delivered. Start <code>relayer-consumer</code>.`),
    100 * memory > INTAKE_PERCENT &&
      alert("bad", ["Redis is so full that new work is refused. ", link(href("usage"), "See what takes the room.")]),
    loaded(activity, (/** @type {{ periods: Period[] }} */ { periods }) => {
      const ended = (
        /** @type {string} */ title,
        /** @type {"delivered" | "rejected" | "failed"} */ state,
        tone = "",
      ) => {
        const jobs = sum(periods.map((period) => period[state]));
        return tile(title, count(jobs), `in the last ${last}`, {
          to: href("jobs", { state, since: last === "day" ? "24h" : "1h" }),
          tone: jobs > 0 && tone,
        });
      };
      return html`<div class="tiles">
          ${ended("Failed", "failed", "bad")}${ended("Rejected", "rejected", "bad")}
          ${tile("Being retried", count(retrying), "right now", { to: href("jobs", { state: "retrying" }), tone: retrying > 0 && "warn" })}
          ${ended("Delivered", "delivered")}
          ${tile("Backlog", count(backlog), `longest wait ${age(totals.oldest_age_ms)}`, { to: href("lanes", { sort: "depth" }) })}
          ${tile("Consumers", count(consumers), "running now", { tone: consumers === 0 && "bad" })}
          ${tile("Redis memory", `${Math.round(100 * memory)}%`, `intake stops at ${INTAKE_PERCENT}%`, { to: href("usage"), tone: 100 * memory > INTAKE_PERCENT && "bad" })}
        </div>
        ${charts(periods, last)}`;
    }),
  ];
}

/** @param {number} all @param {string} noun @param {string} to */
const more = (all, noun, to) => all > WORST && link(to, `and ${plural(all - WORST, `more ${noun}`)}`);

/**
 * @param {Lane[]} lanes @param {"retrying" | "rejected"} state The jobs that are counted. @param {Child} none
 * @param {string} title @param {"last_error" | "last_rejection"} cause
 */
function lanesTable(lanes, state, none, title, cause) {
  return table(lanes, ({ name }) => name, none, [
    [title, (lane) => explained(lane[cause]), "text"],
    ["Lane", ({ name, channel }) => laneLink(name, channel), "text"],
    ["Jobs", (lane) => link(href("jobs", { lane: lane.name, state }), count(lane[state])), "number"],
    ["Latest", (lane) => time(lane[`${cause}_date`])],
  ]);
}

/** @param {LaneList} listing */
function retryingTable({ lanes, totals }) {
  return [
    lanesTable(lanes, "retrying", empty("No job is being retried"), "Last error", "last_error"),
    more(totals.failing_lanes, "lane", href("lanes", { sort: "retrying", failing: true })),
  ];
}

/** @param {LaneList} listing */
function rejectedTable({ lanes, totals }) {
  const none = empty(
    "No job was rejected in the last day",
    "A rejection is an answer that is no 2xx, and is not retried.",
  );
  const rejecting = lanes.filter(({ rejected }) => rejected > 0);
  return [
    lanesTable(rejecting, "rejected", none, "Last answer", "last_rejection"),
    more(totals.rejecting_lanes, "lane", href("lanes", { sort: "rejected" })),
  ];
}

/** @param {Totals} totals */
function handlersTable({ handlers }) {
  return table(
    handlers,
    ({ name }) => name,
    empty("No handler is registered", "With --mongo-url, one records the history."),
    [
      ["Handler", (handler) => handler.name, "text"],
      ["Run by", (handler) => plural(handler.consumers, "consumer")],
      ["Events waiting", (handler) => count(handler.backlog), "number"],
      ["Lag", (handler) => age(handler.lag_ms), "number"],
      ["Dropped", (handler) => count(handler.dropped), "number"],
    ],
  );
}

/** @param {Visit} visit */
export function Overview({ viewer, query }) {
  const last = query.last === "day" ? "day" : "hour";
  const retrying = useLoad(() => get(["lanes"], { failing: true, sort: "retrying", limit: WORST }), null);
  const rejecting = useLoad(() => get(["lanes"], { sort: "rejected", limit: WORST }), null);
  const dead = useLoad(() => get(["dead", "causes"]), null);
  const spans = ["hour", "day"].map(
    (span) => html`<a class="button" href=${href("", { last: span })} aria-current=${span === last}>Last ${span}</a>`,
  );
  return html`
    <${Head}
      title="Overview"
      about=${viewer.admin ? "All listeners and consumers, live." : "Your own jobs. Totals and charts are for admins."}
    >
      ${viewer.admin && spans}
    <//>
    ${viewer.admin && html`<${Activity} totals=${viewer} retrying=${retrying.data?.totals.retrying} last=${last} />`}
    <${Card} title="Failed for good" actions=${link(href("dead"), "All dead letters")}>
      ${loaded(dead, (/** @type {{ causes: Cause[] }} */ { causes }) => [causesTable(causes.slice(0, WORST)), more(causes.length, "cause", href("dead", { causes: "all" }))])}
    <//>
    <${Card} title="Still being retried">${loaded(retrying, retryingTable)}<//>
    <${Card} title="Rejected" actions=${soft("Counted for a day, also after a replay")}
      >${loaded(rejecting, rejectedTable)}<//
    >
    ${viewer.admin && html`<${Card} title="Event handlers">${handlersTable(viewer)}<//>`}
  `;
}
