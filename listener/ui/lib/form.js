// Forms that send once, keep their draft, and show an error beside the field that it is about.

import { ApiError, messageOf } from "./api.js";
import { viewerZone } from "./format.js";
import { reloadAll } from "./load.js";
import { currentRoute, href } from "./route.js";
import { stored } from "./storage.js";
import { html, useId, useLayoutEffect, useRef, useState } from "./view.js";

/**
 * @import { Child } from "./view.js"
 * @import { Values } from "./types.js"
 * @typedef {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} Control
 * @typedef {(values: Values, changed: Values) => unknown} Submit
 */

/** After it has acted, a button or a form ignores input for this long. A second click that soon was not meant. */
export const REPEAT_MS = 500;

// The second click of a double click must not reach whichever button is under the pointer by then.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !(event.target instanceof Element && event.target.closest("button"))) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

/** @param {HTMLFormElement} form */
const controlsOf = (form) => /** @type {Control[]} */ ([...form.querySelectorAll("[name]")]);

/** @param {Control} control */
const isCheckbox = (control) => control instanceof HTMLInputElement && control.type === "checkbox";

/** A checkbox's value is `true`, or empty. @param {Control[]} controls @returns {Values} */
function valuesOf(controls) {
  const valueOf = (/** @type {Control} */ control) =>
    isCheckbox(control) ? String(/** @type {HTMLInputElement} */ (control).checked || "") : control.value;
  return Object.fromEntries(controls.map((control) => [control.name, valueOf(control)]));
}

/** The control whose name, or one of whose `words`, comes first in a message. @param {Control[]} controls @param {string} message */
function controlNamedIn(controls, message) {
  const placeOf = (/** @type {Control} */ { name, dataset }) =>
    message.search(new RegExp(`\\b(${dataset.words ?? name.replace(/[-_]/g, "[-_ ]")})\\b`, "i"));
  const named = controls.filter((control) => placeOf(control) >= 0);
  return named.sort((one, other) => placeOf(one) - placeOf(other) || other.name.length - one.name.length)[0];
}

/**
 * `submit` gets all values, and those that the person has changed. With `draft`, the values outlast a reload under that
 * name. `onInput` gets them at first, and after each change.
 * @param {{ submit: Submit, draft?: string, onInput?: (values: Values) => void, failure?: unknown, children: Child }} props
 */
export function Form({ submit, draft, onInput, failure, children }) {
  const element = useRef(/** @type {HTMLFormElement | null} */ (null));
  const [initial, isBusy, errorsId] = [useRef(/** @type {Values} */ ({})), useRef(false), useId()];
  const [{ errors, isSending }, setState] = useState({ errors: /** @type {string[]} */ ([]), isSending: false });
  const controls = () => (element.current ? controlsOf(element.current) : []);

  /** Returns the messages to show, and marks their fields. @param {unknown} error */
  const explain = (error) => {
    const status = error instanceof ApiError ? error.status : 400;
    if (![400, 403, 409].includes(status)) return [messageOf(error)];
    return (error instanceof ApiError ? error.messages : [messageOf(error)]).map((message) => {
      const text = message.replace(/^item 0: /, "");
      const control = controlNamedIn(controls(), text);
      control?.setAttribute("aria-invalid", "true");
      control?.setAttribute("aria-describedby", errorsId);
      return control ? `${control.dataset.label}: ${text}` : text;
    });
  };
  const clearMarks = () => controls().forEach((control) => control.removeAttribute("aria-invalid"));
  const noteInput = () => {
    if (draft) stored.set(draft, JSON.stringify(valuesOf(controls().filter(({ type }) => type !== "password"))));
    onInput?.(valuesOf(controls()));
  };

  useLayoutEffect(() => {
    initial.current = valuesOf(controls());
    const saved = JSON.parse((draft && stored.get(draft)) || "{}");
    for (const control of controls().filter(({ name }) => name in saved)) {
      Object.assign(
        control,
        isCheckbox(control) ? { checked: Boolean(saved[control.name]) } : { value: saved[control.name] },
      );
    }
    onInput?.(valuesOf(controls()));
  }, []);
  useLayoutEffect(() => {
    clearMarks();
    setState({ errors: failure ? explain(failure) : [], isSending: false });
  }, [failure && messageOf(failure)]);

  const onSubmit = async (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    if (isBusy.current) return;
    isBusy.current = true;
    const [values, errors] = [valuesOf(controls()), /** @type {string[]} */ ([])];
    clearMarks();
    setState({ errors, isSending: true });
    try {
      await submit(
        values,
        Object.fromEntries(Object.entries(values).filter(([name, value]) => value !== initial.current[name])),
      );
      await new Promise((resolve) => setTimeout(resolve, REPEAT_MS));
    } catch (error) {
      errors.push(...explain(error));
      controls()
        .find((control) => control.ariaInvalid)
        ?.focus();
    }
    isBusy.current = false;
    setState({ errors, isSending: false });
  };
  return html`<form class="stack" ref=${element} onSubmit=${onSubmit} onInput=${noteInput} aria-busy=${isSending}>
    ${children}
    ${errors.length > 0 && html`<div class="alert bad" role="alert" id=${errorsId}>${errors.map((text) => html`<p>${text}</p>`)}</div>`}
  </form>`;
}

