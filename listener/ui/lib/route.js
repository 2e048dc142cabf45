// The page and its filters are in the URL's fragment, so that links, Back and a reload keep them.

import { queryText } from "./api.js";
import { useEffect, useState } from "./view.js";

/** @import { Query, Values } from "./types.js" */

/** @param {string} page @param {Query} [query] */
export const href = (page, query = {}) => `#/${page}${queryText(query)}`;

/** @returns {{ name: string, query: Values }} */
export function currentRoute() {
  const [, name, search] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { name, query: Object.fromEntries(new URLSearchParams(search)) };
}

/** A link to the present page with some parameters changed. @param {Query} changes */
export function hrefWith(changes) {
  const { name, query } = currentRoute();
  return href(name, { ...query, ...changes });
}

export function useRoute() {
  const [route, setRoute] = useState(currentRoute);
  useEffect(() => {
    const update = () => setRoute(currentRoute());
    addEventListener("hashchange", update);
    update();
    return () => removeEventListener("hashchange", update);
  }, []);
  return route;
}
