//! The filters that `/jobs`, `/dead` and `/history` share, and the actions on all that they match.

use crate::harness::*;

/// Follows the cursor to the end, and returns the `id` of each item.
async fn ids(api: &Api, path: &str, query: &str) -> Vec<String> {
    let list = if path.starts_with("/history") { "events" } else { "jobs" };
    let items = api.items(&format!("{path}?{query}&limit=2"), list).await;
    items.iter().map(|item| text(&item["id"]).to_owned()).collect()
}

#[tokio::test]
async fn each_filter_finds_the_same_job_whether_it_waits_is_dead_or_is_history() {
    let mongo = Mongo::start().await;
    let system = mongo.system(&["--token", "root"], &["--allow-target", "127.0.0.0/8"]).await;
    let target = Target::scripted(|request| Act::status(if request.uri.contains("4711") { 503 } else { 429 })).await;
    let admin = system.api.with_token("root");
    let ann = admin.sign_up("ann", json!({"relay": true})).await;
    let retry = ("x-relayer-retry", "1h");
    let labels = [
        ("x-relayer-lane", "billing"),
        ("x-relayer-traceid", "Trace-1"),
        ("x-relayer-topic", "orders"),
        ("x-relayer-name", "order"),
        retry,
    ];
    let id = ann.relay(&format!("{}/Orders/4711/é?token=hunter2", target.url), &labels).await;
    admin.relay_many(30, &format!("{}/Orders/12", target.url), &[retry]).await;
    until("all wait for a retry", async || ids(&admin, "/jobs", "state=retrying").await.len() == 31).await;

    let start_of_id = format!("id={}", id[..8].to_uppercase());
    let finding = [
        "url=orders/4711",
        "url=%C3%A9?token=***",
        "status=503",
        "Status=5XX,404",
        "lane=ann/lanes/billing",
        "owner=ann&lane=billing",
        "owner=ann",
        "traceID=Trace-1",
        "trace_id=Trace-1",
        "topic=orders",
        "name=order",
        &start_of_id,
        "url=4711&since=yesterday+0:00&until=now&tz=Asia/Tokyo",
    ];
    let missing =
        ["url=hunter2", "url=4711&status=4xx", "url=47.1", "traceID=trace-1", "url=4711&until=1h", "name=ord"];
    let check = async |path: &str, more: &str| {
        admin.handler_with_backlog("mongodb", 0).await;
        for query in finding {
            assert_eq!(ids(&admin, path, &format!("{query}{more}")).await, [&*id], "{path} {query}");
        }
        for query in missing {
            assert_eq!(ids(&admin, path, &format!("{query}{more}")).await, [""; 0], "{path} {query}");
        }
    };
    check("/jobs", "").await;
    check("/history", "&latest=true").await;

    assert_eq!(admin.post("/jobs/run?all=true", json!({})).await.ok()["started"], 31);
    admin.dead_letters(31).await;
    check("/dead", "").await;
    check("/history", "&latest=true").await;
    assert_eq!(
        (ids(&admin, "/history", "url=4711").await.len(), ids(&admin, "/history", "url=/orders").await.len()),
        (5, 155)
    );
    assert_eq!(
        (ids(&admin, "/dead", "state=error").await.len(), ids(&admin, "/dead", "state=completed").await.len()),
        (31, 0)
    );
    assert_eq!(ids(&admin, "/history", "status=3xx,4xx,5xx&state=error").await.len(), 31);
    assert_eq!(ids(&ann, "/history", "url=/orders&latest=true").await, [&*id]);
    assert_eq!(ids(&ann, "/history", "lane=admin/lanes/billing").await, [""; 0]);

    for (query, cause) in
        [("status=50x", "5xx"), ("id=ab", "four"), ("tz=Mars", "Europe/Berlin"), ("since=22:00", "give tz")]
    {
        for path in ["/jobs", "/dead", "/history"] {
            assert_contains(&admin.get(&format!("{path}?{query}")).await.errors(400), cause);
        }
    }
    assert_contains(
        &admin.command(&["history", "--target", "4711", "--latest", "--since", "today"]).await.1,
        "/Orders/4711",
    );
    assert_contains(&admin.command(&["dead", "purge", "--status", "429", "--dry-run"]).await.1, "30 would be purged");
    assert_contains(&admin.command(&["dead", "purge", "--target", "orders/12"]).await.1, "30 purged");
    assert_eq!(ids(&admin, "/dead", "").await, [id]);
}

#[tokio::test]
async fn a_search_is_started_once_however_quickly_its_jobs_fail_again() {
    let (system, target) = (System::start().await, Target::always(Act::status(503)).await);
    let (api, retry) = (&system.api, ("x-relayer-retry", "1h,1h,1h"));
    api.relay_many(2100, &format!("{}/many", target.url), &[retry]).await;
    api.relay_many(
        3,
        &format!("{}/many", target.url),
        &[retry, ("x-relayer-lane", "line"), ("x-relayer-ordered", "true")],
    )
    .await;
    api.relay(&format!("{}/other", target.url), &[("x-relayer-delay", "1h")]).await;
    let is_quiet = async || api.post("/jobs/run?url=many&dry_run=true", json!({})).await.ok()["started"] == 2101;
    until("all wait", is_quiet).await;
    assert_eq!(
        (target.count(), &api.get("/lanes?sort=retrying").await.ok()["totals"]["retrying"]),
        (2101, &json!(2101))
    );

    assert_contains(&api.post("/jobs/run", json!({})).await.errors(400), "all=true");
    let cursor = text(&api.get("/jobs?limit=1").await.ok()["cursor"]).to_owned();
    assert_contains(
        &api.post(&format!("/jobs/run?url=many&cursor={cursor}"), json!({})).await.errors(400),
        "no cursor",
    );
    for words in [&["run"][..], &["cancel", "--dry-run"]] {
        let (has_succeeded, output) = api.command(&[&["jobs"], words, &["--target", "mnay"]].concat()).await;
        assert!(!has_succeeded && output.contains("none matches"), "{output}");
    }
    assert_contains(&api.command(&["jobs", "run", "--target", "many"]).await.1, "2101 started");
    target.gets(4202).await;
    until("all wait again", is_quiet).await;
    assert_eq!(target.count(), 4202);

    api.post("/lanes/line/pause", json!({})).await.ok();
    assert_contains(&api.command(&["jobs", "cancel", "--target", "many", "--dry-run"]).await.1, "2103 would be");
    assert_contains(&api.command(&["jobs", "cancel", "--status", "503"]).await.1, "2101 cancelled");
    api.command(&["jobs", "cancel", "--target", "many"]).await;
    until("only the delayed job is left", async || api.get("/lanes").await.ok()["totals"]["depth"] == 1).await;
    assert_eq!(api.get("/lanes").await.ok()["totals"]["retrying"], 0);
}
