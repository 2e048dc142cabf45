// The Users page, and the page for one user and their tokens.

import { action, ask, showSecret } from "../lib/actions.js";
import { call, checkIsNew, get, getPage, unlessMissing } from "../lib/api.js";
import { checkbox, field, filterForm, row } from "../lib/form.js";
import { count, plural, size } from "../lib/format.js";
import { loaded, useLoad } from "../lib/load.js";
import { Card, Head, empty, facts, link, mono, soft, time } from "../lib/parts.js";
import { href } from "../lib/route.js";
import { pagedTable, table } from "../lib/table.js";
import { html } from "../lib/view.js";

/** @import { Token, User, Values, Visit } from "../lib/types.js" */

const FLAGS = /** @type {const} */ (["admin", "relay", "metrics"]);
const FILTERS = /** @type {const} */ (["read", "write", "create", "delete"]);

/** @param {User} user */
function permissionsOf(user) {
  const topics = FILTERS.flatMap((kind) => user[kind].map((filter) => `${kind} ${filter}`));
  return user.admin ? "everything" : [...FLAGS.filter((flag) => user[flag]), ...topics].join(", ");
}

/** @param {User} user */
function limitsOf({ max_bytes: bytes, max_rate: rate, max_in_flight: inFlight, max_channels: channels }) {
  return [
    typeof bytes === "number" && size(bytes),
    rate,
    inFlight && `${count(inFlight)} in flight`,
    channels !== null && plural(channels, "channel"),
  ]
    .filter(Boolean)
    .join(", ");
}

/** @param {User} [user] */
function fields(user) {
  const filters = (/** @type {string} */ label, /** @type {(typeof FILTERS)[number]} */ kind) =>
    field(label, kind, { value: user?.[kind].join("\n"), rows: 2 });
  return [
    row(
      checkbox("Admin", "admin", user?.admin),
      checkbox("May relay", "relay", user?.relay),
      checkbox("May read metrics", "metrics", user?.metrics),
    ),
    html`<p class="soft">Topic filters, one a line. {name} stands for the user's name.</p>`,
    row(filters("Subscribe to", "read"), filters("Publish on", "write")),
    row(filters("Make channels on", "create"), filters("Delete from", "delete")),
    row(
      field("Most stored", "max_bytes", { value: user?.max_bytes, placeholder: "100MiB" }),
      field("Request rate", "max_rate", { value: user?.max_rate, placeholder: "20/s" }),
    ),
    row(
      field("Most in flight", "max_in_flight", { value: user?.max_in_flight }),
      field("Most channels", "max_channels", { value: user?.max_channels }),
    ),
  ];
}

/** @param {Values} values */
function settingsOf(values) {
  const read = (/** @type {any} */ name, /** @type {string} */ text) => {
    if (FILTERS.includes(name))
      return text
        .split("\n")
        .map((line) => line.trim())
        .filter(Boolean);
    return FLAGS.includes(name) ? Boolean(text) : text.trim() || null;
  };
  return Object.fromEntries(Object.entries(values).map(([name, text]) => [name, read(name, text)]));
}

async function create() {
  let made = "";
  const submit = async (/** @type {Values} */ { name, ...values }) => {
    await checkIsNew(["users", name.trim()], "name");
    made = (await call("PUT", ["users", name.trim()], { body: settingsOf(values) })).name;
  };
  if (
    !(await ask(
      "New user",
      [field("Name", "name", { required: true, words: "name|invalid user" }), fields()],
      "Save",
      submit,
      "new-user",
    ))
  )
    return false;
  location.hash = href("user", { name: made });
  return `Made user ${made}.`;
}

/** @param {Visit} visit */
export function Users({ query: { search, cursor } }) {
  const listing = useLoad(() => getPage(["users"], "users", { search, cursor }), [search, cursor], 5000);
  return html`
    <${Head} title="Users" about="Who may do what, and within which limits."
      >${listing.data && action("New user", "", create, "primary")}<//
    >
    <${Card}>
      ${filterForm(field("Name contains", "search", { value: search, wide: true }))}
      ${loaded(listing, (/** @type {{ items: User[] }} */ page) =>
        pagedTable(page, ({ name }) => name, empty("No user matches"), [
          [
            "User",
            ({ name, source }) => [
              link(href("user", { name }), name),
              source === "config" && soft(" from the settings"),
            ],
            "text",
          ],
          ["May", (user) => mono(permissionsOf(user)), "text long"],
          ["Limits", limitsOf, "text"],
          ["Tokens", ({ source, tokens }) => source === "api" && count(tokens.length), "number"],
        ]),
      )}
    <//>
  `;
}

