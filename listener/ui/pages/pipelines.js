// The Pipelines page, which draws how events pass from topic to topic, and marks the stage that holds them up.

import { get } from "../lib/api.js";
import { count } from "../lib/format.js";
import { loaded, useLoad } from "../lib/load.js";
import {
  Card,
  Head,
  alert,
  badge,
  channelHref,
  channelTitle,
  empty,
  explained,
  link,
  mono,
  soft,
} from "../lib/parts.js";
import { html } from "../lib/view.js";
import { troubleOf } from "./channels.js";

/**
 * @import { Channel } from "../lib/types.js"
 * @import { Child } from "../lib/view.js"
 */

const MAX_STAGES = 1000;

/** Whether a topic matches a filter, by MQTT's rules. @param {string} filter @param {string} topic */
function matches(filter, topic) {
  const [wanted, levels] = [filter.split("/"), topic.split("/")];
  const isOpen = wanted.at(-1) === "#" && Boolean(wanted.pop());
  const fits = isOpen ? levels.length >= wanted.length : levels.length === wanted.length;
  return fits && wanted.every((level, index) => level === "+" || level === levels[index]);
}

/** Why events do not get past a stage, if they do not. @param {Channel} stage */
function holdUpOf(stage) {
  if (stage.state === "paused") return "it is paused";
  return troubleOf(stage) ?? (stage.depth >= stage.capacity ? "it is full, so the stages before it wait" : undefined);
}

/** @param {Channel} stage */
function box(stage) {
  const holdUp = holdUpOf(stage);
  return html`<div class="stage ${holdUp ? "bad" : "plain"}">
    <div>
      ${link(channelHref(stage), stage.channel)} ${soft(stage.type)}
      ${holdUp ? html`<span class="badge bad">stuck</span>` : badge(stage.state)}
    </div>
    <div>${soft("takes ")}${mono(stage.topic)}</div>
    ${stage.webhooks && html`<div>${soft("calls ")}${mono(stage.webhooks.join(", "))}</div>`}
    ${stage.to && html`<div>${soft("passes on to ")}${mono(stage.to)}</div>`}
    <div class="soft">${count(stage.depth)} waiting, ${count(stage.dead_letters)} failed</div>
    ${explained(holdUp)}
  </div>`;
}

/** Each pipeline runs from top to bottom, and each stage is drawn once. @param {Channel[]} stages */
function pipelines(stages) {
  const nextOf = new Map(
    stages.map((stage) => [stage, stages.filter((other) => stage.to && matches(other.topic, stage.to))]),
  );
  const [fed, drawn] = [new Set([...nextOf.values()].flat()), new Set()];
  /** @param {Channel} stage @returns {Child} */
  const draw = (stage) => {
    if (drawn.has(stage))
      return html`<li><div class="stage again">goes on at ${link(channelHref(stage), channelTitle(stage))}</div></li>`;
    drawn.add(stage);
    const next = nextOf.get(stage) ?? [];
    return html`<li key=${channelTitle(stage)}>
      ${box(stage)}${
        next.length > 0 &&
        html`<ul>
          ${next.map(draw)}
        </ul>`
      }
    </li>`;
  };
  // A cycle has no first stage, so it starts at any of those that are left.
  return [...stages.filter((stage) => !fed.has(stage)), ...stages].map(
    (first) =>
      !drawn.has(first) &&
      html`<ul class="pipeline" key=${channelTitle(first)} tabindex="0" aria-label="From ${first.topic}">
        ${draw(first)}
      </ul>`,
  );
}

export function Pipelines() {
  const listing = useLoad(() => get(["channels"], { pipelines: true, limit: MAX_STAGES }), null);
  const draw = (/** @type {{ channels: Channel[], cursor?: string }} */ { channels, cursor }) => {
    if (!channels.length)
      return empty("There are no pipelines", "A push or forward channel can pass its events on to another topic.");
    const stuck = channels
      .filter(holdUpOf)
      .map((stage, index) => [index > 0 && ", ", link(channelHref(stage), channelTitle(stage))]);
    return [
      stuck.length > 0 && alert("bad", ["Stuck: ", stuck]),
      html`<div class="pipelines">${pipelines(channels)}</div>`,
      cursor && soft(`These are the first ${count(MAX_STAGES)} stages.`),
    ];
  };
  return html`<${Head}
      title="Pipelines"
      about="Channels that pass events on, and the channels that take them."
    /><${Card}>${loaded(listing, draw)}<//>`;
}
