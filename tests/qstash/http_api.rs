//! What QStash's API offers that the SDKs do not reach.

use std::time::Duration;

use super::Deployment;
use crate::harness::*;

const LATER: (&str, &str) = ("upstash-delay", "1h");

#[tokio::test]
async fn a_target_steers_the_retries_of_its_own_message() {
    let Deployment { ann, .. } = &Deployment::start().await;
    let target = Target::scripted(|request| {
        let answer = |status, name, value: &str| Act::Answer(status, vec![(name, value.to_owned())], "no".into());
        match (&*request.uri, request.attempt) {
            ("/soon", 1) => answer(400, "retry-after", "0"),
            ("/soon", 2) => answer(429, "x-ratelimit-reset-tokens", "300ms"),
            ("/never", _) => answer(489, "upstash-nonretryable-error", "True"),
            ("/late", _) => answer(429, "retry-after", "7200"),
            ("/too-late", _) => answer(429, "x-ratelimit-reset", "1900000000"),
            _ => Act::status(200),
        }
    })
    .await;
    let options = [("upstash-flow-control-key", "shared"), ("upstash-retry-delay", "600000")];
    for (path, wait_s) in [("late", 7200), ("too-late", 600)] {
        let id = ann.publish(&format!("{}/{path}", target.url), &options).await;
        let entry = &ann.listing(&format!("logs?messageId={id}&state=retry"), "logs", 1).await[0];
        assert_eq!(entry["nextDeliveryTime"].as_i64().unwrap() - entry["time"].as_i64().unwrap(), wait_s * 1000);
    }
    let [soon, never] = ["soon", "never"].map(|path| format!("{}/{path}", target.url));
    let (soon, never) = (ann.publish(&soon, &options).await, ann.publish(&never, &options).await);
    ann.listing(&format!("events?messageId={soon}&state=DELIVERED"), "events", 1).await;
    let times: Vec<_> =
        target.received().iter().filter(|request| request.id() == soon).map(|request| request.at).collect();
    assert!(times[2] - times[1] >= Duration::from_millis(300));
    assert_eq!(column(&ann.listing("dlq", "messages", 1).await, "messageId"), never);
    assert_eq!(target.count(), 6);
    assert_eq!(ann.send("POST", &format!("dlq/retry/{never}"), &[], "").await.status, 201);
    assert_eq!(column(ann.get("flowControl").await.ok().as_array().unwrap(), "flowControlKey"), "shared");
}

#[tokio::test]
async fn a_destination_may_be_encoded_or_have_merged_slashes_and_options_may_be_in_the_query() {
    let (Deployment { ann, .. }, target) = (&Deployment::start().await, Target::ok().await);
    let host = target.url.trim_start_matches("http://");
    for destination in [
        format!("http://{host}/a?b=1&upstash-method=put&Upstash-Forward-X-Own=a%20b"),
        format!("http:/{host}/a?upstash-method=put&b=1&upstash-forward-x-own=a+b"),
        format!("http%3A%2F%2F{host}%2Fa%3Fb%3D1?upstash-method=PUT&upstash-forward-x-own=a+b"),
    ] {
        ann.publish(&destination, &[("x-not-forwarded", "1")]).await;
    }
    for request in target.gets(3).await {
        assert_eq!(
            [&*request.method, &request.uri, request.header("x-own"), request.header("x-not-forwarded")],
            ["PUT", "/a?b=1", "a b", ""]
        );
    }
}

