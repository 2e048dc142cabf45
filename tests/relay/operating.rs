//! What operators ask of the API: the worst lanes, recent activity, masked results, and changes to schedules.

use crate::harness::*;

#[tokio::test]
async fn lanes_are_searched_sorted_and_added_up() {
    let (system, failing) = (System::start().await, Target::always(Act::status(500)).await);
    let api = &system.api;
    let lane = |name| ("x-relayer-lane", name);
    api.relay_many(40, &failing.url, &[lane("Mail"), ("x-relayer-delay", "1h")]).await;
    api.relay(&failing.url, &[lane("Mail"), ("x-relayer-retry", "1h")]).await;
    api.relay_many(3, &failing.url, &[lane("zebra"), ("x-relayer-retry", "1h")]).await;
    api.relay_many(2, &failing.url, &[lane("apple"), ("x-relayer-retry-on", "none")]).await;
    let totals =
        json!({"lanes": 3, "depth": 44, "retrying": 4, "rejected": 2, "failing_lanes": 2, "rejecting_lanes": 1});
    until("all have been tried", async || api.get("/lanes?limit=1").await.ok()["totals"] == totals).await;

    for (query, expected) in [
        ("", "Mail apple zebra"),
        ("sort=depth", "Mail zebra apple"),
        ("sort=Retrying&failing=true", "zebra Mail"),
        ("sort=rejected&limit=1", "apple"),
        ("search=mAIL", "Mail"),
    ] {
        let names = column(api.get(&format!("/lanes?{query}")).await.ok()["lanes"].as_array().unwrap(), "name");
        assert_eq!(names.replace("admin/lanes/", ""), expected, "{query}");
    }
    assert_eq!(api.get("/lanes/Mail").await.ok()["retrying"], 1);
    assert_contains(&api.get("/lanes?sort=size").await.errors(400), "depth");
    assert_contains(&api.command(&["lanes", "--sort", "retrying", "--limit", "1"]).await.1, "zebra  failing");
}

#[tokio::test]
async fn activity_counts_each_job_once_and_keeps_a_day() {
    let (system, slow, refusing) =
        (System::single().await, Target::always(Act::ok_after(50)).await, Target::always(Act::status(404)).await);
    let api = &system.api;
    api.relay_many(20, &slow.url, &[]).await;
    api.relay_many(3, &refusing.url, &[]).await;
    let sums = async |last: &str| {
        let periods = api.get(&format!("/activity?last={last}")).await.ok()["periods"].as_array().unwrap().clone();
        let sum = |field: &str| periods.iter().filter_map(|period| period[field].as_f64()).sum::<f64>() as u64;
        (
            [
                periods.len() as u64,
                sum("accepted"),
                sum("delivered"),
                sum("rejected"),
                sum("attempts"),
                sum("failed_attempts"),
            ],
            sum("max_ms"),
        )
    };
    until("all are recorded", async || sums("hour").await.0 == [60, 23, 20, 3, 23, 3]).await;
    assert!(sums("hour").await.1 >= 50);

    let (redis, key) = (system.redis.primaries().next().unwrap(), system.redis.key("activity"));
    let move_back = "local all = redis.call('HGETALL', KEYS[1]) redis.call('DEL', KEYS[1])
        for index = 1, #all, 2 do redis.call('HSET', KEYS[1], all[index] - 120, all[index + 1]) end
        local empty = cmsgpack.unpack(all[2])
        for _, part in ipairs({ empty.totals, empty.attempts }) do for name in pairs(part) do part[name] = 0 end end
        for minute = 1500, 3000 do redis.call('HSET', KEYS[1], all[1] - minute, cmsgpack.pack(empty)) end";
    redis.call::<()>(&["EVAL", move_back, "1", &key]);
    api.relay(&slow.url, &[]).await;
    until("the next job is recorded", async || sums("hour").await.0 == [60, 1, 1, 0, 1, 0]).await;
    assert_eq!(sums("day").await.0, [96, 24, 21, 3, 24, 3]);
    assert!(redis.call::<usize>(&["HLEN", &key]) < 1500);
    assert_contains(&api.command(&["activity", "day"]).await.1, "MEAN MS");
}

