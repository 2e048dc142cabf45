// The ways in which a live page can mislead, or act on the wrong thing.

import assert from "node:assert/strict";
import { test } from "node:test";
import {
  TARGET,
  UI,
  api,
  button,
  card,
  confirm,
  context,
  cutConnections,
  dialog,
  fill,
  go,
  hasRows,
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
  signIn,
  target,
  until,
  wire,
} from "./support.js";

const deadIn = async (lane) => (await api("GET", `/dead?lane=${lane}`)).jobs.length;
/** The second click comes late enough for the page to have changed under it. */
const doubleClick = (locator) => locator.dblclick({ delay: 150 });

test("a double click acts once", async () => {
  await go("send");
  await fill({ Target: `${TARGET}/once`, Topic: "once" });
  await doubleClick(button("Send"));
  await shows("Accepted as");
  await api("POST", "/channels", { topic: "once", channel: "count", type: "poll" });
  await go("topics");
  await fill({ Topic: "once", Data: "1" });
  await doubleClick(button("Publish"));
  await shows("Published on once");
  await go("lanes?search=lane-1499");
  await doubleClick(button(/^Pause/));
  await shows("Paused admin/lanes/lane-1499.");
  await relay(3, () => job("/404/twice", { lane: "twice" }));
  await go("dead?lane=twice");
  await hasRows(3);
  target.mended.add("/404/twice");
  await doubleClick(button(/^Replay: job/));
  await pointAway();
  await hasRows(2);
  const [channel, lane] = [
    await api("GET", "/topics/once/channels/count/status"),
    await api("GET", "/lanes/lane-1499"),
  ];
  assert.deepEqual([target.count("/once"), channel.depth, lane.state, await deadIn("twice")], [1, 1, "paused", 2]);
});

test("rows stay under the pointer, and a refresh keeps focus and selection", async () => {
  const wait = (count, lane) => relay(count, () => job("/later", { lane, delay: "1h" }));
  await wait(2, "moving-a");
  await wait(1, "moving-b");
  await go("lanes?search=moving");
  const box = await button("Pause: admin/lanes/moving-a").boundingBox();
  await page.mouse.move(box.x + 5, box.y + 5);
  await wait(8, "moving-b");
  await wait(20, "moving-c");
  await shows("Rows stay in place");
  await page.mouse.click(box.x + 5, box.y + 5);
  await shows("Paused admin/lanes/moving-a.");
  await pointAway();
  await until(async () => (await rows().first().textContent()).includes("moving-c"));

  await button("Pause: admin/lanes/moving-b").focus();
  await page.keyboard.press("Tab");
  await page.evaluate(() => getSelection().selectAllChildren(document.querySelector("tbody a")));
  await wait(70, "moving-b");
  await page.getByRole("cell", { name: "79" }).waitFor();
  assert.deepEqual(await page.evaluate(() => [document.activeElement.ariaLabel, String(getSelection())]), [
    "Limits: admin/lanes/moving-b",
    "admin/lanes/moving-c",
  ]);
});

test("a response's secrets are masked, and only its owner may reveal them", async () => {
  const [id] = await relay(1, () => job("/secret", { persistence: "BODY" }));
  await go(`job?id=${id}`);
  await shows("set-cookie: ***", card("Response"));
  assert.ok(!(await page.content()).includes("sesame"));
  await button("Reveal secrets").click();
  await shows("set-cookie: id=sesame");
  if (!isShared) return;
  const { ids } = await api("POST", "/batch", [job("/secret", { persistence: "BODY" })], "shop-token");
  await go(`job?id=${ids[0]}`);
  await shows("set-cookie: ***", card("Response"));
  assert.equal(await button("Reveal secrets").count(), 0);
});

test("a dialog's count is what is acted on, and an emptied page says so", async () => {
  const fail = (count) => relay(count, () => job("/404/count", { lane: "count" }));
  await fail(5);
  await go("dead?lane=count");
  await hasRows(5);
  await button(/^Replay all/).click();
  await shows("Replay 5 jobs?");
  await fail(30);
  await until(async () => (await deadIn("count")) === 35);
  target.mended.add("/404/count");
  await confirm("Replay 5 jobs");
  await shows("Replayed 5 jobs");
  await page.getByRole("link", { name: "Next page" }).click();
  await hasRows(5);
  await button(/^Delete all/).click();
  await confirm("Delete 30 jobs");
  await shows("Deleted 30 jobs");
  await pointAway();
  await shows("Nothing is left on this page");
  await go("dead");
  await look("dead");
});

test("a hung listener is shown in view, and an unanswered action may have happened", async () => {
  await go("lanes");
  await hasRows(25);
  await page.evaluate(() => scrollTo(0, 2000));
  wire.isHung = true;
  const banner = page.getByRole("alert").filter({ hasText: "What you see is from" });
  await banner.waitFor();
  assert.ok((await banner.boundingBox()).y >= 0);
  await button(/^Pause: admin\/lanes\/lane-1/).click();
  await until(async () => (cutConnections(), (await page.getByText("It may have happened all the same").count()) > 0));
  wire.isHung = false;
  cutConnections();
  await banner.waitFor({ state: "hidden" });
  await button("Dismiss").click();
});

test("the tail shows data as it was sent, marks a gap, and forgets the previous filter", async () => {
  const data = `{"b": 12345678901234567890,   "2":"a  \\"data\\":}", "1":[1.50, {"data":"${"x".repeat(600)}end"}]}`;
  await go("topics?filter=exact/%23");
  await shows("Following exact/#");
  await fill({ Topic: "exact/a", Data: "[1, 2" });
  await button("Publish").click();
  await shows("Data: the data is not JSON");
  await fill({ Data: data });
  await button("Publish").click();
  await button(/^Show all/).click();
  assert.equal(await page.locator(".tail .exact").innerText(), data);
  cutConnections();
  await shows("The stream was interrupted here");
  await look("topics");
  await fill({ "Topic or filter": "other" });
  await button("Follow").click();
  await shows("Following other");
  assert.equal(await page.locator(".tail").textContent(), "");
});

