// Drives every messaging method of @upstash/qstash. `sdks.rs` starts the system, and names it in the SDK's variables.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { after, afterEach, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Client, Receiver, upstash } from "@upstash/qstash";

assert.match(process.env.QSTASH_URL, /^http:\/\/127\./);
const client = new Client();
let receiver = new Receiver();

// The app verifies every request. A path that starts with /fail gets a 404, and /hold waits for `release`.
const [requests, faults] = [[], []];
let release;
let released = new Promise((resolve) => (release = resolve));
const app = createServer(async (request, response) => {
  const body = Buffer.concat(await request.toArray()).toString();
  const { url: path, method, headers } = request;
  const signed = { signature: headers["upstash-signature"], body, url: base + path };
  await receiver.verify(signed).catch((error) => faults.push(`${path}: ${error}`));
  requests.push({ path, method, headers, body, at: Date.now() });
  if (path.startsWith("/hold")) await released;
  response.writeHead(path.startsWith("/fail") ? 404 : 200, { "X-Answer": "yes" }).end("answered");
}).listen(0, "127.0.0.1");
await once(app, "listening");
const base = `http://127.0.0.1:${app.address().port}`;
after(() => app.close().closeAllConnections());
afterEach(() => assert.deepEqual(faults.splice(0), []));

async function eventually(probe) {
  for (const deadline = Date.now() + 60_000; Date.now() < deadline; await sleep(20)) {
    const found = await probe();
    if (found) return found;
  }
  assert.fail(`gave up waiting for ${probe}`);
}

const got = (start) => requests.filter(({ path }) => path.startsWith(start));
const gets = (start, count = 1) => eventually(() => got(start).length >= count && got(start));
const decoded = (text) => Buffer.from(text, "base64").toString();
const pick = (object, expected) => Object.fromEntries(Object.keys(expected).map((name) => [name, object[name]]));
const assertHas = (object, expected) => assert.deepEqual(pick(object, expected), expected);
const later = (options) => client.publish({ url: `${base}/later`, delay: "1h", ...options });
const idsOf = (items) => items.map(({ messageId }) => messageId).sort();

async function logged(filter, count) {
  const { logs } = await eventually(() => client.logs({ filter }).then((page) => page.logs.length >= count && page));
  return logs;
}

async function deadLetters(label, count) {
  for (let number = 0; number < count; number++) {
    await client.publish({ url: `${base}/fail/${label}`, body: `${number}`, retries: 0, label });
  }
  const list = () => client.dlq.listMessages({ filter: { label } });
  return eventually(() => list().then(({ messages }) => messages.length === count && messages));
}

test("a message is delivered as it was published, and logged", async () => {
  const url = `${base}/plain/a//b?x=1&y=%2F`;
  const options = { method: "PUT", headers: { "X-Own": "1" }, label: ["first", "second"] };
  const { messageId } = await client.publishJSON({ url, body: { text: "é" }, ...options });
  const [request] = await gets("/plain");
  assertHas(request, { method: "PUT", path: "/plain/a//b?x=1&y=%2F", body: '{"text":"é"}' });
  assertHas(request.headers, {
    "content-type": "application/json",
    "x-own": "1",
    "user-agent": "Upstash-QStash",
    "upstash-message-id": messageId,
    "upstash-retried": "0",
    "upstash-caller-ip": "127.0.0.1",
    authorization: undefined,
  });
  const logs = await logged({ messageId }, 3);
  assert.equal(logs.map(({ state }) => state).join(), "DELIVERED,ACTIVE,CREATED");
  assertHas(logs[0], { url, label: "first", labels: ["first", "second"], responseStatus: 200, maxRetries: 3 });
  assert.equal(decoded(logs[0].body), request.body);
  assert.deepEqual(logs[0].header["X-Own"], ["1"]);
  const host = new URL(base).host;
  const filter = { label: "second", state: "DELIVERED", url, host, path: "/plain/a//b", callerIp: "127.0.0.1" };
  assert.equal((await client.events({ filter: { ...filter, fromDate: logs[0].time } })).events.length, 1);
  assert.equal((await client.logs({ filter: { label: "first", toDate: logs[2].time - 1 } })).logs.length, 0);
  assert.equal((await client.logs({ messageIds: [messageId] })).logs.length, 3);
});

