//! Channels for customers' endpoints, and the controls that they share with push channels.

use std::sync::atomic::Ordering;

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};

use crate::harness::*;

async fn register(api: &Api, name: &str, url: &str, mut settings: Value) -> (String, String) {
    (settings["type"], settings["webhook"]) = (json!("webhook"), json!(url));
    let reply = api.try_channel("orders", name, settings).await;
    assert_eq!(reply.status, 201, "{}", reply.json);
    (format!("/topics/orders/channels/{name}"), text(&reply.json["signing_secret"]).to_owned())
}

fn is_signed_with(request: &Received, secret: &str) -> bool {
    let key = hmac::Key::new(hmac::HMAC_SHA256, &BASE64_STANDARD.decode(&secret["whsec_".len()..]).unwrap());
    let signed =
        [format!("{}.{}.", request.id(), request.header("webhook-timestamp")).as_bytes(), &request.body].concat();
    let expected = format!("v1,{}", BASE64_STANDARD.encode(hmac::sign(&key, &signed)));
    request.header("webhook-signature").split(' ').any(|signature| signature == expected)
}

async fn shown_with(api: &Api, path: &str, field: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    let shown = async || Some(api.get(&format!("{path}/status")).await.ok()).filter(|channel| channel[field] == value);
    eventually(&format!("the channel has {field} {value}"), shown).await
}

async fn patch(api: &Api, path: &str, body: Value) -> Reply {
    api.send("PATCH", path, &[], body.to_string()).await
}

