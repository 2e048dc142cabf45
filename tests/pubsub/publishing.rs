use crate::harness::*;

#[tokio::test]
async fn grandcentrals_example_runs_as_written() {
    let (Fleet { a, b, .. }, monitor) = (&Fleet::start().await, Target::ok().await);
    let webhook = format!("{}/webhook", monitor.url);
    assert_eq!(
        a.post("/channels", json!({"topic": "button", "channel": "monitor", "type": "push", "webhook": webhook}))
            .await
            .status,
        201
    );
    assert_eq!(a.post("/channels", json!({"topic": "button", "channel": "lights", "type": "poll"})).await.status, 201);
    b.get("/topics/button").await.errors(404);

    let mut expected = Vec::new();
    for pressed in [true, false] {
        let mut event = json!({"type": "press", "publisher": "monitor", "data": {"pressed": pressed}});
        let answer = b.post("/pub", json!({"topic": "button", "event": event})).await.ok();
        let last = a.get("/topics/button").await.ok();
        assert_eq!(text(&last["created"]).replace(|c: char| c.is_ascii_digit(), "0"), "0000-00-00T00:00:00.000000Z");
        (event["id"], event["topic"], event["created"]) =
            (answer["id"].clone(), "button".into(), last["created"].clone());
        assert_eq!((&last, &answer["ok"]), (&event, &json!(true)));
        expected.push(event);
    }
    assert_eq!(a.get("/topics/button/channels/lights").await.ok(), json!({"events": expected}));
    assert_eq!(b.get("/topics/button/channels/lights/events").await.ok(), json!({"events": []}));
    let pushed = monitor.gets(2).await;
    assert_eq!(pushed.iter().map(|got| got.json()).collect::<Vec<_>>(), expected);
    assert_eq!(
        (&*pushed[0].method, &*pushed[0].uri, pushed[0].header("content-type")),
        ("POST", "/webhook", "application/json")
    );
}

#[tokio::test]
async fn data_arrives_with_its_text_unchanged() {
    let (System { api, .. }, webhook) = (&System::start().await, Target::ok().await);
    api.forward("in", "out").await;
    api.channel("out", "push", json!({"webhook": webhook.url})).await;
    let data = "{\"b\":1.10, \"a\":[1e999,123456789012345678901234567890],\r\n\"b\":\"\\u00e9é\\ud800\"}";
    let body = format!("\u{feff} {{\"Topic\":\" in \",\r\n\"EVENT\":{{\"Data\": {data} }}}}\r\n");
    api.send("POST", "/pub", &[("content-type", "application/x-www-form-urlencoded")], body).await.ok();

    assert_contains(str::from_utf8(&webhook.first().await.body).unwrap(), data);
    assert_contains(&api.raw("GET /topics/out HTTP/1.0\r\n\r\n").await, data);
}

#[tokio::test]
async fn a_batch_is_all_or_nothing() {
    let System { api, .. } = &System::start().await;
    let (roomy, small) =
        (api.channel("+", "roomy", json!({})).await, api.channel("b", "small", json!({"capacity": 1})).await);
    let event = |topic: &str, number| json!({"topic": topic, "event": {"data": number}});
    assert_contains(
        &api.post("/pub?wait=0", json!([event("a", 1), event("b", 2), event("b", 3)])).await.errors(413),
        "channel small",
    );
    assert_contains(
        &api.post("/pub", json!([event("a", 1), event("#", 2)])).await.errors(400),
        "item 1: invalid topic",
    );
    api.get("/topics/a").await.errors(404);

    let ids = api.post("/pub", json!([event("a", 4), event("b", 5), event("a", 6)])).await.ok()["ids"].clone();
    let events = api.events(&roomy).await;
    assert_eq!((numbers(&events), events.iter().map(|event| event["id"].clone()).collect()), (vec![4, 5, 6], ids));
    assert_eq!((numbers(&api.events(&small).await), &api.get("/topics/a").await.ok()["data"]), (vec![5], &json!(6)));
    assert_eq!(api.post("/pub", json!([])).await.ok(), json!({"ok": true, "ids": []}));
}

#[tokio::test]
async fn of_single_publishes_that_come_together_as_many_are_accepted_as_fit() {
    let (redis, capacity) = (Redis::single(&[]).await, 7);
    let (_listener, api) = redis.listener(&[]).await;
    let channel = api.channel("t", "small", json!({"capacity": capacity})).await;
    // While Redis is paused, the publishes gather into one batch.
    redis.call::<()>(&["CLIENT", "PAUSE", "500"]);
    let replies = futures_util::future::join_all((0..40_u64).map(|number| api.try_publish("t", number))).await;
    let accepted =
        Vec::from_iter((0..).zip(&replies).filter(|(_, reply)| reply.status == 200).map(|(number, _)| number));
    assert_eq!((accepted.len(), replies.iter().filter(|reply| reply.status == 429).count()), (capacity, 40 - capacity));

    let mut stored = numbers(&api.events(&channel).await);
    assert_eq!(api.get("/topics/t").await.ok()["data"], stored[capacity - 1]);
    stored.sort();
    assert_eq!(stored, accepted);
}

