// The Inbound page: the addresses at which other services' webhooks arrive.

import { action, ask, showSecret } from "../lib/actions.js";
import { call, checkIsNew, get, getPage, root } from "../lib/api.js";
import { choice, field, plainOptions, row } from "../lib/form.js";
import { loaded, useLoad } from "../lib/load.js";
import { Card, Head, badge, empty, link, mono, soft } from "../lib/parts.js";
import { href } from "../lib/route.js";
import { pagedTable } from "../lib/table.js";
import { html } from "../lib/view.js";

/** @import { Inbound, Values, Visit } from "../lib/types.js" */

const SCHEMES = plainOptions(["stripe", "github", "standard-webhooks", "shopify", "slack", "hmac", "url-secret"]);

/** Without `--public-url`, the API gives only a path. @param {Inbound} address */
const urlOf = ({ url }) => new URL(url.replace(/^\//, ""), root).href;

/** @param {Inbound} [address] */
function fields(address) {
  return [
    field(address ? "New secret, if it has changed" : "The provider's secret", "secret", { type: "password" }),
    row(
      field("Deliver to URL", "target", { value: address?.target, wide: true, words: "target|protocol|hostname" }),
      field("Or publish on topic", "topic", { value: address?.topic }),
    ),
  ];
}

async function create() {
  let made = /** @type {Inbound | undefined} */ (undefined);
  const submit = async (/** @type {Values} */ { name, scheme, secret, header, target, topic }) => {
    await checkIsNew(["inbound", name.trim()], "name");
    const verify = { scheme, secret: secret || undefined, header: scheme === "hmac" ? header : undefined };
    made = await call("PUT", ["inbound", name.trim()], { body: { verify, target, topic } });
  };
  const first = row(
    field("Name", "name", { required: true }),
    choice("Scheme", "scheme", SCHEMES),
    field("Header, for hmac", "header"),
  );
  await ask("New inbound address", [first, fields()], "Save", submit, "new-inbound");
  if (made)
    await showSecret(
      `The address of ${made.name}`,
      "Give this to the provider. A secret in it is shown only now.",
      urlOf(made),
    );
  return made && `Made inbound address ${made.name}.`;
}

/** @param {Inbound} address */
function actions(address) {
  const [path, title] = [["inbound", address.name], `inbound address ${address.name}`];
  // The API replaces all settings, so we read them again just before, and keep what someone else has changed meanwhile.
  const save = async (/** @type {Values} */ { secret }, /** @type {Values} */ changed) => {
    const current = await get(path);
    await call("PUT", path, {
      body: { ...current, ...changed, secret: undefined, verify: { ...current.verify, secret: secret || undefined } },
    });
  };
  const edit = async () => (await ask(`Edit ${title}`, fields(address), "Save", save)) && `Saved ${title}.`;
  const question = html`<p>Its webhooks are refused from now on. Those that it has received are still delivered.</p>`;
  const remove = async () =>
    (await ask(`Remove ${title}?`, question, "Remove", () => call("DELETE", path))) && `Removed ${title}.`;
  return [action("Edit", title, edit), action("Remove", title, remove, "danger")];
}

/** @param {Visit} visit */
export function InboundAddresses({ viewer, query }) {
  const listing = useLoad(() => getPage(["inbound"], "inbound", { cursor: query.cursor }), query);
  const traffic = (/** @type {Inbound} */ { name, topic }) =>
    topic ? href("topics", { filter: topic }) : href("jobs", { topic: `in/${name}` });
  return html`
    <${Head}
      title="Inbound"
      about="Addresses that verify other services' webhooks, and keep them until your app has them."
    >
      ${action("New address", "", create, "primary")}
    <//>
    <${Card}>
      ${loaded(listing, (/** @type {{ items: Inbound[] }} */ page) =>
        pagedTable(page, ({ name }) => name, empty("There are no inbound addresses"), [
          [
            "Name",
            (address) => [
              link(traffic(address), address.name),
              address.suspended && [" ", badge("suspended"), " ", soft(address.suspended)],
            ],
            "text",
          ],
          viewer.admin && ["User", ({ owner }) => owner],
          ["Scheme", ({ verify }) => verify.scheme],
          ["Address", (address) => mono(urlOf(address)), "text long"],
          ["Goes to", ({ target, topic }) => mono(target ?? topic), "text"],
          ["Actions", actions, "actions"],
        ]),
      )}
    <//>
  `;
}
