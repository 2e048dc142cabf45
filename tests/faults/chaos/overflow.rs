//! The faults of chaos on a Redis so small that jobs, results, dead letters and events move to MongoDB all the time.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    faults::{Stage, Topology},
    ledger, setting, shuffled,
};
use crate::{
    harness::*,
    sharing::{
        numbered_body,
        overflow::{documents, make_unreferenced_due},
    },
};

const MAX_MEMORY: usize = 32 << 20;
const BODY_BYTES: usize = 16 * 1024;
/// The caller keeps this many jobs unfinished, and the publisher this many events unread. Together they are over twice the
/// size of Redis.
const WAITING_JOBS: usize = 3000;
const WAITING_EVENTS: usize = 1500;
const CHANNEL: &str = "/topics/bulk/channels/all";

/// Jobs and events have numbers from 0, and a body that follows from the number.
#[derive(Default)]
struct Seen {
    /// The id of each accepted job.
    accepted: Vec<String>,
    delivered: HashSet<usize>,
    published: usize,
    polled: HashSet<usize>,
    breaches: Vec<String>,
}

type Shared = Arc<Mutex<Seen>>;

impl Seen {
    fn number_of(&mut self, body: &[u8]) -> usize {
        let number = String::from_utf8_lossy(&body[..body.len().min(8)]).parse().unwrap_or(0);
        if body != numbered_body(number, BODY_BYTES).as_bytes() {
            self.breaches.push(format!("the body of number {number} has changed, and has {} bytes", body.len()));
        }
        number
    }
}

fn keeps_result(number: usize) -> bool {
    number % 40 == 1
}

/// Answers with the request's body. A few jobs are rejected at first, and so are dead letters until the end.
fn answer(request: &Received, seen: &Shared) -> Act {
    let mut seen = seen.lock().unwrap();
    let number = seen.number_of(&request.body);
    if number % 100 == 2 && request.attempt == 1 {
        return Act::status(404);
    }
    seen.delivered.insert(number);
    Act::body(request.body.clone())
}

/// Repeats a call until it gets a 200, whatever has failed meanwhile.
async fn insist(api: &Api, method: &str, path: &str, headers: Headers<'_>, body: &str) -> Value {
    let start = Instant::now();
    loop {
        let failure = match api.try_send(method, path, headers, body).await {
            Ok(reply) if reply.status == 200 => return reply.json,
            Ok(reply) => format!("{} {}", reply.status, reply.json),
            Err(error) => format!("{error:?}"),
        };
        assert!(start.elapsed() < DEADLINE, "{method} {path} still fails: {failure}");
        sleep(Duration::from_millis(10)).await;
    }
}

/// The lane's rate keeps its backlog waiting, while jobs leave at its front all the time.
async fn relay(api: &Api, url: &str, seen: &Shared, stop: &CancellationToken) {
    let send = async |number: usize| {
        let mut headers = vec![("x-relayer-host", url), ("x-relayer-lane", "slow"), ("x-relayer-retry", "1s,1s,1s,1s")];
        headers.extend(keeps_result(number).then_some(BODY));
        headers.extend(number.is_multiple_of(5).then_some(("x-relayer-delay", "8s")));
        text(&insist(api, "POST", "/", &headers, &numbered_body(number, BODY_BYTES)).await["id"]).to_owned()
    };
    while !stop.is_cancelled() {
        let (next, delivered) = seen.lock().map(|seen| (seen.accepted.len(), seen.delivered.len())).unwrap();
        if next < delivered + WAITING_JOBS {
            let ids: Vec<_> = stream::iter(next..next + 16).map(&send).buffered(16).collect().await;
            seen.lock().unwrap().accepted.extend(ids);
        } else {
            sleep(Duration::from_millis(50)).await;
        }
    }
}

/// The poller reads only while many events wait, until the publisher has stopped.
async fn publish_and_poll(api: &Api, seen: &Shared, stop: &CancellationToken) {
    let counts = || seen.lock().map(|seen| (seen.published, seen.polled.len())).unwrap();
    while !stop.is_cancelled() || counts().1 < counts().0 {
        let (next, polled) = counts();
        if next < polled + WAITING_EVENTS && !stop.is_cancelled() {
            let event = |number| json!({"topic": "bulk", "event": {"data": numbered_body(number, BODY_BYTES)}});
            insist(api, "POST", "/pub", &[], &(next..next + 10).map(event).collect::<Value>().to_string()).await;
            seen.lock().unwrap().published += 10;
            continue;
        }
        let read = async || {
            let answer = insist(api, "GET", &format!("{CHANNEL}?lease=2s&max=20"), &[], "").await;
            answer["events"].as_array().filter(|events| !events.is_empty()).cloned()
        };
        let events = eventually("an event that was published can be polled", read).await;
        for event in &events {
            let mut seen = seen.lock().unwrap();
            let number = seen.number_of(text(&event["data"]).as_bytes());
            seen.polled.insert(number);
        }
        let ids: Vec<_> = events.iter().map(|event| &event["id"]).collect();
        insist(api, "POST", &format!("{CHANNEL}/ack"), &[], &json!({"ids": ids}).to_string()).await;
        sleep(Duration::from_millis(if stop.is_cancelled() { 0 } else { 200 })).await;
    }
}