test("any failure is retried, with a callback for each attempt and a failure callback at the end", async () => {
  const { messageId } = await client.publish({
    url: `${base}/fail/retried`,
    body: "hello",
    retries: 2,
    retryDelay: "100 * pow(2, retried)",
    timeout: 20,
    callback: `${base}/each`,
    failureCallback: `${base}/last`,
    headers: { "Upstash-Callback-Forward-Authorization": "Bearer mine", "Upstash-Failure-Callback-Method": "PUT" },
  });
  const [last] = await gets("/last");
  const attempts = got("/fail/retried");
  assert.equal(attempts.map(({ headers }) => headers["upstash-retried"]).join(), "0,1,2");
  assert.ok(attempts[1].at - attempts[0].at >= 100 && attempts[2].at - attempts[1].at >= 200);
  const each = await gets("/each", 3);
  assert.deepEqual(each.map(({ body }) => JSON.parse(body).retried).sort(), [0, 1, 2]);
  assert.deepEqual([each[0].headers.authorization, last.headers.authorization], ["Bearer mine", undefined]);
  const report = JSON.parse(last.body);
  assertHas(report, { status: 404, retried: 2, maxRetries: 2, sourceMessageId: messageId, dlqId: messageId });
  assert.deepEqual([last.method, decoded(report.body), decoded(report.sourceBody)], ["PUT", "answered", "hello"]);
  assert.deepEqual(report.header["X-Answer"], ["yes"]);

  await logged({ messageId, state: "FAILED" }, 1);
  const states = [];
  let cursor;
  do {
    const page = await client.logs({ filter: { messageId }, count: 1, cursor });
    states.push(...page.logs.map(({ state }) => state));
    cursor = page.cursor;
  } while (cursor);
  assert.equal(states.join(), "FAILED,ERROR,ACTIVE,RETRY,ERROR,ACTIVE,RETRY,ERROR,ACTIVE,CREATED");
  assertHas(await client.dlq.delete(messageId), { deleted: 1 });
});

test("delayed messages are read, started early and cancelled", async () => {
  const notBefore = Math.floor(Date.now() / 1000) + 3600;
  const flowControl = { key: "shown", parallelism: 2, rate: 3, period: "1m" };
  const { messageId } = await later({ url: `${base}/early`, body: "b", notBefore, flowControl, retryDelay: "1000" });
  const shown = {
    body: "b",
    notBefore: notBefore * 1000,
    flowControlKey: "shown",
    parallelism: 2,
    rate: 3,
    period: 60,
  };
  assertHas(await client.messages.get(messageId), { ...shown, retryDelayExpression: "1000", method: "POST" });
  await client.messages.runNow(messageId);
  await gets("/early");

  const ids = [];
  for (const label of ["a", "a", "a", "a", "a", "b", "b", "c", "c"]) ids.push((await later({ label })).messageId);
  assert.deepEqual(await client.messages.cancel(ids[0]), { cancelled: 1 });
  await client.messages.delete(ids[1]);
  await assert.rejects(client.messages.get(ids[1]), /not found/);
  assert.deepEqual(await client.messages.cancel(ids.slice(0, 3)), { cancelled: 1 });
  assert.equal(await client.messages.deleteMany([ids[3]]), 1);
  assert.deepEqual(await client.messages.cancel({ filter: { label: ["a", "b"] }, count: 2 }), { cancelled: 2 });
  assert.deepEqual(await client.messages.cancel({ filter: { label: ["a", "b"] } }), { cancelled: 1 });
  await assert.rejects(client.messages.cancel({ filter: { colour: "red" } }), /unknown parameter colour/);
  assert.equal(await client.messages.deleteAll(), 2);
  assert.equal(
    (await logged({ messageId: ids[8] }, 3)).map(({ state }) => state).join(),
    "CANCELED,CANCEL_REQUESTED,CREATED",
  );
});

