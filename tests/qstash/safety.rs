//! Messages keep to the same users, secrets and guards as every other job.

use super::{Caller, Deployment, TOKEN};
use crate::harness::*;

const LATER: (&str, &str) = ("upstash-delay", "1h");

#[tokio::test]
async fn a_token_in_the_query_reaches_no_log_history_or_target() {
    let (Deployment { ann, system, .. }, target) = (&Deployment::start().await, Target::always(Act::status(500)).await);
    let options =
        [("upstash-header-forward", "true"), ("upstash-retries", "0"), ("authorization", "Bearer senders-own")];
    for query in [
        format!("a=1&qstash_token={TOKEN}"),
        format!("qstash_token={TOKEN}&a=1"),
        format!("a=1&upstash-label=own?qstash_token={TOKEN}"),
    ] {
        system.api.send("POST", &format!("/v2/publish/{}/in?{query}", target.url), &options, "").await.ok();
    }
    let received = target.gets(3).await;
    assert!(
        received
            .iter()
            .all(|request| request.uri == "/in?a=1" && request.header("authorization") == "Bearer senders-own")
    );

    let (letters, logs) =
        (ann.listing("dlq", "messages", 3).await, ann.listing("events?state=FAILED", "events", 3).await);
    let admin = system.api.with_token("admin");
    let shown = json!([letters, logs, admin.get("/history").await.ok(), admin.dead_letters(3).await]).to_string();
    assert!(
        ![format!("{received:?}"), shown.clone(), system.listener.output(), system.consumer.output()]
            .concat()
            .contains(TOKEN)
    );
    assert!(!shown.contains("senders-own"));

    let forwarded = [("upstash-callback", &*target.url), ("upstash-callback-forward-x-key", TOKEN)];
    assert_contains(
        &ann.send("POST", &format!("publish/{}", target.url), &forwarded, "").await.errors(400),
        "your Relayer token",
    );
}

