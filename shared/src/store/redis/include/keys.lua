-- Names every key of a partition. All keys share the prefix `<namespace>:{<partition>}:`, and so one Cluster slot.
--
-- The prefix is the only key that a script declares. No key has that exact name, so while the slot is being migrated
-- Redis refuses the script before it starts. That way, a script never sees half a partition.
local prefix = KEYS[1]

local keys = {
  format = prefix .. 'format', -- hash: version, partitions, the run id of the last server, and the last version of a name
  usage = prefix .. 'usage', -- hash: counts and bytes of unfinished jobs, dead letters, overflow and trimmed events
  user_bytes = prefix .. 'user_bytes', -- hash: user -> the bytes of each kind of data; see `ledger.lua`
  lane_counts = prefix .. 'lane_counts', -- hash: lane -> its unfinished jobs, their bytes and more; see `lane_counts.lua`
  lane_overflow = prefix .. 'lane_overflow', -- hash: lane -> the bytes of its jobs that have moved to MongoDB
  unreferenced = prefix .. 'unreferenced', -- sorted set: overflow documents to delete, by the ms from when they may be
  overflow_room = prefix .. 'overflow_room', -- hash, in memory only: until_ms, budget, elsewhere, can_move
  totals = prefix .. 'totals', -- hash: counts of jobs by how they ended, of dropped events, and of audit repairs
  activity = prefix .. 'activity', -- hash: Unix minute -> the totals at its end, and its attempts; see `activity_note.lua`
  ready = prefix .. 'ready', -- sorted set: lanes with waiting jobs, and groups (see `parking.lua`), by when next ready, in microseconds
  parked = prefix .. 'parked', -- hash: lane -> the user or origin whose slots it waits for; see `parking.lua`
  timers = prefix .. 'timers', -- sorted set: ids of delayed jobs and retries, by when due in microseconds
  timed = prefix .. 'timed', -- hash: those ids -> held ticket
  last_errors = prefix .. 'last_errors', -- hash: id of an unfinished job -> the error of its last attempt
  attempts = prefix .. 'attempts', -- hash: the same ids -> how many attempts each has had
  failing = prefix .. 'failing', -- hash: lane -> `<ms of its last failure> <ms when its last retry is due> <error>`
  retrying = prefix .. 'retrying', -- hash: lane -> how many of its jobs are in `last_errors`
  rejections = prefix .. 'rejections', -- hash: lane -> `<how many jobs were rejected> <ms of the last> <its text>`
  rejecting = prefix .. 'rejecting', -- sorted set: those lanes, by the time of their last rejection
  idle = prefix .. 'idle', -- sorted set: lanes with a control hash, by when their last job ended
  administered = prefix .. 'administered', -- set: lanes that an admin or their owner has limited or paused
  set_by_owners = prefix .. 'set_by_owners', -- sorted set: those lanes that have a setting of their owner's, by name
  suspended = prefix .. 'suspended', -- set: lanes whose owner has lost a permission that their jobs need
  cancelled = prefix .. 'cancelled', -- set: ids of cancelled jobs whose ticket is still in a lane
  cancelling = prefix .. 'cancelling', -- hash: id of a job that was cancelled in flight -> how to record that
  sweeps = prefix .. 'sweeps', -- hash: name of a list with such tickets, without the prefix -> how far it is swept
  schedules = prefix .. 'schedules', -- sorted set: ids of schedules, by their next tick
  schedule_owners = prefix .. 'schedule_owners', -- sorted set: `<owner> <id>`, by name
  last_ticks = prefix .. 'last_ticks', -- hash: schedule -> its latest runs; see `runs.lua`
  schedule_runs = prefix .. 'schedule_runs', -- hash: id of one of those runs, while it is unfinished -> its schedule
  paused_schedules = prefix .. 'paused_schedules', -- hash: paused schedule -> the tick that was next when it was paused
  names = prefix .. 'names', -- hash: `<user>/jobs/<name>` or `<user>/schedules/<name>` -> what has that name; see `names.lua`
  names_by_id = prefix .. 'names_by_id', -- hash: id of such a job or schedule -> its field in `names`
  unconfirmed_names = prefix .. 'unconfirmed_names', -- sorted set: `<version> <field>` that other partitions may not know, by ms
  leases = prefix .. 'leases', -- sorted set: lease tokens, by deadline
  suspects = prefix .. 'suspects', -- list: held tickets of jobs that were in several crashes
  dead = prefix .. 'dead', -- sorted set: ids of dead letters, by time of death in microseconds
  events = prefix .. 'events', -- list: the event log, oldest first
  cursors = prefix .. 'cursors', -- hash: handler -> the number of its next event
  retired = prefix .. 'retired', -- set: handlers that were removed
  spent = prefix .. 'spent', -- list: `<event number> <ids> <user>=<bytes>`, records to delete once the log is trimmed that far
  last_values = prefix .. 'last_values', -- hash: topic -> its last event
  last_value_owners = prefix .. 'last_value_owners', -- hash: topic -> `<bytes> <user>`, as counted in `user_bytes`
  fan_outs = prefix .. 'fan_outs', -- sorted set: publications that some channels still lack, by ms of their last step
  topics = prefix .. 'topics', -- sorted set: the topics that have a last value, by name
  channels = prefix .. 'channels', -- hash: topic and name -> the channel's record
  catalog = prefix .. 'catalog', -- hash: generation, version
  catalog_changes = prefix .. 'catalog_changes', -- sorted set: channels and links, by the version of their last change
  tombstones = prefix .. 'tombstones', -- set: those of them that were deleted
  published = prefix .. 'published', -- set: ids of jobs that have published and are not yet settled
  nodes = prefix .. 'nodes', -- hash: path of a resource or directory -> its kind
  tree = prefix .. 'tree', -- sorted set: those paths, by name
  links = prefix .. 'links', -- sorted set: source and destination, by name
  backlinks = prefix .. 'backlinks', -- sorted set: destination and source, by name
  best_effort_links = prefix .. 'best_effort_links', -- set: links whose maker may not write the source
  link_makers = prefix .. 'link_makers', -- hash: source and destination -> the user whose permissions the link needs
  user_lists = prefix .. 'user_lists', -- hash: fingerprint -> a listener's users and their permissions, in JSON
  user_lists_seen = prefix .. 'user_lists_seen', -- hash, in memory only: fingerprint -> ms when last announced
  accounts = prefix .. 'accounts', -- hash: user who was made through the API -> their settings and hashes of their tokens
  accounts_version = prefix .. 'accounts_version', -- hash: generation, version
  account_changes = prefix .. 'account_changes', -- sorted set: those users, by the version of their last change
  account_tombstones = prefix .. 'account_tombstones', -- set: those of them that were deleted
  max_in_flight = prefix .. 'max_in_flight', -- hash, in every partition: such a user -> their limit on jobs in flight
  max_bytes = prefix .. 'max_bytes', -- hash, in every partition: such a user -> their limit on stored bytes
  inbound = prefix .. 'inbound', -- hash: name of an inbound address -> its record
  inbound_owners = prefix .. 'inbound_owners', -- sorted set: `<owner> <name>`, by name
  disabled = prefix .. 'disabled', -- set: ids of webhook channels that are disabled
  alerting = prefix .. 'alerting', -- set: the conditions that an alert has been raised for, while they last
  alerts_to_publish = prefix .. 'alerts_to_publish', -- sorted set: alerts in JSON, next first
  alerts_to_post = prefix .. 'alerts_to_post', -- sorted set: the same, for `--alert-url`
  expiries = prefix .. 'expiries', -- sorted set: keys without the prefix, by when `expire.lua` deletes them, in ms
  idempotency_index = prefix .. 'idempotency:index', -- hash: the salt, and the counts of buckets and of keys
  idempotency_sweeps = prefix .. 'idempotency:sweeps', -- sorted set: buckets, by their next sweep, in seconds
  recent_writes = prefix .. 'recent_writes', -- hash, in memory only: resource -> the times of four recent writes
  unsaved = prefix .. 'unsaved', -- set, in memory only: resources whose value is not on disk yet
}

