//! Today's binaries on a fixture's data, and the checks that all of it is whole. `capture/work.py` made that data.

use std::collections::HashSet;

use standardwebhooks::Webhook;

use super::fixture::{Fixture, decoded, partitions};
use crate::harness::*;

const SERVER_SECRET: &str = "whsec_c2VydmVyIHNlcnZlciBzZXJ2ZXIgc2Vy";
const ANNS_SECRET: &str = "whsec_YW5uIGFubiBhbm4gYW5uIGFubiBhbm4g";
const CHANNEL_SECRET: &str = "whsec_Y2hhbm5lbCBjaGFubmVsIGNoYW5uZWwg";

/// Returns how many records a partition has, and the keys that have a TTL or a record of another format.
const INSPECT_KEYS: &str = "
    local records, faulty, is_record = 0, {}, { job = true, ended = true, schedule = true }
    for _, key in ipairs(redis.call('KEYS', KEYS[1] .. '*')) do
      local is_right = redis.call('PTTL', key) == -1
      if is_record[string.match(key, '}:(%a+):') or ''] then
        records = records + 1
        is_right = is_right and string.byte(redis.call('GETRANGE', key, 0, 0)) == 2
      end
      if not is_right then faulty[#faulty + 1] = key end
    end
    return { records, faulty }";

/// Stores that hold what 0.1.0 left behind, and all that today's binaries need to carry on with it.
pub struct Upgrade {
    pub redis: Redis,
    mongo: Mongo,
    fixture: Fixture,
    config: File,
    /// The handler `audit` copies its events here.
    audit_log: File,
    /// The consumer's proxy. It answers for every target, so the addresses in the stored jobs need no server.
    targets: Target,
}

fn answer_as_the_path_says(request: &Received) -> Act {
    match request.uri.split_once("/status/") {
        Some((_, status)) => Act::status(status.parse().unwrap()),
        None if request.uri.ends_with("/slow") => Act::Hold,
        None => Act::body("7"),
    }
}

/// Whether `actual` has all that `expected` has. It may have further fields, which a later release has added.
fn includes(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(_), Value::Object(fields)) => fields.iter().all(|(name, field)| includes(&actual[name], field)),
        (Value::Array(items), Value::Array(wanted)) => {
            items.len() == wanted.len() && items.iter().zip(wanted).all(|(item, wanted)| includes(item, wanted))
        }
        _ => actual == expected,
    }
}

#[track_caller]
fn assert_includes(actual: &Value, expected: &Value, subject: &str) {
    assert!(includes(actual, expected), "{subject} is\n{actual}\nbut should include\n{expected}");
}

#[track_caller]
fn assert_signed(request: &Received, secret: &str) {
    Webhook::new(secret).unwrap().verify(&request.body, &request.headers).unwrap();
}

