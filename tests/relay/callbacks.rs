use crate::harness::*;

#[tokio::test]
async fn a_callback_gets_the_whole_outcome_whatever_the_persistence() {
    let (system, callback) = (System::start().await, Target::always(Act::status(202)).await);
    let target = Target::always(Act::Answer(201, vec![("date", "today".into())], "made".into())).await;
    let policies =
        [STATUS, ("x-relayer-httpcallback", &callback.url), ("x-relayer-topic", "billing"), ("cookie", "a=1")];
    let id = system.api.relay(&target.url, &policies).await;

    let got = callback.first().await;
    assert_eq!((&*got.method, got.header("content-type"), got.header("cookie")), ("POST", "application/json", ""));
    let mut expected = json!({"id": id, "topic": "billing", "state": "completed", "attempts": 1, "statusCode": 201});
    (expected["headers"], expected["body"]) = (json!({"content-length": "4", "date": "today"}), json!("made"));
    assert_eq!(got.json(), expected);

    let result = system.api.result_with(&id, "callback_status", "202").await;
    assert_eq!((text(&result["statusCode"]), &result["body"]), ("201", &Value::Null));
}

#[tokio::test]
async fn the_error_callback_is_called_on_error_only() {
    let (system, target) = (System::start().await, Target::ok().await);
    let (always, on_error) = (Target::ok().await, Target::ok().await);
    let policies = [("x-relayer-httpcallback", &*always.url), ("x-relayer-httpcallback-error", &on_error.url)];
    system.api.relay(&target.url, &policies).await;
    let failed = system.api.relay(&closed_url(), &policies).await;
    system.redis.drained().await;

    assert_eq!((always.count(), on_error.count()), (2, 1));
    let expected =
        json!({"id": failed, "topic": "undefined", "state": "error", "attempts": 1, "error": "ECONNREFUSED(connect)"});
    assert_eq!(on_error.first().await.json(), expected);
    system.api.get(&format!("/response/{failed}")).await.errors(404);
}

#[tokio::test]
async fn a_url_named_for_both_callbacks_is_called_once() {
    let (system, callback) = (System::start().await, Target::ok().await);
    let policies = [("x-relayer-httpcallback", &*callback.url), ("x-relayer-httpcallback-error", &callback.url)];
    system.api.relay(&closed_url(), &policies).await;
    system.redis.drained().await;
    assert_eq!(callback.count(), 1);
}

#[tokio::test]
async fn a_callback_is_retried_and_the_result_shows_its_latest_attempt() {
    let (system, target) = (System::start().await, Target::ok().await);
    let callback = Target::scripted(|request| match request.attempt {
        1 => Act::HangUp,
        2 => Act::status(503),
        _ => Act::status(200),
    })
    .await;
    let id = system.api.relay(&target.url, &[STATUS, ("x-relayer-httpcallback", &callback.url)]).await;

    assert_eq!(system.api.result_with(&id, "callback_err", "ECONNRESET(read)").await["callback_status"], Value::Null);
    assert_eq!(system.api.result_with(&id, "callback_status", "503").await["callback_err"], Value::Null);
    system.api.result_with(&id, "callback_status", "200").await;
    assert_eq!((target.count(), callback.count(), callback.ids().len()), (1, 3, 1));
}

#[tokio::test]
async fn each_callback_carries_its_own_headers_and_they_stay_secret() {
    let mongo = Mongo::start().await;
    let (System { api, .. }, receiver) = (&mongo.system(&[], &[]).await, Target::always(Act::status(404)).await);
    let (always, on_error) = (format!("{}/always", receiver.url), format!("{}/error", receiver.url));
    let policies = [
        ("x-relayer-httpcallback", &*always),
        ("x-relayer-httpcallback-header", "Authorization: Bearer first-secret"),
        ("x-relayer-httpcallback-header", "X-List: a%2Cb"),
        ("x-relayer-httpcallback-error", &on_error),
        ("x-relayer-httpcallback-error-header", "authorization:Bearer second-secret,content-type:text/plain"),
    ];
    let id = api.relay(&closed_url(), &policies).await;
    let mut received = receiver.gets(2).await;
    received.sort_by_key(|request| request.uri.clone());
    let headers = |index: usize| ["authorization", "x-list", "content-type"].map(|name| received[index].header(name));
    assert_eq!(headers(0), ["Bearer first-secret", "a,b", "application/json"]);
    assert_eq!(headers(1), ["Bearer second-secret", "", "text/plain"]);
    assert!(!json!([api.dead_letters(3).await, api.history(&id, 5).await]).to_string().contains("-secret"));
    assert_contains(&api.offer(&closed_url(), &policies[1..2], "").await.errors(400), "applies only to");
}
