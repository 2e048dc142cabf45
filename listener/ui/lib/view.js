// The view library. Preact updates the page in place, and a string always becomes text, never markup.

import htm from "../vendor/htm.js";
import { h } from "../vendor/preact.js";

export { useEffect, useId, useLayoutEffect, useRef, useState } from "../vendor/hooks.js";
export { render } from "../vendor/preact.js";

/** @typedef {import("../vendor/preact.js").ComponentChildren} Child */

/** Unicode's bidirectional controls. We escape them, since they could make the text around them read backwards. */
const REORDERING = /[\u202a-\u202e\u2066-\u2069]/g;

/** @param {any} child @returns {Child} */
function escaped(child) {
  if (Array.isArray(child)) return child.map(escaped);
  return typeof child === "string"
    ? child.replace(REORDERING, (mark) => `\\u${mark.charCodeAt(0).toString(16)}`)
    : child;
}

/** @type {(strings: TemplateStringsArray, ...values: unknown[]) => Child} */
export const html = htm.bind((type, props, ...children) => h(type, props, ...children.map(escaped)));
