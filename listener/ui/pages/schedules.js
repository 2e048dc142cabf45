// The Schedules page, which lists, makes and edits them.

import { action, ask } from "../lib/actions.js";
import { call, checkIsNew, get, getPage, messageOf } from "../lib/api.js";
import { choice, field, row } from "../lib/form.js";
import { headerLines, readHeaders, readable, viewerZone } from "../lib/format.js";
import { loaded, useLoad } from "../lib/load.js";
import { Card, Head, badge, empty, link, mono, soft, time } from "../lib/parts.js";
import { href } from "../lib/route.js";
import { pagedTable } from "../lib/table.js";
import { html, useEffect, useRef, useState } from "../lib/view.js";
import { METHODS } from "./send.js";

/** @import { Schedule, Values, Visit } from "../lib/types.js" */

const TYPING_PAUSE_MS = 250;

/** Shows the next runs of the pattern in the form around it. */
function Preview() {
  const element = useRef(/** @type {HTMLElement | null} */ (null));
  const [query, setQuery] = useState({ pattern: "", timezone: "" });
  useEffect(() => {
    const form = element.current?.closest("form");
    const read = () => setQuery({ pattern: form?.cron.value.trim(), timezone: form?.timezone.value.trim() });
    let timer = setTimeout(read);
    form?.addEventListener("input", () => {
      clearTimeout(timer);
      timer = setTimeout(read, TYPING_PAUSE_MS);
    });
  }, []);
  const { data, error } = useLoad(async () => query.pattern && get(["cron"], query), query, 30_000);
  const runs = data?.next?.map((/** @type {string} */ next) => html`<li>${time(next, data.timezone)}</li>`);
  return html`<div class="preview" ref=${element} role="status">
    <h3>Next runs</h3>
    ${
      runs
        ? html`<ol>
            ${runs}
          </ol>`
        : soft(error ? messageOf(error) : "They show here as you type.")
    }
  </div>`;
}

/** @param {Schedule} [schedule] */
function fields(schedule) {
  const { method = "POST", url, headers = {}, body, encoding, truncated } = schedule?.request ?? {};
  const sent = Object.fromEntries(Object.entries(headers).filter(([name]) => !name.startsWith("x-relayer-")));
  return [
    !schedule && field("Name", "name", { placeholder: "nightly-report" }),
    row(
      field("Cron pattern", "cron", { value: schedule?.cron, required: true, placeholder: "0 9 * * MON-FRI" }),
      field("Time zone", "timezone", { value: schedule?.timezone ?? viewerZone, required: true }),
    ),
    html`<${Preview} />`,
    row(
      choice("Method", "method", { ...METHODS, [method]: method }, method),
      field("URL", "url", {
        value: url,
        wide: true,
        required: true,
        placeholder: "https://example.com/report",
        words: "url|protocol|hostname",
      }),
    ),
    field("Headers, one a line", "headers", { value: headerLines(sent).join("\n"), rows: 2, words: "headers?" }),
    encoding || truncated
      ? soft("The body is binary or too long to edit here, and stays as it is.")
      : field("Body", "body", { value: body, rows: 3 }),
  ];
}

async function create() {
  let title = "";
  const submit = async (/** @type {Values} */ { name, cron, timezone, headers, ...request }) => {
    if (name.trim()) await checkIsNew(["schedules", name.trim()], "name");
    const policies = { "X-Relayer-Name": name, "X-Relayer-Cron": cron, "X-Relayer-Timezone": timezone };
    const { ids } = await call("POST", ["batch"], {
      body: [{ ...request, headers: { ...readHeaders(headers), ...policies } }],
    });
    title = name.trim() || ids[0].slice(0, 8);
  };
  return (await ask("New schedule", fields(), "Save", submit, "new-schedule")) && `Made schedule ${title}.`;
}

/** @param {Schedule} schedule */
function actions(schedule) {
  const [path, title] = [["schedules", schedule.id], `schedule ${schedule.name ?? schedule.id.slice(0, 8)}`];
  const post = (/** @type {string} */ verb, /** @type {string} */ past) => () =>
    call("POST", [...path, verb]).then(() => `${past} ${title}.`);
  const edit = async () =>
    (await ask(`Edit ${title}`, fields(await get(path)), "Save", (_, changed) =>
      call("PATCH", path, {
        body: { ...changed, headers: "headers" in changed ? readHeaders(changed.headers) : undefined },
      }),
    )) && `Saved ${title}.`;
  const question = html`<p>
    It sends ${schedule.request.method} ${schedule.request.url}. Jobs that it has already made go on.
  </p>`;
  const remove = async () =>
    (await ask(`Delete ${title}?`, question, "Delete", () => call("DELETE", path))) && `Deleted ${title}.`;
  return [
    action("Run now", title, post("run", "Ran")),
    action(
      schedule.paused ? "Resume" : "Pause",
      title,
      schedule.paused ? post("resume", "Resumed") : post("pause", "Paused"),
      "toggle",
    ),
    action("Edit", title, edit),
    action("Delete", title, remove, "danger"),
  ];
}

/** @param {Schedule} schedule */
function lastRun({ runs: [run] }) {
  if (!run) return soft("none yet");
  return html`<div>
      ${link(href("job", { id: run.id }), badge(run.outcome ?? (run.error ? "retrying" : "unfinished")))}
      ${soft(time(run.date))}
    </div>
    ${mono(readable(run.error ?? ""))}`;
}

/** @param {Visit} visit */
export function Schedules({ viewer, query }) {
  const listing = useLoad(() => getPage(["schedules"], "schedules", { cursor: query.cursor }), query);
  const about = (/** @type {Schedule} */ { id, name, owner, request }) =>
    html` <div>
        <b>${name}</b> ${soft(mono(id.slice(0, 8)))} ${viewer.admin && owner !== viewer.user && soft(`user ${owner}`)}
      </div>
      <div class="mono">${request.method} ${request.url}</div>
      ${!request.encoding && soft(mono(request.body && (request.body.length > 60 ? `${request.body.slice(0, 60)}…` : request.body)))}`;
  const next = (/** @type {Schedule} */ { paused, suspended, next, timezone }) =>
    suspended ? [badge("suspended"), " ", suspended] : paused ? badge("paused") : time(next, timezone);
  return html`
    <${Head} title="Schedules" about="Each sends a copy of its request whenever its cron pattern matches."
      >${action("New schedule", "", create, "primary")}<//
    >
    <${Card}>
      ${loaded(listing, (/** @type {{ items: Schedule[] }} */ page) =>
        pagedTable(page, ({ id }) => id, empty("There are no schedules"), [
          ["Schedule", about, "text long"],
          [
            "When",
            (schedule) =>
              html`<div>${mono(schedule.cron)} ${soft(schedule.timezone)}</div>
                ${next(schedule)}`,
            "text",
          ],
          ["Last run", lastRun, "text"],
          ["Actions", actions, "actions"],
        ]),
      )}
    <//>
  `;
}
