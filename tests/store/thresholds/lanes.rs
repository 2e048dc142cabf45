//! Thousands of lanes, and the limits of a lane's rate and circuit breaker.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use super::{allow_many_connections, many, quick_redis};
use crate::harness::*;

async fn listed_lanes(api: &Api) -> Vec<Value> {
    api.items("/lanes?limit=1000", "lanes").await
}

#[tokio::test]
async fn thousands_of_lanes_with_jobs_are_listed_counted_and_lapse() {
    let (redis, target) = (quick_redis().await, Target::ok().await);
    let (_listener, api) = redis.listener(&[]).await;
    let relay = async |lane: usize| {
        api.relay(&target.url, &[("x-relayer-lane", &lane.to_string()), ("x-relayer-concurrency", "3")]).await
    };
    many(2200, relay).await;
    let lanes = listed_lanes(&api).await;
    assert_eq!(lanes.iter().map(|lane| text(&lane["name"])).collect::<BTreeSet<_>>().len(), 2200);
    assert!(lanes.iter().all(|lane| lane["depth"] == 1 && lane["concurrency"] == 3));
    // The age comes from a sample of the lanes, but the backlog must count them all.
    until("the jobs have an age", async || api.get("/status").await.ok()["oldest_age_ms"] != 0).await;
    assert_eq!(api.get("/status").await.ok()["backlog"], 2200);

    let mut consumer = redis.consumer(&[]).await;
    redis.drained().await;
    assert_eq!(target.ids().len(), 2200);
    consumer.kill();
    let controls = || redis.call::<Vec<String>>(&["KEYS", &redis.key("control:*")]).len();
    assert_eq!(controls(), 2200);
    let _consumer = redis.consumer(&["--lane-idle", "1ms"]).await;
    until("every lane's limit has lapsed", async || controls() == 0).await;
}

#[tokio::test]
async fn thousands_of_lanes_that_an_admin_has_paused_are_listed() {
    let redis = quick_redis().await;
    let (_listener, api) = redis.listener(&[]).await;
    many(2200, async |lane| api.post(&format!("/lanes/{lane}/pause"), json!({})).await.ok()).await;
    let lanes = listed_lanes(&api).await;
    assert_eq!(lanes.iter().map(|lane| text(&lane["name"])).collect::<BTreeSet<_>>().len(), 2200);
    assert!(lanes.iter().all(|lane| lane["state"] == "paused"));
}

#[tokio::test]
async fn one_publish_reaches_more_lanes_than_one_command_can_name() {
    allow_many_connections();
    let (redis, webhook) = (quick_redis().await, Target::always(Act::Hold).await);
    let (_listener, api) = redis.listener(&[]).await;
    // Waking a lane takes two values, and Lua cannot pass 8,000 to one command.
    let settings = json!({"webhook": webhook.url, "timeout": "1h"});
    many(4100, async |number| api.channel("t", &number.to_string(), settings.clone()).await).await;
    api.publish("t", 7).await;
    assert_eq!(api.get("/status").await.ok()["backlog"], 4100);

    // A claim looks at more lanes the more its consumer holds jobs of, which here comes to over 2,000.
    let _consumer = redis.consumer(&["--concurrency", "8192", "--lease", "1h"]).await;
    webhook.gets(4100).await;
    webhook.release();
    redis.drained().await;
    assert_eq!(webhook.numbers(), [7; 4100]);
    assert_eq!(api.get("/status").await.ok()["delivered"], 4100);
}

#[tokio::test]
async fn a_late_claim_does_not_make_up_for_lost_time_with_a_burst() {
    let (system, target) = (System::on(quick_redis().await, &[], &[]).await, Target::ok().await);
    let policies = [("x-relayer-rate", "10/s"), STATUS];
    system.api.outcome_of(&target.url, &policies).await;
    system.consumer.signal(Signal::STOP);
    // Five turns pass with nobody to take them.
    tokio::time::sleep(Duration::from_millis(500)).await;
    system.api.relay_many(5, &target.url, &policies).await;
    let resumed_at = Instant::now();
    system.consumer.signal(Signal::CONT);
    for (earlier, request) in target.gets(6).await[1..].iter().enumerate() {
        assert!(request.at >= resumed_at + Duration::from_millis(100) * earlier as u32, "request {earlier} came early");
    }
}

#[tokio::test]
async fn the_wait_between_probes_stops_doubling_at_half_a_minute() {
    let System { api, redis, .. } = &System::on(quick_redis().await, &[], &[]).await;
    let target = Target::always(Act::HangUp).await;
    let control = redis.key(&format!("control:{}", text(&api.get("/lanes/shop").await.ok()["name"])));
    // This is the lane after half a minute of failed probes, with the next one due.
    redis.call::<()>(&["HSET", &control, "failures", "54", "probe_ms", "16000", "probe_at", "1"]);
    api.relay_many(3, &target.url, &[("x-relayer-lane", "shop"), ("x-relayer-retry", "1,1")]).await;
    target.first().await;
    assert_eq!(redis.call::<u64>(&["HGET", &control, "probe_ms"]), 30_000);
    assert_eq!(api.lane_with("shop", "in_flight", 0).await["state"], "circuit_open");
    assert_eq!(target.count(), 1);
}