impl Upgrade {
    pub async fn prepare(redis: Redis) -> Self {
        let (mongo, audit_log) = (Mongo::start().await, File::with(""));
        let fixture = Fixture::restore(&redis, &mongo).await;
        let script = format!(r#"while read -r line; do printf "%s\n" "$line" >> {}; echo ok; done"#, audit_log.path());
        let handler =
            format!("[[handlers]]\ntype = 'exec'\nname = 'audit'\ntopics = ['audited']\ncommand = '{script}'");
        let config = File::with([include_str!("relayer.toml"), &handler].concat());
        Self { redis, mongo, fixture, config, audit_log, targets: Target::scripted(answer_as_the_path_says).await }
    }

    fn flags(&self) -> [&str; 4] {
        ["--config", self.config.path(), "--mongo-url", &self.mongo.url]
    }

    /// Returns at once, while the listener may still be migrating. The checks wait until it is ready.
    pub fn spawn_listener(&self) -> (Process, Api) {
        let (listener, api) = self.redis.spawn_listener(LISTENER, &self.flags());
        (listener, api.with_token("admin"))
    }

    pub async fn consumer(&self) -> Process {
        self.redis.consumer(&[&self.flags()[..], &["--proxy", &self.targets.url]].concat()).await
    }

    pub fn is_migrated(&self) -> bool {
        partitions(&self.redis).iter().all(|(prefix, primary)| {
            primary.call::<u8>(&["HGET", &format!("{prefix}format"), "version"]) == 2
                && !primary.call::<bool>(&["EXISTS", &format!("{prefix}migration")])
        })
    }

    pub fn check_the_format(&self) {
        assert!(self.is_migrated());
        let mut all_records = 0;
        for (prefix, primary) in partitions(&self.redis) {
            let (records, faulty): (usize, Vec<String>) = primary.call(&["EVAL", INSPECT_KEYS, "1", &prefix]);
            assert_eq!(faulty, [""; 0]);
            all_records += records;
        }
        assert!(all_records > self.fixture.deep.len());
    }

    /// No consumer may have run yet.
    pub async fn check_what_is_stored(&self, api: &Api) {
        api.is_ready().await;
        self.check_the_format();
        for (path, answer) in &self.fixture.answers {
            assert_includes(&api.get(path).await.ok(), answer, path);
        }
        // 0.1.0 itself showed no attempts for a job that was over 1,000 deep.
        for id in self.fixture.deep.iter().rev().step_by(25) {
            let job = api.get(&format!("/jobs/{id}")).await.ok();
            assert_includes(&job, &json!({"state": "retrying", "attempts": 2}), id);
        }
        let retrying = api.get("/lanes?sort=retrying").await.ok()["totals"]["retrying"].as_u64();
        assert!(retrying >= Some(self.fixture.deep.len() as u64), "{retrying:?}");
    }

    /// A consumer must be running.
    pub async fn check_what_is_delivered(&self, api: &Api) {
        api.is_ready().await;
        self.check_idempotency_keys(api).await;
        self.check_channels(api).await;
        check_resources(api).await;
        self.check_the_schedule(api).await;

        let mut owed = self.replay_dead_letters(api).await;
        for lane in &self.fixture.paused_lanes {
            assert_eq!(api.get(&format!("/lanes/{lane}")).await.ok()["state"], "paused");
            api.post(&format!("/lanes/{lane}/resume"), json!({})).await.ok();
        }
        until("only the far-off job is left", async || api.get("/status").await.ok()["backlog"] == 1).await;
        owed.extend(self.fixture.stranded.iter().chain(&self.fixture.deep).cloned());
        assert_eq!(owed.difference(&self.targets.ids()).count(), 0);

        self.check_outcomes(api).await;
        self.check_requests();
        self.check_callbacks(api).await;
        self.check_events(api).await;
    }

    fn id(&self, name: &str) -> &str {
        &self.fixture.ids[name]
    }

    fn requests_to(&self, path: &str) -> Vec<Received> {
        self.targets.received().into_iter().filter(|request| request.uri.ends_with(path)).collect()
    }

    fn request_of(&self, id: &str) -> Received {
        let request = self.targets.received().into_iter().find(|request| request.id() == id);
        request.unwrap_or_else(|| panic!("job {id} has not reached its target"))
    }

    async fn check_idempotency_keys(&self, api: &Api) {
        for call in &self.fixture.repeats {
            let headers: Vec<_> = call.headers.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
            let repeat = api.send("POST", &call.path, &headers, call.body.clone()).await.ok();
            assert_includes(&repeat, &call.answer, &call.body);
            assert_eq!(repeat["duplicate"], true);
            api.send("POST", &call.path, &headers, r#"{"topic":"other","event":{}}"#).await.errors(409);
        }
    }

    async fn check_channels(&self, api: &Api) {
        // Two events are still under their lease. The lease of the next two has run out, so those come back first.
        let poll = "/topics/orders/channels/poll";
        assert_eq!(numbers(&api.gather(poll, 8).await), Vec::from_iter(2..10));
        assert_eq!(api.ack(poll, &self.fixture.leased_events).await, 2);
        assert_eq!(api.channel_with_depth("poll", 0).await["bytes"], 0);

        // The new events show that the channels' conditions still hold.
        api.publish_all("inbox", 2..5).await;
        assert_eq!(numbers(&api.gather("/topics/outbox/channels/end", 4).await), [1, 3, 3, 4]);
        assert_eq!(numbers(&api.gather("/topics/answers/channels/end", 2).await), [7, 7]);
        api.publish("alarms", 1).await;
        api.publish("alarms", 13).await;
        until("the push channel has caught up", async || self.requests_to("/push").len() >= 4).await;
        let pushes = self.requests_to("/push");
        assert_eq!(numbers(&pushes.iter().map(Received::json).collect::<Vec<_>>()), [10, 11, 12, 13]);
        for push in &pushes {
            assert_signed(push, CHANNEL_SECRET);
        }
    }

    async fn check_the_schedule(&self, api: &Api) {
        let path = format!("/schedules/{}", self.id("schedule"));
        let last_job = async || text(&api.get(&path).await.ok()["last_job"]).to_owned();
        let earlier = last_job().await;
        let tick = eventually("it ticks again", async || Some(last_job().await).filter(|id| *id != earlier)).await;
        until("the tick has arrived", async || self.targets.ids().contains(&tick)).await;
        assert_eq!(self.request_of(&tick).body, "tick");
        api.delete(&path).await.ok();
    }

    /// Returns their ids.
    async fn replay_dead_letters(&self, api: &Api) -> HashSet<String> {
        let letters = self.fixture.answers["/dead"]["jobs"].as_array().unwrap();
        let ids: HashSet<String> = letters.iter().map(|letter| text(&letter["id"]).to_owned()).collect();
        assert_eq!(ids.len(), 4);
        for id in &ids {
            api.post(&format!("/dead/{id}/replay"), json!({})).await.ok();
        }
        ids
    }

    /// The results show that each job has kept its policies. Only those that were meant to fail are dead letters.
    async fn check_outcomes(&self, api: &Api) {
        for (id, outcome) in &self.fixture.outcomes {
            assert_includes(&api.result(id).await, outcome, id);
        }
        assert_contains(text(&api.result(self.id("with_proxy")).await["error"]), "blocked target");
        let failures = self.fixture.outcomes.values().filter(|outcome| outcome["state"] == "error").count();
        api.dead_letters(failures).await;
    }

    fn check_requests(&self) {
        for expected in &self.fixture.requests {
            let request = self.request_of(&expected.id);
            assert_eq!((&*request.method, &request.uri, request.header("x-shop")), ("POST", &expected.url, "north"));
            assert!(request.body == decoded(&expected.body), "{} got another body", expected.url);
        }
        let ordered: Vec<_> = self.requests_to("/ordered").iter().map(Received::json).collect();
        assert_eq!(json!(ordered), json!([0, 1, 2]));

        let signed = self.request_of(self.id("signed"));
        assert_signed(&signed, SERVER_SECRET);
        assert_eq!(signed.header("x-added"), "yes");
        assert_signed(&self.request_of(self.id("signed_by_ann")), ANNS_SECRET);

        assert_eq!((self.requests_to("/once").len(), self.requests_to("/never").len()), (4, 0));
        assert!(!self.targets.ids().contains(self.id("cancelled")));
    }

    async fn check_callbacks(&self, api: &Api) {
        for (path, job, report) in [
            ("/waited", "callback_parent", json!({"state": "completed", "body": "made", "traceID": "t-2"})),
            ("/ended", "with_callback", json!({"state": "completed", "body": "7"})),
            ("/failed", "with_error_callback", json!({"state": "error", "statusCode": 500})),
        ] {
            let callbacks = self.requests_to(path);
            assert_eq!(callbacks.len(), 1, "{path}");
            assert_eq!(callbacks[0].json()["id"], self.id(job));
            assert_includes(&callbacks[0].json(), &report, path);
            assert_signed(&callbacks[0], SERVER_SECRET);
            assert_eq!(api.result(self.id(job)).await["callback_status"], "200");
        }
    }

    /// One job had ended before the upgrade and one had not. The handler `audit` had read no event of either.
    async fn check_events(&self, api: &Api) {
        api.handler_with_backlog("audit", 0).await;
        let log = std::fs::read_to_string(self.audit_log.path()).unwrap();
        let events: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        for (job, body, states) in [
            ("audited_and_ended", "ended", "pending processing completed"),
            ("audited_and_waiting", "waiting", "pending processing completed persistence_state"),
        ] {
            let own: Vec<Value> = events.iter().filter(|event| event["id"] == self.id(job)).cloned().collect();
            assert_eq!(column(&own, "state"), states);
            assert!(own.iter().all(|event| event["task"]["body"] == body), "{own:?}");
            assert_eq!(column(&api.history(self.id(job), own.len()).await, "state"), states);
        }
    }
}

async fn check_resources(api: &Api) {
    let mut beacon = api.beacon().await;
    assert_eq!(beacon.get("news").await, Pack::from("old"));
    assert_eq!(beacon.get("frames/raw").await, Pack::Binary(vec![255, 0]));
    assert_eq!(beacon.ok("LIST", "empty", Pack::Nil).await, Beacon::map([]));

    // Ann made her link although she may not write its source.
    let links = beacon.links("news").await;
    for (place, destination, is_guest) in [(0_usize, "ann/copy", true), (1, "newsroom", false)] {
        assert_eq!(links[place]["DESTINATION"], Beacon::path(destination));
        assert_eq!(links[place]["GUEST"], Pack::from(is_guest));
    }
    beacon.ok("PUT", "news", "new").await;
    for copy in ["ann/copy", "newsroom"] {
        assert_eq!(beacon.get(copy).await, Pack::from("new"));
    }
}
