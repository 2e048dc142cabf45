//! The thresholds of the audit, and of the work that follows a cancel, a deletion or a suspension.

use super::{many, publish_numbers, quick_redis, seed};
use crate::harness::*;

#[tokio::test]
async fn more_cancelled_tickets_than_one_cancel_sweeps_all_go() {
    let redis = quick_redis().await;
    let (_listener, api) = redis.listener(&[]).await;
    api.post("/lanes/deep/pause", json!({})).await.ok();
    let id = api.relay(&closed_url(), &[("x-relayer-lane", "deep")]).await;
    let add_marked = "for number = 1, 10500 do
                        local id = string.format('%036d', number)
                        redis.call('LPUSH', KEYS[1], id .. ' 1 0 0 0 1 0 o')
                        redis.call('SADD', KEYS[2], id)
                      end";
    seed(&redis, add_marked, &["lane:admin/lanes/deep", "cancelled"]);
    api.delete(&format!("/jobs/{id}")).await.ok();
    assert_eq!(redis.call::<usize>(&["SCARD", &redis.key("cancelled")]), 501);

    let _consumer = redis.consumer(&[]).await;
    let is_of_a_job = |key: &String| ["cancelled", "sweeps", ":lane:"].iter().any(|part| key.contains(part));
    until("nothing of them is left", async || !redis.keys().iter().any(is_of_a_job)).await;
}

#[tokio::test]
async fn a_channels_retries_are_found_among_more_timers_than_one_call_reads() {
    let (System { api, .. }, down) =
        (&System::on(quick_redis().await, &[], &[]).await, Target::always(Act::status(503)).await);
    let channel = api.channel("t", "c", json!({"webhook": down.url, "concurrency": 2500, "retry": ["1h"]})).await;
    publish_numbers(api, "t", 2500).await;
    down.gets(2500).await;
    api.delete(&channel).await.ok();
    until("all are cancelled", async || api.get("/status").await.ok()["cancelled"] == 2500).await;
}

#[tokio::test]
async fn more_suspended_lanes_than_one_call_reads_all_resume() {
    let (config, target) = (File::with("[[users]]\nname = 'ann'\ntoken = 'ann'\nrelay = true"), Target::ok().await);
    let (redis, users) = (quick_redis().await, std::fs::read_to_string(config.path()).unwrap());
    let (listener, api) = redis.listener(&["--config", config.path(), "--token", "admin"]).await;
    let (ann, admin) = (api.with_token("ann"), api.with_token("admin"));
    many(2200, async |lane| ann.relay(&target.url, &[("x-relayer-lane", &lane.to_string())]).await).await;
    std::fs::write(config.path(), "").unwrap();
    listener.reload("reloaded").await;
    let _consumer = redis.consumer(&["--allow-target", "127.0.0.1"]).await;
    until("all are suspended", async || admin.get("/status").await.ok()["suspended_lanes"] == 2200).await;
    assert_eq!(target.count(), 0);

    std::fs::write(config.path(), users).unwrap();
    listener.reload("reloaded").await;
    target.gets(2200).await;
}

#[tokio::test]
async fn a_consumer_goes_on_after_redis_has_forgotten_its_last_batch() {
    let (system, target) = (System::on(quick_redis().await, &[], &[]).await, Target::ok().await);
    for _ in 0..2 {
        assert_eq!(system.api.outcome_of(&target.url, &[STATUS]).await["state"], "completed");
        seed(&system.redis, "redis.call('DEL', unpack(redis.call('KEYS', KEYS[1])))", &["sender:*"]);
    }
    assert_eq!(target.count(), 2);
}

#[tokio::test]
async fn the_audit_repairs_nothing_among_more_jobs_than_it_counts() {
    let redis = quick_redis().await;
    let (_listener, api) = redis.listener(&[]).await;
    let doctor = async || Process::refusal(RELAYER, &["doctor", "--redis-url", &redis.url]).await;
    for lane in 0..12 {
        api.channel("t", &lane.to_string(), json!({"webhook": closed_url()})).await;
    }
    publish_numbers(&api, "t", 1900).await;
    assert_contains(&doctor().await, "none is stranded");

    let lease_most = "for _, key in ipairs(redis.call('KEYS', KEYS[1] .. '*')) do
                        local lane, tickets = string.sub(key, #KEYS[1] + 1), redis.call('LPOP', key, 1000)
                        for _, ticket in ipairs(tickets) do
                          redis.call('HSET', KEYS[2] .. lane, string.sub(ticket, 1, 36), ticket .. ' ' .. lane)
                        end
                        redis.call('ZADD', KEYS[3], '4e12', lane)
                        local counts = redis.call('HGET', KEYS[4], lane)
                        redis.call('HSET', KEYS[4], lane, counts:sub(1, 16) .. struct.pack('>d', #tickets) .. counts:sub(25))
                      end";
    seed(&redis, lease_most, &["lane:", "lease:", "leases", "lane_counts"]);
    assert_contains(&doctor().await, "none is stranded");
}

#[tokio::test]
async fn a_lane_shows_only_the_start_of_a_long_location() {
    let System { api, .. } = &System::on(quick_redis().await, &[], &[]).await;
    let target = Target::always(Act::Answer(302, vec![("location", "/a".repeat(1000))], "".into())).await;
    api.relay(&target.url, &[("x-relayer-lane", "shop")]).await;
    let shown = api.lane_with("shop", "rejected", 1).await["last_rejection"].take();
    assert_eq!(shown, format!("the target answered 302, with Location {}", "/a".repeat(250)));
}

#[tokio::test]
async fn errors_inside_a_settle_are_reported_again_after_a_while() {
    let (system, target) = (System::on(quick_redis().await, &[], &[]).await, Target::ok().await);
    system.redis.call::<()>(&["SET", &system.redis.key("failing"), "wrong type"]);
    until("it is reported twice", async || {
        system.api.outcome_of(&target.url, &[STATUS]).await;
        system.consumer.output().matches("Redis refused a write").count() == 2
    })
    .await;
    assert!(target.count() > 10);
}
