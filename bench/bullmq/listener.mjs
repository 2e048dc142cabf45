// Accepts relays as Relayer does: while one bulk add is with Redis, the next gathers.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { Queue } from "bullmq";

const [url, port] = process.argv.slice(2);
const queue = new Queue("relays", { connection: { url } });

/** @type {{ job: { name: string, data: object, opts: { jobId: string } }, response: import("node:http").ServerResponse }[]} */
let waiting = [];
let isSending = false;

async function send() {
  isSending = true;
  while (waiting.length > 0) {
    const batch = waiting;
    waiting = [];
    await queue.addBulk(batch.map(({ job }) => job));
    for (const { job, response } of batch) {
      response.setHeader("content-type", "application/json").end(JSON.stringify({ id: job.opts.jobId, ok: true }));
    }
  }
  isSending = false;
}

await queue.waitUntilReady();
createServer((request, response) => {
  /** @type {Buffer[]} */
  const chunks = [];
  request.on("data", (chunk) => chunks.push(chunk));
  request.on("end", () => {
    const { "x-relayer-host": target, ...headers } = request.headers;
    const data = { target, method: request.method, headers, body: Buffer.concat(chunks).toString("latin1") };
    const opts = { jobId: randomUUID(), removeOnComplete: true };
    waiting.push({ job: { name: "relay", data, opts }, response });
    if (!isSending) send();
  });
}).listen(Number(port), "127.0.0.1", 4096);
