// An operator's tasks, among thousands of jobs and lanes.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";
import {
  FRAMER,
  MARKUP,
  TARGET,
  UI,
  api,
  button,
  card,
  confirm,
  dialog,
  fill,
  go,
  hasRows,
  isFirefox,
  isShared,
  job,
  look,
  openDashboard,
  page,
  pointAway,
  publish,
  relay,
  rows,
  search,
  shows,
  target,
  until,
} from "./support.js";

const ids = {};

test("every page has something to say when it is empty", async () => {
  await openDashboard(page);
  const texts = {
    "": "Nothing has failed for good",
    jobs: "No job has ended",
    lanes: "Every lane is empty",
    schedules: "There are no schedules",
    channels: "There are no channels",
    pipelines: "There are no pipelines",
    inbound: "There are no inbound addresses",
    users: isShared ? "from the settings" : "set --token first",
  };
  for (const [route, text] of Object.entries(texts)) {
    await go(route);
    await shows(text);
  }
});

test("the overview shows what fails, worst first, and its charts outlast a reload", async () => {
  [ids.order] = await relay(1, () =>
    job("/503/orders/4711", { retry: "10ms", traceid: "trace-7", topic: MARKUP, name: "order" }),
  );
  await relay(2000, (index) => job(`/orders/n${index}`));
  await relay(1500, (index) => job("/later", { lane: `lane-${index}`, delay: "1h" }));
  await relay(40, () => job("/later", { lane: "mail", delay: "1h" }));
  await relay(1, () => job("/500/mail", { lane: "mail", retry: "1h" }));
  await relay(28, (index) => job("/404/shop", { lane: `shop-${Math.floor(Math.sqrt(2 * index + 0.25) + 0.5)}` }));
  await until(
    async () =>
      (await api("GET", "/status")).delivered === 2000 && (await api("GET", "/handlers")).handlers[0].backlog === 0,
  );

  await page.reload();
  await go("");
  await page.locator("a.tile.bad", { hasText: /^Rejected28/ }).waitFor();
  await page.locator("a.tile.bad", { hasText: /^Failed1/ }).waitFor();
  await shows(/Slowest [\d.]+ m?s/, card("Latency"));
  await shows(/Delivered 2K/i, card("Jobs a minute"));
  await shows("and 2 more lanes", card("Rejected"));
  assert.match(await rows(card("Rejected")).first().textContent(), /404.*shop-7\s*7/);
  await shows("and 3 more causes", card("Failed for good"));
  assert.equal(await card("Still being retried").locator("td.number").textContent(), "1");
  await look("overview");
  await page.getByRole("link", { name: "Last day" }).click();
  await shows(/Delivered 2K/i, card("Jobs in 15 minutes"));
  await page.locator("a.tile", { hasText: "Failed" }).click();
  await hasRows(1);
});

test("one order is found by whatever is known of it, and shows once, in its present state", async () => {
  const hourAgo = await page.evaluate(() => new Date(Date.now() - 3_600_000).toLocaleString("sv"));
  for (const values of [
    { "URL contains": "ORDERS/4711", Since: hourAgo, Until: "now" },
    { Status: "503" },
    { "Trace id": "trace-7" },
    { Topic: MARKUP },
    { Name: "order" },
    { "Id starts with": ids.order.slice(0, 8) },
  ]) {
    await go("jobs");
    await search(values);
    await until(async () => /^\w+failed.*orders\/4711/.test((await rows().allTextContents()).join()));
    await hasRows(1);
  }
  target.mended.add("/503/orders/4711");
  await button(/^Replay: job/).click();
  await shows(`Replayed job ${ids.order.slice(0, 8)}.`);
  await pointAway();
  await until(
    async () => /^\w+delivered/.test((await rows().allTextContents()).join()) && (await rows().count()) === 1,
  );
  await rows().getByRole("link").click();
  for (const text of [
    "Attempt 2 failed, and was the last",
    "Replayed",
    "Attempt 1 was delivered",
    '{"order":42}',
    MARKUP,
  ])
    await shows(text);
  assert.equal(await page.locator("main img").count(), 0);
  await look("job");
  await go("jobs");
  await hasRows(35);
  await look("jobs");
});

test("a whole search is started or cancelled", async () => {
  await relay(60, (index) => job(index % 2 ? "/soon" : "/never", { delay: "1h" }));
  await go("jobs?url=soon");
  await button(/^Run all now/).click();
  await shows("Run 30 jobs?");
  await confirm("Run 30 jobs");
  await until(() => target.count("/soon") === 30);
  await go("jobs?url=never");
  await button(/^Cancel: job/).click();
  await confirm("Cancel the job");
  await shows(/Cancelled job \w+/);
  await button(/^Cancel all/).click();
  await confirm("Cancel 29 jobs");
  await shows("Cancelled 29 jobs that match this search.");
});