test("duplicates are dropped, by id and by content", async () => {
  const [first, second] = [await later({ deduplicationId: "d" }), await later({ deduplicationId: "d", url: base })];
  assertHas(second, { messageId: first.messageId, deduplicated: true });
  const byContent = (body) => later({ body, contentBasedDeduplication: true });
  const [one, same, other] = [await byContent("x"), await byContent("x"), await byContent("y")];
  assert.deepEqual([same.messageId, same.deduplicated, other.deduplicated], [one.messageId, true, undefined]);
  assert.deepEqual(await client.messages.cancel({ all: true }), { cancelled: 3 });
});

test("a URL group gets a copy for each endpoint, also in a batch", async () => {
  const endpoints = [{ name: "one", url: `${base}/group/1` }, { url: `${base}/group/2` }, { url: `${base}/group/3` }];
  await client.urlGroups.addEndpoints({ name: "group", endpoints });
  await client.topics.removeEndpoints({ name: "group", endpoints: [endpoints[2]] });
  assertHas(await client.urlGroups.get("group"), { name: "group", endpoints: endpoints.slice(0, 2) });
  assert.equal((await client.urlGroups.list()).length, 1);
  const copies = await client.publish({ urlGroup: "group", body: "all", deduplicationId: "once" });
  assert.deepEqual(
    copies.map(({ url }) => url),
    [endpoints[0].url, endpoints[1].url],
  );
  assert.deepEqual(idsOf(await client.publish({ topic: "group", deduplicationId: "once" })), idsOf(copies));
  assert.equal((await gets("/group", 2))[0].headers["upstash-topic-name"], "group");
  assertHas((await logged({ urlGroup: "group", url: endpoints[0].url }, 1))[0], {
    urlGroup: "group",
    endpointName: "one",
  });

  const batch = await client.batch([{ url: `${base}/batch`, body: "1" }, { urlGroup: "group" }]);
  assert.deepEqual([typeof batch[0].messageId, batch[1].length], ["string", 2]);
  await client.batchJSON([{ url: `${base}/batch`, body: { n: 2 }, queueName: "from-batch" }]);
  assert.deepEqual((await gets("/batch", 2)).map(({ body }) => body).sort(), ["1", '{"n":2}']);
  await assert.rejects(client.batch([{ url: base }, { url: base, retries: 1000 }]), /item 1: upstash-retries/);

  await client.schedules.create({ destination: "group", cron: "* * * * * *", scheduleId: "to-group", body: "tick" });
  await eventually(
    () =>
      new Set(
        got("/group")
          .filter(({ body }) => body === "tick")
          .map(({ path }) => path),
      ).size === 2,
  );
  assert.equal((await client.schedules.get("to-group")).destination, "group");
  await client.schedules.delete("to-group");
  await client.urlGroups.delete("group");
  await assert.rejects(client.publish({ urlGroup: "group" }), /no URL group named group/);
  await client.queue({ queueName: "from-batch" }).delete();
});

test("a queue keeps its order, and waits for retries and callbacks", async () => {
  const queue = client.queue({ queueName: "in-order" });
  await queue.upsert({ paused: true });
  await queue.enqueue({
    url: `${base}/fail/queued`,
    retries: 1,
    retryDelay: "200",
    failureCallback: `${base}/queued/c`,
  });
  for (const number of [1, 2, 3]) await queue.enqueueJSON({ url: `${base}/queued/${number}`, body: number });
  assertHas(await queue.get(), { name: "in-order", parallelism: 1, paused: true, lag: 4 });
  await queue.resume();
  await gets("/queued", 4);
  const order = requests.filter(({ path }) => path.includes("/queued")).map(({ path }) => path);
  assert.equal(order.join(), "/fail/queued,/fail/queued,/queued/c,/queued/1,/queued/2,/queued/3");
  assert.equal((await client.dlq.delete({ filter: { queueName: "in-order" } })).deleted, 1);

  await queue.upsert({ parallelism: 3 });
  for (let count = 0; count < 5; count++) await queue.enqueue({ url: `${base}/hold/queue` });
  await gets("/hold/queue", 3);
  await queue.pause();
  assertHas((await client.queue().list())[0], { name: "in-order", parallelism: 3, paused: true, lag: 5 });
  await queue.delete();
  await assert.rejects(queue.get(), /not found/);
  release();
  await logged({ queueName: "in-order", state: "CANCELED" }, 2);
  await logged({ url: `${base}/hold/queue`, state: "DELIVERED" }, 3);
  assert.equal(got("/hold/queue").length, 3);
});

