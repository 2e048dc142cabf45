use crate::harness::*;

#[tokio::test]
async fn a_job_is_cancelled_wherever_it_waits_and_stays_so_after_a_crash() {
    let mongo = Mongo::start().await;
    let mut crew = Crew::on(Redis::own().await, &["--mongo-url", &mongo.url], &[]).await;
    let (target, lane) =
        (Target::always(Act::Hold).await, [("x-relayer-lane", "one"), ("x-relayer-concurrency", "1"), STATUS]);
    let in_flight = crew.a.relay(&target.url, &lane).await;
    target.first().await;
    let queued = crew.a.relay(&target.url, &lane).await;
    let kept = crew.a.relay(&target.url, &lane).await;
    let delayed = crew.a.relay(&target.url, &[("x-relayer-delay", "1h"), STATUS]).await;
    let retrying = crew.a.relay(&closed_url(), &[("x-relayer-retry", "1h"), ("x-api-key", "abc"), STATUS]).await;
    crew.a.result_with(&retrying, "state", "retrying").await;

    let shown = crew.b.get(&format!("/jobs/{retrying}")).await.ok();
    assert_eq!((text(&shown["state"]), text(&shown["request"]["headers"]["x-api-key"])), ("retrying", "***"));
    assert_eq!(crew.b.get(&format!("/jobs/{in_flight}")).await.ok()["state"], "processing");
    for id in [&queued, &delayed, &retrying] {
        assert_eq!(crew.b.delete(&format!("/jobs/{id}")).await.ok()["state"], "cancelled");
    }
    crew.crash().await;
    target.release();
    crew.redis.drained().await;

    assert_eq!(target.ids(), [in_flight.clone(), kept].into());
    for id in [&queued, &delayed, &retrying] {
        assert_eq!(crew.a.result(id).await["state"], "cancelled");
    }
    for id in [&queued, &in_flight] {
        assert_contains(&crew.a.delete(&format!("/jobs/{id}")).await.errors(409), "over");
    }
    assert_eq!(column(&crew.a.history(&queued, 2).await, "state"), "pending cancelled");
}

#[tokio::test]
async fn a_job_that_is_cancelled_in_flight_ends_its_attempt_and_gets_no_other() {
    let mut crew = Crew::own().await;
    let (hung, slow, callback) = (Target::always(Act::Hold).await, Target::always(Act::Hold).await, Target::ok().await);
    let policies = [("x-relayer-retry", "1,1,1"), ("x-relayer-httpcallback-error", &callback.url), STATUS];
    let failing = crew.a.relay(&hung.url, &[&policies[..], &[("x-relayer-timeout", "3s")]].concat()).await;
    let (succeeding, crashing) = (crew.a.relay(&slow.url, &policies).await, crew.a.relay(&hung.url, &policies).await);
    hung.gets(2).await;
    slow.first().await;
    for id in [&failing, &succeeding, &crashing] {
        assert_eq!(crew.b.delete(&format!("/jobs/{id}")).await.ok()["state"], "processing");
    }
    assert_eq!(crew.a.get(&format!("/jobs/{crashing}")).await.ok()["cancelling"], true);

    slow.release();
    assert_eq!(crew.a.result(&succeeding).await["state"], "completed");
    let result = crew.a.result(&failing).await;
    assert_eq!((text(&result["state"]), &result["attempts"]), ("cancelled", &json!(1)));
    crew.crash().await;
    assert_eq!(crew.a.result(&crashing).await["state"], "cancelled");
    crew.redis.drained().await;
    assert_eq!((hung.count(), callback.count()), (2, 0));
    assert!(!kinds_of_key(&crew.redis).contains(&"cancelling".to_owned()));
}

#[tokio::test]
async fn a_delayed_or_retrying_job_can_be_started_now() {
    let (System { api, .. }, (target, is_up)) = (&System::start().await, Target::switched(Act::status(503)).await);
    let delayed = api.relay(&target.url, &[("x-relayer-delay", "1h"), STATUS]).await;
    let retrying = api.relay(&target.url, &[("x-relayer-retry", "1h"), STATUS]).await;
    let ordered = [("x-relayer-retry", "1h"), ("x-relayer-lane", "in-order"), ("x-relayer-ordered", "true"), STATUS];
    let first_in_line = api.relay(&target.url, &ordered).await;
    for id in [&retrying, &first_in_line] {
        api.result_with(id, "state", "retrying").await;
    }

    is_up.store(true, std::sync::atomic::Ordering::Relaxed);
    for (id, attempts) in [(&delayed, 1), (&retrying, 2), (&first_in_line, 2)] {
        assert!(api.command(&["jobs", "run", id]).await.0);
        let result = api.result(id).await;
        assert_eq!((text(&result["state"]), &result["attempts"]), ("completed", &json!(attempts)));
        api.post(&format!("/jobs/{id}/run"), json!({})).await.errors(404);
    }
    let held = Target::always(Act::Hold).await;
    let in_flight = api.relay(&held.url, &[]).await;
    held.first().await;
    assert_contains(&api.post(&format!("/jobs/{in_flight}/run"), json!({})).await.errors(409), "in flight");
}