local function named(kind)
  local start = prefix .. kind
  return function(name) return start .. name end
end

-- `queue/claim.rs` and `events/records.rs` read records outside scripts, and so also spell `job:` and `ended:`.
local job_key = named('job:') -- string, by id: the record of a job that is unfinished or dead, or a reference to it
local lane_key = named('lane:') -- list, by lane: tickets, next first
local control_key = named('control:') -- hash, by lane: its limits, pause and circuit breaker; see `limits.lua`
local held_back_key = named('held_back:') -- list, by lane: tickets that its circuit breaker holds back
local lease_key = named('lease:') -- hash, by token: id -> held ticket
local result_key = named('result:') -- hash, by id: owner, about, state, attempts, outcome, callback, bytes, reference
local letter_key = named('letter:') -- hash, by id: ticket, outcome, bytes, response_bytes, moved, topic, error
local channel_key = named('channel:') -- hash, by channel: its lane, its limits, how full it is, its last poll, and its health
local queue_key = named('queue:') -- list, by poll channel: the events of its last poll, then those never handed out
local pages_key = named('pages:') -- set, by poll channel: the references in its queue
local leased_key = named('leased:') -- hash, by poll channel: id -> number and event, for events with their own lease
local due_key = named('due:') -- sorted set, by poll channel: leased ids, by deadline in microseconds
local returned_key = named('returned:') -- sorted set, by poll channel: ids whose lease ran out, by number

-- A script may have only 200 locals, with all that it includes. So the keys that few scripts use share one table.
local key_for = {
  schedule = named('schedule:'), -- string, by id: the record that a schedule's jobs are made from
  idempotency = named('idempotency:'), -- string, by idempotency key: a first use that is in no bucket
  bucket = named('idempotency:bucket:'), -- hash, by number: digest of an idempotency key -> its first use
  key_bytes = named('key_bytes:'), -- hash, by Unix second: user -> bytes of idempotency keys that expire by then
  sender = named('sender:'), -- string, by session: a sender's last batch number and reply
  handler = named('handler:'), -- hash, by handler: max_backlog, dropped; also its consumers' pub/sub channel
  handler_lease = named('handler_lease:'), -- string, by handler: the token of the consumer that holds its lease
  fan_out = named('fan_out:'), -- hash, by publication: plan, next (the index of its next channel), bytes
  reply = named('reply:'), -- string, by request: empty until the first reply comes
  qstash = named('qstash:'), -- hash, by `<kind>:<user>`: name -> record of a queue, a URL group or signing keys
  role = named('role:'), -- string, in memory only, by role: the token of the process that has it
  owner_dead = named('dead:'), -- sorted set, by user: that user's part of `dead`
  parked = named('parked:'), -- sorted set, by user or origin: its parked lanes, by when they were parked
  ended = named('ended:'), -- string, by id: the record of a finished job, while events refer to it
}
