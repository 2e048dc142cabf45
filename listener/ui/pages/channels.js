// The Channels page, which lists and searches subscriptions.

import { getPage } from "../lib/api.js";
import { choice, field, filterForm, plainOptions } from "../lib/form.js";
import { count } from "../lib/format.js";
import { loaded, useLoad } from "../lib/load.js";
import { Card, Head, badge, channelHref, channelTitle, empty, link, mono, soft } from "../lib/parts.js";
import { pagedTable } from "../lib/table.js";
import { html } from "../lib/view.js";
import { addChannel, channelActions } from "./channel-actions.js";

/** @import { Channel, Viewer, Visit } from "../lib/types.js" */

const STATES = { "": "Any", ...plainOptions(["active", "failing", "paused", "disabled", "suspended"]) };

/** @param {Channel} channel */
export const destinationOf = ({ webhooks, to }) => [webhooks?.join(", "), to].filter(Boolean).join(" → ");

/** Why a channel is not delivering, if it is not. @param {Channel} channel */
export const troubleOf = ({ state, suspended, disabled, last_error: error }) =>
  suspended ?? disabled ?? (state === "failing" ? error : undefined);

/** @param {{ items: Channel[], cursor?: string }} page @param {Viewer} viewer @param {import("../lib/view.js").Child} none */
export function channelsTable(page, viewer, none) {
  const about = (/** @type {Channel} */ channel) =>
    html`<div>${link(channelHref(channel), channel.channel)} ${soft(!viewer.isCustomer && channel.type)}</div>
      ${soft(mono(channel.topic))}`;
  return pagedTable(page, channelTitle, none, [
    [viewer.isCustomer ? "Endpoint" : "Channel", about, "text"],
    [
      "State",
      (channel) =>
        html`<div>${badge(channel.state)}</div>
          ${mono(troubleOf(channel))}`,
      "text",
    ],
    ["Goes to", (channel) => mono(destinationOf(channel)), "text long"],
    ["Waiting", ({ depth }) => count(depth), "number"],
    ["Failed", (channel) => count(channel.dead_letters), "number"],
    ["Actions", (channel) => channelActions(channel, viewer), "actions"],
  ]);
}

/** @param {Visit} visit */
export function Channels({ viewer, query }) {
  const { search, owner, state, cursor } = query;
  const listing = useLoad(() => getPage(["channels"], "channels", { search, owner, state, cursor }), query);
  const fields = [
    field("Topic, name or URL contains", "search", { value: search, wide: true }),
    viewer.admin && field("User", "owner", { value: owner }),
    choice("State", "state", STATES, state),
  ];
  const none = empty(search || owner || state ? "No channel matches" : "There are no channels");
  return html`
    <${Head} title="Channels" about="Each keeps its own copy of its topic's events, until they are delivered."
      >${addChannel(viewer)}<//
    >
    <${Card}>${filterForm(fields, listing.error)}${loaded(listing, (page) => channelsTable(page, viewer, none))}<//>
  `;
}
