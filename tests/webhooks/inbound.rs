//! Receiving webhooks at inbound addresses.

use std::{
    sync::atomic::Ordering,
    time::{SystemTime, UNIX_EPOCH},
};

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};

use crate::harness::*;

const SECRET: &str = "whsec_c2VzYW1lLXNlc2FtZS1zZXNhbWU=";
const EVENT: &str = "{\"id\": \"evt_1\", \"event_id\":\"Ev1\",\n \"type\":\"paid\", \"amount\": 1.50}\n";

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

fn mac(algorithm: hmac::Algorithm, key: impl AsRef<[u8]>, message: &str) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(algorithm, key.as_ref()), message.as_bytes())
}

fn hex(tag: hmac::Tag) -> String {
    tag.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The headers that a provider sends with this body at this time. The signature comes first.
fn signed(scheme: &str, secret: &str, time: u64, body: &str) -> Vec<(&'static str, String)> {
    let sha256 = |message: &str| mac(hmac::HMAC_SHA256, secret, message);
    let (id, timestamp) = ("delivery-1".to_owned(), time.to_string());
    match scheme {
        "stripe" => vec![("stripe-signature", format!("t={time},v1={}", hex(sha256(&format!("{time}.{body}")))))],
        "github" => vec![
            ("x-hub-signature-256", format!("sha256={}", hex(sha256(body)))),
            ("x-github-delivery", id),
            ("x-github-event", "push".to_owned()),
        ],
        "shopify" => {
            vec![("x-shopify-hmac-sha256", BASE64_STANDARD.encode(sha256(body))), ("x-shopify-webhook-id", id)]
        }
        "slack" => vec![
            ("x-slack-signature", format!("v0={}", hex(sha256(&format!("v0:{time}:{body}"))))),
            ("x-slack-request-timestamp", timestamp),
        ],
        "hmac" => vec![
            (
                "x-mac",
                format!("mac {}", BASE64_STANDARD.encode(mac(hmac::HMAC_SHA512, secret, &format!("{time}|{body}")))),
            ),
            ("x-time", timestamp),
        ],
        _ => {
            let tag =
                mac(hmac::HMAC_SHA256, BASE64_STANDARD.decode(&secret[6..]).unwrap(), &format!("{id}.{time}.{body}"));
            vec![
                ("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(tag))),
                ("webhook-timestamp", timestamp),
                ("webhook-id", id),
            ]
        }
    }
}

fn verify(scheme: &str, secret: impl Into<Value>) -> Value {
    let mut verify = match scheme {
        "hmac" => json!({
            "header": "X-Mac", "prefix": "mac ", "algorithm": "SHA-512", "encoding": "base64", "timestamp_header": "X-Time",
            "payload": "{timestamp}|{body}", "id_field": "id",
        }),
        _ => json!({}),
    };
    (verify["scheme"], verify["secret"]) = (json!(scheme), secret.into());
    verify
}

async fn send(api: &Api, name: &str, headers: &[(&str, String)], body: &str) -> Reply {
    let headers: Vec<_> = headers.iter().map(|(name, value)| (*name, value.as_str())).collect();
    api.send("POST", &format!("/in/{name}"), &headers, body).await
}

fn time_of(request: &Received) -> u64 {
    let of_stripe = request.header("stripe-signature").split(',').find_map(|part| part.strip_prefix("t="));
    let given = ["x-slack-request-timestamp", "x-time", "webhook-timestamp"].map(|name| request.header(name)).concat();
    of_stripe.unwrap_or(&given).parse().unwrap_or(0)
}

#[tokio::test]
async fn each_scheme_refuses_forgeries_drops_repeats_and_delivers_what_the_app_can_verify() {
    let system = System::with(&["--token", "root"], &["--allow-target", "127.0.0.0/8"]).await;
    let (public, admin) = (&system.api, system.api.with_token("root"));
    for scheme in ["stripe", "github", "standard-webhooks", "shopify", "slack", "hmac"] {
        let target = Target::scripted(|request| Act::status(if request.attempt == 1 { 404 } else { 200 })).await;
        let settings =
            json!({"verify": verify(scheme, SECRET), "target": format!("{}/hooks?a=1", target.url), "retry": ["10ms"]});
        assert_eq!(admin.put(&format!("/inbound/{scheme}"), settings).await.status, 201);
        let (sent_at, has_timestamp) = (now() - 250, !["github", "shopify"].contains(&scheme));
        let headers = signed(scheme, SECRET, sent_at, EVENT);

        assert_contains(&send(public, scheme, &[], EVENT).await.errors(401), "is missing");
        assert_contains(&send(public, scheme, &headers, EVENT.trim()).await.errors(401), "does not match");
        assert_eq!(send(public, scheme, &signed(scheme, "whsec_b3RoZXI=", sent_at, EVENT), EVENT).await.status, 401);
        if has_timestamp {
            assert_contains(
                &send(public, scheme, &signed(scheme, SECRET, now() - 310, EVENT), EVENT).await.errors(401),
                "five minutes",
            );
        }
        assert_eq!(admin.get("/jobs").await.ok()["jobs"], json!([]));

        assert_eq!(send(public, scheme, &headers, EVENT).await.status, 200);
        let changed = EVENT.replace("1.50", "2");
        assert_eq!(send(public, scheme, &signed(scheme, SECRET, now(), &changed), &changed).await.status, 200);
        let request = &target.gets(2).await[1];
        assert_eq!((&*request.uri, &request.body[..]), ("/hooks?a=1", EVENT.as_bytes()), "{scheme}");
        assert_eq!(time_of(request) > sent_at + 200, has_timestamp, "{scheme}");
        for (name, value) in signed(scheme, SECRET, time_of(request), EVENT) {
            assert_eq!(request.header(name), value, "{scheme}");
        }
        until("the job ends", async || admin.get("/jobs").await.ok()["jobs"] == json!([])).await;
        assert_eq!(target.count(), 2, "{scheme}");
    }
}

#[tokio::test]
async fn a_sender_controls_nothing_but_a_relay_may_still_have_such_a_path() {
    let (system, app, elsewhere) = (System::start().await, Target::ok().await, Target::ok().await);
    let settings = json!({"verify": verify("github", SECRET), "target": app.url, "headers": {"X-App-Key": "ours"}});
    system.api.put("/inbound/github", settings).await;
    let mut headers = signed("github", SECRET, 0, EVENT);
    let steering = [
        ("x-relayer-host", &*elsewhere.url),
        ("x-relayer-delay", "1h"),
        ("x-relayer-nonsense", "1"),
        ("x-app-key", "theirs"),
        ("origin", "https://example.com"),
    ];
    headers.extend(steering.map(|(name, value)| (name, value.to_owned())));
    send(&system.api, "github?x=1", &headers, EVENT).await.ok();
    let request = app.first().await;
    assert_eq!(
        (&*request.uri, request.headers.get_all("x-app-key").iter().count(), request.header("x-app-key")),
        ("/", 1, "ours")
    );
    assert_eq!(elsewhere.count(), 0);

    system.api.send("POST", "/in/other", &[("x-relayer-host", &elsewhere.url)], "").await.ok();
    assert_eq!(elsewhere.first().await.uri, "/in/other");
    assert_eq!(send(&system.api, "other", &[], "").await.status, 404);
}

#[tokio::test]
async fn a_backlog_is_retried_by_default_and_signed_with_the_secret_that_the_address_has_now() {
    let (system, (app, is_up)) = (System::start().await, Target::switched(Act::status(400)).await);
    let settings = |secrets: Value| json!({"verify": verify("stripe", secrets), "target": app.url});
    system.api.put("/inbound/stripe", settings(json!(["whsec_new", SECRET]))).await;
    let id = send(&system.api, "stripe", &signed("stripe", SECRET, now(), EVENT), EVENT).await.id();
    assert_eq!(app.first().await.header("stripe-signature").matches("v1=").count(), 2);
    system.api.put("/inbound/stripe", settings(json!("whsec_new"))).await.ok();
    assert_eq!(system.api.get(&format!("/jobs/{id}")).await.ok()["topic"], "in/stripe");
    is_up.store(true, Ordering::SeqCst);
    let request = &app.gets(2).await[1];
    assert_eq!(request.header("stripe-signature"), signed("stripe", "whsec_new", time_of(request), EVENT)[0].1);
}

#[tokio::test]
async fn slacks_challenge_is_answered_only_when_it_is_signed_and_is_not_delivered() {
    let system = System::start().await;
    system.api.put("/inbound/slack", json!({"verify": verify("slack", SECRET), "target": closed_url()})).await;
    let body = r#"{"token":"x","challenge":"3eZbrw1a","type":"url_verification"}"#;
    assert_eq!(send(&system.api, "slack", &signed("slack", "other", now(), body), body).await.status, 401);
    let head: String =
        signed("slack", SECRET, now(), body).iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let answer = system
        .api
        .raw(format!(
            "POST /in/slack HTTP/1.1\r\nhost: x\r\nconnection: close\r\n{head}content-length: {}\r\n\r\n{body}",
            body.len()
        ))
        .await;
    assert!(answer.starts_with("HTTP/1.1 200") && answer.ends_with("\r\n\r\n3eZbrw1a"), "{answer}");
    assert_eq!(system.api.get("/jobs").await.ok()["jobs"], json!([]));
}

#[tokio::test]
async fn a_webhook_for_a_topic_becomes_an_event_with_the_providers_type() {
    let system = System::start().await;
    let channel = system.api.channel("github", "app", json!({})).await;
    system.api.put("/inbound/gh", json!({"verify": verify("github", SECRET), "topic": "github"})).await;
    let id = send(&system.api, "gh", &signed("github", SECRET, 0, EVENT), EVENT).await.id();
    let repeat = send(&system.api, "gh", &signed("github", SECRET, 0, EVENT), EVENT).await.ok();
    assert_eq!((text(&repeat["id"]), &repeat["duplicate"]), (&*id, &json!(true)));
    send(&system.api, "gh", &signed("github", SECRET, 0, "a=1")[..1], "a=1").await.ok();
    let events = system.api.gather(&channel, 2).await;
    assert_eq!(
        (&events[0]["type"], &events[0]["publisher"], &events[0]["data"]["id"]),
        (&json!("push"), &json!("gh"), &json!("evt_1"))
    );
    assert_eq!((&events[1]["encoding"], &events[1]["data"]), (&json!("base64"), &json!("YT0x")));
}

#[tokio::test]
async fn a_secret_in_the_url_is_shown_only_to_its_maker_and_limits_hold() {
    let (system, app) = (System::with(&["--log-level", "debug"], &[]).await, Target::ok().await);
    let settings =
        json!({"verify": {"scheme": "URL secret"}, "target": app.url, "max_body": "1KiB", "max_rate": "1/h"});
    let url = text(&system.api.put("/inbound/form", settings).await.json["url"]).to_owned();
    let secret = url.strip_prefix("/in/form?secret=").unwrap();
    assert_contains(&system.api.post("/in/form", json!(1)).await.errors(401), "lacks its secret");
    assert_contains(&system.api.post("/in/form?secret=guess", json!(1)).await.errors(401), "is wrong");
    assert_contains(&system.api.send("POST", &url, &[], vec![0; 1025]).await.errors(413), "max_body");
    system.api.post(&url, json!(1)).await.ok();
    assert_contains(&system.api.post(&url, json!(2)).await.errors(429), "max_rate");

    let shown = system.api.get("/inbound/form").await.ok();
    let seen = format!(
        "{shown} {} {:?} {}",
        system.api.get("/inbound").await.json,
        app.first().await,
        system.listener.output()
    );
    assert_contains(&seen, r#"refused a webhook address="form""#);
    assert!(!seen.contains(secret), "{seen}");
    assert_eq!(system.api.put("/inbound/form", shown).await.ok()["url"], url);
}

#[tokio::test]
async fn an_address_is_its_owners_and_stops_with_their_permission() {
    let system = System::with(&["--token", "root"], &[]).await;
    let admin = system.api.with_token("root");
    let (ann, bob) =
        (admin.sign_up("ann", json!({"write": "ann"})).await, admin.sign_up("bob", json!({"write": "#"})).await);
    let settings = |field: &str, value: &str| json!({"verify": verify("github", SECRET), field: value});
    assert_contains(&ann.put("/inbound/a0", settings("target", "http://example.com")).await.errors(403), "`relay`");
    assert_contains(&ann.put("/inbound/a0", settings("topic", "bob")).await.errors(403), "`write`");
    for number in 0..100 {
        assert_eq!(ann.put(&format!("/inbound/a{number}"), settings("topic", "ann")).await.status, 201);
    }
    assert_contains(&ann.put("/inbound/more", settings("topic", "ann")).await.errors(409), "100 inbound");
    assert_contains(&bob.put("/inbound/a0", settings("topic", "bob")).await.errors(409), "another user");
    assert_eq!(bob.get("/inbound?cursor=ann:").await.ok()["inbound"], json!([]));
    let first = ann.get("/inbound?limit=99").await.ok();
    assert_eq!(
        column(
            ann.get(&format!("/inbound?cursor={}", text(&first["cursor"]))).await.ok()["inbound"].as_array().unwrap(),
            "name"
        ),
        "a99"
    );

    admin.put("/users/ann", json!({})).await.ok();
    assert_contains(
        &send(&system.api, "a0", &signed("github", SECRET, 0, EVENT), EVENT).await.errors(403),
        "suspended",
    );
    assert_contains(&admin.command(&["inbound"]).await.1, "(suspended: user ann lacks");
    assert_contains(&ann.command(&["inbound", "delete", "a0"]).await.1, "Removed");
    assert_eq!(send(&system.api, "a0", &signed("github", SECRET, 0, EVENT), EVENT).await.status, 404);
}

#[tokio::test]
async fn bad_settings_name_their_cause_and_never_quote_a_secret() {
    let system = System::start().await;
    let (stripe, target) = (verify("stripe", "hunter2"), "http://app.example/");
    for (settings, cause) in [
        (json!({"target": target}), "verify is missing"),
        (json!({"verify": {"scheme": "none"}, "target": target}), "expected stripe or github or standard-webhooks"),
        (json!({"verify": {"scheme": "stripe"}, "target": target}), "verify.secret is missing"),
        (json!({"verify": verify("standard-webhooks", "hunter2!"), "target": target}), "base64"),
        (json!({"verify": verify("url-secret", "hunter2"), "target": target}), "16 characters"),
        (json!({"verify": {"scheme": "hmac", "secret": "hunter2"}, "target": target}), "verify.header is missing"),
        (
            json!({"verify": {"scheme": "hmac", "secret": "s", "header": "a", "payload": "{timestamp}{body}"}, "target": target}),
            "timestamp_header",
        ),
        (json!({"verify": stripe}), "a target or a topic"),
        (json!({"verify": stripe, "topic": "a", "retry": "1s"}), "settings of its channels"),
        (json!({"verify": stripe, "target": target, "timeout": "soon"}), "timeout"),
        (json!({"verify": stripe, "target": target, "headers": {"X-Relayer-Name": "a"}}), "does not apply"),
    ] {
        let errors = system.api.put("/inbound/x", settings).await.errors(400);
        assert!(errors.contains(cause) && !errors.contains("hunter2"), "{errors}");
    }
    let (is_ok, output) =
        system.api.command(&["inbound", "put", "x", &json!({"verify": stripe, "target": target}).to_string()]).await;
    assert!(is_ok && output.contains("/in/x") && output.contains(target), "{output}");
}

#[tokio::test]
async fn the_owners_credentials_win_over_the_senders_and_stay_out_of_the_history() {
    let (mongo, app) = (Mongo::start().await, Target::ok().await);
    let system = mongo.system(&[], &[]).await;
    let target = app.url.replace("://", "://ann:pw@");
    let settings = json!({"verify": verify("github", SECRET), "target": target, "headers": {"X-Gate": "sesame"}});
    system.api.put("/inbound/github", settings).await;
    let mut headers = signed("github", SECRET, 0, EVENT);
    headers.push(("authorization", "Basic dGhlaXJz".to_owned()));
    let id = send(&system.api, "github", &headers, EVENT).await.id();
    let request = app.first().await;
    system.api.handler_with_backlog("mongodb", 0).await;
    let shown = system.api.get(&format!("/history/{id}")).await.ok()["events"][0]["task"]["headers"]["x-gate"].clone();
    assert_eq!(
        (request.header("authorization"), request.header("x-gate"), text(&shown)),
        ("Basic YW5uOnB3", "sesame", "***")
    );
}

#[tokio::test]
async fn an_address_that_is_put_back_as_it_was_shown_keeps_its_secrets() {
    let (system, app) = (System::start().await, Target::ok().await);
    let target = app.url.replace("://", "://ann:pw@");
    let settings = json!({"verify": verify("github", SECRET), "target": target, "headers": {"X-Gate": "sesame"}});
    system.api.put("/inbound/github", settings).await;
    let mut shown = system.api.get("/inbound/github").await.ok();
    assert_eq!((&shown["headers"]["x-gate"], text(&shown["target"]).contains("***")), (&json!("***"), true));
    shown["timeout"] = json!("5s");
    system.api.put("/inbound/github", shown.clone()).await.ok();
    send(&system.api, "github", &signed("github", SECRET, 0, EVENT), EVENT).await.id();
    let request = app.first().await;
    assert_eq!((request.header("authorization"), request.header("x-gate")), ("Basic YW5uOnB3", "sesame"));

    shown["target"] = json!("http://***@127.0.0.2/");
    assert_eq!(system.api.put("/inbound/github", shown).await.status, 400);
}

#[tokio::test]
async fn calls_to_unknown_addresses_never_get_a_real_webhook_refused() {
    let (system, app) = (System::start().await, Target::ok().await);
    system.api.put("/inbound/github", json!({"verify": verify("github", SECRET), "target": app.url})).await;
    let unknown = "POST /in/unknown HTTP/1.1\r\nhost: localhost\r\ncontent-length: 0\r\n";
    let calls = format!("{unknown}\r\n").repeat(99) + unknown + "connection: close\r\n\r\n";
    let flood = futures_util::future::join_all((0..100).map(|_| system.api.raw(calls.clone())));
    let headers = signed("github", SECRET, 0, EVENT);
    let (answers, real) = tokio::join!(flood, send(&system.api, "github", &headers, EVENT));
    assert_eq!((answers.concat().matches("HTTP/1.1 404").count(), real.status), (10_000, 200));
}
