// The operators' dashboard: its pages, the navigation, signing in and the theme.

import { get } from "./lib/api.js";
import { Form, field } from "./lib/form.js";
import { Content, outageBanner, useSession } from "./lib/shell.js";
import { reloadAll } from "./lib/load.js";
import { alert } from "./lib/parts.js";
import { href, useRoute } from "./lib/route.js";
import { stored } from "./lib/storage.js";
import { html, render, useLayoutEffect, useRef, useState } from "./lib/view.js";
import { ChannelPage } from "./pages/channel.js";
import { Channels } from "./pages/channels.js";
import { DeadLetters } from "./pages/dead.js";
import { InboundAddresses } from "./pages/inbound.js";
import { JobPage } from "./pages/job.js";
import { Jobs } from "./pages/jobs.js";
import { LanePage } from "./pages/lane.js";
import { Lanes } from "./pages/lanes.js";
import { Overview } from "./pages/overview.js";
import { Pipelines } from "./pages/pipelines.js";
import { Resources } from "./pages/resources.js";
import { Schedules } from "./pages/schedules.js";
import { Send } from "./pages/send.js";
import { Topics } from "./pages/topics.js";
import { UsagePage } from "./pages/usage.js";
import { UserPage, Users } from "./pages/users.js";

/** @import { Page, Values } from "./lib/types.js" */

/** @type {Page[]} */
const PAGES = [
  { name: "", title: "Overview", view: Overview },
  { name: "jobs", title: "Jobs", view: Jobs },
  { name: "job", title: "Job", view: JobPage, under: "jobs" },
  { name: "send", title: "Send a relay", view: Send, under: "jobs" },
  { name: "dead", title: "Dead letters", view: DeadLetters },
  { name: "lanes", title: "Lanes", view: Lanes },
  { name: "lane", title: "Lane", view: LanePage, under: "lanes" },
  { name: "schedules", title: "Schedules", view: Schedules },
  { name: "channels", title: "Channels", view: Channels },
  { name: "channel", title: "Channel", view: ChannelPage, under: "channels" },
  { name: "pipelines", title: "Pipelines", view: Pipelines },
  { name: "topics", title: "Topics", view: Topics },
  { name: "resources", title: "Resources", view: Resources },
  { name: "inbound", title: "Inbound", view: InboundAddresses },
  { name: "users", title: "Users", view: Users, isForAdmins: true },
  { name: "user", title: "User", view: UserPage, under: "users" },
  { name: "usage", title: "Usage", view: UsagePage },
];

function ThemeChoice() {
  const { dataset } = document.documentElement;
  const choose = (/** @type {Event & { currentTarget: HTMLSelectElement }} */ { currentTarget: { value } }) => {
    dataset.theme = value;
    localStorage.setItem("relayer-theme", value);
  };
  const options = Object.entries({ "": "System theme", light: "Light", dark: "Dark" });
  return html`<select aria-label="Theme" value=${dataset.theme} onChange=${choose}>
    ${options.map(([value, text]) => html`<option value=${value}>${text}</option>`)}
  </select>`;
}

/**
 * A dialog over the page, so that whatever was typed there is still there afterwards.
 * @param {{ user?: string, reason?: string | false, onDone: () => void, isOptional: boolean }} props
 */
function SignIn({ user, reason, onDone, isOptional }) {
  const dialog = useRef(/** @type {HTMLDialogElement | null} */ (null));
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const submit = async (/** @type {Values} */ values) => {
    const [token, oldToken, oldUser] = [values.token.trim(), stored.get("token"), user ?? stored.get("user")];
    stored.set("token", token);
    const status = await get(["status"]).catch((error) => {
      stored.set("token", oldToken ?? null);
      throw error;
    });
    // Drafts may hold credentials, so they do not pass to another user.
    if (status.user !== oldUser) stored.clear();
    stored.set("token", token);
    stored.set("user", status.user);
    reloadAll();
    onDone();
  };
  const onClose = () => (isOptional ? onDone() : dialog.current?.showModal());
  return html`<dialog class="card" aria-label="Sign in" ref=${dialog} onClose=${onClose}>
    <h1>Sign in</h1>
    <${Form} submit=${submit}>
      ${reason && alert("warn", `You were signed out: ${reason}. What you typed is still there.`)}
      <p class="soft">Give the listener's RELAYER_TOKEN, or a user's token. It is kept for this tab only.</p>
      ${field("Token", "token", { type: "password", required: !isOptional, autocomplete: "current-password" })}
      <button class="primary">Sign in</button>
    <//>
  </dialog>`;
}

function signOut() {
  stored.clear();
  location.reload();
}

function Dashboard() {
  const session = useSession();
  const { name } = useRoute();
  const [wantsSignIn, setWantsSignIn] = useState(false);
  const { viewer, refusal } = session;
  const section = PAGES.find((page) => page.name === name)?.under ?? name;
  const links = PAGES.filter((page) => !page.under && (viewer?.admin || !page.isForAdmins)).map(
    (page) => html`<a href=${href(page.name)} aria-current=${page.name === section ? "page" : null}>${page.title}</a>`,
  );
  return html`
    <header class="side">
      <button class="skip" onClick=${() => document.querySelector("main")?.focus()}>Skip to the page</button>
      <a class="brand" href="#/"><img src="icon.svg" alt="" width="26" height="26" />Relayer</a>
      <nav aria-label="Pages">${viewer && links}</nav>
      <div class="account">
        <span>${viewer && `${viewer.user} · v${viewer.version}`}</span><${ThemeChoice} />
        ${viewer && stored.get("token") && html`<button onClick=${signOut}>Sign out</button>`}
        ${viewer?.user === "anonymous" && html`<button onClick=${() => setWantsSignIn(true)}>Sign in</button>`}
      </div>
    </header>
    <div class="content">
      ${outageBanner(session)}${viewer && html`<${Content} pages=${PAGES} viewer=${viewer} site="Relayer" />`}
    </div>
    ${
      (refusal || wantsSignIn) &&
      html`<${SignIn}
        user=${viewer?.user}
        reason=${viewer && !wantsSignIn && refusal?.message}
        isOptional=${wantsSignIn}
        onDone=${() => setWantsSignIn(false)}
      />`
    }
  `;
}

render(html`<${Dashboard} />`, document.body.appendChild(Object.assign(document.createElement("div"), { id: "app" })));
