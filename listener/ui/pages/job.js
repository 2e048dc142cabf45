// The page for one job: its state, timeline, request and response.

import { get, messageOf, unlessMissing } from "../lib/api.js";
import { headerLines, topicOf } from "../lib/format.js";
import { loaded, useLoad } from "../lib/load.js";
import {
  Card,
  Head,
  alert,
  badge,
  empty,
  explained,
  facts,
  jobLink,
  laneLink,
  link,
  mono,
  soft,
  time,
  toneOf,
} from "../lib/parts.js";
import { href } from "../lib/route.js";
import { html, useState } from "../lib/view.js";
import { replayOne, unfinishedActions } from "./job-actions.js";
import { jobOf, stateOf } from "./job-lists.js";

/**
 * @import { Answer, Job, JobEvent, Message, Viewer, Visit } from "../lib/types.js"
 * @typedef {[held: Job | null, result: (Job & Answer) | null, history: JobEvent[] | string]} Found
 */

const MAX_BODY_LEN = 65_536;
/** @type {Record<string, string>} */
const STEPS = {
  pending: "Accepted",
  processing: "Attempt # began",
  retrying: "Attempt # failed",
  delivered: "Attempt # was delivered",
  rejected: "Attempt # was rejected",
  failed: "Attempt # failed, and was the last",
  cancelled: "Cancelled",
  callback_state: "Callback, attempt #",
};

/** @param {string} line @param {Message} message */
function http(line, { headers, body, encoding, truncated }) {
  const notes = [encoding && `in ${encoding}`, (truncated || (body?.length ?? 0) > MAX_BODY_LEN) && "cut short"].filter(
    Boolean,
  );
  return html`<pre tabindex="0">${[line, ...headerLines(headers)].join("\n")}</pre>
    ${body && html`<pre tabindex="0">${body.slice(0, MAX_BODY_LEN)}</pre>`}
    ${notes.length > 0 && soft(`The body is ${notes.join(", and ")}.`)}`;
}

/** @param {JobEvent} event @param {number} index @param {Viewer} viewer */
function step(event, index, viewer) {
  const [{ date, attempt, idConsumer, nextAttempt, callback, err, result }, state] = [event, stateOf(jobOf(event))];
  const title = state === "pending" && index > 0 ? "Replayed" : STEPS[state].replace("#", String(attempt));
  return html`<li key=${event.seq} class=${toneOf(state)}>
    <p><b>${title}</b> ${soft(time(date))}</p>
    ${state === "processing" && !viewer.isCustomer && html`<p class="soft">on ${idConsumer}</p>`}
    ${callback && html`<p class="mono">${callback} ${result?.callback_status}</p>`}
    ${err && html`<div>${explained(err.error)}</div>`}
    ${nextAttempt && html`<p class="soft">Next attempt at ${time(nextAttempt)}</p>`}
    ${
      result?.statusCode &&
      html`<details>
        <summary>Response ${result.statusCode}</summary>
        <div class="stack">${http(`HTTP ${result.statusCode}`, result)}</div>
      </details>`
    }
  </li>`;
}

/** @param {{ id: string, viewer: Viewer }} props */
function Details({ id, viewer }) {
  const [isRevealed, setRevealed] = useState(false);
  // A history error becomes a message, since the rest of the page is still useful while MongoDB is unavailable.
  const history = () =>
    get(["history", id])
      .catch(unlessMissing)
      .then((page) => page?.events ?? [], messageOf);
  /** @returns {Promise<Found>} */
  const load = () =>
    Promise.all([
      get(["jobs", id]).catch(unlessMissing),
      get(["response", id], { masked: !isRevealed }).catch(unlessMissing),
      viewer.history ? history() : [],
    ]);
  return loaded(useLoad(load, isRevealed), ([held, result, history]) => {
    const events = typeof history === "string" ? [] : history.filter((event) => stateOf(jobOf(event)) in STEPS);
    const last = events.findLast(({ state }) => state !== "callback_state");
    const recorded = last && jobOf(last);
    const present = held ?? result ?? recorded;
    const historyFault = typeof history === "string" && alert("bad", history);
    if (!present) {
      const advice =
        id.length < 32
          ? link(href("jobs", { id }), "Search for ids that start like this")
          : "It may be another user's, or have been delivered with nothing kept.";
      return [historyFault, html`<${Card}>${empty("No job has this id", advice)}<//>`];
    }
    const job = { ...recorded, error: undefined, statusCode: undefined, ...present };
    const answer = result?.statusCode ? result : last?.result;
    const summary = facts({
      State: badge(stateOf(job)),
      Error: explained(job.error ?? job.last_error),
      Attempts: job.attempts,
      "Next attempt": time(job.next_attempt),
      Callback: result?.callback_status ?? result?.callback_err,
      "Callback of": job.callback_of && jobLink(job.callback_of),
      Name: job.name,
      Topic: topicOf(job.topic),
      Channel: job.channel,
      User: !viewer.isCustomer && job.owner,
      Lane: !viewer.isCustomer && job.lane && laneLink(job.lane),
      "Trace id": job.traceID,
    });
    const mayReveal = isRevealed || (result?.owner === viewer.user && JSON.stringify(result).includes("***"));
    const reveal =
      mayReveal &&
      html`<button onClick=${() => setRevealed(!isRevealed)}>
        ${isRevealed ? "Hide secrets" : "Reveal secrets"}
      </button>`;
    const timeline = events.length
      ? html`<ol class="timeline">
          ${events.map((event, index) => step(event, index, viewer))}
        </ol>`
      : empty(viewer.history ? "No steps are recorded yet" : "This listener has no history");
    return html`<div class="pair">
      <div class="stack">
        <${Card} title="Summary" actions=${held && (held.date ? replayOne(held.id) : unfinishedActions(held, viewer))}
          >${summary}<//
        >
        <${Card} title="Timeline">${historyFault || timeline}<//>
      </div>
      <div class="stack">
        <${Card} title="Request"
          >${job.request ? http(`${job.request.method} ${job.request.url}`, job.request) : empty("It is no longer kept")}<//
        >
        <${Card} title="Response" actions=${reveal}
          >${answer?.statusCode ? http(`HTTP ${answer.statusCode}`, answer) : empty("There is none to show")}<//
        >
      </div>
    </div>`;
  });
}

/** @param {Visit} visit */
export function JobPage({ viewer, query: { id = "none" } }) {
  return html`<${Head} title=${viewer.isCustomer ? "Delivery" : "Job"} about=${mono(id)} /><${Details}
      key=${id}
      id=${id}
      viewer=${viewer}
    />`;
}