#[tokio::test]
async fn credentials_are_masked_wherever_a_message_is_shown() {
    let Deployment { ann, system, .. } = &Deployment::start().await;
    let target =
        Target::always(Act::Answer(500, vec![("set-cookie", "hidden".to_owned())], r#"{"token":"hidden"}"#.into()))
            .await;
    let url = target.url.replace("http://", "HTTP://user:hidden@") + "?api_key=hidden";
    let options = [
        ("upstash-forward-x-api-key", "hidden"),
        ("upstash-failure-callback", &*url),
        ("upstash-failure-callback-forward-authorization", "hidden"),
        ("upstash-retries", "0"),
        ("content-type", "application/json"),
    ];
    let body = r#"{"password":"hidden"}"#;
    ann.send("POST", &format!("publish/{url}"), &options, body).await.ok();
    ann.send("POST", &format!("schedules/{url}"), &[&options[..], &[("upstash-cron", "0 0 29 2 *")]].concat(), body)
        .await
        .ok();
    ann.send("POST", "topics/g/endpoints", &[], &json!({"endpoints": [{"url": url}]}).to_string()).await.ok();
    let lists = [ann.listing("dlq", "messages", 2).await, ann.listing("events?state=ERROR", "events", 1).await];
    let history = system.api.with_token("admin").get("/history").await.ok();
    let shown = json!([lists, ann.get("schedules").await.ok(), ann.get("topics").await.ok(), history]).to_string();
    assert!(!shown.contains("hidden"), "{shown}");
    assert_eq!(target.first().await.body, body);
}

#[tokio::test]
async fn users_see_only_their_own_messages_and_keys() {
    let (Deployment { ann, system, .. }, url) = (&Deployment::start().await, closed_url());
    let (waiting, dead) = (ann.publish(&url, &[LATER]).await, ann.publish(&url, &[("upstash-retries", "0")]).await);
    let own_relay = system.api.with_token(TOKEN).relay(&url, &[("x-relayer-delay", "1h")]).await;
    ann.listing("events?state=FAILED", "events", 1).await;
    for other in ["bob", "admin"].map(|token| Caller::new(&system.api, token)) {
        for path in [format!("messages/{waiting}"), format!("dlq/{dead}")] {
            other.get(&path).await.errors(404);
            other.send("DELETE", &path, &[], "").await.errors(404);
        }
        assert_eq!(other.send("DELETE", "messages", &[], "").await.ok()["cancelled"], 0);
        assert_eq!(other.send("DELETE", "dlq", &[], "").await.ok()["deleted"], 0);
        assert_eq!(other.get(&format!("events?messageId={dead}")).await.ok()["events"], json!([]));
        assert_ne!(other.get("keys").await.ok(), ann.get("keys").await.ok());
    }
    Caller::new(&system.api, "guest").get("keys").await.errors(403);
    Caller::new(&system.api, "wrong").get("keys").await.errors(401);

    assert_eq!(system.api.with_token("admin").get(&format!("/jobs/{waiting}")).await.ok()["owner"], "ann");
    assert_eq!(ann.send("DELETE", "messages", &[], "").await.ok()["cancelled"], 1);
    system.api.with_token(TOKEN).get(&format!("/jobs/{own_relay}")).await.ok();
}

#[tokio::test]
async fn a_bulk_action_that_is_not_understood_does_nothing() {
    let (Deployment { ann, .. }, url) = (&Deployment::start().await, closed_url());
    let waiting = ann.publish(&url, &[LATER]).await;
    ann.publish(&url, &[("upstash-retries", "0")]).await;
    ann.listing("dlq", "messages", 1).await;
    let unclear = [
        ("?lable=a", ""),
        ("?label=", ""),
        (&*format!("?qstash_token={TOKEN}?lable=a"), ""),
        ("?fromDate=today", ""),
        ("/", ""),
        ("", r#"{"ids":["a"]}"#),
        ("", r#"{"ids":[]}"#),
        ("", r#"{"label":[]}"#),
        ("", r#"{"messageIds":null}"#),
        ("", "[]"),
        ("", "label=a"),
    ];
    for (method, path) in [("DELETE", "messages"), ("DELETE", "dlq"), ("POST", "dlq/retry")] {
        for (query, body) in unclear {
            let reply = ann.send(method, &format!("{path}{query}"), &[], body).await;
            let did_nothing =
                reply.json["cancelled"] == 0 || reply.json["deleted"] == 0 || reply.json["responses"] == json!([]);
            assert!(
                reply.status == 400 || body.contains(r#""label":[]"#) && did_nothing,
                "{path}{query} {body}: {}",
                reply.json
            );
        }
    }
    ann.get(&format!("messages/{waiting}")).await.ok();
    ann.listing("dlq", "messages", 1).await;
}

#[tokio::test]
async fn the_egress_guard_holds_for_messages_and_their_callbacks() {
    let (Deployment { ann, .. }, elsewhere) =
        (&Deployment::start().await, Target::start("127.0.0.2", None, |_| Act::status(200)).await);
    ann.publish(&elsewhere.url, &[("upstash-failure-callback", &elsewhere.url)]).await;
    for letter in ann.listing("dlq", "messages", 2).await {
        assert_contains(text(&letter["error"]), "blocked target");
    }
    assert_eq!(elsewhere.count(), 0);
}

#[tokio::test]
async fn messages_queues_and_keys_survive_a_crash() {
    let (mut crew, target) = (Crew::own().await, Target::ok().await);
    let (a, b) = (Caller::new(&crew.a, "any"), Caller::new(&crew.b, "any"));
    let keys = a.get("keys").await.ok();
    a.send("POST", "queues/q/pause", &[], "").await.ok();
    for number in 0..20 {
        let path = format!("enqueue/q/{}", target.url);
        a.send(
            "POST",
            &path,
            &[("upstash-deduplication-id", &(number % 10).to_string())],
            &format!(r#"{{"data":{number}}}"#),
        )
        .await;
    }
    crew.crash().await;
    assert_eq!((b.get("keys").await.ok(), &b.get("queues/q").await.ok()["lag"]), (keys, &json!(10)));
    b.send("POST", "queues/q/resume", &[], "").await.ok();
    crew.redis.drained().await;
    assert_eq!(target.numbers(), Vec::from_iter(0..10));
}
