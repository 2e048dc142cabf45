// Delivers 256 jobs at once, on connections that stay open.
import { Worker } from "bullmq";
import { request } from "undici";

/** @param {import("bullmq").Job} job */
async function deliver({ id, data: { target, method, headers, body } }) {
  const sent = { ...headers, host: undefined, "webhook-id": id };
  const response = await request(target, { method, headers: sent, body: Buffer.from(body, "latin1") });
  await response.body.dump();
}

new Worker("relays", deliver, { connection: { url: process.argv[2] }, concurrency: 256 });
