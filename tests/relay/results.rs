use std::time::Duration;

use crate::harness::*;

#[tokio::test]
async fn each_persistence_keeps_that_much() {
    let system = System::start().await;
    let headers = [("date", "today"), ("x-tag", "a"), ("x-tag", "b"), ("set-cookie", "a=1"), ("set-cookie", "b=2")];
    let target =
        Target::always(Act::Answer(404, headers.map(|(name, value)| (name, value.into())).into(), "héllo".into()))
            .await;

    let mut expected = json!({"topic": "facturé", "state": "completed", "attempts": 1, "statusCode": "404"});
    let kept_headers = json!({"content-length": "6", "date": "today", "x-tag": "a, b", "set-cookie": ["a=1", "b=2"]});
    for (level, field, value) in
        [("STATUS", "attempts", json!(1)), ("HEADER", "headers", kept_headers), ("BODY", "body", json!("héllo"))]
    {
        let id =
            system.api.relay(&target.url, &[("x-relayer-persistence", level), ("x-relayer-topic", "facturé")]).await;
        (expected["id"], expected[field]) = (json!(id), value);
        assert_eq!(system.api.result(&id).await, expected);
    }
}

#[tokio::test]
async fn a_one_way_job_and_an_unknown_id_have_no_result() {
    let (system, target) = (System::start().await, Target::always(Act::Hold).await);
    let id = system.api.relay(&target.url, &[]).await;
    for id in [&id, "f2de35b0-2742-11e2-8b17-ab24de2ec49c", "nonsense"] {
        assert_contains(&system.api.get(&format!("/response/{id}?wait=5m")).await.errors(404), "no such result");
    }
}

#[tokio::test]
async fn an_unfinished_job_shows_its_state_and_wait_holds_the_call() {
    let (redis, target) = (Redis::start().await, Target::always(Act::Hold).await);
    let (_listener, api) = redis.listener(&[]).await;
    let id = api.relay(&target.url, &[BODY]).await;
    let pending = json!({"id": id, "topic": "undefined", "state": "pending", "attempts": 0});
    assert_eq!(api.get(&format!("/response/{}?wait=50ms&_=1", id.to_uppercase())).await.ok(), pending);

    let _consumer = redis.consumer(&[]).await;
    assert_eq!(api.result_with(&id, "state", "processing").await["attempts"], 1);
    let (_other_listener, other_api) = redis.listener(&[]).await;
    let (result, ()) = tokio::join!(other_api.result(&id), async {
        api.get(&format!("/response/{id}?wait=100ms")).await.ok();
        target.release();
    });
    assert_eq!(result["state"], "completed");
}

#[tokio::test]
async fn a_body_that_is_not_utf8_comes_as_base64() {
    let (system, target) = (System::start().await, Target::always(Act::body(&b"\xff\x00\x01"[..])).await);
    let result = system.api.outcome_of(&target.url, &[BODY]).await;
    assert_eq!((text(&result["body"]), text(&result["encoding"])), ("/wAB", "base64"));
}

#[tokio::test]
async fn an_endless_response_is_cut_while_it_is_read() {
    let system = System::own().await;
    let target = Target::always(Act::Drip(vec![b'x'; 1 << 20].into(), Duration::ZERO)).await;
    let result = system.api.outcome_of(&target.url, &[BODY]).await;
    assert_eq!(
        (text(&result["body"]).len(), &result["truncated"], text(&result["state"])),
        (10 << 20, &json!(true), "completed")
    );
}

#[tokio::test]
async fn a_response_of_exactly_the_limit_is_whole() {
    let system = System::with(&[], &["--max-response", "5"]).await;
    let target = Target::scripted(|request| Act::body(request.body.clone())).await;
    for (body, truncated) in [("12345", Value::Null), ("123456", json!(true))] {
        let result = system.api.result(&system.api.offer(&target.url, &[BODY], body).await.id()).await;
        assert_eq!((text(&result["body"]), &result["truncated"]), ("12345", &truncated));
    }
}

#[tokio::test]
async fn a_finished_and_expired_job_leaves_nothing_in_redis() {
    let system =
        System::on(Redis::own().await, &[], &["--result-ttl", "300ms", "--dead-ttl", "300ms", "--lane-idle", "300ms"])
            .await;
    let target = Target::scripted(|request| if request.attempt == 1 { Act::HangUp } else { Act::status(200) }).await;
    let callback = Target::ok().await;
    let policies = [BODY, ("x-relayer-retry", "1"), ("x-relayer-httpcallback", &callback.url)];
    let id = system.api.relay(&target.url, &policies).await;
    system.api.relay(&closed_url(), &policies).await;
    system.api.relay(&callback.url, &[]).await;

    callback.gets(3).await;
    until("no key is left", async || system.redis.keys().is_empty()).await;
    system.api.get(&format!("/response/{id}")).await.errors(404);
    for sender in system.redis.call::<Vec<String>>(&["KEYS", "*:sender:*"]) {
        assert!(system.redis.lifetime_left(&sender).is_some());
    }
}

#[tokio::test]
async fn a_result_outlives_its_ttl_while_the_job_is_unfinished() {
    let (system, target) =
        (System::with(&[], &["--result-ttl", "1s"]).await, Target::always(Act::ok_after(1500)).await);
    assert_eq!(system.api.outcome_of(&target.url, &[STATUS]).await["state"], "completed");
}

#[tokio::test]
async fn an_idle_system_writes_nothing() {
    let system = System::on(Redis::own().await, &[], &["--lease", "200ms"]).await;
    system.api.outcome_of(&closed_url(), &[STATUS]).await;
    let waiting = system.api.relay(&closed_url(), &[STATUS, ("x-relayer-retry", "1h")]).await;
    system.api.result_with(&waiting, "state", "retrying").await;

    // Alerts and the charts' samples follow the last job within seconds, so we look for a quiet time that is longer than that.
    until("a long time passes with no write", async || {
        let (written, commands) =
            (system.redis.info("aof_current_size"), system.redis.info("total_commands_processed"));
        tokio::time::sleep(std::time::Duration::from_secs(6)).await;
        system.redis.info("aof_current_size") == written
            && system.redis.info("total_commands_processed") > commands + 600
    })
    .await;
}
