//! Many relays in one call.

use crate::harness::*;

fn ids(answer: &Value) -> Vec<&str> {
    answer["ids"].as_array().unwrap().iter().map(text).collect()
}

#[tokio::test]
async fn each_item_is_delivered_as_written_with_its_own_policies() {
    let (System { api, .. }, target) = (&System::start().await, Target::ok().await);
    let url = &target.url;
    let batch = format!(
        r#"[{{"url":"{url}/a?b=1","body":"text","headers":{{"X-Own":["1",2],"X-Relayer-Persistence":"body"}}}},
        {{"URL":" {url}/json ","method":"put","body":{{"z":12345678901234567890123, "a":1.0}}}},
        {{"url":"{url}/bytes","body":"/wA=","encoding":"base64","headers":null}},
        {{"url":"{url}","headers":{{"x-relayer-cron":"@daily","x-relayer-name":"daily"}}}}]"#
    );
    let answer = api.send("POST", "/batch", &[], batch).await.ok();
    let received = target.gets(3).await;
    let [text_item, json_item, bytes_item] =
        [0, 1, 2].map(|index| received.iter().find(|request| request.id() == ids(&answer)[index]).unwrap());
    assert_eq!((&*text_item.method, &*text_item.uri, &text_item.body[..]), ("POST", "/a?b=1", &b"text"[..]));
    assert_eq!(text_item.headers.get_all("x-own").iter().collect::<Vec<_>>(), ["1", "2"]);
    assert!(received.iter().all(|request| !request.headers.keys().any(|name| name.as_str().contains("relayer"))));
    assert_eq!((&*json_item.method, json_item.header("content-type")), ("PUT", "application/json"));
    assert_eq!(
        (&json_item.body[..], &bytes_item.body[..]),
        (&br#"{"z":12345678901234567890123, "a":1.0}"#[..], &[255, 0][..])
    );
    assert_eq!(api.result(ids(&answer)[0]).await["body"], "ok");
    assert_eq!(api.get("/schedules/daily").await.id(), ids(&answer)[3]);
}

#[tokio::test]
async fn bad_input_refuses_the_whole_batch_and_names_each_position() {
    let config = File::with("token = 'a-token-of-some-length'");
    let system = System::with(&["--config", config.path()], &[]).await;
    let (api, url) = (system.api.with_token("a-token-of-some-length"), closed_url());
    let good = json!({"url": url, "headers": {"x-relayer-delay": "1h"}});
    let faults = [
        (json!({"body": "x"}), "url is missing"),
        (json!("text"), "it must be an object"),
        (json!({"url": "ftp://a"}), "Invalid protocol"),
        (json!({"url": url, "hedaers": {}}), "unknown field hedaers; did you mean headers?"),
        (json!({"url": url, "headers": {"x-relayer-retry": "soon"}}), "invalid retry value"),
        (
            json!({"url": url, "headers": {"a": "1\r\nb: 2"}}),
            "invalid headers: the value of a must be text on one line",
        ),
        (json!({"url": url, "headers": {"a": "x".repeat(40_000)}}), "invalid headers: they are over"),
        (json!({"url": url, "headers": {"x-relayer-wait": "1s"}}), "x-relayer-wait does not apply"),
        (json!({"url": url, "body": "a-token-of-some-length"}), "your Relayer token is in the body"),
    ];
    let batch = Value::from_iter([&good].into_iter().chain(faults.iter().map(|(item, _)| item)).cloned());
    let errors = api.post("/batch", batch).await.errors(400);
    for ((_, cause), index) in faults.iter().zip(1..) {
        assert_contains(&errors, &format!("item {index}: {cause}"));
    }
    assert_contains(&api.post("/batch", json!(vec![&good; 1001])).await.errors(400), "the limit is 1000");
    assert_contains(&api.post("/batch", good.clone()).await.errors(400), "JSON array");
    assert_contains(
        &api.send("POST", "/batch", &[("x-relayer-retry", "1s")], "[]").await.errors(400),
        "does not apply",
    );

    let keyed = |lane| json!({"url": url, "headers": {"x-relayer-idempotency-key": "k", "x-relayer-lane": lane}});
    assert_contains(&api.post("/batch", json!([good, keyed("a"), keyed("b")])).await.errors(409), "item 2");
    assert_eq!(api.get("/status").await.ok()["backlog"], 0);
}

#[tokio::test]
async fn keys_and_names_hold_within_a_batch_and_between_batches() {
    let (System { api, .. }, url) = (&System::start().await, closed_url());
    let item = |name: &str, value: &str, lane: &str| json!({"url": url, "headers": {name: value, "x-relayer-lane": lane, "x-relayer-delay": "1h"}});
    let (keyed, named) = (item("x-relayer-idempotency-key", "k", "a"), |lane| item("x-relayer-name", "n", lane));
    let batch = json!([keyed, named("b"), keyed, named("c"), named("d"), named("e")]).to_string();
    let send = async || api.send("POST", "/batch", &[("x-relayer-idempotency-key", "whole")], &*batch).await.ok();
    let (first, again) = (send().await, send().await);
    assert_eq!(
        (ids(&first)[0], &first["duplicates"], &first["replaced"]),
        (ids(&first)[2], &json!([2]), &json!([3, 4, 5]))
    );
    assert_eq!((ids(&again), &again["duplicates"]), (ids(&first), &json!([0, 1, 2, 3, 4, 5])));
    assert_eq!(api.get("/jobs/n").await.id(), ids(&first)[5]);
    assert_eq!(api.get("/status").await.ok()["backlog"], 2);
}

