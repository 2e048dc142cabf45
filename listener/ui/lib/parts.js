// Small parts that many pages show.

import { meaningOf, readable, timeText } from "./format.js";
import { href } from "./route.js";
import { html } from "./view.js";

/**
 * @import { Child } from "./view.js"
 * @import { ChannelKey } from "./types.js"
 */

/** @param {{ title: string, about?: Child, children?: Child }} props The children are the page's buttons. */
export const Head = ({ title, about, children }) =>
  html`<div class="head">
    <div>
      <h1>${title}</h1>
      <p class="soft">${about}</p>
    </div>
    <div class="row">${children}</div>
  </div>`;

/** @param {{ title?: string, actions?: Child, children?: Child }} props */
export const Card = ({ title, actions, children }) =>
  html`<section class="card" aria-label=${title}>
    ${
      title &&
      html`<header>
        <h2>${title}</h2>
        <div class="row">${actions}</div>
      </header>`
    }${children}
  </section>`;

/** @param {string} title @param {Child} [advice] */
export const empty = (title, advice) => html`<div class="empty"><strong>${title}</strong>${advice}</div>`;

/** @param {string} tone @param {Child} text */
export const alert = (tone, text) => html`<div class="alert ${tone}">${text}</div>`;

/** @param {Child} text */
export const mono = (text) => text && html`<span class="mono">${text}</span>`;

/** @param {Child} text */
export const soft = (text) => text && html`<span class="soft">${text}</span>`;

/** @param {string} to @param {Child} text */
export const link = (to, text) => html`<a href=${to}>${text}</a>`;

/** @param {{ value?: string | null, zone?: string }} props Without `zone`, the time is in the viewer's. */
export const Time = ({ value, zone }) =>
  value && html`<time datetime=${value} title=${value}>${timeText(value, zone)}</time>`;

/** @param {string | null | undefined} value @param {string} [zone] */
export const time = (value, zone) => value && html`<${Time} value=${value} zone=${zone} />`;

const TONES = Object.entries({
  good: ["delivered", "active"],
  accent: ["processing", "recovering", "unfinished"],
  warn: ["retrying", "throttled", "paused", "rejected", "rejecting"],
  bad: ["failed", "error", "failing", "disabled", "suspended", "circuit_open"],
});

/** @param {string} state */
export const toneOf = (state) => TONES.find(([, states]) => states.includes(state))?.[0] ?? "plain";

/** @param {string} state */
export const badge = (state) => html`<span class="badge ${toneOf(state)}">${state.replace("_", " ")}</span>`;

/** @param {string | null | undefined} error */
export function explained(error) {
  return (
    error &&
    html`<div class="mono">${readable(error)}</div>
      <div class="soft">${meaningOf(error)}</div>`
  );
}

/** @param {Record<string, Child>} named Facts with no value are left out. */
export function facts(named) {
  const known = Object.entries(named).filter(([, value]) => value || value === 0);
  return html`<dl>
    ${known.map(
      ([name, value]) =>
        html`<div key=${name}>
          <dt>${name}</dt>
          <dd>${value}</dd>
        </div>`,
    )}
  </dl>`;
}

/** @param {string} title @param {string} value @param {Child} note @param {{ to?: string, tone?: string | false }} [options] */
export function tile(title, value, note, { to, tone } = {}) {
  return html`<${to ? "a" : "div"} class="card tile ${tone || ""}" href=${to}>
    <span class="name">${title}</span><strong>${value}</strong><span>${note}</span>
  <//>`;
}

/** @param {string} id */
export const jobLink = (id) => html`<a class="mono" href=${href("job", { id })} title=${id}>${id.slice(0, 8)}</a>`;

/** @param {ChannelKey} key */
export const channelTitle = ({ topic, channel }) => `${channel} on ${topic}`;

/** @param {ChannelKey} key */
export const channelHref = ({ topic, channel }) => href("channel", { topic, channel });

/** A channel's lane has an internal id for a name, so it goes by its channel. @param {string} name @param {ChannelKey | null} [channel] */
export const laneTitle = (name, channel) => (channel ? `channel ${channelTitle(channel)}` : name);

/** @param {string} name @param {ChannelKey | null} [channel] */
export const laneLink = (name, channel) =>
  html`<a class="mono" href=${href("lane", { name })}>${laneTitle(name, channel)}</a>`;
