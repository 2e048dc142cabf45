// The browser, the targets and the data that the stories share. `mod.rs` starts the system, and names it in variables.
// With SCREENSHOTS set to a folder, every page is saved there.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { once } from "node:events";
import http from "node:http";
import net from "node:net";
import { after, afterEach, beforeEach } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import axe from "axe-core";
import { chromium, firefox } from "playwright-core";

const { API, SITE, TOKEN, BROWSER, SCREENSHOTS } = process.env;
const DEADLINE_MS = Number(process.env.DEADLINE_MS ?? 90_000);
export const isShared = Boolean(TOKEN);
export const isFirefox = BROWSER === "firefox";
export const MARKUP = "<img src=x onerror=alert(1)>";

async function listen(server, port = 0) {
  await once(server.unref().listen(port, "127.0.0.1"), "listening");
  return server.address().port;
}

/** The target answers with the status that its path starts with, or with 200 once that path is in `mended`. */
export const target = {
  requests: [],
  mended: new Set(),
  count: (path) => target.requests.filter(({ url }) => url === path).length,
};
const targetServer = http.createServer(async (request, response) => {
  const { url, headers } = request;
  target.requests.push({ url, headers, body: Buffer.concat(await request.toArray()).toString() });
  response.writeHead(target.mended.has(url) ? 200 : Number(/^\/(\d{3})\//.exec(url)?.[1] ?? 200), {
    "set-cookie": "id=sesame",
    "content-type": "application/json",
  });
  response.end('{"token":"sesame"}');
});
export const TARGET = `http://127.0.0.1:${await listen(targetServer)}`;

/** The browser's connections pass through here, so that a story can make them hang or break. */
export const wire = { sockets: new Set(), isHung: false };
const site = new URL(SITE);
const wireServer = net.createServer((near) => {
  const far = net.connect(site.port, "127.0.0.1");
  for (const [from, to] of [
    [near, far],
    [far, near],
  ]) {
    wire.sockets.add(from.unref());
    from.on("data", (data) => wire.isHung || to.write(data));
    from.on("error", () => {}).on("close", () => wire.sockets.delete(from) && to.end());
  }
});
export const cutConnections = () => wire.sockets.forEach((socket) => socket.destroy());
export const UI = `${site.protocol}//127.0.0.1:${await listen(wireServer)}${site.pathname.replace(/\/$/, "")}/ui/`;

/** A SaaS's page, which frames the address in its query. */
const frameServer = http.createServer(({ url }, response) => {
  response.setHeader("content-type", "text/html");
  response.end(`<iframe width="1200" height="900" src="${new URLSearchParams(url.slice(2)).get("src")}"></iframe>`);
});
export const FRAMER = `http://localhost:${await listen(frameServer, Number(process.env.FRAMER_PORT))}`;

const pathOf = (names) =>
  execSync(names.map((name) => `command -v ${name}`).join(" || "))
    .toString()
    .trim();
const browser = isFirefox
  ? await firefox.launch({ channel: "moz-firefox", executablePath: pathOf(["firefox-esr", "firefox"]) })
  : await chromium.launch({
      executablePath: pathOf(["chromium", "chromium-browser"]),
      args: ["--disable-background-networking", "--no-proxy-server"],
    });
after(() => browser.close());
export const context = await browser.newContext({
  viewport: { width: 1280, height: 800 },
  ignoreHTTPSErrors: true,
  // Firefox's own protocol cannot emulate media features.
  ...(isFirefox
    ? { colorScheme: null, reducedMotion: null, forcedColors: null, contrast: null }
    : { locale: "en-US", timezoneId: "Asia/Tokyo" }),
});
context.setDefaultTimeout(DEADLINE_MS);
export const page = await context.newPage();

const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("dialog", () => faults.push("a script opened a dialog"));
page.on("console", (line) => /Content Security Policy|Trusted/.test(line.text()) && faults.push(line.text()));
page.on(
  "request",
  (request) => /^https?:\/\/(127\.0\.0\.1|localhost):/.test(request.url()) || faults.push(request.url()),
);
beforeEach(() => void (wire.isHung = false));
afterEach(() => assert.deepEqual(faults.splice(0), []));

