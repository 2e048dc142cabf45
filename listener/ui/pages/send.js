// The page for sending a relay, which also shows the same request as a curl command.

import { copyButton } from "../lib/actions.js";
import { call, root } from "../lib/api.js";
import { Form, choice, field, plainOptions, row } from "../lib/form.js";
import { readHeaders } from "../lib/format.js";
import { Card, Head, alert, link, mono } from "../lib/parts.js";
import { href } from "../lib/route.js";
import { stored } from "../lib/storage.js";
import { html, useState } from "../lib/view.js";

/** @import { Values } from "../lib/types.js" */

export const METHODS = plainOptions(["POST", "GET", "PUT", "PATCH", "DELETE"]);
const KEPT = { BODY: "All of it", HEADER: "Status and headers", STATUS: "Status", "": "Nothing" };

/** The form's other fields are named after their policies. @param {Values} values */
function requestOf({ method = "POST", url = "", body = "", headers = "", ...policies }) {
  const given = Object.entries(policies).filter(([, value]) => value.trim());
  const lines = [...given.map(([name, value]) => `X-Relayer-${name}: ${value}`), ...headers.split("\n")]
    .map((line) => line.trim())
    .filter(Boolean);
  // We set a content type, since curl would otherwise add its own.
  if (body && !lines.some((line) => /^content-type\s*:/i.test(line))) lines.push("Content-Type: text/plain");
  return { method, url: url.trim(), body, lines };
}

/** @param {string} word */
const quoted = (word) => `'${word.replaceAll("'", "'\\''")}'`;

/** @param {ReturnType<typeof requestOf>} request */
function curlLine({ method, url, body, lines }) {
  return [
    `curl -X ${method} ${quoted(root.href)}`,
    ...(stored.get("token") ? ['-H "X-Relayer-Token: $RELAYER_TOKEN"'] : []),
    ...[`X-Relayer-Host: ${url}`, ...lines].map((line) => `-H ${quoted(line)}`),
    ...(body ? [`--data-raw ${quoted(body)}`] : []),
  ].join(" \\\n  ");
}

export function Send() {
  const [[values, setValues], [outcome, setOutcome]] = [
    useState({}),
    useState(/** @type {import("../lib/view.js").Child} */ (null)),
  ];
  // A batch of one carries exactly these headers. A browser would add its own to a relay, and drop some of ours.
  const submit = async (/** @type {Values} */ given) => {
    setOutcome(null);
    const { lines, ...request } = requestOf(given);
    const { ids } = await call("POST", ["batch"], { body: [{ ...request, headers: readHeaders(lines.join("\n")) }] });
    const isSchedule = lines.some((line) => /^x-relayer-cron/i.test(line));
    setOutcome(
      alert("good", ["Accepted as ", link(isSchedule ? href("schedules") : href("job", { id: ids[0] }), mono(ids[0]))]),
    );
  };
  const line = curlLine(requestOf(values));
  return html`
    <${Head} title="Send a relay" about="Relayer answers with an id at once, and delivers in the background." />
    <div class="pair">
      <${Card} title="Request">
        <${Form} submit=${submit} draft="send" onInput=${setValues}>
          ${row(choice("Method", "method", METHODS), field("Target", "url", { wide: true, required: true, placeholder: "https://example.com/orders", words: "url|protocol|hostname" }))}
          ${field("Headers, one a line", "headers", { rows: 2, placeholder: "Content-Type: application/json", words: "headers?" })}
          ${field("Body", "body", { rows: 5 })}
          ${row(
            field("Retry after", "Retry", { placeholder: "1s,10s,1m" }),
            field("Retry on statuses", "Retry-On", { placeholder: "5xx,429" }),
            field("Delay", "Delay", { placeholder: "10m" }),
          )}
          ${row(choice("Keep of the response", "Persistence", KEPT), field("Topic", "Topic"), field("Callback URL", "HttpCallback", { words: "(http)?callback" }))}
          <div class="row"><button class="primary">Send</button></div>
          <div class="stack" role="status">${outcome}</div>
        <//>
      <//>
      <${Card} title="The same with curl" actions=${copyButton(line)}><pre tabindex="0">${line}</pre><//>
    </div>
  `;
}
