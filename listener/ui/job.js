// The page for one job: its state, timeline, request and response.

import { ApiError, call, get, unlessMissing } from "./api.js";
import { replayOne } from "./dead.js";
import { action, alert, ask, badge, card, empty, facts, h, head, jobLink, mono, soft, toneOf } from "./dom.js";
import { explained, time, topicOf } from "./format.js";
import { noHistory } from "./jobs.js";
import { live } from "./live.js";

/**
 * @typedef {{ headers?: Record<string, string | string[]>, body?: string, encoding?: string, truncated?: boolean }} Message
 * @typedef {Message & { statusCode?: number | string, callback_status?: number | string, callback_err?: string }} Answer
 * @typedef {{ id: string, state: string, date: string, topic: string, owner?: string, attempt?: number, idConsumer?: string,
 *   nextAttempt?: string, callback?: string, task?: Message & { method: string, target: string }, err?: { error: string },
 *   result?: Answer }} JobEvent
 * @typedef {{ state: string, topic: string, attempts: number, error?: string, traceID?: string }} Progress
 * @typedef {Progress & { owner: string, lane: string, next_attempt?: string, last_error?: string, callback_of?: string,
 *   cancelling?: boolean, request?: Message & { method: string, url: string } }} Held
 */

const MAX_BODY_LEN = 65_536;
/** @type {Record<string, string>} */
const STEPS = {
  pending: "Accepted",
  processing: "Attempt # began",
  retrying: "Attempt # failed",
  completed: "Attempt # was delivered",
  error: "Attempt # failed, and was the last",
  cancelled: "Cancelled",
  callback_state: "Callback, attempt #",
};

/** @param {string} line @param {Message} message */
function http(line, { headers = {}, body, encoding, truncated }) {
  const lines = Object.entries(headers).flatMap(([name, values]) =>
    [values].flat().map((value) => `${name}: ${value}`),
  );
  const notes = [encoding && `in ${encoding}`, (truncated || (body?.length ?? 0) > MAX_BODY_LEN) && "cut short"].filter(
    Boolean,
  );
  return [
    h("pre", { tabindex: 0 }, [line, ...lines].join("\n")),
    body && h("pre", { tabindex: 0 }, body.slice(0, MAX_BODY_LEN)),
    notes.length > 0 && soft(`The body is ${notes.join(", and ")}.`),
  ];
}

/** @param {JobEvent} event @param {number} index */
function step({ state, date, attempt, idConsumer, nextAttempt, callback, err, result }, index) {
  const response = result?.statusCode && [
    h("summary", {}, `Response ${result.statusCode}`),
    h("div", { class: "stack" }, http(`HTTP ${result.statusCode}`, result)),
  ];
  const isRejected = state === "completed" && !String(result?.statusCode ?? 200).startsWith("2");
  const title = isRejected ? "Attempt # was rejected" : state === "pending" && index > 0 ? "Replayed" : STEPS[state];
  return h(
    "li",
    { class: isRejected ? "warn" : toneOf(state) },
    h("p", {}, h("b", {}, title.replace("#", String(attempt))), " ", soft(time(date))),
    state === "processing" && h("p", { class: "soft" }, `on ${idConsumer}`),
    callback && h("p", { class: "mono" }, `${callback} ${result?.callback_status ?? ""}`),
    err && h("div", {}, explained(err.error)),
    nextAttempt && h("p", { class: "soft" }, "Next attempt at ", time(nextAttempt)),
    response && h("details", { "data-name": index }, response),
  );
}

/** @param {string} id */
function cancel(id) {
  const question = h("p", {}, "It gets no further attempt, and has no callback. An attempt in flight goes on.");
  const work = async () =>
    (await ask("Cancel this job?", question, "Cancel it", () => call("DELETE", ["jobs", id])))
      ? "Cancelled."
      : undefined;
  return action("Cancel job", work, { kind: "danger" });
}

/**
 * @param {string} id
 * @param {boolean} hasHistory
 * @param {[Held | null, (Progress & Answer) | null, JobEvent[] | string]} found
 */
function details(id, hasHistory, [held, result, history]) {
  const events = typeof history === "string" ? [] : history.filter(({ state }) => state in STEPS);
  const last = events.findLast(({ state }) => state !== "callback_state");
  const known =
    held ?? result ?? (last && { ...last, attempts: last.attempt, error: last.err?.error, traceID: undefined });
  const historyFault = typeof history === "string" && alert("bad", history);
  if (!known) {
    const advice =
      id.length < 32
        ? "An id has 36 characters. Lists show only its start, as a link."
        : "It may be another user's, or have been delivered with nothing kept.";
    return [historyFault, card("", empty("No job has this id", advice))];
  }
  const task = events[0]?.task;
  const request = held?.request ?? (task && { ...task, url: task.target });
  const answer = result?.statusCode ? result : last?.result;
  const about = facts({
    State: badge(known.state),
    Error: explained(known.error ?? held?.last_error),
    Attempts: known.attempts,
    "Next attempt": time(held?.next_attempt),
    Callback: result?.callback_status ?? result?.callback_err,
    "Callback of": held?.callback_of && jobLink(held.callback_of),
    Topic: topicOf(known.topic),
    User: held?.owner ?? last?.owner,
    Lane: held?.lane && mono(held.lane),
    "Trace id": known.traceID,
  });
  const remedy = held && (held.error ? replayOne(id) : !held.cancelling && cancel(id));
  const timeline = events.length
    ? h("ol", { class: "timeline" }, events.map(step))
    : empty("No steps are recorded yet");
  const exchange = [
    card("Request", request ? http(`${request.method} ${request.url}`, request) : empty("It is no longer kept")),
    card("Response", answer?.statusCode ? http(`HTTP ${answer.statusCode}`, answer) : empty("There is none to show")),
  ];
  const story = [
    card("Summary", about, remedy),
    card("Timeline", historyFault || (hasHistory ? timeline : noHistory())),
  ];
  return h("div", { class: "pair" }, h("div", { class: "stack" }, story), h("div", { class: "stack" }, exchange));
}

/** @param {import("./api.js").Visit} visit */
export function job({ signal, viewer, query }) {
  const id = query.get("id") || "none";
  // A history error becomes a message, since the rest of the page is still useful while MongoDB is unavailable.
  const history = () =>
    get(["history", id]).then(
      (page) => page.events,
      (/** @type {ApiError} */ error) => (error instanceof ApiError && error.status === 404 ? [] : error.message),
    );
  const load = () =>
    Promise.all([
      get(["jobs", id]).catch(unlessMissing),
      get(["response", id]).catch(unlessMissing),
      viewer.history ? history() : [],
    ]);
  return [head("Job", mono(id)), live(signal, load, (found) => details(id, viewer.history, found), 1500)];
}
