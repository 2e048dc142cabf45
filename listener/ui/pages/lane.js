// The page for one lane, and the controls that the list of lanes shares with it.

import { action, ask } from "../lib/actions.js";
import { call, get } from "../lib/api.js";
import { field, row } from "../lib/form.js";
import { age, count } from "../lib/format.js";
import { loaded, useLoad } from "../lib/load.js";
import {
  Card,
  Head,
  badge,
  channelHref,
  channelTitle,
  explained,
  facts,
  laneTitle,
  link,
  mono,
  soft,
  time,
} from "../lib/parts.js";
import { href } from "../lib/route.js";
import { html } from "../lib/view.js";
import { bulkAction } from "./job-actions.js";
import { DeadList, UnfinishedList } from "./job-lists.js";

/** @import { Lane, Limits, Viewer, Visit } from "../lib/types.js" */

/** The API calls a lane `active` whether or not its jobs arrive. @param {Lane} lane */
export function laneBadge({ state, last_error: error, rejected }) {
  if (error && ["active", "throttled", "retrying"].includes(state)) return badge("failing");
  return badge(rejected && ["active", "idle"].includes(state) ? "rejecting" : state);
}

/** @param {Limits & { ordered?: boolean }} limits */
export function limitsText({ rate, concurrency, ordered }) {
  return [rate, concurrency && `${concurrency} at once`, ordered && "ordered"].filter(Boolean).join(", ");
}

/** @param {Lane} lane @param {Viewer} viewer */
export function laneActions({ name, channel, paused_by: pausedBy }, viewer) {
  const title = laneTitle(name, channel);
  const toggle = () =>
    call("POST", ["lanes", name, pausedBy ? "resume" : "pause"]).then(
      () => `${pausedBy ? "Resumed" : "Paused"} ${title}.`,
    );
  const limit = async () => {
    const limits = (await get(["lanes", name]))[viewer.admin ? "limits" : "owner_limits"];
    const fields = [
      html`<p class="soft">
        An empty field means no limit. The strictest of the callers', the owner's and an admin's limits holds.
      </p>`,
      row(
        field("Rate", "rate", { value: limits.rate, placeholder: "10/s" }),
        field("Most in flight", "concurrency", { value: limits.concurrency }),
      ),
    ];
    // Only the changed fields are sent, since someone else may have set the others meanwhile.
    const isSaved = await ask(`Limits of ${title}`, fields, "Save", (_, changed) =>
      call("PATCH", ["lanes", name], {
        body: Object.fromEntries(Object.entries(changed).map(([key, value]) => [key, value.trim() || null])),
      }),
    );
    return isSaved && `Saved the limits of ${title}.`;
  };
  return [action(pausedBy ? "Resume" : "Pause", title, toggle, "toggle"), action("Limits", title, limit)];
}

/** @param {Visit} visit */
export function LanePage({ viewer, query: { name = "" } }) {
  const state = useLoad(() => get(["lanes", name]), name);
  const draw = (/** @type {Lane} */ lane) => {
    const [filters, which] = [{ lane: lane.name }, `of ${laneTitle(lane.name, lane.channel)}`];
    const summary = facts({
      State: [laneBadge(lane), " ", soft(lane.suspended ?? (lane.paused_by && `by the ${lane.paused_by}`))],
      Channel: lane.channel && link(channelHref(lane.channel), channelTitle(lane.channel)),
      Depth: count(lane.depth),
      "In flight": count(lane.in_flight),
      "Being retried": count(lane.retrying),
      "Longest wait": age(lane.oldest_age_ms),
      "Callers ask for": limitsText(lane),
      "Owner's limits": limitsText(lane.owner_limits),
      "Admin's limits": limitsText(lane.limits) || "none",
    });
    const errors = facts({
      "Last error": lane.last_error ? [explained(lane.last_error), soft(time(lane.last_error_date))] : "none",
      Rejected: lane.rejected ? link(href("jobs", { ...filters, state: "rejected" }), count(lane.rejected)) : "none",
      "Last rejection": lane.last_rejection && [explained(lane.last_rejection), soft(time(lane.last_rejection_date))],
    });
    return html`<div class="pair">
        <${Card} title="Summary" actions=${[laneActions(lane, viewer), bulkAction("cancel", "Empty", filters, which)]}
          >${summary}<//
        >
        <${Card} title="Errors" actions=${link(href("jobs", filters), "Search its jobs")}>${errors}<//>
      </div>
      <${UnfinishedList} title="Unfinished jobs" viewer=${viewer} filters=${filters} which=${which} />
      <${DeadList} title="Dead letters" viewer=${viewer} filters=${filters} which=${which} />`;
  };
  return html`<${Head}
      title="Lane"
      about=${mono(laneTitle(state.data?.name ?? name, state.data?.channel))}
    />${loaded(state, draw)}`;
}
