//! How much one claim, one settle and one rescue take on.

use std::time::{Duration, Instant};

use super::{allow_many_connections, many, quick_redis};
use crate::harness::*;

const LONG_TIMEOUT: (&str, &str) = ("x-relayer-timeout", "1h");

/// How many jobs each lease holds, from the most to the fewest.
fn lease_sizes(redis: &Redis) -> Vec<usize> {
    let leases: Vec<String> = redis.call(&["KEYS", &redis.key("lease:*")]);
    let mut sizes: Vec<usize> = leases.iter().map(|lease| redis.call(&["HLEN", lease])).collect();
    sizes.sort_by(|a, b| b.cmp(a));
    sizes
}

#[tokio::test]
async fn more_jobs_than_one_rescue_takes_all_come_back_after_a_crash() {
    allow_many_connections();
    let redis = quick_redis().await;
    let target = Target::scripted(|request| if request.attempt == 1 { Act::Hold } else { Act::status(200) }).await;
    let (_listener, api) = redis.listener(&[]).await;
    api.relay_many(2400, &target.url, &[LONG_TIMEOUT]).await;
    let mut crashing = redis.consumer(&["--concurrency", "8192", "--lease", "1h"]).await;
    target.gets(2400).await;
    assert_eq!(lease_sizes(&redis)[0], 256);
    crashing.kill();
    // All the leases run out together, so that one rescue finds them all.
    for token in redis.call::<Vec<String>>(&["ZRANGE", &redis.key("leases"), "0", "-1"]) {
        redis.call::<()>(&["ZADD", &redis.key("leases"), "1", &token]);
    }

    let rescuer = redis.consumer(&["--lease", "2s"]).await;
    redis.drained().await;
    assert!(rescuer.output().matches("took back the jobs").count() >= 2, "{}", rescuer.output());
    assert_eq!(target.received().iter().filter(|request| request.attempt == 2).count(), 2400);
    assert_eq!(api.get("/status").await.ok()["delivered"], 2400);
}

#[tokio::test]
async fn more_bytes_than_one_claim_takes_are_all_delivered() {
    let (redis, target) = (quick_redis().await, Target::always(Act::Hold).await);
    let (_listener, api) = redis.listener(&[]).await;
    many(7, async |_| api.offer(&target.url, &[LONG_TIMEOUT], vec![b'x'; 1_000_000]).await.ok()).await;
    let _consumer = redis.consumer(&[]).await;
    assert!(target.gets(7).await.iter().all(|request| request.body.len() == 1_000_000));
    assert_eq!(lease_sizes(&redis), [5, 2]);
    target.release();
    redis.drained().await;
    assert_eq!(api.get("/status").await.ok()["delivered"], 7);
}

#[tokio::test]
async fn more_due_timers_than_one_claim_moves_keep_their_order() {
    let (redis, target) = (quick_redis().await, Target::ok().await);
    let (_listener, api) = redis.listener(&[]).await;
    let mut ids = Vec::new();
    for _ in 0..300 {
        ids.push(api.relay(&target.url, &[("x-relayer-delay", "1ms"), ("x-relayer-ordered", "true")]).await);
    }
    assert_eq!(redis.call::<usize>(&["ZCARD", &redis.key("timers")]), 300);
    let _consumer = redis.consumer(&[]).await;
    redis.drained().await;
    assert_eq!(target.received().iter().map(Received::id).collect::<Vec<_>>(), ids);
}

#[tokio::test]
async fn more_outcomes_than_one_settle_takes_are_all_recorded() {
    allow_many_connections();
    let (monitor, target) = (Api::at(&format!("127.0.0.1:{}", free_port())), Target::always(Act::Hold).await);
    let flags = ["--concurrency", "4096", "--lease", "1h", "--metrics-listen", &monitor.address];
    let System { api, redis, .. } = &System::on(quick_redis().await, &[], &flags).await;
    api.relay_many(1100, &target.url, &[LONG_TIMEOUT]).await;
    target.gets(1100).await;

    // While Redis is frozen one settle is under way at most, and the other outcomes pile up behind it.
    redis.process.signal(Signal::STOP);
    target.release();
    let metrics = async || monitor.raw("GET /metrics HTTP/1.0\r\n\r\n").await;
    until("every attempt is over", async || metrics().await.contains("attempts_in_flight 0\n")).await;
    redis.process.signal(Signal::CONT);
    redis.drained().await;
    api.is_ready().await;
    assert_eq!(api.get("/status").await.ok()["delivered"], 1100);
    assert_eq!(target.count(), 1100);
}

#[tokio::test]
async fn a_consumer_goes_on_after_its_pause_for_a_busy_listener() {
    let (redis, target) = (quick_redis().await, Target::ok().await);
    let (_listener, api) = redis.listener(&[]).await;
    // The first claim takes all of these and leaves nothing behind, which is what makes the consumer pause.
    api.relay_many(20, &target.url, &[]).await;
    let _consumer = redis.consumer(&[]).await;
    redis.drained().await;
    assert_eq!(api.outcome_of(&target.url, &[STATUS]).await["state"], "completed");
    assert_eq!(target.count(), 21);
}

