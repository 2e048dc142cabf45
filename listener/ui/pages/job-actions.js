// Cancelling, starting, replaying and deleting one job, or all that a search matches.

import { action, ask } from "../lib/actions.js";
import { ApiError, call, messageOf } from "../lib/api.js";
import { count, plural } from "../lib/format.js";
import { html } from "../lib/view.js";

/**
 * @import { Job, Query, Viewer } from "../lib/types.js"
 * @typedef {(progress: string) => void} Report
 */

/** A bulk action may take longer than other calls, above all since starting many jobs is a single call. */
const RUN_TIMEOUT_MS = 120_000;

/** @param {string} id */
const named = (id) => `job ${id.slice(0, 8)}`;

/** @param {string} id */
export function replayOne(id) {
  const replay = () =>
    call("POST", ["dead", id, "replay"]).catch((error) => {
      const gone =
        "it has been replayed or deleted, or Relayer did not keep it because its caller was told of the answer";
      throw error instanceof ApiError && error.status === 404 ? new Error(gone) : error;
    });
  return action("Replay", named(id), () => replay().then(() => `Replayed ${named(id)}.`));
}

/** @param {Job} job @param {Viewer} viewer */
export function unfinishedActions({ id, next_attempt: due, cancelling }, viewer) {
  const question = html`<p>It gets no further attempt, and has no callback. An attempt in flight goes on.</p>`;
  const cancel = async () =>
    (await ask(`Cancel ${named(id)}?`, question, "Cancel the job", () => call("DELETE", ["jobs", id]))) &&
    `Cancelled ${named(id)}.`;
  const run = () => call("POST", ["jobs", id, "run"]).then(() => `Started ${named(id)}.`);
  return [
    due && action("Run now", named(id), run),
    !cancelling && !viewer.isCustomer && action("Cancel", named(id), cancel, "danger"),
  ];
}

/**
 * Calls a bulk action until it has no cursor, and adds up what it did.
 * @param {string[]} path @param {Query} query @param {Report} report
 */
async function inSteps(path, query, report) {
  const sum = { done: 0, skipped: 0, hasMore: false, latest: /** @type {string | undefined} */ (undefined) };
  let cursor = "";
  do {
    const step = await call("POST", path, { query: { ...query, all: true, cursor }, timeoutMs: RUN_TIMEOUT_MS }).catch(
      (error) => {
        throw sum.done && !query.dry_run
          ? new Error(`it stopped after ${plural(sum.done, "job")}. ${messageOf(error)}`)
          : error;
      },
    );
    sum.done += (step.replayed ?? step.purged ?? step.started ?? step.cancelled) + (step.in_flight ?? 0);
    [sum.skipped, sum.latest, cursor] = [sum.skipped + (step.skipped ?? 0), step.latest ?? sum.latest, step.cursor];
    sum.hasMore = step.more;
    report(`${count(sum.done)}…`);
  } while (cursor);
  return sum;
}

const BULK = {
  cancel: {
    path: ["jobs", "cancel"],
    verb: "Cancel",
    past: "Cancelled",
    kind: "danger",
    effect:
      "They get no further attempt, and this cannot be undone. Jobs that match by the time it runs are cancelled too.",
  },
  run: {
    path: ["jobs", "run"],
    verb: "Run",
    past: "Started",
    kind: undefined,
    effect: "They no longer wait for their delay or their retry. Jobs that match by the time it runs are started too.",
  },
  replay: {
    path: ["dead", "replay"],
    verb: "Replay",
    past: "Replayed",
    kind: undefined,
    effect: "Each is sent again under its id, with all its retries.",
  },
  purge: { path: ["dead", "purge"], verb: "Delete", past: "Deleted", kind: "danger", effect: "This cannot be undone." },
};

/**
 * A button that counts the jobs that match, asks, and then acts on them.
 * @param {keyof typeof BULK} name @param {string} label @param {Query} filters
 * @param {string} which Says which jobs are meant, such as "of lane mail".
 */
export function bulkAction(name, label, filters, which) {
  const { path, verb, past, kind, effect } = BULK[name];
  const work = async (/** @type {Report} */ report) => {
    const found = await inSteps(path, { ...filters, dry_run: true }, report);
    report("");
    if (!found.done) return `There is nothing to ${verb.toLowerCase()} among the jobs ${which}.`;
    const deed = `${verb} ${plural(found.done, "job")}`;
    const question = html`<p>These are the jobs ${which}.</p>
      <p>${effect}</p>`;
    if (!(await ask(`${deed}?`, question, deed))) return false;
    // Dead letters that came while the dialog was open were not counted, so they are left alone.
    const { done, skipped, hasMore } = await inSteps(
      path,
      { ...filters, until: found.latest ?? filters.until },
      report,
    );
    const rest = skipped ? ` ${count(skipped)} cannot be, since their channel is deleted or their record corrupt.` : "";
    return `${past} ${plural(done, "job")} ${which}.${rest}${hasMore ? " That is the most at once, and further jobs may match." : ""}`;
  };
  return action(label, which, work, kind);
}
