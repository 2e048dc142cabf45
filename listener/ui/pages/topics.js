// The Topics page: a live tail of events, and a form for publishing.

import { call, messageOf } from "../lib/api.js";
import { Form, choice, field, row } from "../lib/form.js";
import { count } from "../lib/format.js";
import { Card, Head, alert, mono, soft, time } from "../lib/parts.js";
import { href } from "../lib/route.js";
import { dataOf, follow } from "../lib/stream.js";
import { html, useEffect, useState } from "../lib/view.js";

/**
 * @import { TopicEvent, Values, Visit } from "../lib/types.js"
 * @import { Child } from "../lib/view.js"
 */

const [MAX_TAILED, SHORT_DATA_LEN, DRAW_INTERVAL_MS] = [100, 500, 200];

/** @param {{ text: string }} props */
function Line({ text }) {
  const [[isOpen, setOpen], data] = [useState(false), dataOf(text)];
  const { created, topic, type } = /** @type {TopicEvent} */ (JSON.parse(text));
  const isCut = !isOpen && data.length > SHORT_DATA_LEN;
  return html`<div>
    ${soft(time(created))} <b>${topic}</b> ${soft(type)}
    <div class="mono exact">${isCut ? `${data.slice(0, SHORT_DATA_LEN)}…` : data}</div>
    ${isCut && html`<button onClick=${() => setOpen(true)}>Show all ${count(data.length)} characters</button>`}
  </div>`;
}

/** @param {{ filter: string, isStopped?: boolean }} props */
export function Tail({ filter, isStopped }) {
  const [lines, setLines] = useState(/** @type {Child[]} */ ([]));
  const [status, setStatus] = useState(/** @type {Child} */ (null));
  useEffect(() => {
    if (isStopped) return setStatus(soft("Stopped."));
    const left = new AbortController();
    let [waiting, hasGap] = [/** @type {Child[]} */ ([]), lines.length > 0];
    const add = (/** @type {Child} */ line) => (waiting = [line, ...waiting].slice(0, MAX_TAILED));
    const markGap = (/** @type {string} */ text) => add(html`<div key=${{}} class="gap">${text}</div>`);
    // We draw new events a few times a second, however fast they arrive.
    const drawing = setInterval(() => {
      const fresh = waiting.splice(0);
      if (fresh.length) setLines((old) => [...fresh, ...old].slice(0, MAX_TAILED));
    }, DRAW_INTERVAL_MS);
    follow(filter, left.signal, {
      onOpen: () => {
        if (hasGap) markGap("The stream was interrupted here. Events of that time are missing.");
        hasGap = true;
        setStatus(soft(`Following ${filter}. Events show as they are published.`));
      },
      onEvent: (text) => add(html`<${Line} key=${{}} text=${text} />`),
      onMissed: () => markGap("Some events were missed here."),
      onError: (error) => setStatus(alert("bad", messageOf(error))),
    });
    return () => {
      left.abort();
      clearInterval(drawing);
    };
  }, [isStopped]);
  return html`<div role="status">${status}</div>
    <div class="tail" tabindex="0" role="group" aria-label="Events, newest first">${lines}</div>`;
}

/** JSON is passed on as it was typed, so that no number is rounded. @param {Values} values */
function dataFrom({ format, data }) {
  if (format === "text") return JSON.stringify(data);
  try {
    JSON.parse(data);
    return data;
  } catch (error) {
    throw new Error(`the data is not JSON (${messageOf(error)}). Mend it, or send it as text.`, { cause: error });
  }
}

function Publish() {
  const [outcome, setOutcome] = useState(/** @type {Child} */ (null));
  const publish = async (/** @type {Values} */ values) => {
    setOutcome(null);
    const body = `{"topic":${JSON.stringify(values.topic)},"event":{"type":${JSON.stringify(values.type)},"data":${dataFrom(values)}}}`;
    setOutcome(alert("good", [`Published on ${values.topic} as `, mono((await call("POST", ["pub"], { body })).id)]));
  };
  return html`<${Form} submit=${publish} draft="publish">
    ${row(field("Topic", "topic", { required: true, placeholder: "sensors/hall/door" }), field("Type", "type"), choice("Send as", "format", { json: "JSON", text: "Text" }))}
    ${field("Data", "data", { rows: 4, placeholder: '{"open": true}' })}
    <div class="row"><button class="primary">Publish</button></div>
    <div class="stack" role="status">${outcome}</div>
  <//>`;
}

/** @param {Visit} visit */
export function Topics({ query: { filter = "#" } }) {
  const [isStopped, setStopped] = useState(false);
  const start = (/** @type {Values} */ values) => {
    location.hash = href("topics", { filter: values.filter.trim() });
    setStopped(false);
  };
  return html`
    <${Head} title="Topics" about="Watch events as they are published, or publish one." />
    <div class="pair">
      <${Card} title="Live tail" key=${filter}>
        <${Form} submit=${start}>
          ${row(field("Topic or filter", "filter", { value: filter }), html`<button>Follow</button><button type="button" onClick=${() => setStopped(true)}>Stop</button>`)}
        <//>
        <${Tail} filter=${filter} isStopped=${isStopped} />
      <//>
      <${Card} title="Publish" key="publish"><${Publish} /><//>
    </div>
  `;
}