#[tokio::test]
async fn jobs_that_were_in_several_crashes_run_in_ever_smaller_groups() {
    let (target, other) = (Target::always(Act::Hold).await, Target::ok().await);
    let mut system = System::on(quick_redis().await, &[], &["--lease", "1s"]).await;
    system.api.relay_many(40, &target.url, &[LONG_TIMEOUT]).await;
    let mut started = 0;
    // After three crashes 32 run together. After the fourth each of those takes a quarter of the room, and so do the
    // other eight between them.
    for (crashes, running) in [40, 40, 40, 32, 8 + 3].into_iter().enumerate() {
        if crashes > 0 {
            system.consumer.restart();
        }
        started += running;
        target.gets(started).await;
        // The claim that took this job would have taken any further suspect too.
        system.api.outcome_of(&other.url, &[STATUS]).await;
        assert_eq!(target.count(), started, "after {crashes} crashes");
    }
    target.release();
    system.redis.drained().await;
    assert_eq!(system.api.get("/status").await.ok()["delivered"], 40 + 5);
}

#[tokio::test]
async fn a_long_lease_is_still_renewed_often() {
    let target = Target::always(Act::Hold).await;
    let System { api, redis, .. } = &System::on(quick_redis().await, &[], &["--lease", "1h"]).await;
    api.relay(&target.url, &[LONG_TIMEOUT]).await;
    target.first().await;
    let deadline = || redis.call::<Vec<(String, f64)>>(&["ZRANGE", &redis.key("leases"), "0", "0", "WITHSCORES"])[0].1;
    // A quarter of this lease is far longer than a test waits.
    let first = deadline();
    until("the lease has been renewed", async || deadline() > first + 500.0).await;
}

#[tokio::test]
async fn a_new_consumer_waits_a_second_before_it_rescues_however_short_the_lease() {
    let (redis, target) = (quick_redis().await, Target::always(Act::Hold).await);
    let mut system = System::on(redis, &[], &["--lease", "300ms"]).await;
    system.api.relay(&target.url, &[LONG_TIMEOUT]).await;
    target.first().await;
    let crashed_at = Instant::now();
    system.consumer.restart();
    assert!(target.gets(2).await[1].at >= crashed_at + Duration::from_secs(1));
}

#[tokio::test]
async fn a_nearly_full_redis_refuses_channels_and_runs_jobs_that_store_one_at_a_time() {
    let (redis, target, one_way) = (quick_redis().await, Target::always(Act::Hold).await, Target::ok().await);
    let (_listener, api) = redis.listener(&[]).await;
    let ids = api.relay_many(5, &target.url, &[STATUS, LONG_TIMEOUT]).await;
    api.relay_many(5, &one_way.url, &[]).await;
    // With this much in Redis, a few more connections hardly change the share that is in use.
    redis.call::<()>(&["SETRANGE", "ballast", "50000000", "x"]);
    let used = redis.info("used_memory");
    let fill_to = |percent: u64| {
        redis.call::<()>(&["CONFIG", "SET", "maxmemory", &(used * 100 / percent).to_string()]);
        // A process may go by its last reading of the limit for 500 ms.
        std::thread::sleep(std::time::Duration::from_millis(500));
    };

    fill_to(85);
    assert_contains(&api.offer(&target.url, &[], "").await.errors(503), "Redis is full");
    api.channel("t", "early", json!({})).await;

    fill_to(94);
    assert_contains(&api.try_channel("t", "late", json!({})).await.errors(503), "Redis is full");
    let _consumer = redis.consumer(&[]).await;
    tokio::join!(target.first(), one_way.gets(5));
    until("the one-way jobs are settled", async || api.get("/status").await.ok()["delivered"] == 5).await;
    assert_eq!((target.count(), lease_sizes(&redis)), (1, vec![1]));
    target.release();
    for id in ids {
        assert_eq!(api.result(&id).await["state"], "completed");
    }
}

#[tokio::test]
async fn a_claim_of_many_lanes_finds_the_few_that_are_paused_and_reads_each_record_whole() {
    let (redis, target) = (quick_redis().await, Target::ok().await);
    let (_listener, api) = redis.listener(&[]).await;
    let (paused, body_of) = ([0, 1, 37, 99], |lane: usize| format!("{lane:<1000}"));
    let relay =
        async |lane: usize| api.offer(&target.url, &[("x-relayer-lane", &lane.to_string())], body_of(lane)).await.id();
    let ids = many(100, relay).await;
    for lane in paused {
        api.post(&format!("/lanes/{lane}/pause"), json!({})).await.ok();
    }
    let _consumer = redis.consumer(&[]).await;
    let received = target.gets(96).await;
    until("only the paused jobs are left", async || api.get("/status").await.ok()["backlog"] == 4).await;
    assert_eq!(target.count(), 96);
    for request in received {
        let lane = ids.iter().position(|id| *id == request.id()).unwrap();
        assert!(!paused.contains(&lane) && request.body == body_of(lane).as_bytes(), "{lane}");
    }
}

#[tokio::test]
async fn jobs_in_flight_whose_ids_start_alike_are_all_listed() {
    let (system, target) = (System::on(quick_redis().await, &[], &[]).await, Target::always(Act::Hold).await);
    system.api.relay(&target.url, &[LONG_TIMEOUT]).await;
    target.first().await;
    let add_twin = "local lease = redis.call('KEYS', KEYS[1] .. '*')[1]
                    local id, held = unpack(redis.call('HGETALL', lease))
                    local twin = id:sub(1, 9) .. (id:sub(10, 10) == 'a' and 'b' or 'a') .. id:sub(11)
                    redis.call('SET', KEYS[2] .. twin, redis.call('GET', KEYS[2] .. id))
                    redis.call('HSET', lease, twin, twin .. held:sub(37))";
    super::seed(&system.redis, add_twin, &["lease:", "job:"]);
    for limit in [1, 100] {
        assert_eq!(system.api.items(&format!("/jobs?limit={limit}"), "jobs").await.len(), 2);
    }
}
