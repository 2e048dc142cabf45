// Only the libraries' signing functions are used, so nothing here calls Stripe or GitHub.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import * as github from "@octokit/webhooks-methods";
import Stripe from "stripe";

const RELAYER = process.env.RELAYER_URL;
const SECRET = "whsec_a-secret-for-this-test";
const PAYLOAD = '{\n  "id": "evt_1",\n  "object": "event",\n  "type": "invoice.paid",\n  "note": "café ✓"\n}\n';

/** Makes an inbound address whose app refuses the first attempt. `delivered` resolves to the second. */
async function addressFor(scheme, context) {
  let attempts = 0;
  const app = createServer(async (request, response) => {
    const body = await text(request);
    response.writeHead(++attempts === 1 ? 503 : 200).end();
    if (attempts === 2) app.emit("delivered", { body, headers: request.headers });
  });
  await once(app.listen(0, "127.0.0.1"), "listening");
  context.after(() => app.close().closeAllConnections());
  const settings = {
    verify: { scheme, secret: SECRET },
    target: `http://127.0.0.1:${app.address().port}`,
    retry: "10ms",
  };
  const made = await fetch(`${RELAYER}/inbound/${scheme}`, { method: "PUT", body: JSON.stringify(settings) });
  assert.equal(made.status, 201);
  return {
    send: (headers) => fetch(`${RELAYER}/in/${scheme}`, { method: "POST", headers, body: PAYLOAD }),
    delivered: once(app, "delivered").then(([request]) => request),
  };
}

test("Stripe", async (context) => {
  const { send, delivered } = await addressFor("stripe", context);
  const signed = (secret, age) => {
    const timestamp = Math.floor(Date.now() / 1000) - age;
    return { "stripe-signature": Stripe.webhooks.generateTestHeaderString({ payload: PAYLOAD, secret, timestamp }) };
  };
  assert.equal((await send(signed("whsec_other", 0))).status, 401);
  assert.equal((await send(signed(SECRET, 400))).status, 401);
  const original = signed(SECRET, 240);
  assert.equal((await send(original)).status, 200);
  assert.equal((await (await send(signed(SECRET, 0))).json()).duplicate, true);

  // This tolerance refuses the original signature, as the default one would after an outage.
  const verify = (body, headers) => Stripe.webhooks.constructEvent(body, headers["stripe-signature"], SECRET, 200);
  const { body, headers } = await delivered;
  assert.throws(() => verify(body, original), /tolerance/);
  assert.equal(verify(body, headers).type, "invoice.paid");
  assert.equal(body, PAYLOAD);
});

test("GitHub", async (context) => {
  const { send, delivered } = await addressFor("github", context);
  const signed = async (secret) => ({
    "x-hub-signature-256": await github.sign(secret, PAYLOAD),
    "x-github-delivery": "72d3162e-cc78-11e3-81ab-4c9367dc0958",
    "x-github-event": "push",
  });
  assert.equal((await send(await signed("other"))).status, 401);
  assert.equal((await send(await signed(SECRET))).status, 200);
  assert.equal((await (await send(await signed(SECRET))).json()).duplicate, true);

  const { body, headers } = await delivered;
  assert.ok(await github.verify(SECRET, body, headers["x-hub-signature-256"]));
  assert.deepEqual([body, headers["x-github-event"]], [PAYLOAD, "push"]);
});
