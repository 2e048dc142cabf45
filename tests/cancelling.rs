use crate::harness::*;

#[tokio::test]
async fn a_job_is_cancelled_wherever_it_waits_and_stays_so_after_a_crash() {
    let mongo = Mongo::start().await;
    let mut crew = Crew::with(&["--mongo-url", &mongo.url], &[]).await;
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
    assert_contains(&crew.b.delete(&format!("/jobs/{in_flight}")).await.errors(409), "in flight");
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
async fn a_job_deep_in_its_lane_is_cancelled_and_only_by_its_owner() {
    let config =
        File::with("token = 'admin'\nallow_target = '127.0.0.1'\n[[users]]\nname = 'ann'\ntoken = 'ann'\nrelay = true");
    let flags = ["--config", config.path()];
    let (system, target) = (System::with(&flags, &[flags, ["--lane-idle", "1s"]].concat()).await, Target::ok().await);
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
