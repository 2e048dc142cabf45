// The Usage page: what takes the room in Redis and in the overflow.

import { PAGE_SIZE, get } from "../lib/api.js";
import { size } from "../lib/format.js";
import { loaded, useLoad } from "../lib/load.js";
import { Card, Head, empty, laneLink, link, soft, tile } from "../lib/parts.js";
import { href } from "../lib/route.js";
import { table } from "../lib/table.js";
import { html } from "../lib/view.js";

/**
 * @import { Held, Usage, Visit } from "../lib/types.js"
 * @import { Child } from "../lib/view.js"
 */

/** New work is refused once Redis is this full. */
export const INTAKE_PERCENT = 75;

/** @template {Held} R @param {string} title @param {R[]} rows @param {(row: R) => string} keyOf @param {(row: R) => Child} name */
function largest(title, rows, keyOf, name) {
  const most = Math.max(1, ...rows.map((row) => row.bytes + row.overflow_bytes));
  return html`<${Card} title="By ${title.toLowerCase()}">
    ${table(rows, keyOf, empty("Nothing is stored"), [
      [title, name, "text long"],
      [
        "Size",
        (row) =>
          html`<meter value=${row.bytes + row.overflow_bytes} max=${most} aria-label="Against the largest"></meter>`,
      ],
      ["In Redis", (row) => size(row.bytes), "number"],
      ["In MongoDB", (row) => size(row.overflow_bytes), "number"],
    ])}
  <//>`;
}

/** @param {Usage} usage */
function report({ redis, overflow, kinds, users, lanes, more }) {
  const stores =
    redis &&
    html`<div class="tiles">
      ${tile("Redis", size(redis.bytes), `of ${size(redis.limit)}. Intake stops at ${INTAKE_PERCENT}%`, { tone: 100 * redis.bytes > INTAKE_PERCENT * redis.limit && "bad" })}
      ${overflow && tile("Overflow in MongoDB", size(overflow.bytes), overflow.limit ? `of ${size(overflow.limit)}` : "not in use")}
    </div>`;
  return [
    stores,
    largest(
      "Kind",
      kinds,
      ({ kind }) => kind,
      ({ kind }) => kind.replaceAll("_", " "),
    ),
    largest(
      "User",
      users,
      ({ name }) => name,
      ({ name, max_bytes: limit }) => [
        link(href("usage", { owner: name }), name),
        typeof limit === "number" && soft(` may store ${size(limit)}`),
      ],
    ),
    largest(
      "Lane",
      lanes,
      ({ name }) => name,
      ({ name, topic, channel }) => laneLink(name, topic && channel ? { topic, channel } : null),
    ),
    more && soft("Smaller users and lanes are left out."),
  ];
}

/** @param {Visit} visit */
export function UsagePage({ query: { owner } }) {
  const usage = useLoad(() => get(["usage"], { owner, limit: PAGE_SIZE }), owner, 5000);
  const about = owner
    ? [`What user ${owner} stores. `, link(href("usage"), "Show everyone")]
    : "What takes the room, largest first.";
  return html`<${Head} title="Usage" about=${about} />${loaded(usage, report)}`;
}
