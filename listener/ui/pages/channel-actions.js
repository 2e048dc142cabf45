// Adding, editing, testing, pausing and removing a channel.

import { action, ask, showSecret } from "../lib/actions.js";
import { call, checkIsNew, get } from "../lib/api.js";
import { choice, field, row } from "../lib/form.js";
import { headerLines, plural, readHeaders } from "../lib/format.js";
import { channelTitle } from "../lib/parts.js";
import { href } from "../lib/route.js";
import { html, useEffect, useRef, useState } from "../lib/view.js";

/** @import { Channel, ChannelKey, Values, Viewer } from "../lib/types.js" */

/** A test waits for the webhook's answer, for up to 50 seconds. */
const TEST_TIMEOUT_MS = 60_000;
const TYPES = {
  webhook: "Webhook for a customer",
  push: "Push, in order",
  poll: "Poll",
  forward: "Forward to a topic",
};
/** The settings that only some types take. @type {Record<string, string[]>} */
const TYPES_OF = {
  ...Object.fromEntries(["webhooks", "headers", "retry", "timeout"].map((name) => [name, ["push", "webhook"]])),
  to: ["push", "forward"],
  rate: ["push", "webhook", "forward"],
  concurrency: ["push", "webhook", "forward"],
};

/** @param {string} type @param {string} setting */
const takes = (type, setting) => TYPES_OF[setting]?.includes(type) ?? true;

/** @param {ChannelKey} key */
export const pathOf = ({ topic, channel }) => ["topics", topic, "channels", channel];

/** @param {string} text */
function readMatch(text) {
  const unlessRounded = (/** @type {string} */ _, /** @type {unknown} */ value) => {
    if (typeof value !== "number" || Math.abs(value) <= Number.MAX_SAFE_INTEGER) return value;
    throw new RangeError("match has a number that a browser would round, so set it through the API");
  };
  try {
    return JSON.parse(text, unlessRounded);
  } catch (error) {
    if (error instanceof RangeError) throw error;
    throw new Error('match must be JSON, as in {"type":"invoice.paid"}', { cause: error });
  }
}

/** A form's values as the API takes them. An empty one restores its default. @param {Values} values @param {string} type */
function settingsOf(values, type) {
  const read = (/** @type {string} */ name, /** @type {string} */ text) => {
    if (name === "headers") return readHeaders(text);
    if (name === "webhooks") return text.split(/\s+/);
    if (name === "retry") return /^exponential/i.test(text) ? text : text.split(",");
    return name === "match" ? readMatch(text) : text;
  };
  if (takes(type, "webhooks") && values.webhooks?.trim() === "") throw new Error("webhooks need a URL");
  const taken = Object.entries(values).filter(([name]) => takes(type, name));
  return Object.fromEntries(taken.map(([name, text]) => [name, text.trim() ? read(name, text.trim()) : null]));
}

/** @param {{ viewer: Viewer, channel?: Channel }} props */
function Fields({ viewer, channel }) {
  const [element, [type, setType]] = [
    useRef(/** @type {HTMLElement | null} */ (null)),
    useState(channel?.type ?? "webhook"),
  ];
  const noteType = () => setType(element.current?.querySelector("select")?.value ?? type);
  useEffect(noteType, []);
  /** @param {string} label @param {string} name @param {Parameters<typeof field>[2]} options */
  const setting = (label, name, options) => field(label, name, { ...options, hidden: !takes(type, name) });
  const operatorsOnly = [
    setting("Pass events on to topic", "to", { value: channel?.to, words: "invalid to|needs to" }),
    row(
      setting("Retry after", "retry", { value: channel?.retry && String(channel.retry), placeholder: "1s,1m,1h" }),
      setting("Timeout", "timeout", { value: channel?.timeout }),
      setting("Rate", "rate", { value: channel?.rate, placeholder: "10/s" }),
      setting("Most in flight", "concurrency", { value: channel?.concurrency }),
    ),
    field("Only events that match", "match", {
      value: channel?.match && JSON.stringify(channel.match),
      placeholder: '{"type":"invoice.paid"}',
    }),
  ];
  return html`<div class="stack" ref=${element} onInput=${noteType}>
    ${
      !channel && [
        row(
          field("Topic or filter", "topic", { required: true, wide: true, placeholder: "customers/acme/#" }),
          field("Name", "channel", { required: true, words: "invalid channel|name" }),
        ),
        row(choice("Type", "type", TYPES), viewer.admin && field("For user", "owner", { words: "owner|no user" })),
      ]
    }
    ${setting("URL", "webhooks", { value: channel?.webhooks?.join(" "), placeholder: "https://example.com/hooks", words: "webhooks need|invalid webhooks?|needs webhook|a webhook has" })}
    ${setting("Headers, one a line. *** keeps a value", "headers", { value: headerLines(channel?.headers).join("\n"), rows: 2, words: "headers?" })}
    ${!viewer.isCustomer && operatorsOnly}
  </div>`;
}