#[tokio::test]
async fn a_job_deep_in_its_lane_is_cancelled_and_only_by_its_owner() {
    let config =
        File::with("token = 'admin'\nallow_target = '127.0.0.1'\n[[users]]\nname = 'ann'\ntoken = 'ann'\nrelay = true");
    let flags = ["--config", config.path()];
    let (system, target) =
        (System::on(Redis::own().await, &flags, &[flags, ["--lane-idle", "1s"]].concat()).await, Target::ok().await);
    let (admin, ann, lane) =
        (system.api.with_token("admin"), system.api.with_token("ann"), [("x-relayer-lane", "deep")]);
    admin.post("/lanes/deep/pause", json!({})).await.ok();
    admin.relay_many(1100, &target.url, &lane).await;
    let path = format!("/jobs/{}", admin.relay(&target.url, &lane).await);
    ann.get(&path).await.errors(404);
    ann.delete(&path).await.errors(404);
    admin.delete(&path).await.ok();

    admin.post("/lanes/deep/resume", json!({})).await.ok();
    system.redis.drained().await;
    assert_eq!(target.count(), 1100);
    until("nothing is left in Redis", async || system.redis.keys().is_empty()).await;
}

/// The kinds of key that Redis holds, in order.
fn kinds_of_key(redis: &Redis) -> Vec<String> {
    let kinds = redis.keys().into_iter().map(|key| key.split(':').nth(2).unwrap().to_owned());
    // An alert lasts a while longer than its cause.
    kinds.filter(|kind| kind != "alerting").collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

#[tokio::test]
async fn retrying_jobs_deep_in_a_paused_lane_show_their_attempts_and_leave_nothing_when_cancelled() {
    let (system, target) = (System::own().await, Target::always(Act::status(503)).await);
    let (api, lane) = (&system.api, ("x-relayer-lane", "deep"));
    // Nothing runs until all are queued, and then the lane is paused before any retry is due.
    api.post("/lanes/deep/pause", json!({})).await.ok();
    let policies = [lane, ("x-relayer-retry", "8s,1h"), ("x-relayer-retry-on", "503")];
    let ids = api.relay_many(2200, &target.url, &policies).await;
    api.post("/lanes/deep/resume", json!({})).await.ok();
    target.gets(ids.len()).await;
    api.post("/lanes/deep/pause", json!({})).await.ok();
    api.lane_with("deep", "in_flight", 0).await;
    let last = format!("/jobs/{}", ids[ids.len() - 1]);
    until("the retries are due", async || api.get(&last).await.ok()["next_attempt"].is_null()).await;

    for id in ids.iter().step_by(100) {
        let job = api.get(&format!("/jobs/{id}")).await.ok();
        assert_eq!((text(&job["state"]), &job["attempts"]), ("retrying", &json!(1)), "{job}");
    }
    for id in ids.iter().rev() {
        api.delete(&format!("/jobs/{id}")).await.ok();
    }
    let shown = api.get("/lanes/deep").await.ok();
    assert_eq!(["depth", "in_flight", "oldest_age_ms"].map(|field| shown[field].as_u64()), [Some(0); 3]);
    assert_eq!(kinds_of_key(&system.redis), ["administered", "control", "idle"]);
}

#[tokio::test]
async fn tickets_that_are_cancelled_deep_in_a_paused_lane_are_swept_out() {
    let (system, target) = (System::single().await, Target::ok().await);
    let api = &system.api;
    api.post("/lanes/deep/pause", json!({})).await.ok();
    let ids = api.relay_many(4500, &target.url, &[("x-relayer-lane", "deep")]).await;
    let cancelled: Vec<_> = ids.iter().skip(1500).step_by(100).collect();
    for id in &cancelled {
        api.delete(&format!("/jobs/{id}")).await.ok();
    }
    let is_swept = |kind: &String| kind != "cancelled" && kind != "sweeps";
    until("they are swept out", async || kinds_of_key(&system.redis).iter().all(is_swept)).await;
    assert_eq!(system.redis.call::<usize>(&["LLEN", &system.redis.key("lane:admin/lanes/deep")]), 4470);

    api.post("/lanes/deep/resume", json!({})).await.ok();
    system.redis.drained().await;
    assert_eq!(target.ids(), ids.iter().filter(|id| !cancelled.contains(id)).cloned().collect());
}

#[tokio::test]
async fn a_sweep_reaches_the_end_of_a_deep_lane_while_cancelling_goes_on() {
    let (System { api, redis, .. }, url) = (&System::single().await, closed_url());
    api.post("/lanes/deep/pause", json!({})).await.ok();
    for _ in 0..45 {
        api.post("/batch", json!(vec![json!({"url": url, "headers": {"x-relayer-lane": "deep"}}); 1000])).await.ok();
    }
    let named = [("x-relayer-lane", "deep"), ("x-relayer-name", "n")];
    let first = api.relay(&url, &named).await;
    until("the first replaced ticket is swept out", async || {
        api.relay(&url, &named).await;
        !redis.call::<bool>(&["SISMEMBER", &redis.key("cancelled"), &first])
    })
    .await;
}

#[tokio::test]
async fn deleting_a_push_channel_cancels_its_retries_at_once_and_registering_it_again_ends_their_wait() {
    let (system, down, up) = (System::start().await, Target::always(Act::status(503)).await, Target::ok().await);
    let api = &system.api;
    let settings = |target: &Target| json!({"webhook": target.url, "concurrency": 20, "retry": ["1h"]});
    let paths = [api.channel("t", "mended", settings(&down)).await, api.channel("t", "deleted", settings(&down)).await];
    api.publish_all("t", 0..50).await;
    down.gets(40).await;
    let both_fail = async || api.get("/lanes?failing=true").await.ok()["lanes"].as_array().unwrap().len() == 2;
    until("both lanes are failing", both_fail).await;

    api.delete(&paths[1]).await.ok();
    api.try_channel("t", "mended", settings(&up)).await.ok();
    up.gets(50).await;
    system.redis.drained().await;
    api.delete("/topics/t").await.ok();
    until("nothing is left in Redis", async || system.redis.keys().is_empty()).await;
}