/**
 * `words` is a regular expression for what the API's errors call the field, if that is not its name.
 * @param {string} label @param {string} name
 * @param {{ value?: string | number | null, words?: string, wide?: boolean, hidden?: boolean, rows?: number, [other: string]: unknown }} [options]
 */
export function field(label, name, { value, words, wide, hidden, ...attributes } = {}) {
  return html`<label class=${wide ? "wide" : null} hidden=${hidden} key=${name}>
    <span>${label}</span>
    <${attributes.rows ? "textarea" : "input"}
      name=${name}
      defaultValue=${String(value ?? "")}
      data-label=${label}
      aria-label=${label}
      data-words=${words}
      spellcheck=${false}
      autocomplete="off"
      ...${attributes}
    />
  </label>`;
}

/** @param {string} label @param {string} name @param {Record<string, string>} texts By value. @param {string} [chosen] */
export function choice(label, name, texts, chosen) {
  const options = Object.entries(texts).map(
    ([value, text]) => html`<option value=${value} defaultSelected=${value === chosen}>${text}</option>`,
  );
  return html`<label key=${name}
    ><span>${label}</span
    ><select name=${name} data-label=${label} aria-label=${label}>
      ${options}
    </select></label
  >`;
}

/** @param {string} label @param {string} name @param {boolean} [isChecked] */
export function checkbox(label, name, isChecked) {
  return html`<label class="check"
    ><input type="checkbox" name=${name} data-label=${label} defaultChecked=${Boolean(isChecked)} />${label}</label
  >`;
}

/** @param {Child[]} fields */
export const row = (...fields) => html`<div class="row">${fields}</div>`;

/** @param {string[]} values */
export const plainOptions = (values) => Object.fromEntries(values.map((value) => [value, value]));

/**
 * A form whose values become the page's parameters. `failure` is the error of the search, which may name a field.
 * @param {Child} fields @param {unknown} [failure]
 */
export function filterForm(fields, failure) {
  const { name, query } = currentRoute();
  const search = (/** @type {Values} */ values) => {
    const given = Object.fromEntries(Object.entries(values).map(([key, value]) => [key, value.trim()]));
    // The zone goes with the times, so that the address means the same to a colleague elsewhere.
    location.hash = href(name, { ...given, tz: (given.since || given.until) && (query.tz ?? viewerZone) });
    reloadAll();
  };
  const refusal = failure instanceof ApiError && [400, 403].includes(failure.status) ? failure : null;
  return html`<${Form} key=${location.hash} submit=${search} failure=${refusal}>
    <div class="row">
      ${fields}<button class="primary">Search</button>
      ${Object.keys(query).length > 0 && html`<a class="button" href=${href(name)}>Clear</a>`}
    </div>
  <//>`;
}