/** @param {string} title @param {string} secret @param {string} [more] */
const showSigningSecret = (title, secret, more = "") =>
  showSecret(
    `The secret of ${title}`,
    `The endpoint verifies each delivery with this secret. Copy it now. ${more}`,
    secret,
  );

/** @param {Viewer} viewer */
export function addChannel(viewer) {
  const work = async () => {
    /** @type {{ channel?: Channel, signing_secret?: string }} */
    let answer = {};
    const submit = async (/** @type {Values} */ values) => {
      await checkIsNew([...pathOf({ topic: values.topic.trim(), channel: values.channel.trim() }), "status"], "name");
      const given = Object.entries(settingsOf(values, values.type)).filter(([, value]) => value !== null);
      answer = await call("POST", ["channels"], { body: Object.fromEntries(given) });
    };
    await ask("New channel", html`<${Fields} viewer=${viewer} />`, "Save", submit, "new-channel");
    if (answer.channel && answer.signing_secret)
      await showSigningSecret(channelTitle(answer.channel), answer.signing_secret);
    return answer.channel && `Added ${channelTitle(answer.channel)}.`;
  };
  return action("New channel", "", work, "primary");
}

/** The buttons of a row. With `hasAll`, also the rarer ones. @param {Channel} channel @param {Viewer} viewer */
export function channelActions(channel, viewer, hasAll = false) {
  const [path, title, isStopped] = [
    pathOf(channel),
    channelTitle(channel),
    ["paused", "disabled"].includes(channel.state),
  ];
  const toggle = () =>
    call("POST", [...path, isStopped ? "resume" : "pause"]).then(() => `${isStopped ? "Resumed" : "Paused"} ${title}.`);
  const test = async () => {
    const { delivered, status, error } = await call("POST", [...path, "test"], { timeoutMs: TEST_TIMEOUT_MS });
    if (!delivered) throw new Error(error);
    return `The test of ${title} was answered with ${status}.${isStopped ? " Resume it to get its events again." : ""}`;
  };
  const edit = async () =>
    (await ask(
      `Edit ${title}`,
      html`<${Fields} viewer=${viewer} channel=${await get([...path, "status"])} />`,
      "Save",
      (_, changed) => call("PATCH", path, { body: settingsOf(changed, channel.type) }),
    )) && `Saved ${title}.`;
  const rotate = async () => {
    const overlap = "The old secret also signs for the next 24 hours.";
    if (!(await ask(`Rotate the secret of ${title}?`, html`<p>${overlap}</p>`, "Rotate"))) return false;
    await showSigningSecret(title, (await call("POST", [...path, "rotate"])).signing_secret, overlap);
    return `Rotated the secret of ${title}.`;
  };
  const remove = async () => {
    const { depth } = await get([...path, "status"]);
    const question = html`<p>It holds ${plural(depth, "event")}, which are deleted with it. This cannot be undone.</p>`;
    if (!(await ask(`Remove ${title}?`, question, "Remove", () => call("DELETE", path)))) return false;
    location.hash = href("channels");
    return `Removed ${title}, with ${plural(depth, "event")}.`;
  };
  return [
    channel.webhooks && action("Test", title, test),
    channel.type !== "poll" && action(isStopped ? "Resume" : "Pause", title, toggle, "toggle"),
    action("Edit", title, edit),
    hasAll && channel.signing_secret && action("Rotate secret", title, rotate),
    hasAll && !viewer.isCustomer && action("Remove", title, remove, "danger"),
  ];
}
