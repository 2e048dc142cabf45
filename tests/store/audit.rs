//! Work is stranded here by changing Redis's keys, as a bug would.

use crate::harness::*;

const LANE: (&str, &str) = ("x-relayer-lane", "shop");
const NAME: &str = "admin/lanes/shop";

async fn doctor(redis: &Redis) -> String {
    let mut doctor = Process::spawn(RELAYER, &["doctor", "--redis-url", &redis.url]);
    doctor.exit().await;
    doctor.output()
}

/// Queues jobs with no consumer, lets `strand` at them, and checks that the doctor sees it and the audit repairs it.
async fn is_repaired(count: usize, policies: Headers<'_>, problem: &str, strand: impl FnOnce(&Redis, &[String])) {
    let (redis, target) = (Redis::single(&["--appendfsync", "no"]).await, Target::ok().await);
    let (_listener, api) = redis.listener(&[]).await;
    let ids = api.relay_many(count, &target.url, &[&[LANE], policies].concat()).await;
    assert_contains(&doctor(&redis).await, "none is stranded");
    strand(&redis, &ids);
    assert_contains(&doctor(&redis).await, &format!("stranded in lane {NAME}: {problem}"));
    assert_eq!(api.get("/status").await.ok()["audit_repairs"], 0);

    let consumer = redis.consumer(&[]).await;
    target.gets(count).await;
    redis.drained().await;
    assert_eq!((target.ids(), target.count()), (ids.into_iter().collect(), count));
    consumer.prints("the audit repaired stranded work").await;
    assert!(api.get("/status").await.ok()["audit_repairs"].as_u64() > Some(0));
    assert_contains(&doctor(&redis).await, "none is stranded");
}

/// Moves every ticket of the lane into a lease with this token, as a claim would.
fn lease_all(redis: &Redis, token: &str) {
    let tickets: Vec<String> = redis.call(&["LPOP", &redis.key(&format!("lane:{NAME}")), "1000"]);
    for ticket in &tickets {
        redis.call::<()>(&["HSET", &redis.key(&format!("lease:{token}")), &ticket[..36], &format!("{ticket} {NAME}")]);
    }
    redis.set_busy(NAME, tickets.len());
}

#[tokio::test]
async fn jobs_that_a_breaker_held_back_and_forgot_are_delivered() {
    // Relayer 0.1.0 left a lane in this state.
    is_repaired(3000, &[], "jobs wait", |redis, _| {
        redis.call::<()>(&["RENAME", &redis.key(&format!("lane:{NAME}")), &redis.key(&format!("held_back:{NAME}"))]);
        redis.call::<()>(&["DEL", &redis.key("ready")]);
    })
    .await;
}

#[tokio::test]
async fn a_lane_whose_turn_is_too_far_off_is_woken() {
    is_repaired(3, &[], "jobs wait", |redis, _| redis.call(&["ZADD", &redis.key("ready"), "4e15", NAME])).await;
}

#[tokio::test]
async fn a_lane_that_is_held_at_its_limit_by_no_job_goes_on() {
    let limit = [("x-relayer-concurrency", "2")];
    is_repaired(3, &limit, "it counts jobs", |redis, _| redis.set_busy(NAME, 2)).await;
}

#[tokio::test]
async fn delayed_jobs_get_their_timers_back() {
    let delay = [("x-relayer-delay", "1s")];
    is_repaired(1200, &delay, "a job waits for a timer", |redis, _| redis.call(&["DEL", &redis.key("timers")])).await;
}

#[tokio::test]
async fn jobs_under_a_lease_that_is_not_listed_are_queued_again() {
    is_repaired(3, &[], "jobs are under a lease", |redis, _| lease_all(redis, "lost")).await;
}

#[tokio::test]
async fn jobs_whose_tickets_are_gone_are_queued_again_once_their_lane_is_short() {
    let lose_three =
        |redis: &Redis, _: &[String]| redis.call(&["LTRIM", &redis.key(&format!("lane:{NAME}")), "3", "-1"]);
    is_repaired(1200, &[], "a job is in no lane", lose_three).await;

    let (redis, target) = (Redis::single(&["--appendfsync", "no"]).await, Target::ok().await);
    let (_listener, api) = redis.listener(&[]).await;
    let ids = api.relay_many(2100, &target.url, &[LANE]).await;
    lose_three(&redis, &ids);
    assert_contains(&doctor(&redis).await, "none is stranded");
    let _consumer = redis.consumer(&[]).await;
    redis.drained().await;
    assert_eq!((target.ids(), target.count()), (ids.into_iter().collect(), 2100));
}

#[tokio::test]
async fn a_repair_is_a_system_error_and_a_metric_also_among_many_lanes() {
    let (redis, mongo, target) = (Redis::single(&[]).await, Mongo::start().await, Target::ok().await);
    let flags = ["--mongo-url", &mongo.url];
    let (_listener, api) = redis.listener(&flags).await;
    for lanes in (0..1100).map(|number| number.to_string()).collect::<Vec<_>>().chunks(50) {
        let relay = async |lane: &String| api.relay(&target.url, &[("x-relayer-lane", lane)]).await;
        futures_util::future::join_all(lanes.iter().map(relay)).await;
    }
    redis.call::<()>(&["DEL", &redis.key("ready")]);
    assert_contains(&doctor(&redis).await, "and 1080 more");

    let _consumer = redis.consumer(&flags).await;
    target.gets(1100).await;
    let metrics = api.raw("GET /metrics HTTP/1.0\r\n\r\n").await;
    assert_contains(&metrics, "relayer_audit_repairs_total 1100\n");
    let filter = mongodb::bson::doc! {"state": "system_error", "err.error": {"$regex": "the audit repaired"}};
    until("the history has it", async || !mongo.find("errors", filter.clone()).await.is_empty()).await;
}

#[tokio::test]
async fn a_paused_lanes_suspects_hide_no_others() {
    let (redis, target) = (Redis::single(&[]).await, Target::ok().await);
    let (_listener, api) = redis.listener(&[]).await;
    api.relay_many(300, &target.url, &[LANE]).await;
    let other = api.relay(&target.url, &[("x-relayer-lane", "other")]).await;
    api.post("/lanes/shop/pause", json!({})).await.ok();
    for lane in [NAME, "admin/lanes/other"] {
        let tickets: Vec<String> = redis.call(&["LPOP", &redis.key(&format!("lane:{lane}")), "1000"]);
        for ticket in &tickets {
            // The fourth field counts crashes.
            let suspect = format!("{} {lane}", ticket.replacen(" 0 0 0 ", " 0 3 0 ", 1));
            redis.call::<()>(&["RPUSH", &redis.key("suspects"), &suspect]);
        }
        redis.set_busy(lane, tickets.len());
    }
    let _consumer = redis.consumer(&[]).await;
    assert_eq!(target.first().await.id(), other);
}