test("the deepest and the failing lane are found, emptied, and an idle one is paused", async () => {
  await go("lanes");
  await shows("1,508 lanes with 1,541 jobs. 1 being retried in 1 lane.");
  assert.match(await rows().first().textContent(), /lanes\/mail\s*failing41/);
  await look("lanes");
  await search({ "Name contains": "LANE-149" });
  await hasRows(11);
  await go("lanes?failing=true");
  await rows().getByRole("link").click();
  await shows("the target answered 500", card("Errors"));
  await look("lane");
  await button(/^Empty/).click();
  await confirm("Cancel 41 jobs");
  await shows("Cancelled 41 jobs of admin/lanes/mail.");

  await go("lanes");
  await button("Open an idle lane").click();
  await fill({ Lane: "sleepy" }, dialog);
  await confirm("Open");
  await card("Summary")
    .getByRole("button", { name: /^Pause/ })
    .click();
  await shows("Paused admin/lanes/sleepy.");
  assert.equal((await api("GET", "/lanes/sleepy")).state, "paused");
});

test("a schedule is made with a preview, edited, run, paused and deleted", async () => {
  await go("schedules");
  await button("New schedule").click();
  await fill(
    {
      Name: "report",
      "Cron pattern": "0 9 1 1 *",
      "Time zone": "Europe/Berlin",
      URL: `${TARGET}/500/report`,
      "Headers, one a line": "Authorization: Bearer sesame\nX-Relayer-Retry: 10ms",
    },
    dialog,
  );
  await until(async () => (await dialog.locator("li", { hasText: /Jan 1.* 9:00:00.AM GMT\+1/ }).count()) === 5);
  await look("new-schedule");
  await confirm("Save");
  await button("Run now: schedule report").click();
  await shows("the target answered 500");
  await look("schedules");
  await button("Edit: schedule report").click();
  await fill({ URL: `${TARGET}/report`, "Headers, one a line": "authorization: ***\nX-New: 1" }, dialog);
  await confirm("Save");
  await shows("Saved schedule report.");
  await button("Run now: schedule report").click();
  await until(() => target.count("/report") === 1);
  assert.equal(target.requests.at(-1).headers.authorization, "Bearer sesame");
  await button("Pause: schedule report").click();
  await button("Resume: schedule report").waitFor();
  await button("Delete: schedule report").click();
  await confirm("Delete");
  await pointAway();
  await shows("There are no schedules");
});

test("a channel is added, tested, found, mended, paused and removed", async () => {
  await Promise.all(
    Array.from({ length: 60 }, (_, index) =>
      api("POST", "/channels", { topic: `doors/${index}`, channel: MARKUP, type: "poll" }),
    ),
  );
  await go("channels");
  await button("New channel").click();
  await fill(
    { "Topic or filter": "shop/#", Name: "billing", URL: `${TARGET}/500/billing`, "Retry after": "10ms" },
    dialog,
  );
  await look("new-channel");
  await confirm("Save");
  await shows(/^whsec_/, dialog);
  await confirm("Done");
  await publish("shop/paid", 1);
  await page.getByLabel("State").selectOption("failing");
  await search({ "Topic, name or URL contains": "BILL" });
  await hasRows(1);
  await button(/^Test/).click();
  await shows("Test: billing on shop/#: the target answered 500");
  await button("Dismiss").click();
  await look("channels");
  await page.getByRole("link", { name: "billing" }).click();
  await hasRows(1, card("Dead letters"));
  await look("channel");
  await button(/^Edit/).click();
  await fill({ URL: `${TARGET}/billing` }, dialog);
  await confirm("Save");
  await button(/^Replay: job/, card("Dead letters")).click();
  await pointAway();
  await shows("delivered", card("Deliveries"));
  await button(/^Pause/).click();
  await shows("Paused billing on shop/#.");
  await publish("shop/paid", 2);
  await button(/^Remove/).click();
  await confirm("Remove");
  await shows("Removed billing on shop/#, with 1 event.");
});

