//! Compares what was accepted with what came of it.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    time::{Duration, Instant},
};

use futures_util::StreamExt;
use mongodb::bson::doc;

use super::{faults::Stage, work::Records};
use crate::harness::*;

/// The kinds of key that stay when there is no work: settings, last values, and what expires by itself.
const AT_REST: &str =
    "catalog catalog_changes channel channels control cursors handler idle last_values result topics turn usage";

/// The allocator keeps some of what a burst took.
const MOST_MEMORY_GROWTH: f64 = 3.0;

#[derive(Default)]
pub struct Report {
    pub accepted: usize,
    /// The part of them that was relays. The rest was published events.
    pub relays: usize,
    /// What listeners and consumers take at the end, against the start.
    pub memory_ratio: f64,
    pub lost: usize,
    pub duplicates: usize,
    /// Other promises that were broken.
    pub breaches: Vec<String>,
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { accepted, relays, lost, duplicates, memory_ratio, .. } = self;
        write!(
            formatter,
            "{accepted} accepted ({relays} relays), {lost} lost, {duplicates} duplicates, memory x{memory_ratio:.1}"
        )
    }
}

pub async fn check(stage: &Stage, records: Records, baseline_kib: u64) -> Report {
    let (api, mut report) = (&stage.apis[0], Report::default());
    stage.redis.drained().await;
    let is_empty = |channel: &Value| channel["depth"] == 0;
    until("the channels are empty", async || {
        api.get("/channels").await.ok()["channels"].as_array().unwrap().iter().all(is_empty)
    })
    .await;
    api.handler_with_backlog("mongodb", 0).await;
    check_relays(stage, &records, &mut report).await;
    check_stream(&records, &mut report);

    while api.post("/dead/purge?all=true", json!({})).await.ok()["more"] == true {}
    let is_at_rest = |key: &String| AT_REST.split(' ').any(|kind| key.split(':').nth(2) == Some(kind));
    let (left, since) = (|| stage.redis.keys().into_iter().filter(|key| !is_at_rest(key)), Instant::now());
    while left().next().is_some() && since.elapsed() < DEADLINE / 4 {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    report.breaches.extend(left().map(|key| format!("{key} is left")));
    report.memory_ratio = stage.resident_kib() as f64 / baseline_kib as f64;
    if report.memory_ratio > MOST_MEMORY_GROWTH {
        report.breaches.push("our memory has not come back".to_owned());
    }
    report
}

async fn check_relays(stage: &Stage, records: &Records, report: &mut Report) {
    let deliveries: HashMap<_, _> =
        records.target.received().into_iter().map(|request| (request.id().to_owned(), request.attempt)).collect();
    let mut callbacks = HashMap::<_, HashSet<_>>::new();
    for request in records.callbacks.received() {
        callbacks.entry(text(&request.json()["id"]).to_owned()).or_default().insert(request.id().to_owned());
    }
    let mut histories = HashMap::<_, Vec<_>>::new();
    for document in stage.mongo.find("states", doc! {"state": {"$in": ["pending", "completed", "error"]}}).await {
        histories
            .entry(document.get_str("id").unwrap().to_owned())
            .or_default()
            .push(document.get_str("state").unwrap().to_owned());
    }

    let read = async |id| (id, stage.apis[0].get(&format!("/response/{id}")).await.json);
    let mut results = futures_util::stream::iter(&records.relays).map(read).buffer_unordered(32);
    while let Some((id, result)) = results.next().await {
        let (state, delivered) = (result["state"].as_str().unwrap_or(""), deliveries.get(id).copied().unwrap_or(0));
        (report.accepted, report.relays) = (report.accepted + 1, report.relays + 1);
        if !(state == "completed" && delivered > 0 || state == "error") || !callbacks.contains_key(id) {
            report.lost += 1;
            continue;
        }
        report.duplicates += delivered.saturating_sub(result["attempts"].as_u64().unwrap() as usize);
        let history = histories.remove(id).unwrap_or_default();
        if callbacks[id].len() != 1 || history != ["pending", state] {
            report.breaches.push(format!("{id} has {} callbacks, and the history {history:?}", callbacks[id].len()));
        }
    }
}

/// A number that got no answer was sent again, so repeats here are not counted as ours.
fn check_stream(records: &Records, report: &mut Report) {
    let (piped, bulk) = (records.piped.lock().unwrap(), records.bulk.lock().unwrap());
    for stream in [&piped, &bulk] {
        let polled: HashSet<_> = stream.polled.iter().collect();
        report.accepted += stream.published as usize;
        report.lost += (0..stream.published).filter(|number| !polled.contains(number)).count();
    }
    for (name, mut numbers) in [("webhook", records.stage.numbers()), ("poller", piped.polled.clone())] {
        let mut seen = HashSet::new();
        numbers.retain(|number| seen.insert(*number));
        if !numbers.is_sorted() {
            report.breaches.push(format!("the {name} got its events out of order"));
        }
    }
}