async fn moved_bytes(api: &Api) -> u64 {
    insist(api, "GET", "/usage", &[], "").await["overflow"]["bytes"].as_u64().unwrap()
}

async fn loses_nothing_that_has_moved(topology: Topology) {
    let (seed, duration) = (setting("CHAOS_SEED", 1), Duration::from_secs(setting("CHAOS_SECONDS", 10)));
    let (mut random, mut stage, seen) =
        (fastrand::Rng::with_seed(seed), Stage::start(topology).await, Shared::default());
    stage.limit_memory(MAX_MEMORY);
    let target = Target::scripted({
        let seen = seen.clone();
        move |request| answer(request, &seen)
    })
    .await;
    let ([api, second_api], stop) = (stage.apis.clone(), CancellationToken::new());
    api.channel("bulk", "all", json!({})).await;
    api.post("/lanes/slow", json!({"rate": "100/s"})).await.ok();

    let (mut fault_count, mut least_moved) = (0, u64::MAX);
    let inflict_faults = async {
        until("more has moved than Redis could hold", async || moved_bytes(&api).await > MAX_MEMORY as u64).await;
        let start = Instant::now();
        for fault in shuffled(topology.faults(), random.fork()).take_while(|_| start.elapsed() < duration) {
            stage.inflict(fault, &mut random).await;
            let delivered = || seen.lock().unwrap().delivered.len();
            let before = delivered();
            until(&format!("deliveries go on after {fault:?}"), async || delivered() > before + 100).await;
            stage.redis.is_whole().await;
            (fault_count, least_moved) = (fault_count + 1, least_moved.min(moved_bytes(&api).await));
        }
        stop.cancel();
    };
    tokio::join!(inflict_faults, relay(&api, &target.url, &seen, &stop), publish_and_poll(&second_api, &seen, &stop));

    insist(&api, "POST", "/lanes/slow", &[], r#"{"rate":null}"#).await;
    ledger::wait_for_jobs(&api).await;
    while api.get("/dead?limit=1").await.ok()["total"] != 0 {
        api.post("/dead/replay", json!({})).await.ok();
        ledger::wait_for_jobs(&api).await;
    }
    let breaches = check(&stage, &seen).await;
    let Seen { accepted, published, .. } = &*seen.lock().unwrap();
    println!(
        "{topology:?}'s overflow, seed {seed}: {fault_count} faults, {} relays and {published} events, at least {} MiB moved, \
         {} breaches",
        accepted.len(),
        least_moved >> 20,
        breaches.len()
    );
    assert!(breaches.is_empty(), "{:#?}", &breaches[..breaches.len().min(10)]);
    assert!(least_moved > 0, "the overflow was not in use throughout");
}

/// Every job and result is whole, and once all are gone, nothing is left in MongoDB or counted in the ledger.
async fn check(stage: &Stage, seen: &Shared) -> Vec<String> {
    let (api, accepted) = (&stage.apis[0], seen.lock().unwrap().accepted.clone());
    for (number, id) in accepted.iter().enumerate().filter(|(number, _)| keeps_result(*number)) {
        if api.result(id).await["body"] != numbered_body(number, BODY_BYTES) {
            seen.lock().unwrap().breaches.push(format!("the result of {id} has changed"));
        }
    }
    // A call that got no answer was repeated, so there may be results and events that no caller knows of.
    for id in stage.redis.keys().iter().filter_map(|key| Some(key.split_once(":result:")?.1)) {
        api.delete(&format!("/response/{id}")).await.ok();
    }
    api.delete("/topics/bulk").await.ok();
    ledger::wait_for_history(api).await;
    until("MongoDB has no document", async || {
        make_unreferenced_due(&stage.redis);
        documents(&stage.mongo).await == 0
    })
    .await;

    let (mut breaches, usage) = (ledger::check_at_rest(stage).await, api.get("/usage").await.ok());
    breaches
        .extend((usage["users"] != json!([]) || usage["overflow"]["bytes"] != 0).then(|| format!("{usage} is left")));
    let seen = seen.lock().unwrap();
    let lost = accepted.iter().enumerate().filter(|(number, _)| !seen.delivered.contains(number));
    breaches.into_iter().chain(seen.breaches.clone()).chain(lost.map(|(_, id)| format!("{id} was lost"))).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn on_one_redis() {
    loses_nothing_that_has_moved(Topology::Single).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it is slow, so only `make chaos` runs it"]
async fn under_sentinel() {
    loses_nothing_that_has_moved(Topology::Sentinel).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it is slow, so only `make chaos` runs it"]
async fn in_a_cluster() {
    loses_nothing_that_has_moved(Topology::Cluster).await;
}