test("flow control limits parallelism, and can be paused and pinned", async () => {
  released = new Promise((resolve) => (release = resolve));
  const [{ flowControl }, key] = [client, "slots"];
  const publish = () => client.publish({ url: `${base}/hold/flow`, flowControl: { key, parallelism: 2 } });
  await flowControl.pause(key);
  for (let count = 0; count < 6; count++) await publish();
  assertHas(await flowControl.get(key), { flowControlKey: key, waitListSize: 6, parallelismMax: 2, isPaused: true });
  await flowControl.resume(key);
  await gets("/hold/flow", 2);
  assertHas(await flowControl.get(key), { waitListSize: 4, parallelismCount: 2 });
  await flowControl.pin(key, { parallelism: 4 });
  await publish();
  await gets("/hold/flow", 4);
  assertHas(await flowControl.get(key), { waitListSize: 3, parallelismMax: 4, isPinnedParallelism: true });
  assert.equal((await flowControl.getGlobalParallelism()).parallelismCount, 4);
  await flowControl.unpin(key, { parallelism: true });
  assertHas(await flowControl.get(key), { parallelismMax: 2, isPinnedParallelism: false });
  release();
  await gets("/hold/flow", 7);
});

test("flow control lets a burst through in each window", async () => {
  const [{ flowControl }, key] = [client, "window"];
  const message = { url: `${base}/window`, flowControl: { key, rate: 3, period: "1h" } };
  await client.batch(Array(10).fill(message));
  await gets("/window", 3);
  assertHas(await flowControl.get(key), { rateMax: 3, rateCount: 3, ratePeriod: 3600 });
  await flowControl.resetRate(key);
  await gets("/window", 6);
  await eventually(async () => (await flowControl.get(key)).waitListSize === 4);
  const pinnedAt = Date.now();
  await flowControl.pin(key, { rate: 1, period: 1 });
  assertHas(await flowControl.get(key), { rateMax: 1, ratePeriod: 1, isPinnedRate: true });
  assert.ok((await gets("/window", 10))[9].at - pinnedAt >= 3000);
  await flowControl.unpin(key, { rate: true });
  assertHas(await flowControl.get(key), { rateMax: 3, isPinnedRate: false });
});

test("a schedule ticks, is overwritten by its id, and is paused", async () => {
  const { schedules } = client;
  const options = { destination: `${base}/tick`, body: "b", retries: 1, delay: 1, queueName: "ticks", label: "cron" };
  const { scheduleId } = await schedules.create({ ...options, cron: "* * * * * *" });
  assert.equal((await gets("/tick"))[0].headers["upstash-schedule-id"], scheduleId);
  const hasSucceeded = (found) => Object.values(found.lastScheduleStates).includes("SUCCESS") && found;
  const shown = await eventually(() => schedules.get(scheduleId).then(hasSucceeded));
  assertHas(shown, { ...options, scheduleId, method: "POST", isPaused: false });
  const [created] = await logged({ scheduleId, state: "CREATED" }, 1);
  assert.equal(created.notBefore - created.createdAt, 1000);

  await schedules.pause({ schedule: scheduleId });
  const cron = "CRON_TZ=America/New_York 0 4 * * *";
  assert.deepEqual(await schedules.create({ ...options, cron, scheduleId }), { scheduleId });
  assert.deepEqual(
    (await schedules.list()).map((found) => [found.cron, found.isPaused]),
    [[cron, true]],
  );
  await schedules.resume({ schedule: scheduleId });
  assert.ok((await schedules.get(scheduleId)).nextScheduleTime > Date.now());
  await schedules.delete(scheduleId);
  await assert.rejects(schedules.get(scheduleId), /not found/);
});

