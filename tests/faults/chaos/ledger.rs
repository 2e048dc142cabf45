//! Compares what was accepted with what came of it.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fmt,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, TryStreamExt};
use mongodb::bson::{Document, doc};

use super::{
    faults::Stage,
    work::{ATTEMPTS, Records, is_doomed},
};
use crate::{harness::*, sharing::overflow::make_unreferenced_due};

/// The kinds of key that stay when there is no work: settings, last values, and what expires by itself.
const AT_REST: &str = "catalog catalog_changes channel channels control cursors handler idle last_values last_value_owners user_bytes rejecting rejections \
     result topics turn usage";

/// The allocator keeps some of what a burst took.
const MAX_MEMORY_GROWTH: f64 = 2.5;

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
    wait_for_jobs(api).await;
    stage.redis.drained().await;
    let is_empty = |channel: &Value| channel["depth"] == 0;
    until("the channels are empty", async || {
        api.get("/channels").await.ok()["channels"].as_array().unwrap().iter().all(is_empty)
    })
    .await;
    wait_for_history(api).await;
    check_relays(stage, &records, &mut report).await;
    check_stream(&records, &mut report);

    while api.post("/dead/purge?all=true", json!({})).await.ok()["more"] == true {}
    report.breaches.extend(check_at_rest(stage).await);
    report.memory_ratio = stage.resident_kib() as f64 / baseline_kib as f64;
    if report.memory_ratio > MAX_MEMORY_GROWTH {
        report.breaches.push("our memory has not come back".to_owned());
    }
    report
}

/// A backlog may be large after a long run, so it is waited for as long as it shrinks. `pointer` finds it in the answer.
async fn wait_while_shrinking(api: &Api, path: &str, pointer: &str) {
    let mut least = u64::MAX;
    while least > 0 {
        let gained = async || {
            tokio::time::sleep(Duration::from_millis(100)).await;
            api.get(path).await.json.pointer(pointer)?.as_u64().filter(|backlog| *backlog < least)
        };
        least = eventually(&format!("the backlog at {path} shrinks"), gained).await;
    }
}

pub async fn wait_for_jobs(api: &Api) {
    wait_while_shrinking(api, "/status", "/backlog").await;
}

pub async fn wait_for_history(api: &Api) {
    wait_while_shrinking(api, "/handlers", "/handlers/0/backlog").await;
}

