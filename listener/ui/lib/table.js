// Tables whose rows stay where they are while someone is about to act on one.

import { hrefWith, currentRoute } from "./route.js";
import { empty } from "./parts.js";
import { html, useEffect, useRef, useState } from "./view.js";

/** @import { Child } from "./view.js" */

/**
 * `kind` is `text` for a cell that wraps, `number`, or `actions`. A column that is `false` is left out.
 * @template R
 * @typedef {[title: string, cell: (row: R) => Child, kind?: string] | false} Column
 */

let isPointing = false;
/** All tables hold still together, since one that grew would move those below it. */
const isHeld = () => isPointing || Boolean(document.querySelector("tbody :focus-visible"));

/** @param {boolean} value */
function setPointing(value) {
  if (value !== isPointing) dispatchEvent(new Event("hold"));
  isPointing = value;
}
addEventListener("pointermove", ({ target }) =>
  setPointing(target instanceof Element && Boolean(target.closest("tbody"))),
);
addEventListener("pointerout", (event) => event.relatedTarget || setPointing(false));
addEventListener("hashchange", () => setPointing(false));
addEventListener("focusout", () => dispatchEvent(new Event("hold")));

/** @param {Event} event */
function ignoreButtons(event) {
  if (event.target instanceof Element && event.target.closest("button")) event.stopPropagation();
}

/**
 * @template R
 * @param {{ rows: R[], keyOf: (row: R) => string, columns: Column<R>[], none: Child }} props
 */
function Table({ rows, keyOf, columns, none }) {
  const [, redraw] = useState({});
  useEffect(() => {
    const onHold = () => redraw({});
    addEventListener("hold", onHold);
    return () => removeEventListener("hold", onHold);
  }, []);

  const current = new Map(rows.map((row) => [keyOf(row), row]));
  const shown = useRef(current);
  shown.current = isHeld() ? new Map([...shown.current].map(([key, old]) => [key, current.get(key) ?? old])) : current;
  const isBehind = String([...shown.current.keys()]) !== String([...current.keys()]);
  const used = columns.filter((column) => column !== false);
  const line = (/** @type {[string, R]} */ [key, row]) =>
    html`<tr
      key=${key}
      class=${current.has(key) ? null : "gone"}
      onClickCapture=${current.has(key) ? null : ignoreButtons}
    >
      ${used.map(([title, cell, kind]) => html`<td class=${kind} data-title=${title}>${cell(row)}</td>`)}
    </tr>`;
  const titles = used.map(
    ([title, , kind]) =>
      html`<th class=${kind} scope="col"><span class=${kind === "actions" ? "unseen" : null}>${title}</span></th>`,
  );
  return html`<div class="table">
    ${isBehind && html`<span class="corner badge plain">Rows stay in place until you leave the table</span>`}
    ${
      shown.current.size
        ? html`<table>
            <thead>
              <tr>
                ${titles}
              </tr>
            </thead>
            <tbody>
              ${[...shown.current].map(line)}
            </tbody>
          </table>`
        : none
    }
  </div>`;
}

/**
 * @template R
 * @param {R[]} rows @param {(row: R) => string} keyOf @param {Child} none What to show if there is no row.
 * @param {Column<R>[]} columns
 */
export function table(rows, keyOf, none, columns) {
  return html`<${Table} rows=${rows} keyOf=${keyOf} none=${none} columns=${columns} />`;
}

/**
 * A table of one page of a listing. The page's cursor is the URL's parameter `parameter`.
 * @template R
 * @param {{ items: R[], cursor?: string }} page @param {(row: R) => string} keyOf @param {Child} none
 * @param {Column<R>[]} columns
 */
export function pagedTable({ items, cursor }, keyOf, none, columns, parameter = "cursor") {
  const isLater = Boolean(currentRoute().query[parameter]);
  const instead = cursor
    ? empty("None so far", "The next page looks further.")
    : isLater && empty("Nothing is left on this page", "The first page may have more.");
  return [table(items, keyOf, instead || none, columns), pager(cursor, parameter)];
}

/** Links to the first page and to the next, whose cursor goes into the URL's `parameter`. @param {string | undefined} next */
export function pager(next, parameter = "cursor") {
  const isLater = Boolean(currentRoute().query[parameter]);
  if (!isLater && !next) return null;
  return html`<div class="row">
    ${isLater && html`<a class="button" href=${hrefWith({ [parameter]: null })}>First page</a>`}
    ${next && html`<a class="button" href=${hrefWith({ [parameter]: next })}>Next page</a>`}
  </div>`;
}
