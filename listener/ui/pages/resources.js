// The Resources page, which shows Beacon's tree and one resource's live value.

import { get, open, unlessMissing } from "../lib/api.js";
import { loaded, useLoad } from "../lib/load.js";
import { Card, Head, empty, soft, time } from "../lib/parts.js";
import { hrefWith } from "../lib/route.js";
import { dataOf, follow } from "../lib/stream.js";
import { pager } from "../lib/table.js";
import { html, useEffect, useRef, useState } from "../lib/view.js";

/**
 * @import { TopicEvent, Visit } from "../lib/types.js"
 * @import { Child } from "../lib/view.js"
 * @typedef {{ path: string, directory: boolean }} Resource
 * @typedef {{ isDirectory: boolean, entries: Map<string, Branch> }} Branch
 */

const [COLUMNS, ROWS, CELL] = [28, 14, 32];

/** @param {Resource[]} all @param {string | undefined} chosen */
function tree(all, chosen) {
  /** @type {Branch} */
  const root = { isDirectory: true, entries: new Map() };
  for (const { path, directory } of all) {
    const end = path.split("/").reduce((parent, name) => {
      const branch = parent.entries.get(name) ?? { isDirectory: true, entries: new Map() };
      parent.entries.set(name, branch);
      return branch;
    }, root);
    end.isDirectory = directory;
  }
  /** @param {Branch} parent @param {string} above @returns {Child} */
  const items = (parent, above) =>
    [...parent.entries].map(([name, branch]) => {
      const path = above + name;
      const isOpen = all.length <= 100 || chosen?.startsWith(`${path}/`);
      return html`<li key=${path}>
        ${
          branch.isDirectory
            ? html`<details open=${isOpen}>
                <summary>${name}</summary>
                <ul>
                  ${items(branch, `${path}/`)}
                </ul>
              </details>`
            : html`<a href=${hrefWith({ path })} aria-current=${path === chosen} onClick=${() => scrollTo(0, 0)}
                >${name}</a
              >`
        }
      </li>`;
    });
  return all.length
    ? html`<ul class="tree">
        ${items(root, "")}
      </ul>`
    : empty("The tree is empty", "A Beacon client's POST makes a resource.");
}

/** @param {{ bytes: string }} props Red, green and blue of each light, rows first. */
function Display({ bytes }) {
  const canvas = useRef(/** @type {HTMLCanvasElement | null} */ (null));
  useEffect(() => {
    const pen = canvas.current?.getContext("2d");
    for (let light = 0; pen && light < COLUMNS * ROWS; light += 1) {
      pen.fillStyle = `rgb(${[0, 1, 2].map((colour) => bytes.charCodeAt(3 * light + colour))})`;
      pen.fillRect((light % COLUMNS) * CELL + 3, Math.floor(light / COLUMNS) * CELL + 3, CELL - 6, CELL - 6);
    }
  }, [bytes]);
  return html`<canvas
    ref=${canvas}
    width=${COLUMNS * CELL}
    height=${ROWS * CELL}
    role="img"
    aria-label="The display"
  ></canvas>`;
}

/** @param {string} event */
function shown(event) {
  const { data, encoding, created } = /** @type {TopicEvent} */ (JSON.parse(event));
  const bytes = encoding ? atob(String(data)) : "";
  const isFrame = bytes.length === 3 * COLUMNS * ROWS;
  const kind = isFrame ? `A frame of ${COLUMNS} by ${ROWS}. ` : encoding && `${bytes.length} bytes, in base64. `;
  return [
    isFrame ? html`<${Display} bytes=${bytes} />` : html`<pre tabindex="0">${dataOf(event)}</pre>`,
    soft([kind, "Written at ", time(created), "."]),
  ];
}

/** The stream brings writes at once. It says nothing of a deletion or of a value that Redis lost, so we also keep asking. @param {{ path: string }} props */
function Value({ path }) {
  const [written, setWritten] = useState({ event: "", at: 0 });
  const read = async () => {
    const at = performance.now();
    return { at, event: (await (await open("GET", ["topics", path], {}).catch(unlessMissing))?.text()) ?? "" };
  };
  useEffect(() => {
    const left = new AbortController();
    follow(path, left.signal, {
      onOpen() {},
      onError() {},
      onEvent: (event) => setWritten({ event, at: performance.now() }),
    });
    return () => left.abort();
  }, []);
  return loaded(useLoad(read, path), (asked) => {
    const { event } = written.at > asked.at ? written : asked;
    return event ? shown(event) : empty("It has no value", "The next write shows here.");
  });
}

/** @param {Visit} visit */
export function Resources({ query: { path, cursor } }) {
  const listing = useLoad(() => get(["resources"], { cursor, limit: 1000 }), cursor, 5000);
  const draw = (/** @type {{ resources: Resource[], cursor?: string }} */ page) => [
    tree(page.resources, path),
    pager(page.cursor),
  ];
  const advice = empty(
    "Choose a resource",
    "Its value shows live, and a frame of 1,176 bytes is drawn as the display.",
  );
  return html`
    <${Head} title="Resources" about="Beacon's tree." />
    <div class="explorer">
      <${Card} title=${path}>${path ? html`<${Value} key=${path} path=${path} />` : advice}<//>
      <${Card} title="Tree">${loaded(listing, draw)}<//>
    </div>
  `;
}