#[tokio::test]
async fn a_callback_has_its_own_options_and_callbacks() {
    let Deployment { ann, .. } = &Deployment::start().await;
    let target = Target::scripted(|request| Act::status(if request.uri == "/down" { 503 } else { 200 })).await;
    let [down, last] = ["down", "last"].map(|path| format!("{}/{path}", target.url));
    let options = [
        ("upstash-callback", &*down),
        ("upstash-callback-retries", "1"),
        ("upstash-callback-retry-delay", "1"),
        ("upstash-callback-delay", "1s"),
        ("upstash-callback-flow-control-key", "callbacks"),
        ("upstash-callback-flow-control-value", "parallelism=1"),
        ("upstash-callback-failure-callback", &last),
        ("upstash-callback-failure-callback-forward-x-own", "1"),
    ];
    ann.publish(&target.url, &options).await;
    let received = target.gets(4).await;
    assert_eq!(received.iter().map(|request| &request.uri).collect::<Vec<_>>(), ["/", "/down", "/down", "/last"]);
    assert!(received[1].at - received[0].at >= Duration::from_secs(1));
    assert_eq!((received[3].header("x-own"), &received[3].json()["url"]), ("1", &json!(down)));
    let letter = &ann.listing("dlq", "messages", 1).await[0];
    assert_eq!((text(&letter["dlqId"]), &letter["body"]), (received[1].id(), &Value::Null));
}

#[tokio::test]
async fn a_schedule_id_never_replaces_a_schedule_of_the_same_name_and_a_queue_can_be_emptied_of_callbacks() {
    let (Deployment { ann, system, .. }, target) = (&Deployment::start().await, Target::ok().await);
    let own = system.api.with_token(super::TOKEN);
    let id = own.relay(&target.url, &[("x-relayer-cron", "0 0 29 2 *"), ("x-relayer-name", "report")]).await;
    let options = [("upstash-cron", "0 0 29 2 *"), ("upstash-schedule-id", "report")];
    assert_eq!(ann.send("POST", &format!("schedules/{}", target.url), &options, "").await.ok()["scheduleId"], "report");
    assert_eq!(own.get("/schedules/report").await.id(), id);
    assert_ne!(own.get("/schedules/qstash:report").await.id(), id);

    let callback = closed_url();
    ann.publish(&target.url, &[("upstash-queue-name", "q"), ("upstash-callback", &callback)]).await;
    own.lane_with("queue:q", "state", "retrying").await;
    assert_eq!(ann.send("DELETE", "messages?queueName=q", &[], "").await.ok()["cancelled"], 1);
    ann.publish(&target.url, &[("upstash-queue-name", "q")]).await;
    target.gets(2).await;
}

