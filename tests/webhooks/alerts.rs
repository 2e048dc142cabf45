//! Alerts, at `--alert-url` and on `$alerts/#`.

use std::sync::atomic::Ordering;

use crate::harness::*;

const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";

fn kinds(chat: &Target) -> String {
    column(&chat.received().iter().map(Received::json).collect::<Vec<_>>(), "type")
}

async fn alert(chat: &Target, kind: &str) -> Value {
    eventually(kind, async || chat.received().iter().map(Received::json).find(|alert| alert["type"] == kind)).await
}

#[tokio::test]
async fn each_change_has_one_signed_alert_however_many_consumers_run_or_die() {
    let (chat, (target, is_up)) = (Target::ok().await, Target::switched(Act::status(503)).await);
    let flags = [
        "--alert-url",
        &chat.url,
        "--signing-secret",
        SECRET,
        "--alert-after",
        "1s",
        "--lease",
        "2s",
        "--alert-disk-free",
        "0",
    ];
    let mut fleet = Fleet::with(&[], &flags).await;
    let published = fleet.a.channel("$alerts/#", "pager", json!({})).await;
    fleet.a.relay_many(5, &target.url, &[("x-relayer-retry", "exponential,100,100ms,200ms")]).await;

    let failing = alert(&chat, "lane_failing").await;
    assert_contains(text(&failing["text"]), "503");
    assert_eq!(
        (&failing["details"]["depth"], text(&failing["details"]["lane"])),
        (&json!(5), &*format!("admin/{}", target.url))
    );
    let request = chat.first().await;
    assert!(request.header("webhook-signature").starts_with("v1,") && request.id() == failing["id"]);
    assert_eq!(fleet.a.gather(&published, 1).await[0]["data"], failing);

    // An alert is sent again if its consumer dies before it has noted the answer.
    let outboxes = ["alerts_to_post", "alerts_to_publish"].map(|name| fleet.redis.key(name));
    until("the answer is noted", async || !fleet.redis.keys().iter().any(|key| outboxes.contains(key))).await;
    fleet.consumers.iter_mut().for_each(Process::restart);
    is_up.store(true, Ordering::SeqCst);
    alert(&chat, "lane_recovered").await;
    fleet.a.relay_many(3, &closed_url(), &[]).await;
    assert_contains(text(&alert(&chat, "dead_letters").await["text"]), "ECONNREFUSED");
    fleet.a.relay(&closed_url(), &[]).await;
    let gone = Target::always(Act::status(410)).await;
    fleet.a.channel("orders", "<!channel> `acme`", json!({"type": "webhook", "webhook": gone.url})).await;
    fleet.a.publish("orders", 1).await;
    let disabled = alert(&chat, "channel_disabled").await;
    assert_contains(
        text(&disabled["text"]),
        "channel `?!channel? ?acme?` of topic `orders` is disabled, since the endpoint answered 410",
    );
    assert_eq!(disabled["details"]["channel"], "<!channel> `acme`");
    assert!(kinds(&chat).starts_with("lane_failing lane_recovered dead_letters channel_disabled"), "{}", kinds(&chat));
}

#[tokio::test]
async fn a_full_redis_is_reported_once_the_chat_is_back_and_its_url_is_not_logged() {
    let (chat, is_up) = Target::switched(Act::status(500)).await;
    let url = format!("{}/services/T0/hunter2", chat.url);
    let system = System::on(Redis::single(&["--maxmemory", "200mb"]).await, &[], &["--alert-url", &url]).await;
    system.redis.call::<()>(&["SETRANGE", "ballast", &(155 << 20).to_string(), "x"]);
    assert_eq!(system.api.offer(&chat.url, &[], "").await.status, 503);
    system.consumer.prints("an alert could not be sent").await;
    system.redis.call::<()>(&["DEL", "ballast"]);
    is_up.store(true, Ordering::SeqCst);
    alert(&chat, "memory_ok").await;
    assert!(kinds(&chat).ends_with("memory_high memory_ok") && chat.ids().len() == 2, "{}", kinds(&chat));
    assert!(!system.consumer.output().contains("hunter2"));
}

#[tokio::test]
async fn a_handler_that_falls_behind_and_a_disk_that_runs_short_are_reported() {
    let (chat, target, mut mongo) = (Target::ok().await, Target::ok().await, Mongo::own().await);
    let system =
        mongo.system(&[], &["--alert-url", &chat.url, "--alert-lag", "2s", "--alert-disk-free", "1000000GiB"]).await;
    system.api.history(&system.api.relay(&target.url, &[]).await, 3).await;
    assert!(alert(&chat, "disk_low").await["details"]["free_bytes"].as_u64() > Some(0));
    mongo.process().signal(Signal::STOP);
    system.api.relay(&target.url, &[]).await;
    assert_eq!(alert(&chat, "handler_behind").await["details"]["handler"], "mongodb");
    mongo.process().signal(Signal::CONT);
    alert(&chat, "handler_caught_up").await;
}

#[tokio::test]
async fn a_lane_that_recovers_soon_has_no_alert() {
    let (chat, target) = (
        Target::ok().await,
        Target::scripted(|request| Act::status(if request.attempt == 1 { 503 } else { 200 })).await,
    );
    let system = System::with(&[], &["--alert-url", &chat.url, "--alert-after", "1m"]).await;
    system.api.outcome_of(&target.url, &[STATUS, ("x-relayer-retry", "3s")]).await;
    system.api.relay(&closed_url(), &[]).await;
    alert(&chat, "dead_letters").await;
    assert_eq!(kinds(&chat), "dead_letters");
    let refusal = Process::refusal(CONSUMER, &["--alert-url", "ftp://hunter2"]).await;
    assert!(refusal.contains("--alert-url must be") && !refusal.contains("hunter2"), "{refusal}");
}
