// What the page keeps for this tab only: the token, its user, and what was typed into forms.

/** The customers' page keeps its own values, so that opening a link does not sign an operator out. */
const PREFIX = `relayer-${document.body.className}-`;

function tabStorage() {
  try {
    return sessionStorage;
  } catch {
    // A browser may refuse storage to a page in another site's frame. The values then last until a reload.
    return null;
  }
}

/** @type {Map<string, string>} */
const values = new Map(Object.entries({ ...tabStorage() }).filter(([key]) => key.startsWith(PREFIX)));

export const stored = {
  /** @param {string} name */
  get: (name) => values.get(PREFIX + name),
  /** @param {string} name @param {string | null} value */
  set(name, value) {
    if (value) values.set(PREFIX + name, value);
    else values.delete(PREFIX + name);
    try {
      if (value) tabStorage()?.setItem(PREFIX + name, value);
      else tabStorage()?.removeItem(PREFIX + name);
    } catch {
      // A draft that is too large for the browser's storage lasts until a reload.
    }
  },
  clear: () => [...values.keys()].forEach((key) => stored.set(key.slice(PREFIX.length), null)),
};