/// A batch goes to one lane, and so to one partition, which must have all of it or none.
#[tokio::test]
async fn a_crash_keeps_every_accepted_batch_and_no_part_of_another() {
    const SIZE: usize = 100;
    let (mut crew, url) = (Crew::own().await, closed_url());
    let api = crew.a.clone();
    let send = async |sender: usize| {
        let mut accepted = Vec::new();
        for lane in (0..20).map(|round| format!("{sender}-{round}")) {
            let item = json!({"url": url, "headers": {"x-relayer-lane": lane, "x-relayer-delay": "1h"}});
            let reply = api.try_send("POST", "/batch", &[], json!(vec![item; SIZE]).to_string()).await;
            accepted.extend(reply.is_ok_and(|reply| reply.status == 200).then_some(lane));
        }
        accepted
    };
    let crash = async {
        until("some are in", async || api.get("/status").await.json["backlog"].as_u64() > Some(1000)).await;
        crew.crash().await;
    };
    let (accepted, ()) = tokio::join!(futures_util::future::join_all((0..8).map(send)), crash);

    let lanes = api.get("/lanes?limit=1000").await.ok()["lanes"].as_array().unwrap().clone();
    assert!(lanes.iter().all(|lane| lane["depth"] == SIZE));
    let is_stored = |name: &String| lanes.iter().any(|lane| lane["name"] == format!("admin/lanes/{name}"));
    assert!(!accepted.concat().is_empty() && accepted.concat().iter().all(is_stored));
}

#[tokio::test]
async fn a_file_is_sent_in_batches_and_its_faults_are_named_by_line() {
    let (System { api, .. }, target) = (&System::own().await, Target::ok().await);
    let line = |number| format!("{{\"url\":\"{}\",\"body\":{{\"data\":{number}}}}}\r\n\r\n", target.url);
    let lines: String = (0..2500).map(line).collect();
    let file = File::with(format!("\u{feff}{lines}"));
    let (is_ok, output) = api.command(&["send", "--file", file.path(), "-H", "X-Own: 1", "--topic", "import"]).await;
    assert!(is_ok && output.ends_with("2500 sent.\n"), "{output}");
    assert!(target.gets(2500).await.iter().all(|request| request.header("x-own") == "1"));
    assert_eq!(target.numbers().into_iter().collect::<std::collections::BTreeSet<_>>().len(), 2500);

    for (last, cause) in [
        ("{\"url\":", "nothing was sent: line 5001 is not"),
        ("{}", "before line 4001 were sent: line 5001: url is missing"),
    ] {
        let (is_ok, output) = api.command(&["send", "--file", File::with(format!("{lines}{last}")).path()]).await;
        assert!(!is_ok);
        assert_contains(&output, cause);
    }
}

#[tokio::test]
async fn the_last_item_with_a_name_wins_whatever_its_partition() {
    let (redis, url) = (Redis::cluster(0, false).await, closed_url());
    let (_listener, api) = redis.listener(&[]).await;
    let item = |lane: usize| json!({"url": url, "headers": {"x-relayer-name": "n", "x-relayer-lane": lane}});
    for last in 40..60 {
        let answer = api.post("/batch", (0..=last).map(item).collect()).await.ok();
        assert_eq!(api.get("/jobs/n").await.id(), ids(&answer)[last]);
    }
    assert_eq!(api.get("/status").await.ok()["backlog"], 1);
}

#[tokio::test]
async fn a_cluster_that_has_lost_a_server_says_which_items_it_took_and_drops_none_as_a_duplicate() {
    let (mut redis, url) = (Redis::cluster(0, false).await, closed_url());
    let (_listener, api) = redis.listener(&[]).await;
    for server in &redis.servers {
        server.call::<()>(&["CONFIG", "SET", "cluster-require-full-coverage", "no"]);
    }
    let lacks_home = |server: &Server| server.try_call::<u8>(&["EXISTS", &redis.key("format")]).is_err();
    let stopped = redis.servers.iter().position(lacks_home).unwrap();
    redis.servers[stopped].process.kill();

    let item = |lane: usize| json!({"url": url, "headers": {"x-relayer-lane": format!("flow:{lane}")}});
    let reply = api.post("/batch", (0..40).map(item).collect()).await;
    assert_contains(&reply.errors(503), "send only the others again");
    let (taken, refused): (Vec<usize>, Vec<_>) = (0..40).partition(|lane| reply.json["ids"][lane].is_string());
    assert!(!taken.is_empty() && !refused.is_empty());
    for lane in taken {
        api.get(&format!("/jobs/{}", text(&reply.json["ids"][lane]))).await.ok();
        let named = json!({"url": url, "headers": {"x-relayer-lane": format!("flow:{lane}"), "x-relayer-name": "n"}});
        let partly = api.post("/batch", json!([named, item(lane)])).await;
        assert!(partly.status == 503 && partly.json["ids"][0].is_null(), "{}", partly.json);
    }

    let publish = async |id: usize, key: usize| {
        let headers = [("upstash-deduplication-id", id.to_string()), ("upstash-flow-control-key", key.to_string())];
        api.send("POST", &format!("/v2/publish/{url}"), &headers.each_ref().map(|(name, value)| (*name, &**value)), "")
            .await
            .status
    };
    let attempts = futures_util::future::join_all((0..40).map(|id| publish(id, refused[0]))).await;
    assert_eq!(attempts, [503; 40]);
    redis.servers[stopped].restart().await;
    api.is_ready().await;
    for id in 0..40 {
        assert_eq!([publish(id, id).await, publish(id, id + 1).await], [200, 202]);
    }
}