#[tokio::test]
async fn an_endpoint_gets_the_data_alone_with_its_own_secret_and_headers() {
    let system = System::start().await;
    let target = Target::scripted(|request| Act::status(if request.attempt < 3 { 404 } else { 204 })).await;
    let settings = json!({"headers": {"X-Customer-Key": "sesame"}, "retry": ["10ms", "10ms"]});
    let (path, secret) = register(&system.api, "acme", &target.url, settings).await;

    let data = r#"{"b": 1.50,  "a":"é"}"#;
    let published = system
        .api
        .send(
            "POST",
            "/pub",
            &[],
            format!(r#"{{"topic":"orders","event":{{"type":"t","publisher":"p","data":{data}}}}}"#),
        )
        .await
        .ok();
    for request in target.gets(3).await {
        assert_eq!((&request.body[..], request.id()), (data.as_bytes(), text(&published["id"])));
        assert_eq!((request.header("x-customer-key"), request.header("content-type")), ("sesame", "application/json"));
        assert!(is_signed_with(&request, &secret));
    }
    let shown = shown_with(&system.api, &path, "depth", 0).await;
    assert_eq!((&shown["state"], &shown["headers"]), (&json!("active"), &json!({"x-customer-key": "***"})));
    assert_contains(text(&shown["last_error"]), "404");
    assert!(shown["last_success_date"].is_string() && shown["signing_secret"] == "***");

    assert_eq!(system.api.post("/channels", shown).await.ok()["signing_secret"], secret);
    let rotated = system.api.post(&format!("{path}/rotate"), json!({})).await.ok();
    system.api.publish("orders", 2).await;
    let request = &target.gets(4).await[3];
    assert_ne!(rotated["signing_secret"], secret);
    assert!(is_signed_with(request, &secret) && is_signed_with(request, text(&rotated["signing_secret"])));
    assert_eq!(request.header("x-customer-key"), "sesame");
}

#[tokio::test]
async fn events_that_keep_failing_hold_up_no_other() {
    let system = System::start().await;
    let later = || Act::Answer(503, vec![("retry-after", "3600".into())], "".into());
    let target =
        Target::scripted(move |request| if request.json().as_u64() < Some(30) { later() } else { Act::status(200) })
            .await;
    let (path, _) = register(&system.api, "acme", &target.url, json!({"concurrency": 1, "retry": ["1h"]})).await;
    system.api.publish_all("orders", 0..60).await;
    shown_with(&system.api, &path, "depth", 30).await;
    assert_eq!(target.count(), 60);

    let fixed = Target::ok().await;
    patch(&system.api, &path, json!({"webhook": fixed.url})).await.ok();
    fixed.gets(30).await;
    shown_with(&system.api, &path, "depth", 0).await;
    system.api.delete(&path).await.ok();
    system.redis.drained().await;
}

#[tokio::test]
async fn a_full_channel_blocks_nobody_and_keeps_dead_letters_that_replay() {
    let (system, target, other) = (System::start().await, Target::ok().await, Target::ok().await);
    let (path, _) = register(&system.api, "full", &target.url, json!({"capacity": 3})).await;
    register(&system.api, "other", &other.url, json!({})).await;
    assert_eq!(system.api.post(&format!("{path}/pause"), json!({})).await.ok()["channel"]["state"], "paused");
    system.api.publish_all("orders", 0..10).await;
    other.gets(10).await;
    assert_eq!(shown_with(&system.api, &path, "dead_letters", 7).await["depth"], 3);
    let letters = system.api.get("/dead?topic=orders&channel=full").await.ok();
    assert_contains(&letters["jobs"][6].to_string(), "no room");
    assert_eq!(
        (target.count(), &system.api.get("/dead?topic=orders&channel=other").await.ok()["jobs"]),
        (0, &json!([]))
    );

    system.api.post(&format!("{path}/resume"), json!({})).await.ok();
    system.api.post("/dead/replay?topic=orders&channel=full", json!({})).await.ok();
    target.gets(10).await;
    assert_eq!(target.ids(), other.ids());
    assert_eq!(shown_with(&system.api, &path, "depth", 0).await["dead_letters"], 0);
}

#[tokio::test]
async fn a_410_disables_the_channel_which_keeps_its_backlog_and_can_be_tested() {
    let (system, (target, is_up)) = (System::start().await, Target::switched(Act::status(410)).await);
    let (path, secret) = register(&system.api, "acme", &target.url, json!({"retry": []})).await;
    system.api.publish("orders", 0).await;
    assert_contains(text(&shown_with(&system.api, &path, "state", "disabled").await["disabled"]), "410");
    system.api.publish_all("orders", 1..5).await;

    let failed = system.api.send("POST", &format!("{path}/test"), &[], "").await.ok();
    assert_eq!((&failed["delivered"], &failed["status"]), (&json!(false), &json!(410)));
    is_up.store(true, Ordering::SeqCst);
    assert_eq!(system.api.post(&format!("{path}/test"), json!({"data": [1]})).await.ok()["delivered"], true);
    let requests = target.received();
    assert!(requests.len() == 3 && requests[2].body == "[1]" && is_signed_with(&requests[2], &secret));
    assert_eq!(system.api.get("/dead").await.ok()["total"], 0);
    assert_eq!(shown_with(&system.api, &path, "state", "disabled").await["depth"], 5);

    system.api.post(&format!("{path}/resume"), json!({})).await.ok();
    let shown = shown_with(&system.api, &path, "depth", 0).await;
    assert_eq!((&shown["state"], &shown["disabled"], target.count()), (&json!("active"), &Value::Null, 8));
}

#[tokio::test]
async fn five_days_of_failures_disable_the_channel() {
    let (system, target) = (System::single().await, Target::always(Act::status(500)).await);
    let (path, _) = register(&system.api, "acme", &target.url, json!({"retry": ["1h"]})).await;
    system.api.publish("orders", 0).await;
    shown_with(&system.api, &path, "state", "failing").await;
    let redis = system.redis.primaries().next().unwrap();
    let key = redis.call::<Vec<String>>(&["KEYS", &system.redis.key("channel:*")]).remove(0);
    let pass_hours =
        |hours: i64| redis.call::<i64>(&["HINCRBY", &key, "failing_since_ms", &(-hours * 3_600_000).to_string()]);

    let first_error = shown_with(&system.api, &path, "state", "failing").await["last_error_date"].clone();
    pass_hours(119);
    system.api.publish("orders", 1).await;
    until("it fails again", async || {
        shown_with(&system.api, &path, "state", "failing").await["last_error_date"] != first_error
    })
    .await;
    pass_hours(1);
    system.api.publish("orders", 2).await;
    let shown = shown_with(&system.api, &path, "state", "disabled").await;
    assert_eq!((&shown["disabled"], &shown["depth"]), (&json!("every delivery has failed for five days"), &json!(3)));
}

#[tokio::test]
async fn an_endpoint_that_never_answers_is_only_probed_until_it_is_back() {
    let (system, (target, is_up)) = (System::start().await, Target::switched(Act::HangUp).await);
    let (path, _) =
        register(&system.api, "acme", &target.url, json!({"retry": ["50ms", "50ms", "50ms", "50ms", "50ms", "50ms"]}))
            .await;
    system.api.publish_all("orders", 0..200).await;
    until("the circuit opens", async || {
        target.count() >= 10 && system.api.get("/lanes").await.ok()["lanes"][0]["in_flight"] == 0
    })
    .await;
    assert!(target.ids().len() < 100, "{}", target.ids().len());
    is_up.store(true, Ordering::SeqCst);
    assert_eq!(shown_with(&system.api, &path, "depth", 0).await["dead_letters"], 0);
    assert_eq!(target.ids().len(), 200);
}

#[tokio::test]
async fn a_patch_changes_only_the_fields_that_it_has() {
    let (system, target) = (System::start().await, Target::ok().await);
    let settings = json!({
        "webhook": format!("{}/?token=hunter2", target.url), "headers": {"Authorization": "Bearer x"}, "rate": "100/s",
        "match": {"data": {"$gt": 1}}, "retry": "exponential,3", "signing_secret": "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw",
    });
    let path = system.api.channel("orders", "app", settings).await;
    let mut expected = system.api.get(&format!("{path}/status")).await.ok();
    (expected["timeout"], expected["capacity"]) = (json!("7s"), json!(5));
    expected.as_object_mut().unwrap().remove("rate");
    let patched = patch(&system.api, &path, json!({"Timeout": "7s", "capacity": 5, "rate": null})).await.ok();
    assert_eq!((&patched["channel"], &patched["signing_secret"]), (&expected, &Value::Null));
    system.api.publish_all("orders", 1..3).await;
    let request = target.first().await;
    assert_eq!(
        (&*request.uri, request.header("authorization"), &request.json()["data"]),
        ("/?token=hunter2", "Bearer x", &json!(2))
    );

    for (body, status, cause) in [
        (json!({"channel": "other"}), 400, "cannot change"),
        (json!({"type": "webhook", "overflow": null}), 409, "delete it to change its type"),
        (json!({"owner": "ann"}), 409, "delete it to change its owner"),
        (json!({"overflow": "dead_letter"}), 400, "only a webhook channel"),
        (json!({"headers": {"Webhook-Id": "1"}}), 400, "cannot set webhook-id"),
        (json!({"headers": {"X-New": "***"}}), 400, "give the value"),
        (json!({"timeuot": "1s"}), 400, "did you mean timeout"),
    ] {
        assert_contains(&patch(&system.api, &path, body).await.errors(status), cause);
    }
}

#[tokio::test]
async fn an_admin_registers_a_channel_that_runs_with_its_owners_permissions() {
    let (system, target) =
        (System::with(&["--token", "root"], &["--allow-target", "127.0.0.0/8"]).await, Target::ok().await);
    let admin = system.api.with_token("root");
    let ann = admin.sign_up("ann", json!({"relay": true, "read": "shop/{name}/#", "create": "shop/{name}/#"})).await;
    let settings = |owner: &str| json!({"type": "webhook", "webhook": target.url, "owner": owner});
    assert_contains(&admin.try_channel("orders", "x", settings("ann")).await.errors(403), "user ann lacks");
    assert_contains(&admin.try_channel("orders", "x", settings("bob")).await.errors(400), "no user bob");
    assert_contains(&ann.try_channel("shop/ann/#", "x", settings("admin")).await.errors(403), "only an admin");
    let path = admin.channel("shop/#", "hooks", settings("ann")).await;
    admin.publish("shop/bob/paid", 1).await;
    admin.publish("shop/ann/paid", 2).await;
    assert_eq!(target.first().await.json(), 2);

    assert_eq!(ann.post(&format!("{path}/pause"), json!({})).await.ok()["channel"]["owner"], "ann");
    ann.post(&format!("{path}/resume"), json!({})).await.ok();
    admin.post(&format!("{path}/pause"), json!({})).await.ok();
    assert_contains(&ann.post(&format!("{path}/resume"), json!({})).await.errors(403), "only an admin");
    assert_eq!(target.count(), 1);
}

#[tokio::test]
async fn the_id_of_an_event_finds_its_deliveries_also_through_a_forward() {
    let (mongo, target) = (Mongo::start().await, Target::ok().await);
    let system = mongo.system(&[], &[]).await;
    register(&system.api, "acme", &target.url, json!({})).await;
    system.api.forward("orders", "copies").await;
    system.api.channel("copies", "audit", json!({"webhook": target.url})).await;
    let (id, _other) = (system.api.publish("orders", 1).await, system.api.publish("orders", 2).await);
    let completed =
        async || system.api.get(&format!("/history?event={id}&state=completed")).await.ok()["events"].clone();
    let events = eventually("both are recorded", async || {
        completed().await.as_array().filter(|events| events.len() == 2).cloned()
    })
    .await;
    let names = column(&events, "channel");
    assert!(
        names.contains("acme") && names.contains("audit") && events.iter().all(|event| event["event"] == id),
        "{names}"
    );
    assert_contains(&system.api.get("/history?event=7").await.errors(400), "/pub");
}

#[tokio::test]
async fn the_command_registers_tests_and_pauses_a_channel() {
    let (system, target) = (System::start().await, Target::ok().await);
    let run = async |action: &str, more: &[&str]| {
        let (is_ok, output) = system.api.command(&[&["channels", action, "shop/#", "acme"], more].concat()).await;
        assert!(is_ok, "{output}");
        output
    };
    assert_contains(
        &run("put", &[&json!({"type": "webhook", "webhook": target.url}).to_string()]).await,
        "secret: whsec_",
    );
    assert_contains(&run("test", &[]).await, "answered 200");
    assert_contains(&run("pause", &[]).await, "paused");
    assert_contains(&run("patch", &[r#"{"webhook":"http://127.0.0.1:1/new"}"#]).await, "/new");
    assert_contains(&run("resume", &[]).await, "active");
    assert_contains(&run("rotate", &[]).await, "secret: whsec_");
    let (is_ok, output) = system.api.command(&["channels", "test", "shop/#", "acme"]).await;
    assert!(!is_ok && output.contains("ECONNREFUSED"), "{output}");
    assert_contains(&run("delete", &[]).await, "Removed");
}

#[tokio::test]
async fn failures_of_long_ago_or_of_another_url_disable_nothing() {
    let (system, target) = (System::single().await, Target::always(Act::status(500)).await);
    let (path, _) = register(&system.api, "acme", &target.url, json!({"retry": []})).await;
    let redis = system.redis.primaries().next().unwrap();
    let key = redis.call::<Vec<String>>(&["KEYS", &system.redis.key("channel:*")]).remove(0);
    let make_old = |field: &str| redis.call::<i64>(&["HINCRBY", &key, field, &(-121 * 3_600_000).to_string()]);
    let fail = async |count: u64| {
        system.api.publish("orders", count).await;
        assert_eq!(shown_with(&system.api, &path, "dead_letters", count).await["state"], "failing");
    };
    fail(1).await;
    make_old("failing_since_ms");
    make_old("last_error_ms");
    fail(2).await;
    make_old("failing_since_ms");
    patch(&system.api, &path, json!({"webhook": format!("{}/new", target.url)})).await.ok();
    fail(3).await;
}

#[tokio::test]
async fn registering_an_endpoint_again_uses_up_no_retry() {
    let (system, target) = (System::start().await, Target::always(Act::status(500)).await);
    let (path, _) = register(&system.api, "acme", &target.url, json!({"retry": ["1h", "1h"]})).await;
    system.api.publish("orders", 0).await;
    let shown = shown_with(&system.api, &path, "state", "failing").await;
    let waiting = system.api.get("/jobs").await.ok();
    system.api.post("/channels", shown).await.ok();
    assert_eq!(system.api.get("/jobs").await.ok(), waiting);
}

#[tokio::test]
async fn a_patch_with_no_secret_drops_the_old_one() {
    let (system, target) = (System::start().await, Target::ok().await);
    let (path, old) = register(&system.api, "acme", &target.url, json!({})).await;
    let patched = patch(&system.api, &path, json!({"signing_secret": null})).await.ok();
    system.api.publish("orders", 0).await;
    let request = target.first().await;
    assert!(!is_signed_with(&request, &old) && is_signed_with(&request, text(&patched["signing_secret"])));
}

#[tokio::test]
async fn more_hung_endpoints_than_slots_hold_up_no_other() {
    let system = System::with(&[], &["--concurrency", "16"]).await;
    let (hung, healthy) = (Target::always(Act::Hold).await, Target::ok().await);
    for number in 0..24 {
        register(&system.api, &format!("hung{number}"), &format!("{}/{number}", hung.url), json!({"timeout": "5m"}))
            .await;
    }
    system.api.publish("orders", 0).await;
    hung.gets(17).await;
    register(&system.api, "healthy", &healthy.url, json!({})).await;
    system.api.publish_all("orders", 1..50).await;
    healthy.gets(49).await;
}

#[tokio::test]
async fn the_history_names_the_url_that_an_attempt_went_to() {
    let (mongo, target) = (Mongo::start().await, Target::ok().await);
    let system = mongo.system(&[], &[]).await;
    let (path, _) = register(&system.api, "acme", &closed_url(), json!({"retry": ["1h"]})).await;
    system.api.publish("orders", 0).await;
    shown_with(&system.api, &path, "state", "failing").await;
    patch(&system.api, &path, json!({"webhook": format!("{}/new?token=sesame", target.url)})).await.ok();
    shown_with(&system.api, &path, "depth", 0).await;
    system.api.handler_with_backlog("mongodb", 0).await;
    let delivered = system.api.get("/history?state=completed").await.ok()["events"][0]["task"]["target"].clone();
    assert_eq!(delivered, format!("{}/new?token=***", target.url));
}
