// The customers' page: only their endpoints, deliveries and failures. A link from `POST /users/<name>/link` signs them in.

import { getPage } from "./lib/api.js";
import { Content, outageBanner, useSession } from "./lib/shell.js";
import { loaded, useLoad } from "./lib/load.js";
import { Card, Head, empty } from "./lib/parts.js";
import { href, useRoute } from "./lib/route.js";
import { stored } from "./lib/storage.js";
import { html, render } from "./lib/view.js";
import { ChannelPage } from "./pages/channel.js";
import { channelsTable } from "./pages/channels.js";
import { JobPage } from "./pages/job.js";
import { DeadList, EndedList, UnfinishedList } from "./pages/job-lists.js";

/** @import { Page, Visit } from "./lib/types.js" */

/** @param {Visit} visit */
function Endpoints({ viewer, query }) {
  const filters = { owner: viewer.user };
  const endpoints = useLoad(
    () => getPage(["channels"], "channels", { ...filters, cursor: query.cursor }),
    query.cursor,
  );
  return html`
    <${Head} title="Webhooks" about="Your endpoints, and what was sent to them." />
    <${Card} title="Endpoints"
      >${loaded(endpoints, (page) => channelsTable(page, viewer, empty("You have no endpoints")))}<//
    >
    <${DeadList} title="Failures" viewer=${viewer} filters=${filters} />
    <${UnfinishedList} title="Waiting" viewer=${viewer} filters=${filters} />
    ${viewer.history && html`<${EndedList} title="Deliveries" viewer=${viewer} filters=${filters} />`}
  `;
}

/** @type {Page[]} */
const PAGES = [
  { name: "", title: "Endpoints", view: Endpoints },
  { name: "channel", title: "Endpoint", view: ChannelPage },
  { name: "job", title: "Delivery", view: JobPage },
];

function Portal() {
  const [session, { name }] = [useSession(), useRoute()];
  if (session.refusal || !stored.get("token")) {
    return html`<main>
      <h1>This link has expired</h1>
      <p>Go back to where you found it, and open this page from there again.</p>
    </main>`;
  }
  return html`<div class="content">
    ${outageBanner(session)} ${name && html`<nav aria-label="Pages"><a href=${href("")}>← All endpoints</a></nav>`}
    ${session.viewer && html`<${Content} pages=${PAGES} viewer=${{ ...session.viewer, isCustomer: true }} site="Webhooks" />`}
  </div>`;
}

/** Takes a link's token out of the address, where it would stay in the browser's history. */
function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  stored.clear();
  stored.set("token", token);
  history.replaceState(null, "", href(""));
}

takeToken();
// A new link in the same tab or frame may be for another user, so nothing of the old page may stay.
addEventListener("hashchange", () => location.hash.startsWith("#token=") && location.reload());
render(html`<${Portal} />`, document.body.appendChild(document.createElement("div")));
