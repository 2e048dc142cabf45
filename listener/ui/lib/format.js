// Formats numbers, times and errors for people to read.

export const viewerZone = Intl.DateTimeFormat().resolvedOptions().timeZone;

/** @param {number} number */
export const count = (number) => number.toLocaleString();

/** @param {number} number */
export const brief = (number) => number.toLocaleString(undefined, { notation: "compact", maximumFractionDigits: 1 });

/** @param {number} number @param {string} noun */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} millis */
export function age(millis) {
  const seconds = Math.round(millis / 1000);
  if (seconds < 120) return `${seconds}s`;
  return seconds < 7200 ? `${Math.floor(seconds / 60)}m` : `${Math.floor(seconds / 3600)}h`;
}

/** @param {number} millis */
export const latency = (millis) =>
  millis < 1000 ? `${Number(millis.toPrecision(3))} ms` : `${brief(millis / 1000)} s`;

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** A time with its zone, and with its date unless that is today. @param {string} text @param {string} [timeZone] */
export function timeText(text, timeZone) {
  const [date, now] = [new Date(text), new Date()];
  const isToday = !timeZone && date.toDateString() === now.toDateString();
  return date.toLocaleString(undefined, {
    ...(!isToday && { month: "short", day: "numeric" }),
    ...(date.getFullYear() !== now.getFullYear() && { year: "numeric" }),
    hour: "numeric",
    minute: "2-digit",
    second: "2-digit",
    timeZoneName: "short",
    timeZone,
  });
}

/** @param {string | undefined} topic */
export const topicOf = (topic) => (topic === "undefined" ? "" : topic);

/** @type {[start: string, meaning: string][]} */
const MEANINGS = [
  ["ENOTFOUND", "The target's name does not resolve."],
  ["ECONNREFUSED(proxy)", "The proxy refused the request; check its password and rules."],
  ["ECONNREFUSED", "Nothing listens at the target's address."],
  ["ECONNRESET", "The target hung up before it had answered."],
  ["ETIMEDOUT", "The target did not answer in time."],
  ["EHOSTUNREACH", "There is no route to the target."],
  ["CERT_CLIENT_REFUSED", "The target wants a client certificate that it trusts."],
  ["CERT_", "The target's certificate was not accepted."],
  ["EPROTO", "The target does not speak the protocol of its URL."],
  ["blocked target", "Consumers may not reach this address; see --allow-target."],
];

/** @param {string} error */
export const meaningOf = (error) => MEANINGS.find(([start]) => error.startsWith(start))?.[1];

/**
 * Rewords "Not relayed request", which the API keeps from Rush for a status that is not a delivery.
 * @param {string} error
 */
export const readable = (error) => error.replace(/^Not relayed request /, "the target answered ");

/** Headers as a form has them, one on each line. @param {Record<string, string | string[]>} [headers] */
export function headerLines(headers = {}) {
  return Object.entries(headers).flatMap(([name, values]) => [values].flat().map((value) => `${name}: ${value}`));
}

/** The reverse of `headerLines`. @param {string} text */
export function readHeaders(text) {
  /** @type {Map<string, string[]>} */
  const headers = new Map();
  for (const line of text.split("\n").filter((line) => line.trim())) {
    const [, name, value] = /^([\w!#$%&'*+.^`|~-]+)\s*:\s*(.*)$/.exec(line.trim()) ?? [];
    if (!name) throw new Error("headers must each be one line that reads Name: value");
    headers.set(name, [...(headers.get(name) ?? []), value]);
  }
  return Object.fromEntries(headers);
}