test("a pipeline shows every stage, and marks the stuck one", async () => {
  const last = "archive-every-invoice-for-the-tax-office-for-ten-years";
  for (const stage of [
    { topic: "orders/new", channel: "price", type: "push", webhook: TARGET, to: "orders/priced" },
    { topic: "orders/priced", channel: "copy", type: "forward", to: "billing/eu" },
    { topic: "orders/priced", channel: "audit", type: "poll" },
    { topic: "billing/#", channel: last, type: "push", webhook: `${TARGET}/503/archive`, retry: ["1h"] },
    { topic: "ping", channel: "there", type: "forward", to: "pong" },
    { topic: "pong", channel: "back", type: "forward", to: "ping" },
  ])
    await api("POST", "/channels", stage);
  await publish("orders/new", 1);
  await go("pipelines");
  await page.locator(".stage.bad", { hasText: new RegExp(`${last}.*the target answered 503`) }).waitFor();
  assert.deepEqual(
    [await page.locator(".stage:not(.again)").count(), await page.locator(".stage.bad").count()],
    [6, 1],
  );
  await look("pipelines");
});

test("the form sends a relay, and its curl line sends the same", async () => {
  await go("send");
  const body = "it's $HOME `and` é";
  await fill({ Target: `${TARGET}/form`, "Headers, one a line": "X-Shop: north", Body: body, Topic: "facturé" });
  await button("Send").click();
  await shows("Accepted as");
  await look("send");
  const line = `${await page.locator("pre").textContent()} --silent --noproxy '*'`.replace(
    /'https?:[^']*'/,
    process.env.API,
  );
  execFileSync("sh", ["-c", line], { env: { ...process.env, RELAYER_TOKEN: process.env.TOKEN } });
  await until(() => target.count("/form") === 2);
  for (const { headers, ...request } of target.requests.filter(({ url }) => url === "/form")) {
    assert.deepEqual(
      [headers["x-shop"], headers["content-type"], headers.origin, request.body],
      ["north", "text/plain", undefined, body],
    );
  }
});

test("an inbound address is made and changed, and usage names what takes the room", async () => {
  await go("inbound");
  await button("New address").click();
  await dialog.getByLabel("Scheme").selectOption("url-secret");
  await fill({ Name: "forms", "Deliver to URL": `${TARGET}/wrong` }, dialog);
  await confirm("Save");
  const address = await dialog.locator("pre").textContent();
  await confirm("Done");
  await button(/^Edit/).click();
  await fill({ "Deliver to URL": `${TARGET}/forms` }, dialog);
  await confirm("Save");
  await shows("Saved inbound address forms.");
  await api("POST", address.slice(address.indexOf("/in/")), {}, "");
  await until(() => target.count("/forms") === 1);
  await look("inbound");
  await go("usage");
  await shows(/^\d[\d.]* [KM]iB$/, card("By kind"));
  await look("usage");
});

if (isShared) {
  test("a customer gets a token, and mends their endpoint on a page in the SaaS's frame", async () => {
    await go("users");
    await button("New user").click();
    await dialog.getByLabel("May relay").check();
    await fill(
      { Name: "acme", "Subscribe to": "customers/{name}/#", "Make channels on": "customers/{name}/#" },
      dialog,
    );
    await confirm("Save");
    const secretOf = async (label) => {
      await button(label).click();
      await confirm("Make it");
      const secret = await dialog.locator("pre").textContent();
      await confirm("Done");
      return secret;
    };
    const token = await secretOf("New token");
    await api(
      "POST",
      "/channels",
      { topic: "customers/acme/#", channel: "main", type: "webhook", webhook: `${TARGET}/500/acme`, retry: [] },
      token,
    );
    await publish("customers/acme/paid", 1);
    await button(/^Revoke/).click();
    await confirm("Revoke");
    await shows(/Revoked token \w+ of acme/);
    const link = await secretOf("Link to their page");
    await look("user");
    await go("users");
    await shows("create customers/");
    await look("users");

    await page.goto(link);
    await hasRows(1, card("Failures"));
    await hasRows(1, card("Deliveries"));
    await hasRows(3);
    assert.ok(!page.url().includes("token"));
    await look("portal");
    if (!isFirefox) await page.goto(`${FRAMER}/?${new URLSearchParams({ src: link })}`);
    const frame = isFirefox ? page : page.frameLocator("iframe");
    await frame.getByRole("link", { name: "main" }).click();
    await button(/^Rotate secret/, frame).click();
    await button(/^Rotate$/, frame).click();
    await shows(/^whsec_/, frame);
    await button("Done", frame).click();
    await button(/^Edit/, frame).click();
    await fill({ URL: `${TARGET}/acme` }, frame);
    await button("Save", frame).click();
    await button(/^Replay: job/, frame).click();
    await until(() => target.count("/acme") === 1);
    await api("DELETE", "/users/acme");
    await shows("This link has expired", frame);
    await page.goto(UI);
  });
}
