// The page for one channel: its state and settings, its deliveries and its dead letters.

import { get, unlessMissing } from "../lib/api.js";
import { count, headerLines } from "../lib/format.js";
import { loaded, useLoad } from "../lib/load.js";
import { Card, Head, badge, channelTitle, empty, explained, facts, mono, soft, time } from "../lib/parts.js";
import { html } from "../lib/view.js";
import { channelActions, pathOf } from "./channel-actions.js";
import { destinationOf } from "./channels.js";
import { DeadList, EndedList, UnfinishedList } from "./job-lists.js";
import { Tail } from "./topics.js";

/** @import { Channel, Viewer, Visit } from "../lib/types.js" */

/** @param {Channel} channel @param {Viewer} viewer */
function details(channel, viewer) {
  const lists = {
    viewer,
    filters: { topic: channel.topic, channel: channel.channel },
    which: `of ${channelTitle(channel)}`,
  };
  const state = facts({
    State: [badge(channel.state), " ", channel.suspended ?? channel.disabled],
    Waiting: [count(channel.depth), soft(` of at most ${count(channel.capacity)}`)],
    Failed: count(channel.dead_letters),
    Dropped: channel.dropped > 0 && count(channel.dropped),
    "Last success": time(channel.last_success_date),
    "Last error": channel.last_error && [explained(channel.last_error), soft(time(channel.last_error_date))],
  });
  const settings = facts({
    Type: !viewer.isCustomer && channel.type,
    User: !viewer.isCustomer && channel.owner,
    "Goes to": mono(destinationOf(channel)),
    Headers: mono(headerLines(channel.headers).join(", ")),
    Matches: channel.match && mono(JSON.stringify(channel.match)),
    Retries: channel.retry && String(channel.retry),
    Timeout: channel.timeout,
    Rate: channel.rate,
    "Most in flight": channel.concurrency,
  });
  const deliveries = html` <${DeadList} title=${viewer.isCustomer ? "Failures" : "Dead letters"} ...${lists} />
    <${UnfinishedList} title="Waiting" ...${lists} />
    ${viewer.history && channel.webhooks && html`<${EndedList} title="Deliveries" ...${lists} />`}`;
  // A poll channel's events leave it when they are read, so we show new ones as they are published instead.
  const events = html`<${Card} title="New events of its topic"><${Tail} filter=${channel.topic} /><//>`;
  return html`<div class="pair"><${Card} title="State">${state}<//><${Card} title="Settings">${settings}<//></div>
    ${channel.type === "poll" ? events : deliveries}`;
}

/** @param {Visit} visit */
export function ChannelPage({ viewer, query: { topic = "", channel = "" } }) {
  const state = useLoad(() => get([...pathOf({ topic, channel }), "status"]).catch(unlessMissing), [topic, channel]);
  return html`
    <${Head} title=${channel} about=${mono(topic)}>${state.data && channelActions(state.data, viewer, true)}<//>
    ${loaded(state, (found) => (found ? details(found, viewer) : html`<${Card}>${empty("It has been removed, or never existed")}<//>`))}
  `;
}