test("dead letters are listed, retried and deleted", async () => {
  const [{ dlq }, letters] = [client, await deadLetters("dead", 7)];
  const ids = letters.map(({ dlqId }) => dlqId);
  assertHas(letters[0], { responseStatus: 404, responseBody: "answered", url: `${base}/fail/dead`, maxRetries: 0 });
  const page = await dlq.listMessages({ count: 4, filter: { responseStatus: 404 } });
  const rest = await dlq.listMessages({ cursor: page.cursor });
  assert.deepEqual([[...page.messages, ...rest.messages].map(({ dlqId }) => dlqId), rest.cursor], [ids, undefined]);
  assert.equal((await dlq.listMessages({ dlqIds: ids.slice(0, 2) })).messages.length, 2);
  assert.equal((await dlq.listMessages({ filter: { responseStatus: 500 } })).messages.length, 0);

  const allAreBack = () => eventually(async () => (await dlq.listMessages()).messages.length === 7);
  assert.deepEqual(idsOf((await dlq.retry(ids[0])).responses), [ids[0]]);
  await allAreBack();
  assert.equal((await dlq.retry({ filter: { label: "dead" } })).responses.length, 7);
  await allAreBack();
  assert.equal(got("/fail/dead").length, 15);

  await dlq.delete(ids[0]);
  await assert.rejects(dlq.delete(ids[0]), /not found/);
  assertHas(await dlq.deleteMany({ dlqIds: ids.slice(0, 3) }), { deleted: 2 });
  assertHas(await dlq.delete([ids[3]]), { deleted: 1 });
  await assert.rejects(dlq.delete({ filter: { colour: "red" } }), /unknown parameter colour/);
  assertHas(await dlq.delete({ all: true }), { deleted: 3, cursor: undefined });
});

test("redacted fields are delivered but never shown", async () => {
  const redacted = (text) => `REDACTED:${createHash("sha256").update(text).digest("hex")}`;
  const headers = { "X-Private": "private", "X-Public": "public", Authorization: "Bearer secret" };
  const redact = { body: true, header: ["X-Private", "Authorization"] };
  const { messageId } = await client.publish({
    url: `${base}/fail/redacted`,
    body: "private",
    headers,
    redact,
    retries: 0,
  });
  const [request] = await gets("/fail/redacted");
  assert.deepEqual([request.body, request.headers["x-private"]], ["private", "private"]);
  const [entry] = await logged({ messageId, state: "FAILED" }, 1);
  const [letter] = (await client.dlq.listMessages({ dlqIds: [messageId] })).messages;
  for (const { header } of [entry, letter]) {
    assertHas(header, { "X-Private": [redacted("private")], "X-Public": ["public"], Authorization: ["***"] });
  }
  assert.deepEqual([decoded(entry.body), letter.body], [redacted("private"), redacted("private")]);
});

test("deliveries and callbacks verify with the old keys after one rotation, and with the new ones", async () => {
  const headers = { Authorization: `Bearer ${process.env.QSTASH_TOKEN}` };
  const waiting = await later({ url: `${base}/rotated/waiting` });
  const keys = await (await fetch(`${process.env.QSTASH_URL}/v2/keys/rotate`, { method: "POST", headers })).json();
  assert.equal(keys.current, process.env.QSTASH_NEXT_SIGNING_KEY);
  await client.publish({ url: `${base}/rotated/old`, callback: `${base}/rotated/old/callback` });
  const [{ body, headers: sent }] = await gets("/rotated", 2);

  receiver = new Receiver({ currentSigningKey: keys.current, nextSigningKey: keys.next });
  await client.messages.runNow(waiting.messageId);
  await gets("/rotated", 3);
  await assert.rejects(receiver.verify({ signature: sent["upstash-signature"], body: `${body}!` }), /body hash/);
  const before = got("/plain")[0];
  await assert.rejects(receiver.verify({ signature: before.headers["upstash-signature"], body: before.body }));
});

test("workflows and the hosted LLM are refused", async () => {
  await assert.rejects(client.publish({ url: base, headers: { "Upstash-Workflow-Init": "true" } }), /Workflow is not/);
  await assert.rejects(client.workflow.cancel("wfr_1"), /Workflow is not supported/);
  await assert.rejects(
    client.publishJSON({ api: { name: "llm", provider: upstash() }, body: {}, callback: base }),
    /LLM/,
  );
});