#[tokio::test]
async fn a_url_group_has_default_headers_and_a_bounded_fan_out() {
    let (Deployment { ann, .. }, target) = (&Deployment::start().await, Target::ok().await);
    let endpoints = |count| {
        json!({"endpoints": Vec::from_iter((0..count).map(|n| json!({"url": format!("{}/{n}", target.url)})))})
            .to_string()
    };
    ann.send("POST", "topics/inbox/endpoints", &[], &endpoints(1)).await.ok();
    ann.send("PATCH", "topics/inbox", &[], r#"{"headers":{"Upstash-Header-Forward":["true"]}}"#).await.ok();
    ann.send("POST", "publish/inbox", &[("stripe-signature", "t=1")], "").await.ok();
    let request = target.first().await;
    assert_eq!((request.header("stripe-signature"), request.header("authorization")), ("t=1", ""));

    assert_contains(&ann.send("POST", "topics/inbox/endpoints", &[], &endpoints(1001)).await.errors(400), "1000");
    ann.send("POST", "topics/inbox/endpoints", &[], &endpoints(1000)).await.ok();
    assert_contains(&ann.send("POST", "publish/inbox", &[], &"x".repeat(40_000)).await.errors(400), "32.0 MiB");
    let batch = json!(vec![json!({"destination": "inbox"}); 6]).to_string();
    assert_contains(&ann.send("POST", "batch", &[], &batch).await.errors(413), "5000 messages");
    assert_eq!(ann.send("POST", "publish/inbox", &[LATER], "").await.ok().as_array().unwrap().len(), 1000);
    assert_eq!(
        ann.send("DELETE", "messages?topicName=inbox&fromDate=1", &[], "").await.ok()["cancelled"]
            .as_u64()
            .map(|count| count / 1000),
        Some(1)
    );
}

#[tokio::test]
async fn large_bodies_are_whole_when_one_message_is_read_and_marked_when_they_are_cut() {
    let (Deployment { ann, .. }, body) = (&Deployment::start().await, "é".repeat(100_000));
    let target = Target::always(Act::Answer(500, Vec::new(), body.clone().into())).await;
    let path = format!("publish/{}", target.url);
    let id =
        text(&ann.send("POST", &path, &[LATER, ("upstash-retries", "0")], &body).await.ok()["messageId"]).to_owned();
    assert_eq!(ann.get(&format!("messages/{id}")).await.ok()["body"], body);
    ann.send("POST", &format!("messages/{id}/retry"), &[], "").await.ok();
    let listed = &ann.listing("dlq", "messages", 1).await[0];
    assert_eq!((&listed["bodyTruncated"], text(&listed["responseBody"]).len()), (&json!(true), 16 * 1024));
    assert_eq!(ann.get(&format!("dlq/{id}")).await.ok()["body"], body);
}

#[tokio::test]
async fn a_user_may_have_only_so_many_queues_and_so_many_bytes_of_groups() {
    let redis = Redis::single(&[]).await;
    let (_listener, api) = redis.listener(&[]).await;
    let fill = "for number = 1, 9999 do redis.call('HSET', KEYS[1], number, '') end";
    redis.call::<()>(&["EVAL", fill, "1", &redis.key("qstash:queues:admin")]);
    api.post("/v2/queues/", json!({"queueName": "last"})).await.ok();
    assert_contains(&api.post("/v2/queues", json!({"queueName": "more"})).await.errors(409), "10,000 queues");
    api.delete("/v2/queues/last").await.ok();
    assert_eq!(api.get("/usage").await.ok()["kinds"], json!([]));

    let endpoints =
        Vec::from_iter((0..100).map(|number| json!({"url": format!("http://127.0.0.1:1/{number:0>30000}")})));
    api.post("/v2/topics/first/endpoints", json!({"endpoints": endpoints})).await.ok();
    assert_contains(
        &api.post("/v2/topics/second/endpoints", json!({"endpoints": endpoints})).await.errors(409),
        "8 MiB",
    );
}

#[tokio::test]
async fn bad_options_are_refused_with_their_cause() {
    let (Deployment { ann, system, .. }, url) = (&Deployment::start().await, closed_url());
    let nested = [
        "upstash-callback",
        "upstash-callback-callback",
        "upstash-callback-callback-callback",
        "upstash-callback-callback-callback-callback",
    ];
    let cases: [(Headers, &str); 10] = [
        (&[("upstash-retires", "1")], "did you mean upstash-retries?"),
        (&[("upstash-retries", "-1")], "from 0 to 100"),
        (&[("upstash-retry-delay", "5s")], "with no unit"),
        (&[("upstash-delay", "soon")], "upstash-delay"),
        (&[("upstash-not-before", "1900000000000")], "not milliseconds"),
        (&[("upstash-flow-control-value", "rate=1")], "needs a key"),
        (&[("upstash-flow-control-key", "k"), ("upstash-queue-name", "q")], "not both"),
        (&[("upstash-cron", "* * * * *")], "only to /v2/schedules"),
        (&[("upstash-redact-fields", "bodies")], "expected body"),
        (&nested.map(|name| (name, &*url)), "3 deep"),
    ];
    for (headers, cause) in cases {
        let reply = ann.send("POST", &format!("publish/{url}"), headers, "").await;
        assert_contains(&reply.errors(400), cause);
        assert_contains(text(&reply.json["error"]), cause);
    }
    assert_contains(&ann.send("POST", "publish/example.com/hook", &[], "").await.errors(400), "starts with http://");
    assert_contains(
        &ann.send("POST", &format!("schedules/{url}"), &[], "").await.errors(400),
        "upstash-cron is missing",
    );
    assert_contains(&ann.send("POST", "batch/trigger", &[], "[]").await.errors(400), "Workflow");
    assert_contains(&system.api.post("/llm/v1/chat/completions", json!({})).await.errors(400), "LLM");
    assert_eq!(system.api.with_token("admin").get("/status").await.ok()["backlog"], 0);
}