/** @param {User} user */
function userActions({ name }) {
  const [path, title] = [["users", name], `user ${name}`];
  // The API replaces all settings, so we read them again just before, and keep what someone else has changed meanwhile.
  const edit = async () =>
    (await ask(`Edit ${title}`, fields(await get(path)), "Save", async (_, changed) =>
      call("PUT", path, { body: { ...(await get(path)), ...settingsOf(changed) } }),
    )) && `Saved ${title}.`;
  const question = html`<p>
    Their tokens stop working, and their jobs and channels are suspended. Their data stays until you erase it.
  </p>`;
  const remove = async () => {
    if (!(await ask(`Delete ${title}?`, question, "Delete", () => call("DELETE", path)))) return false;
    location.hash = href("users");
    return `Deleted ${title}.`;
  };
  return [action("Edit", title, edit), action("Delete", title, remove, "danger")];
}

/** @param {User} user */
function tokens({ name, tokens }) {
  const make =
    (/** @type {"tokens" | "link"} */ kind, /** @type {string} */ noun, /** @type {string} */ placeholder) =>
    async () => {
      let secret = "";
      const submit = async (/** @type {Values} */ body) => {
        const { token, url } = await call("POST", ["users", name, kind], { body });
        secret = token ?? url;
      };
      if (!(await ask(`New ${noun} for ${name}`, field("Valid for", "ttl", { placeholder }), "Make it", submit)))
        return false;
      await showSecret(`The new ${noun} for ${name}`, "Copy it now. It is not shown again.", secret);
      return `Made a ${noun} for ${name}.`;
    };
  const revoke = (/** @type {Token} */ { id }) => {
    const title = `token ${id.slice(0, 8)} of ${name}`;
    const question = html`<p>It stops working within a second.</p>`;
    const work = async () =>
      (await ask(`Revoke ${title}?`, question, "Revoke", () => call("DELETE", ["users", name, "tokens", id]))) &&
      `Revoked ${title}.`;
    return action("Revoke", title, work, "danger");
  };
  const actions = [
    action("New token", "", make("tokens", "token", "90d, or empty for ever")),
    action("Link to their page", "", make("link", "link", "1h")),
  ];
  return html`<${Card} title="Tokens" actions=${actions}>
    ${table(tokens, ({ id }) => id, empty("They have no token"), [
      ["Id", (token) => [mono(token.id.slice(0, 8)), token.link && soft(" of a link")]],
      ["Made", ({ created }) => time(created)],
      ["Expires", ({ expires }) => time(expires) || "never"],
      ["Actions", revoke, "actions"],
    ])}
  <//>`;
}

/** @param {Visit} visit */
export function UserPage({ query: { name = "" } }) {
  const state = useLoad(() => get(["users", name]).catch(unlessMissing), name);
  const draw = (/** @type {User | null} */ user) => {
    if (!user) return html`<${Card}>${empty("There is no such user")}<//>`;
    const pages = Object.entries({ jobs: "Jobs", lanes: "Lanes", channels: "Channels", usage: "Usage" });
    const about = facts({
      May: mono(permissionsOf(user)) || "nothing",
      Limits: limitsOf(user) || "only their share",
      Theirs: pages.map(([page, title], index) => [index > 0 && " · ", link(href(page, { owner: name }), title)]),
      Source: user.source === "config" && "A listener's settings. Change this user there.",
    });
    return [
      html`<${Card} title="Settings" actions=${user.source === "api" && userActions(user)}>${about}<//>`,
      user.source === "api" && tokens(user),
    ];
  };
  return html`<${Head} title=${name} about="User" />${loaded(state, draw)}`;
}