/// No key of any job is left, and all got to their end with no help from the audit. Returns the breaches.
pub async fn check_at_rest(stage: &Stage) -> Vec<String> {
    let is_at_rest = |key: &String| AT_REST.split(' ').any(|kind| key.split(':').nth(2) == Some(kind));
    let (left, since) = (|| stage.redis.keys().into_iter().filter(|key| !is_at_rest(key)), Instant::now());
    while left().next().is_some() && since.elapsed() < DEADLINE / 4 {
        make_unreferenced_due(&stage.redis);
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    let repairs = stage.apis[0].get("/status").await.ok()["audit_repairs"].take();
    let repairs = (repairs != 0).then(|| format!("the audit had to repair stranded work {repairs} times"));
    left().map(|key| format!("{key} is left")).chain(repairs).collect()
}

async fn check_relays(stage: &Stage, records: &Records, report: &mut Report) {
    let mut fates = HashMap::<String, Fate>::new();
    for request in records.target.received() {
        fates.entry(request.id().to_owned()).or_default().deliveries += 1;
    }
    for request in records.callbacks.received() {
        let outcome = request.json();
        let callback = (request.id().to_owned(), text(&outcome["state"]).to_owned());
        fates.entry(text(&outcome["id"]).to_owned()).or_default().callbacks.insert(callback);
    }
    let states = stage.mongo.database("relayer").await.collection::<Document>("states");
    let mut documents = states.find(doc! {}).projection(doc! {"_id": 0, "id": 1, "seq": 1, "state": 1}).await.unwrap();
    while let Some(document) = documents.try_next().await.unwrap() {
        let step = (document.get_i64("seq").unwrap(), document.get_str("state").unwrap().to_owned());
        fates.entry(document.get_str("id").unwrap().to_owned()).or_default().history.insert(step);
    }

    let read = async |id| (id, stage.apis[0].get(&format!("/response/{id}")).await.json);
    let (mut results, mut unlucky) = (futures_util::stream::iter(&records.relays).map(read).buffer_unordered(32), 0);
    while let Some((id, result)) = results.next().await {
        let (fate, attempts) =
            (fates.remove(id).unwrap_or_default(), result["attempts"].as_u64().unwrap_or(0) as usize);
        let state = result["state"].as_str().unwrap_or("");
        (report.accepted, report.relays) = (report.accepted + 1, report.relays + 1);
        if !(state == "completed" && fate.deliveries > 0 || state == "error") || fate.callbacks.is_empty() {
            report.lost += 1;
        } else if !fate.agrees_with(state, attempts) || is_doomed(id) && state != "error" {
            report.breaches.push(format!("{id} is {state} after {attempts} attempts, but has {fate:?}"));
        }
        report.duplicates += fate.deliveries.saturating_sub(attempts);
        unlucky += usize::from(state == "error" && !is_doomed(id));
    }
    // A consumer that is frozen can time out a healthy attempt, but seldom a job's every one.
    if unlucky > report.relays / 200 {
        report.breaches.push(format!("{unlucky} jobs failed that their target would have taken"));
    }
}

/// What others saw of one relay.
#[derive(Debug, Default)]
struct Fate {
    deliveries: usize,
    /// Each one's id, and the state that it reported.
    callbacks: HashSet<(String, String)>,
    history: BTreeSet<(i64, String)>,
}

impl Fate {
    fn agrees_with(&self, state: &str, attempts: usize) -> bool {
        let mut steps: Vec<_> = self.history.iter().map(|(_, step)| step.as_str()).collect();
        // A crash makes an attempt begin again, and a callback may be retried.
        steps.dedup_by(|step, before| step == before && ["processing", "callback_state"].contains(step));
        let retries = ["processing", "retrying"].repeat(attempts - 1);
        let whole =
            [&["pending"], &retries[..], &["processing", state, "persistence_state", "callback_state"]].concat();
        steps == whole
            && self.callbacks.iter().map(|(_, reported)| reported).eq([state])
            && (state == "completed" || attempts == ATTEMPTS)
    }
}

#[test]
fn a_fate_with_a_step_or_callback_too_many_or_few_is_a_breach() {
    let fate = |steps: &str, callbacks: &[(&str, &str)]| Fate {
        deliveries: 1,
        callbacks: callbacks.iter().map(|(id, state)| (id.to_string(), state.to_string())).collect(),
        history: (0..).zip(steps.split(' ').map(str::to_owned)).collect(),
    };
    let (steps, one) = ("pending processing completed persistence_state callback_state", [("a", "completed")]);
    assert!(fate(steps, &one).agrees_with("completed", 1));
    assert!(!fate(steps, &one).agrees_with("completed", 2));
    assert!(!fate(&steps.replace("completed", "completed completed"), &one).agrees_with("completed", 1));
    assert!(!fate(&steps.replace(" processing", ""), &one).agrees_with("completed", 1));
    assert!(!fate(steps, &[one[0], ("b", "completed")]).agrees_with("completed", 1));
    assert!(!fate(steps, &[("a", "error")]).agrees_with("completed", 1));
}

/// A number that got no answer was sent again, so repeats here are not counted as ours.
fn check_stream(records: &Records, report: &mut Report) {
    let (piped, bulk) = (records.piped.lock().unwrap(), records.bulk.lock().unwrap());
    for stream in [&piped, &bulk] {
        let polled: HashSet<_> = stream.polled.iter().collect();
        report.accepted += stream.published as usize;
        report.lost += (0..stream.published).filter(|number| !polled.contains(number)).count();
    }
    let (into_stage, out_of_stage) = (records.stage.ids().len(), piped.ids.len());
    if into_stage != out_of_stage {
        report.breaches.push(format!("the pipeline made {out_of_stage} events of {into_stage}"));
    }
    for (name, mut numbers) in [("webhook", records.stage.numbers()), ("poller", piped.polled.clone())] {
        let mut seen = HashSet::new();
        numbers.retain(|number| seen.insert(*number));
        if !numbers.is_sorted() {
            report.breaches.push(format!("the {name} got its events out of order"));
        }
    }
}
