//! An upgrade while the real 0.1.0 is still running, and under load.

use std::{cell::Cell, collections::HashSet, time::Duration};

use futures_util::future::join_all;

use crate::harness::*;

const TOPIC: &str = "orders";

/// A relay or a publish.
struct Call {
    path: &'static str,
    headers: Vec<(&'static str, String)>,
    body: String,
}

impl Call {
    /// The calls take turns among the four kinds: a relay or a publish, with an idempotency key or without.
    fn new(number: usize, target_url: &str) -> Self {
        let mut headers = Vec::new();
        if number % 4 < 2 {
            headers.push(("x-relayer-idempotency-key", format!("key-{number}")));
        }
        if number % 2 == 1 {
            return Self {
                path: "/pub",
                headers,
                body: json!({"topic": TOPIC, "event": {"data": number}}).to_string(),
            };
        }
        // With the delay, some relays are sure to be waiting in Redis when the migration begins.
        let delay = if number % 3 == 1 { "5s" } else { "" };
        headers.extend([("x-relayer-host", target_url.to_owned()), ("x-relayer-delay", delay.to_owned())]);
        Self { path: "/", headers, body: number.to_string() }
    }

    fn has_key(&self) -> bool {
        self.headers.iter().any(|(name, _)| *name == "x-relayer-idempotency-key")
    }

    /// Returns the status and the answer.
    async fn send(&self, api: &Api) -> (u16, Value) {
        let headers: Vec<(&str, &str)> = self.headers.iter().map(|(name, value)| (*name, value.as_str())).collect();
        let reply = api.send("POST", self.path, &headers, self.body.clone()).await;
        (reply.status, reply.json)
    }
}

/// Sends calls for as long as `goes_on` holds, and returns those that were acknowledged, each with its id.
async fn keep_calling(api: &Api, target_url: &str, sent: &Cell<usize>, goes_on: &Cell<bool>) -> Vec<(Call, String)> {
    let mut acknowledged = Vec::new();
    while goes_on.get() {
        let call = Call::new(sent.replace(sent.get() + 1), target_url);
        match call.send(api).await {
            (200, answer) => acknowledged.push((call, text(&answer["id"]).to_owned())),
            (status, answer) => assert_eq!(status, 503, "{answer}"),
        }
        // This pace keeps the backlog small enough for a busy machine.
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    acknowledged
}

fn ids_of(acknowledged: &[(Call, String)], path: &str) -> HashSet<String> {
    acknowledged.iter().filter(|(call, _)| call.path == path).map(|(_, id)| id.clone()).collect()
}

fn event_ids(events: &[Value]) -> HashSet<String> {
    events.iter().map(|event| text(&event["id"]).to_owned()).collect()
}

#[tokio::test]
#[ignore = "needs the 0.1.0 binaries; make chaos runs it"]
async fn a_running_first_release_loses_nothing_that_it_acknowledged_and_then_refuses() {
    let released = std::env::var("TEST_RELEASED_BINARIES").expect("TEST_RELEASED_BINARIES must name 0.1.0's folder");
    let (redis, target, webhook) = (Redis::own().await, Target::always(Act::ok_after(50)).await, Target::ok().await);
    let (old_listener, old_api) = redis.spawn_listener(&format!("{released}/relayer-listener"), &[]);
    let old_consumer = redis.spawn(&format!("{released}/relayer-consumer"), &["--lease", "2s"]);
    old_api.is_ready().await;
    assert_eq!(old_api.get("/openapi.json").await.ok()["info"]["version"], "0.1.0");
    let polled = old_api.channel(TOPIC, "polled", json!({})).await;
    old_api.channel(TOPIC, "pushed", json!({"webhook": webhook.url, "concurrency": 20})).await;

    let (sent, goes_on) = (Cell::new(0), Cell::new(true));
    let load = join_all((0..8).map(|_| keep_calling(&old_api, &target.url, &sent, &goes_on)));
    let upgrading = async {
        tokio::join!(target.gets(200), webhook.gets(200));
        let system = System::on(redis, &[], &["--lease", "2s"]).await;
        tokio::join!(old_listener.prints("upgrade Relayer"), old_consumer.prints("upgrade Relayer"));
        goes_on.set(false);
        system
    };
    let (acknowledged, system) = tokio::join!(load, upgrading);
    let acknowledged: Vec<(Call, String)> = acknowledged.into_iter().flatten().collect();

    old_api.is_not_ready().await;
    for number in sent.get()..sent.get() + 4 {
        assert_eq!(Call::new(number, &target.url).send(&old_api).await.0, 503);
    }

    for (call, id) in acknowledged.iter().filter(|(call, _)| call.has_key()) {
        let (status, repeat) = call.send(&system.api).await;
        assert_eq!((status, &repeat["id"], &repeat["duplicate"]), (200, &json!(id), &json!(true)));
    }
    system.redis.drained().await;
    let (relays, published) = (ids_of(&acknowledged, "/"), ids_of(&acknowledged, "/pub"));
    assert_eq!(relays.difference(&target.ids()).count(), 0);
    let pushed: Vec<Value> = webhook.received().iter().map(Received::json).collect();
    assert_eq!(published.difference(&event_ids(&pushed)).count(), 0);
    let mut waiting = Vec::new();
    while let events @ [_, ..] = &system.api.events(&polled).await[..] {
        waiting.extend_from_slice(events);
    }
    assert_eq!(published.difference(&event_ids(&waiting)).count(), 0);
    assert_eq!(system.api.get("/dead").await.ok()["total"], 0);
}
