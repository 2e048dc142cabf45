// The Lanes page, which searches and sorts them.

import { action, ask } from "../lib/actions.js";
import { PAGE_SIZE, get } from "../lib/api.js";
import { choice, field, filterForm } from "../lib/form.js";
import { age, count, plural, readable } from "../lib/format.js";
import { loaded, useLoad } from "../lib/load.js";
import { Card, Head, empty, laneLink, mono, soft } from "../lib/parts.js";
import { href } from "../lib/route.js";
import { pagedTable } from "../lib/table.js";
import { html } from "../lib/view.js";
import { laneActions, laneBadge, limitsText } from "./lane.js";

/** @import { Lane, LaneList, Visit } from "../lib/types.js" */

const ORDERS = {
  depth: "Deepest first",
  retrying: "Most retried first",
  rejected: "Most rejected first",
  name: "By name",
};

/** An idle lane is in no listing, but its page can pause or limit it. */
async function openByName() {
  let name = "";
  const fields = field("Lane", "lane", {
    required: true,
    placeholder: "https://api.example.com, a lane's name, or user/lanes/name",
  });
  if (await ask("Open a lane", fields, "Open", async ({ lane }) => ({ name } = await get(["lanes", lane.trim()])))) {
    location.hash = href("lane", { name });
  }
  return undefined;
}

/** @param {Visit} visit */
export function Lanes({ viewer, query }) {
  const { search, owner, failing, cursor, sort = "depth" } = query;
  const listing = useLoad(() => get(["lanes"], { search, owner, failing, sort, cursor, limit: PAGE_SIZE }), query);
  const fields = [
    field("Name contains", "search", { value: search, wide: true }),
    viewer.admin && field("User", "owner", { value: owner }),
    choice("Show", "failing", { "": "All", true: "Only failing" }, failing),
    choice("Sort", "sort", ORDERS, sort),
  ];
  const limitsOf = (/** @type {Lane} */ lane) =>
    [lane, lane.owner_limits, lane.limits].map(limitsText).filter(Boolean).join("; ");
  const draw = (/** @type {LaneList} */ { lanes, totals, cursor }) => [
    html`<p class="soft">
      ${`${plural(totals.lanes, "lane")} with ${plural(totals.depth, "job")}. ${count(totals.retrying)} being retried in ${plural(totals.failing_lanes, "lane")}.`}
    </p>`,
    pagedTable(
      { items: lanes, cursor },
      ({ name }) => name,
      empty(search || owner || failing ? "No lane matches" : "Every lane is empty"),
      [
        [
          "Lane",
          (lane) =>
            html`<div>${laneLink(lane.name, lane.channel)}</div>
              ${soft(limitsOf(lane))}`,
          "text long",
        ],
        ["State", laneBadge],
        ["Depth", ({ depth }) => count(depth), "number"],
        ["Retrying", ({ retrying }) => count(retrying), "number"],
        ["Rejected", ({ rejected }) => count(rejected), "number"],
        ["Longest wait", (lane) => age(lane.oldest_age_ms), "number"],
        [
          "Last error",
          (lane) => mono(readable(lane.suspended ?? lane.last_error ?? lane.last_rejection ?? "")),
          "text",
        ],
        ["Actions", (lane) => laneActions(lane, viewer), "actions"],
      ],
    ),
  ];
  return html`
    <${Head} title="Lanes" about="A job waits in its target's lane, unless it names another."
      >${action("Open an idle lane", "", openByName)}<//
    >
    <${Card}>${filterForm(fields, listing.error)}${loaded(listing, draw)}<//>
  `;
}
