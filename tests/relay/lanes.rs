use std::time::{Duration, Instant};

use crate::harness::*;

const LANE: (&str, &str) = ("x-relayer-lane", "mail");

#[tokio::test]
async fn a_rate_holds_across_consumers_and_a_crash_and_uses_no_attempt() {
    let (mut crew, target) = (Crew::own().await, Target::ok().await);
    let (policies, start) = ([LANE, ("x-relayer-rate", "20/s"), STATUS], Instant::now());
    let (ours, theirs) =
        tokio::join!(crew.a.relay_many(20, &target.url, &policies), crew.b.relay_many(20, &target.url, &policies));
    target.gets(10).await;
    crew.crash().await;
    for id in ours.iter().chain(&theirs) {
        assert_eq!(crew.a.result(id).await["attempts"], 1);
    }
    for (earlier, request) in target.received().iter().enumerate() {
        assert!(request.at - start >= Duration::from_millis(50) * earlier as u32, "request {earlier} came early");
    }
}

#[tokio::test]
async fn a_concurrency_holds_across_consumers_and_the_newest_wins_under_the_admins() {
    let (mut crew, target) = (Crew::own().await, Target::always(Act::Hold).await);
    let limit = |count| [LANE, ("x-relayer-concurrency", count)];
    // A job of another lane shows that the consumers have looked since.
    let in_flight = async |api: &Api, count: usize| {
        api.lane_with("mail", "in_flight", count).await;
        api.outcome_of(&closed_url(), &[STATUS]).await;
        until("the target has them", async || target.ids().len() >= count).await;
        assert_eq!(target.ids().len(), count);
    };
    crew.a.relay_many(20, &target.url, &limit("2")).await;
    in_flight(&crew.b, 2).await;
    crew.b.relay(&target.url, &limit("4")).await;
    in_flight(&crew.a, 4).await;
    crew.crash().await;
    target.gets(8).await;
    in_flight(&crew.a, 4).await;
    crew.a.send("PUT", "/lanes/mail", &[], r#"{"concurrency": 6}"#).await.ok();
    crew.b.relay(&target.url, &limit("100")).await;
    in_flight(&crew.a, 6).await;

    let listed = crew.b.get("/lanes").await.ok()["lanes"].as_array().unwrap().clone();
    assert_eq!(
        [column(&listed, "name"), column(&listed, "depth"), column(&listed, "state")],
        ["admin/lanes/mail", "22", "throttled"]
    );
    target.release();
    crew.redis.drained().await;
    assert_eq!(target.ids().len(), 22);
}

#[tokio::test]
async fn an_ordered_lane_keeps_its_order_through_retries_and_a_crash() {
    let fails_at_first = |request: &Received| {
        if request.attempt == 1 && request.body.ends_with(b"3") { Act::HangUp } else { Act::ok_after(10) }
    };
    let (mut crew, target) = (Crew::own().await, Target::scripted(fails_at_first).await);
    for number in 0..40 {
        let past = if number % 3 == 0 { "2020-01-01T00:00:00Z" } else { "" };
        let policies =
            [LANE, ("x-relayer-ordered", "true"), ("x-relayer-retry", "200"), ("x-relayer-not-before", past)];
        [&crew.a, &crew.b][number % 2].offer(&target.url, &policies, number.to_string()).await.ok();
    }
    target.gets(15).await;
    crew.crash().await;
    crew.redis.drained().await;
    let mut order: Vec<_> = target.received().iter().map(|request| request.json().as_u64().unwrap()).collect();
    assert!(order.len() >= 44);
    order.dedup();
    assert_eq!(order, Vec::from_iter(0..40));
}

#[tokio::test]
async fn only_an_admin_pauses_and_a_pause_survives_a_crash() {
    let config =
        File::with("token = 'admin'\nallow_target = '127.0.0.1'\n[[users]]\nname = 'ann'\ntoken = 'ann'\nrelay = true");
    let (mut crew, target) =
        (Crew::on(Redis::own().await, &["--config", config.path()], &[]).await, Target::ok().await);
    let (admin, ann) = (crew.a.with_token("admin"), crew.b.with_token("ann"));
    ann.post("/lanes/admin%2Flanes%2Fmail/pause", json!({})).await.errors(403);
    admin.post("/lanes/ann%2Flanes%2Fmail/pause", json!({})).await.ok();
    let id = ann.relay(&target.url, &[LANE, STATUS]).await;
    crew.crash().await;

    admin.outcome_of(&target.url, &[LANE, STATUS]).await;
    assert_eq!((target.count(), &ann.lane_with("mail", "state", "paused").await["depth"]), (1, &json!(1)));
    ann.get("/lanes/admin%2Flanes%2Fmail").await.errors(403);
    admin.post("/lanes/ann%2Flanes%2Fmail/resume", json!({})).await.ok();
    assert_eq!(ann.result(&id).await["attempts"], 1);
}

#[tokio::test]
async fn a_callers_limit_lapses_once_the_lane_is_idle() {
    let (system, target) = (System::with(&[], &["--lane-idle", "1s"]).await, Target::always(Act::Hold).await);
    system.api.relay(&target.url, &[LANE, ("x-relayer-concurrency", "1")]).await;
    system.api.lane_with("mail", "concurrency", 1).await;
    target.release();
    system.api.lane_with("mail", "concurrency", Value::Null).await;
    let slow = Target::always(Act::Hold).await;
    system.api.relay_many(3, &slow.url, &[LANE]).await;
    slow.gets(3).await;
}

#[tokio::test]
async fn a_push_channel_takes_a_rate() {
    let (crew, target) = (Crew::start().await, Target::ok().await);
    crew.a
        .channel("t", "c", json!({"webhook": target.url, "rate": "20/s", "concurrency": 10, "retry": "exponential"}))
        .await;
    let start = Instant::now();
    crew.b.publish_all("t", 0..11).await;
    assert!(target.gets(11).await[10].at - start >= Duration::from_millis(500));
}

#[tokio::test]
async fn a_change_of_order_makes_no_retry_early_and_holds_nobody_up() {
    let (system, target) = (System::start().await, Target::always(Act::Hold).await);
    let (api, failing) = (&system.api, ("x-relayer-retry-on", "200"));
    let slow = api.relay(&target.url, &[LANE, failing, ("x-relayer-retry", "1h"), STATUS]).await;
    let quick = api.relay(&target.url, &[LANE, failing, ("x-relayer-retry", "100"), STATUS]).await;
    target.gets(2).await;
    api.relay(&target.url, &[LANE, ("x-relayer-ordered", "true")]).await;
    target.release();
    api.result_with(&slow, "state", "retrying").await;

    api.outcome_of(&target.url, &[LANE, ("x-relayer-ordered", "false"), STATUS]).await;
    assert_eq!(api.result(&quick).await["attempts"], 2);
    api.lane_with("mail", "depth", 1).await;
    assert_eq!((target.count(), &api.get(&format!("/jobs/{slow}")).await.ok()["attempts"]), (5, &json!(1)));
}

#[tokio::test]
async fn a_pause_holds_a_job_that_was_in_several_crashes() {
    let (mut system, target) = (System::with(&[], &["--lease", "1s"]).await, Target::always(Act::Hold).await);
    let id = system.api.relay(&target.url, &[STATUS]).await;
    let lane = format!("/lanes/admin%2FHTTP:%2F%2F127.0.0.1:{}%2F", target.port);
    for crash in 1..=3 {
        target.gets(crash).await;
        if crash == 3 {
            system.api.post(&format!("{lane}/pause"), json!({})).await.ok();
        }
        system.consumer.restart();
    }
    system.api.result_with(&id, "state", "pending").await;
    system.api.outcome_of(&closed_url(), &[STATUS]).await;
    assert_eq!(target.count(), 3);
    target.release();
    system.api.post(&format!("{lane}/resume"), json!({})).await.ok();
    assert_eq!(system.api.result(&id).await["state"], "completed");
}

const ADMIN_AND_ANN: &str =
    "token = 'admin'\nallow_target = '127.0.0.1'\n[[users]]\nname = 'ann'\ntoken = 'ann'\nrelay = true";

#[tokio::test]
async fn an_owner_pauses_and_limits_a_lane_within_the_admins_cap() {
    let config = File::with(ADMIN_AND_ANN);
    let flags = ["--config", config.path()];
    let (system, target) = (System::with(&flags, &flags).await, Target::always(Act::Hold).await);
    let (admin, ann, full_name) =
        (system.api.with_token("admin"), system.api.with_token("ann"), "/lanes/ann%2Flanes%2Fmail");
    assert_eq!(ann.post("/lanes/mail/pause", json!({})).await.ok()["lane"]["paused_by"], "owner");
    ann.post("/lanes/mail", json!({"concurrency": 2})).await.ok();
    ann.relay_many(10, &target.url, &[("x-relayer-lane", "mail"), ("x-relayer-concurrency", "9")]).await;
    admin.post(full_name, json!({"concurrency": 4, "paused": true})).await.ok();
    assert_contains(&ann.post("/lanes/mail/resume", json!({})).await.errors(403), "an admin has paused");
    assert_eq!(target.count(), 0);

    admin.post(&format!("{full_name}/resume"), json!({})).await.ok();
    assert_eq!(ann.lane_with("mail", "in_flight", 2).await["state"], "throttled");
    let lane = ann.post("/lanes/mail", json!({"concurrency": 100})).await.ok()["lane"].clone();
    assert_eq!((&lane["owner_limits"]["concurrency"], &lane["limits"]["concurrency"]), (&json!(100), &json!(4)));
    assert_eq!(ann.lane_with("mail", "in_flight", 4).await["state"], "throttled");
    let cleared = admin.post(&format!("{full_name}?as_owner=true"), json!({"concurrency": null})).await.ok();
    assert_eq!(cleared["lane"]["owner_limits"]["concurrency"], Value::Null);
}

#[tokio::test]
async fn an_owner_may_set_only_so_many_lanes() {
    let (config, redis) = (File::with(ADMIN_AND_ANN), Redis::single(&[]).await);
    let (_listener, api) = redis.listener(&["--config", config.path()]).await;
    let fill = "for number = 1, 9999 do redis.call('ZADD', KEYS[1], 0, 'ann/lanes/' .. number) end";
    redis.call::<()>(&["EVAL", fill, "1", &redis.key("set_by_owners")]);
    let ann = api.with_token("ann");
    ann.post("/lanes/last/pause", json!({})).await.ok();
    assert_contains(&ann.post("/lanes/more/pause", json!({})).await.errors(409), "10,000 lanes");
    ann.post("/lanes/last/resume", json!({})).await.ok();
    ann.post("/lanes/more/pause", json!({})).await.ok();
}