test("a frame is drawn live, rows first and in RGB, and goes with its resource", async () => {
  const show = (colourOf) => {
    const data = Buffer.from(
      Array.from({ length: 392 }, (_, light) => colourOf(light % 28, Math.floor(light / 28))).flat(),
    );
    return api("POST", "/pub", {
      topic: "beacon/display",
      event: { data: data.toString("base64"), encoding: "base64" },
    });
  };
  const lightIs = (column, row, colour) =>
    until(
      async () =>
        (await page.evaluate(
          ([x, y]) => String(document.querySelector("canvas")?.getContext("2d").getImageData(x, y, 1, 1).data),
          [column * 32 + 16, row * 32 + 16],
        )) === `${colour},255`,
    );
  await show(() => [1, 2, 3]);
  await go("resources");
  await page.getByRole("link", { name: "display" }).click();
  await lightIs(0, 0, [1, 2, 3]);
  await show((column, row) => [column * 9, row * 18, 200]);
  await lightIs(27, 1, [243, 18, 200]);
  await look("resources");
  await page.setViewportSize({ width: 380, height: 800 });
  assert.ok((await page.locator("canvas").boundingBox()).y < 500);
  await page.setViewportSize({ width: 1280, height: 800 });
  await api("DELETE", "/topics/beacon%2Fdisplay");
  await shows("It has no value");
});

test("eight tabs follow events at once", async () => {
  const tabs = [];
  while (tabs.length < 8) {
    tabs.push(await context.newPage());
    await openDashboard(tabs.at(-1), "topics?filter=tabs");
    await shows("Following tabs", tabs.at(-1));
  }
  await publish("tabs", "for all of them");
  for (const tab of tabs) await shows("for all of them", tab).then(() => tab.close());
});

test("saving limits keeps what someone else has set, and an error names its field", async () => {
  await go("lane?name=moving-a");
  await button(/^Limits/).click();
  await fill({ Rate: "fast" }, dialog);
  await api("PUT", "/lanes/moving-a", { concurrency: 3 });
  await confirm("Save");
  await shows("Rate: invalid rate");
  await fill({ Rate: "5/s" }, dialog);
  await confirm("Save");
  await shows("5/s, 3 at once");
  await go("jobs");
  await search({ Since: "soonish" });
  await shows("Since: invalid since soonish");
  assert.equal(await page.getByLabel("Since").getAttribute("aria-invalid"), "true");
});

test("filters and drafts outlast paging, Back and a reload", async () => {
  await go("jobs");
  await search({ "URL contains": "orders/n1" });
  await hasRows(25);
  await page.getByRole("link", { name: "Next page" }).click();
  await page.reload();
  await page.getByRole("link", { name: "First page" }).waitFor();
  await page.getByRole("link", { name: "Send a relay" }).click();
  await fill({ Body: "half a thought" });
  await page.reload();
  await until(async () => (await page.getByLabel("Body").inputValue()) === "half a thought");
  await page.goBack();
  assert.equal(await page.getByLabel("URL contains").inputValue(), "orders/n1");
});

test("a chosen theme applies before any module has run, and can go back to the system's", async () => {
  await page.getByLabel("Theme").selectOption("dark");
  const tab = await context.newPage();
  await tab.route("**/main.js", (route) => route.abort());
  await tab.goto(UI);
  assert.equal(await tab.evaluate(() => getComputedStyle(document.documentElement).colorScheme), "dark");
  await tab.close();
  await page.getByLabel("Theme").selectOption("");
  assert.equal(await page.evaluate(() => getComputedStyle(document.documentElement).colorScheme), "light dark");
});

test("a search that finds no dead letter does not say that there are none", async () => {
  await go("dead?error=mistyped");
  await shows("No job matches");
});

test("refining a colleague's search keeps the zone of its times", async () => {
  await go("jobs?since=2020-01-01&tz=Pacific/Chatham");
  await search({ Status: "500" });
  await until(() => page.url().includes("status=500"));
  assert.match(decodeURIComponent(page.url()), /tz=Pacific\/Chatham/);
});

if (isShared) {
  test("a revoked token says so and keeps the typed request, and a user sees only their own", async () => {
    await api("PUT", "/users/eve", { relay: true });
    const [first, second] = [await api("POST", "/users/eve/tokens"), await api("POST", "/users/eve/tokens")];
    await button("Sign out").click();
    await signIn("wrong");
    await shows("the token is not valid");
    await look("sign-in");
    await signIn(first.token);
    await go("lanes");
    await shows("Every lane is empty");
    await go("send");
    await fill({ Target: `${TARGET}/eve` });
    await api("DELETE", `/users/eve/tokens/${first.id}`);
    await shows("You were signed out");
    await signIn(second.token);
    await button("Send").click();
    await until(() => target.count("/eve") === 1);
  });

  test("a draft does not pass to the next user, even if the page was reloaded meanwhile", async () => {
    await fill({ Target: `${TARGET}/draft-of-eve` });
    await api("PUT", "/users/fay", { relay: true });
    await api("DELETE", "/users/eve");
    await shows("You were signed out");
    await page.reload();
    await signIn((await api("POST", "/users/fay/tokens")).token);
    assert.equal(await page.getByLabel("Target", { exact: true }).inputValue(), "");
  });
}
