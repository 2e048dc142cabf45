// The API's answers, as far as the dashboard reads them. `/openapi.json` describes them in full.

export type Query = Record<string, string | number | boolean | null | undefined>;
export type Values = Record<string, string>;

export type Handler = { name: string; backlog: number; lag_ms: number; dropped: number; consumers: number };
export type Viewer = { user: string; admin: boolean; history: boolean; version: string; isCustomer?: boolean };
export type Totals = {
  backlog: number;
  oldest_age_ms: number;
  dead_letters: number;
  consumers: number;
  redis_memory_share: number;
  handlers: Handler[];
};
/** What every page gets. Only an admin's `viewer` has the totals. */
export type Visit = { viewer: Viewer & Totals; query: Values };
export type Page = {
  name: string;
  title: string;
  view: (visit: Visit) => unknown;
  under?: string;
  isForAdmins?: boolean;
};

export type Period = {
  start: string;
  accepted: number;
  delivered: number;
  rejected: number;
  failed: number;
  backlog: number;
  failed_attempts: number;
  mean_ms: number | null;
  max_ms: number | null;
};

export type Message = {
  headers?: Record<string, string | string[]>;
  body?: string;
  encoding?: string;
  truncated?: boolean;
};
export type Answer = Message & {
  statusCode?: number | string;
  callback_status?: number | string;
  callback_err?: string;
};
export type Request = Message & { method: string; url: string };
export type Job = {
  id: string;
  state: string;
  topic: string;
  owner?: string;
  lane?: string;
  name?: string;
  traceID?: string;
  channel?: string;
  attempts?: number;
  error?: string;
  last_error?: string;
  statusCode?: number | string;
  location?: string;
  date?: string;
  next_attempt?: string;
  callback_of?: string;
  cancelling?: boolean;
  request?: Request;
};
export type JobEvent = {
  id: string;
  state: string;
  date: string;
  seq: number;
  topic: string;
  owner?: string;
  lane?: string;
  name?: string;
  traceID?: string;
  channel?: string;
  attempt?: number;
  idConsumer?: string;
  nextAttempt?: string;
  callback?: string;
  task?: Message & { method: string; target: string };
  err?: { error: string };
  result?: Answer;
};

export type ChannelKey = { topic: string; channel: string };
export type Cause = { error: string; lane: string; channel?: ChannelKey; count: number; latest: string };
export type Limits = { concurrency: number | null; rate: string | null };
export type Lane = Limits & {
  name: string;
  owner: string;
  state: string;
  suspended: string | null;
  depth: number;
  retrying: number;
  in_flight: number;
  oldest_age_ms: number;
  ordered: boolean;
  channel: ChannelKey | null;
  last_error: string | null;
  last_error_date: string | null;
  rejected: number;
  last_rejection: string | null;
  last_rejection_date: string | null;
  limits: Limits;
  owner_limits: Limits;
  paused_by: string | null;
};
export type LaneList = {
  lanes: Lane[];
  cursor?: string;
  totals: {
    lanes: number;
    depth: number;
    retrying: number;
    rejected: number;
    failing_lanes: number;
    rejecting_lanes: number;
  };
};

export type Run = { id: string; date: string; outcome?: string; error?: string };
export type Schedule = {
  id: string;
  name?: string;
  owner: string;
  cron: string;
  timezone: string;
  next?: string;
  paused: boolean;
  suspended?: string;
  runs: Run[];
  request: Request;
};

export type Channel = ChannelKey & {
  type: string;
  owner: string;
  state: string;
  webhooks?: string[];
  headers?: Record<string, string>;
  to?: string;
  rate?: string;
  concurrency?: number;
  timeout?: string;
  retry?: string | string[];
  match?: object;
  signing_secret?: string;
  depth: number;
  capacity: number;
  dropped: number;
  dead_letters: number;
  suspended?: string;
  disabled?: string;
  last_error?: string;
  last_error_date?: string;
  last_success_date?: string;
};
export type TopicEvent = { topic: string; created: string; type: string; data: unknown; encoding?: string };

export type Token = { id: string; created: string; expires: string | null; link?: boolean };
export type User = {
  name: string;
  source: string;
  admin: boolean;
  relay: boolean;
  metrics: boolean;
  read: string[];
  write: string[];
  create: string[];
  delete: string[];
  max_bytes: number | null;
  max_rate: string | null;
  max_in_flight: number | null;
  max_channels: number | null;
  tokens: Token[];
};
export type Inbound = {
  name: string;
  owner: string;
  url: string;
  verify: { scheme: string };
  target?: string;
  topic?: string;
  suspended?: string;
};
export type Held = { bytes: number; overflow_bytes: number };
export type Usage = {
  redis?: { bytes: number; limit: number };
  overflow?: { bytes: number; limit?: number };
  more: boolean;
  kinds: (Held & { kind: string })[];
  users: (Held & { name: string; max_bytes?: number })[];
  lanes: (Held & { name: string } & Partial<ChannelKey>)[];
};
