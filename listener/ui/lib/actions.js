// Buttons that change something, the dialogs that they open, and the notices of what they did.

import { messageOf } from "./api.js";
import { Form, REPEAT_MS } from "./form.js";
import { reloadAll } from "./load.js";
import { stored } from "./storage.js";
import { html, render, useRef, useState } from "./view.js";

/**
 * @import { Child } from "./view.js"
 * @import { Values } from "./types.js"
 * @import { Submit } from "./form.js"
 * @typedef {(report: (progress: string) => void) => Promise<string | undefined | false>} Work
 */

const [NOTICE_MS, MAX_NOTICES] = [8000, 4];

/** The verbs of the actions that cannot be undone, whose buttons are red. */
const DESTRUCTIVE = /^(Cancel|Delete|Remove|Revoke)\b/;

const noticeArea = Object.assign(document.createElement("div"), { id: "notices", role: "status" });
document.body.append(noticeArea);
/** @type {{ text: string, source: string, isError: boolean }[]} */
let notices = [];

/**
 * A notice replaces the one before it, but an error stays until it is dismissed or its action runs again.
 * @param {string} text @param {string} source The action that it is about.
 */
function notify(text, source, isError = false) {
  const show = (/** @type {typeof notices} */ all) => {
    notices = all.slice(-MAX_NOTICES);
    const drawn = notices.map(
      (each) =>
        html`<div key=${each} class="alert ${each.isError ? "bad" : "good"}">
          <span>${each.text}</span>${each.isError && html`<button onClick=${() => remove(each)}>Dismiss</button>`}
        </div>`,
    );
    render(drawn, noticeArea);
  };
  const remove = (/** @type {object} */ notice) => show(notices.filter((other) => other !== notice));
  const notice = { text, source, isError };
  show([...notices.filter((other) => other.isError && other.source !== source), notice]);
  if (!isError) setTimeout(() => remove(notice), NOTICE_MS);
}

/** @param {{ label: string, subject?: string, kind?: string, work: Work }} props */
function Action({ label, subject, kind, work }) {
  const isBusy = useRef(false);
  const [progress, setProgress] = useState(/** @type {string | null} */ (null));
  const name = subject ? `${label}: ${subject}` : label;
  const onClick = async () => {
    if (isBusy.current) return;
    isBusy.current = true;
    setProgress("");
    try {
      const outcome = await work(setProgress);
      if (outcome) notify(outcome, name);
    } catch (error) {
      notify(`${name}: ${messageOf(error)}`, name, true);
    }
    reloadAll();
    setTimeout(() => {
      isBusy.current = false;
      setProgress(null);
    }, REPEAT_MS);
  };
  return html`<button
    type="button"
    class=${kind}
    aria-label=${name}
    aria-disabled=${progress !== null}
    onClick=${onClick}
  >
    ${progress || label}
  </button>`;
}

/**
 * A button that changes something. What `work` returns or throws is shown as a notice.
 * @param {string} label @param {string} subject What it acts on, which tells it apart from buttons with the same label.
 * @param {Work} work @param {string} [kind]
 */
export function action(label, subject, work, kind) {
  return html`<${Action} label=${label} subject=${subject} work=${work} kind=${kind} />`;
}

/** Resolves to the dialog's return value. @param {string} title @param {(dialog: HTMLDialogElement) => Child} draw */
function showDialog(title, draw) {
  const dialog = Object.assign(document.createElement("dialog"), { className: "card", ariaLabel: title });
  const close = () => dialog.close();
  document.body.append(dialog);
  render(
    html`<h2>${title}</h2>
      ${draw(dialog)}`,
    dialog,
  );
  dialog.showModal();
  addEventListener("hashchange", close);
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      removeEventListener("hashchange", close);
      render(null, dialog);
      dialog.remove();
      resolve(dialog.returnValue);
    }),
  );
}

/**
 * Asks before an action, or for its settings. Resolves to true if the person confirmed and `submit` succeeded.
 * @param {string} title @param {Child} content @param {string} verb
 * @param {Submit} [submit] @param {string} [draft] The name under which unsent values are kept.
 */
export async function ask(title, content, verb, submit, draft) {
  /** @type {Promise<unknown> | undefined} */
  let sending;
  const draw = (/** @type {HTMLDialogElement} */ dialog) => {
    const accept = async (/** @type {Values} */ values, /** @type {Values} */ changed) => {
      await (sending = Promise.resolve(submit?.(values, changed)));
      if (draft) stored.set(draft, null);
      dialog.close("yes");
    };
    return html`<${Form} submit=${accept} draft=${draft}>
      ${content}
      <div class="row end">
        <button type="button" onClick=${() => dialog.close()}>Back</button
        ><button class=${DESTRUCTIVE.test(verb) ? "primary destructive" : "primary"}>${verb}</button>
      </div>
    <//>`;
  };
  // Closing the dialog does not call back a request that is on its way, so its outcome still counts.
  return (
    (await showDialog(title, draw)) === "yes" ||
    Boolean(
      await sending?.then(
        () => true,
        () => false,
      ),
    )
  );
}

/** Shows a value that the API gives only once. @param {string} title @param {string} advice @param {string} secret */
export async function showSecret(title, advice, secret) {
  reloadAll();
  await showDialog(
    title,
    (dialog) =>
      html`<div class="stack">
        <p>${advice}</p>
        <pre tabindex="0">${secret}</pre>
        <div class="row end">
          ${copyButton(secret)}<button class="primary" onClick=${() => dialog.close()}>Done</button>
        </div>
      </div>`,
  );
}

/** Browsers have a clipboard only for HTTPS and for localhost. @param {string} text */
export function copyButton(text) {
  return navigator.clipboard && action("Copy", "", () => navigator.clipboard.writeText(text).then(() => "Copied."));
}