#[tokio::test]
async fn bad_publishes_are_refused_with_the_cause() {
    let system = System::start().await;
    let with_data = |data: String| format!(r#"{{"topic":"t","event":{{"data":{data}}}}}"#);
    let cases = [
        (String::new(), "this is not JSON"),
        ("7".to_owned(), "must be an object"),
        ("{}".to_owned(), "topic is missing\nevent is missing"),
        (r#"{"topic":"t","event":{"dat":1}}"#.to_owned(), "unknown field event.dat; did you mean data?"),
        (r#"{"topic":"t","Topic":"u","event":{}}"#.to_owned(), "topic is given twice"),
        (r#"{"topic":"t","event":{"reply_to":"mine"}}"#.to_owned(), "POST /request"),
        (format!(r#"{{"topic":"{}","event":{{}}}}"#, "t".repeat(513)), "512 bytes"),
        (with_data(format!("{}{}", "[".repeat(100_000), "]".repeat(100_000))), "64 levels"),
        (with_data(format!("\"{}\"", "x".repeat(1 << 20))), "the limit is 1.0 MiB"),
        (format!("[{}]", vec![with_data("1".to_owned()); 1001].join(",")), "the limit is 1000"),
    ];
    for (body, cause) in cases {
        assert_contains(&system.api.send("POST", "/pub", &[], body).await.errors(400), cause);
    }
    assert_contains(&system.api.try_publish("$events/error", 1).await.errors(403), "only Relayer");
    assert_eq!(system.redis.keys(), [""; 0]);
}

#[tokio::test]
async fn a_publish_that_would_make_too_many_copies_is_refused() {
    let System { api, .. } = &System::start().await;
    for number in 0..101 {
        api.channel("t", &number.to_string(), json!({})).await;
    }
    let batch: Value = (0..1000).map(|_| json!({"topic": "t", "event": {}})).collect();
    assert_contains(&api.post("/pub", batch).await.errors(413), "100000 events");
    api.get("/topics/t").await.errors(404);
}

#[tokio::test]
async fn a_full_redis_refuses_publishes_and_can_still_be_polled() {
    let System { api, redis, .. } = &System::on(Redis::single(&["--maxmemory", "8mb"]).await, &[], &[]).await;
    let (channel, mut accepted) = (api.channel("t", "c", json!({})).await, 0);
    while accepted < 100 && api.try_publish("t", "x".repeat(200_000)).await.status == 200 {
        accepted += 1;
    }
    assert_contains(&api.try_publish("t", "x".repeat(200_000)).await.errors(429), "channel c of topic t has no room");
    redis.call::<()>(&["CONFIG", "SET", "maxmemory", "4mb"]);
    let publish = async || Some(api.try_publish("other", 1).await).filter(|reply| reply.status == 503);
    assert_contains(&eventually("Redis is full", publish).await.errors(503), "poll channels");
    assert_eq!(api.gather(&channel, accepted).await.len(), accepted);
    redis.call::<()>(&["CONFIG", "SET", "maxmemory", "8mb"]);
    until("there is room again", async || api.try_publish("t", "x".repeat(200_000)).await.status == 200).await;
}

#[tokio::test]
async fn a_stream_is_live_and_says_what_it_missed() {
    let mut fleet = Fleet::own().await;
    fleet.a.publish("sensors/old", 0).await;
    let (mut stream, mut stalled) = (fleet.b.stream("sensors/#").await, fleet.b.stream("big").await);
    fleet.a.publish("other", 1).await;
    fleet.a.send("POST", "/pub", &[], "{\"topic\":\"sensors/a\",\"event\":{\"data\":[\r\n2\n]}}").await.ok();
    assert_eq!(stream.next().await.1["data"], json!([2]));

    for number in 0..60 {
        fleet.a.publish("big", json!([number, "x".repeat(1_000_000)])).await;
    }
    fleet.a.publish("sensors", 3).await;
    assert_eq!(stream.next().await.1["data"], 3);
    let (mut expected, mut missed) = (0, 0);
    while expected < 60 {
        match stalled.next().await {
            (name, notice) if name == "missed" => {
                (expected, missed) = (expected + notice["count"].as_u64().unwrap(), missed + 1)
            }
            (_, event) => assert_eq!(event["data"][0], (expected, expected += 1).0),
        }
    }
    assert!(missed > 0);

    fleet.redis.restart().await;
    assert_eq!(stream.next().await, ("missed".to_owned(), json!({"count": null})));
    until("it publishes again", async || fleet.a.try_publish("sensors", 4).await.status == 200).await;
    assert_eq!(stream.next().await.1["data"], 4);
    drop((stream, stalled));
    until("Redis sends no copies", async || {
        fleet.redis.call::<(String, u32)>(&["PUBSUB", "NUMSUB", &fleet.redis.key("live")]).1 == 0
    })
    .await;
}

#[tokio::test]
async fn job_events_are_published_with_no_feedback_loop() {
    let config = File::with("[[handlers]]\ntype = 'topic'");
    let fleet = Fleet::with(&["--config", config.path()], &["--config", config.path()]).await;
    let (target, watcher) = (Target::ok().await, Target::ok().await);
    let everything = fleet.a.channel("#", "everything", json!({})).await;
    fleet.a.channel("$events/#", "slot", json!({"type": "forward", "to": "watched", "capacity": 1})).await;
    fleet.a.channel("watched", "push", json!({"webhook": watcher.url})).await;

    let id = fleet.b.relay(&target.url, &[("authorization", "hunter2")]).await;
    watcher.gets(3).await;
    fleet.redis.drained().await;
    fleet.a.handler_with_backlog("topic", 0).await;
    let seen: Vec<_> = watcher.received().iter().map(|got| got.json()).collect();
    assert_eq!(column(&seen, "type"), "pending processing completed");
    let completed = fleet.a.get("/topics/$events/completed").await.ok();
    assert_eq!(
        (text(&completed["data"]["id"]), text(&completed["data"]["task"]["headers"]["authorization"])),
        (&*id, "***")
    );
    assert_eq!(column(&fleet.a.events(&everything).await, "topic"), "watched watched watched");
}