export async function api(method, path, body, token = TOKEN) {
  const response = await fetch(API + path, {
    method,
    body: body && JSON.stringify(body),
    headers: { "x-relayer-token": token ?? "" },
  });
  const answer = await response.json();
  assert.ok(response.ok, `${method} ${path}: ${JSON.stringify(answer)}`);
  return answer;
}

/** Policies are given without their prefix. */
export function job(path, policies = {}) {
  const headers = Object.entries(policies).map(([name, value]) => [`x-relayer-${name}`, value]);
  return { url: TARGET + path, body: '{"order":42}', headers: Object.fromEntries(headers) };
}

export async function relay(count, jobOf) {
  const [jobs, ids] = [Array.from({ length: count }, (_, index) => jobOf(index)), []];
  while (jobs.length) ids.push(...(await api("POST", "/batch", jobs.splice(0, 1000))).ids);
  return ids;
}

export const publish = (topic, data) => api("POST", "/pub", { topic, event: { data } });

export async function until(check) {
  for (const end = Date.now() + DEADLINE_MS; !(await check()); await sleep(50))
    assert.ok(Date.now() < end, `never true: ${check}`);
}

export const shows = (text, within = page) => within.getByText(text).filter({ visible: true }).first().waitFor();
export const button = (name, within = page) => within.getByRole("button", { name }).first();
export const card = (name, within = page) => within.getByRole("region", { name, exact: true });
export const rows = (within = page) => within.locator("tbody tr");
export const dialog = page.getByRole("dialog").last();
export const confirm = (name) => dialog.getByRole("button", { name, exact: true }).click();
/** Tables hold their rows while the pointer is on one. */
export const pointAway = () => page.mouse.move(0, 0);
export const hasRows = (count, within = page) => until(async () => (await rows(within).count()) === count);

export async function go(route) {
  await pointAway();
  // Another page comes first, so that this one starts afresh.
  for (const hash of ["#/none", `#/${route}`]) {
    await page.evaluate((to) => void (location.hash = to), hash);
    await page.getByText("There is no such page").waitFor({ state: hash === "#/none" ? "visible" : "hidden" });
  }
}

export async function fill(values, within = page) {
  for (const [label, value] of Object.entries(values)) await within.getByLabel(label, { exact: true }).fill(value);
}

export async function search(values) {
  await fill(values);
  await button("Search").click();
}

export async function signIn(token, tab = page) {
  await tab.getByLabel("Token").fill(token);
  await tab.keyboard.press("Enter");
}

export async function openDashboard(tab, route = "") {
  await tab.goto(`${UI}#/${route}`);
  if (isShared) await signIn(TOKEN, tab);
  await tab.getByRole("link", { name: "Schedules" }).waitFor();
}

/** Checks in both themes and at three widths that nothing sticks out of the window, and that axe finds nothing serious. */
export async function look(name) {
  if (isFirefox) return;
  await page.getByText("Loading…").first().waitFor({ state: "hidden" });
  for (const [width, colorScheme] of [
    [380, "dark"],
    [820, "light"],
    [1280, "dark"],
    [1280, "light"],
  ]) {
    await page.setViewportSize({ width, height: 800 });
    await page.emulateMedia({ colorScheme });
    const outside = await page.evaluate(() => [
      ...(document.documentElement.scrollWidth > innerWidth ? ["the page"] : []),
      ...[...document.querySelectorAll("td button")]
        .filter((each) => each.getBoundingClientRect().right > each.closest(".card").getBoundingClientRect().right)
        .map((each) => each.ariaLabel),
    ]);
    assert.deepEqual(outside, [], `${name} at ${width} pixels`);
    if (SCREENSHOTS)
      await page.screenshot({ path: `${SCREENSHOTS}/${name}-${width}-${colorScheme}.png`, fullPage: true });
    if (!process.env.CHECKS_ACCESSIBILITY || width === 820 || (width === 1280 && colorScheme === "dark")) continue;
    await page.evaluate(`window.axe || eval(${JSON.stringify(axe.source)})`);
    const { violations } = await page.evaluate(() => window.axe.run({ resultTypes: ["violations"], preload: false }));
    const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
    assert.deepEqual(
      serious.map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`),
      [],
      `${name}, ${colorScheme}`,
    );
  }
}