#[tokio::test]
async fn a_masked_result_has_no_credentials_and_names_its_owner() {
    let headers = vec![("set-cookie", "id=sesame".to_owned()), ("content-type", "application/json".to_owned())];
    let target = Target::always(Act::Answer(200, headers, r#"{"token":"sesame","n":1}"#.into())).await;
    let system = System::start().await;
    let id = system.api.relay(&target.url, &[BODY]).await;
    assert_eq!(system.api.result(&id).await.to_string().matches("sesame").count(), 2);
    let masked = system.api.get(&format!("/response/{id}?masked=true")).await.ok();
    assert_eq!(
        (text(&masked["body"]), text(&masked["owner"]), &masked["headers"]["set-cookie"]),
        (r#"{"token":"***","n":1}"#, "admin", &json!(["***"]))
    );
}

#[tokio::test]
async fn an_edited_schedule_keeps_its_secrets_its_pause_and_what_was_not_given() {
    let (system, target) = (System::start().await, Target::ok().await);
    let api = &system.api;
    let patch =
        async |id: &str, body: Value| api.send("PATCH", &format!("/schedules/{id}"), &[], body.to_string()).await;
    for name in ["", "report"] {
        let headers = [
            ("x-relayer-cron", "0 0 1 1 *"),
            ("x-relayer-name", name),
            ("authorization", "Bearer sesame"),
            ("x-old", "1"),
            ("cookie", "a=1"),
            ("cookie", "b=2"),
        ];
        let old = api.offer(&format!("{}/old?key=sesame", target.url), &headers, "body").await.id();
        api.post(&format!("/schedules/{old}/pause"), json!({})).await.ok();
        let shown = api.get(&format!("/schedules/{old}")).await.ok();
        let change = json!({"cron": "0 9 2 2 *", "timezone": "asia/tokyo", "url": shown["request"]["url"], "headers": {"Authorization": "***", "Cookie": shown["request"]["headers"]["cookie"], "X-New": "2"}});
        let id = patch(&old, change).await.id();
        let listed = api.get("/schedules").await.ok()["schedules"].clone();
        assert_eq!(
            (listed.as_array().unwrap().len(), text(&listed[0]["id"]), &listed[0]["paused"]),
            (1, &*id, &json!(true))
        );
        api.post(&format!("/schedules/{id}/resume"), json!({})).await.ok();
        assert_contains(text(&api.get(&format!("/schedules/{id}")).await.ok()["next"]), "-02-02T00:00:00");

        let count = target.count();
        api.post(&format!("/schedules/{id}/run"), json!({})).await.ok();
        let request = &target.gets(count + 1).await[count];
        assert_eq!((&*request.uri, &request.body[..]), ("/old?key=sesame", &b"body"[..]));
        assert_eq!(["authorization", "x-old", "x-new"].map(|name| request.header(name)), ["Bearer sesame", "", "2"]);
        assert_eq!(request.headers.get_all("cookie").iter().collect::<Vec<_>>(), ["a=1", "b=2"]);
        assert_eq!(text(&api.get(&format!("/schedules/{old}")).await.ok()["id"]), id);
        for (body, cause) in [
            (json!({"cron": "CRON_TZ=UTC 0 0 * * *", "timezone": "Asia/Tokyo"}), "names the timezone"),
            (json!({"cron": "often"}), "invalid cron"),
            (json!({"url": "http://other.example/?key=***"}), "in full"),
            (json!({"headers": {"X-Other": "***"}}), "in full"),
            (json!({"headers": {"X-Relayer-Delay": "1h"}}), "is a policy"),
        ] {
            assert_contains(&patch(&id, body).await.errors(400), cause);
        }
        let (is_ok, id) = api.command(&["schedules", "edit", &id, r#"{"url":"http://other.example/"}"#]).await;
        assert!(is_ok, "{id}");
        api.delete(&format!("/schedules/{}", id.trim())).await.ok();
    }
    let (_, times) = api.command(&["schedules", "preview", "30 9 1 1 *", "--timezone", "Europe/Berlin"]).await;
    assert_eq!(times.matches("-01-01T08:30:00").count(), 5);
}

#[tokio::test]
async fn a_link_signs_its_user_in_for_a_while_and_only_its_page_may_be_framed() {
    let system = System::with(&["--token", "root", "--frame-origin", "https://App.example/"], &[]).await;
    let admin = system.api.with_token("root");
    let ann = admin.sign_up("ann", json!({})).await;
    let link = async |body: Value| {
        let url = text(&admin.post("/users/ann/link", body).await.ok()["url"]).to_owned();
        admin.with_token(url.strip_prefix(&format!("http://{}/ui/portal.html#token=", admin.address)).unwrap())
    };
    let (brief, first) = (link(json!({"ttl": "1s"})).await, link(json!({})).await);
    until("the brief link has expired", async || brief.get("/status").await.status == 401).await;
    assert_eq!(first.get("/status").await.ok()["user"], "ann");
    assert_eq!(first.post("/users/ann/link", json!({})).await.status, 403);
    for _ in 0..110 {
        link(json!({})).await;
    }
    assert_eq!((first.get("/status").await.status, ann.get("/status").await.status), (401, 200));
    assert_contains(&admin.post("/users/ann/link", json!({"ttl": "2d"})).await.errors(400), "24h");
    admin.put("/users/boss", json!({"admin": true})).await;
    assert_contains(&admin.post("/users/boss/link", json!({})).await.errors(409), "is an admin");
    assert_contains(&admin.command(&["users", "link", "ann"]).await.1, "portal.html#token=rly_");

    let get =
        async |path: &str| admin.raw(format!("GET {path} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")).await;
    assert_contains(&get("/ui/portal.html").await, "frame-ancestors https://app.example\r\n");
    assert_contains(&get("/ui/").await, "frame-ancestors 'none'");
}

#[tokio::test]
async fn channels_are_found_by_text_by_state_and_as_stages_of_a_pipeline() {
    let system = System::start().await;
    let api = &system.api;
    for number in 0..600 {
        api.channel(&format!("quiet/{number}"), "c", json!({})).await;
    }
    api.channel("stage/1", "first", json!({"type": "forward", "to": "stage/2"})).await;
    api.channel(
        "stage/+",
        "last",
        json!({"webhook": format!("{}/Billing?token=sesame", closed_url()), "retry": ["1h"]}),
    )
    .await;
    api.publish("stage/2", 1).await;
    let names = async |query: &str| {
        column(api.get(&format!("/channels?{query}")).await.ok()["channels"].as_array().unwrap(), "channel")
    };
    until("it fails", async || names("state=Failing").await == "last").await;
    for (query, expected) in
        [("search=billing", "last"), ("search=sesame", ""), ("pipelines=true", "last first"), ("search=quiet/599", "c")]
    {
        assert_eq!(names(query).await, expected, "{query}");
    }
    assert_contains(&api.command(&["channels", "--state", "failing"]).await.1, "ECONNREFUSED");
}

#[tokio::test]
async fn an_admin_cannot_send_another_users_scheduled_credentials_to_another_host() {
    let system = System::with(&["--token", "root"], &[]).await;
    let admin = system.api.with_token("root");
    let ann = admin.sign_up("ann", json!({"relay": true})).await;
    let id =
        ann.offer("http://ann.example/a", &[("x-relayer-cron", "0 0 29 2 *"), ("x-relayer-name", "n")], "").await.id();
    let move_to =
        async |url: &str| admin.send("PATCH", &format!("/schedules/{id}"), &[], json!({"url": url}).to_string()).await;
    assert_contains(&move_to("http://other.example/a").await.errors(403), "only its owner");
    move_to("http://ann.example/b").await.ok();
    assert_eq!(ann.get("/schedules/n").await.ok()["request"]["url"], "http://ann.example/b");
}
