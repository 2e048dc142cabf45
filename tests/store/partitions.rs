//! What spans the partitions of a Cluster.

use std::{collections::HashSet, time::Duration};

use crate::harness::*;

async fn start() -> System {
    System::on(Redis::cluster(0, false).await, &[], &[]).await
}

/// One relay in each of 40 lanes.
async fn spread(api: &Api, url: &str, policies: Headers<'_>) -> Vec<String> {
    let mut ids = Vec::new();
    for lane in 0..40 {
        ids.push(api.relay(url, &[policies, &[("x-relayer-lane", &lane.to_string())]].concat()).await);
    }
    assert!(ids.iter().map(|id| &id[34..]).collect::<HashSet<_>>().len() > 8);
    ids
}

async fn all_pages(api: &Api, path: &str, list: &str) -> Vec<Value> {
    let pages = api.pages(&format!("{path}?limit=7")).await;
    let lists = pages.iter().map(|page| page[list].as_array().unwrap());
    lists.inspect(|items| assert!(items.len() <= 7)).flatten().cloned().collect()
}

fn sorted_ids(items: &[Value]) -> Vec<String> {
    sorted(items.iter().map(|item| text(&item["id"]).to_owned()).collect())
}

fn sorted(mut ids: Vec<String>) -> Vec<String> {
    ids.sort();
    ids
}

#[tokio::test]
async fn listings_page_through_every_partition_and_replay_reaches_all() {
    let System { api, .. } = &start().await;
    let target = Target::scripted(|request| if request.attempt == 1 { Act::HangUp } else { Act::status(200) }).await;
    let failed = spread(api, &target.url, &[]).await;
    api.dead_letters(40).await;
    let letters = all_pages(api, "/dead", "jobs").await;
    assert_eq!(sorted_ids(&letters), sorted(failed));
    assert!(letters.is_sorted_by(|newer, older| text(&newer["date"]) >= text(&older["date"])));
    assert_eq!(api.post("/dead/replay", json!({})).await.ok()["replayed"], 40);
    target.gets(80).await;

    let schedules = spread(api, &target.url, &[("x-relayer-cron", "0 0 1 1 *")]).await;
    assert_eq!(sorted_ids(&all_pages(api, "/schedules", "schedules").await), sorted(schedules));
    spread(api, &target.url, &[("x-relayer-delay", "1h")]).await;
    until("each lane has its one job", async || {
        column(&all_pages(api, "/lanes", "lanes").await, "depth") == ["1"; 40].join(" ")
    })
    .await;
}

#[tokio::test]
async fn a_lane_of_callbacks_is_paused_and_counted_as_one() {
    let (System { api, .. }, target, callbacks) = (&start().await, Target::ok().await, Target::ok().await);
    let lane = format!("admin%2Fcallbacks%2Fhttp:%2F%2F127.0.0.1:{}", callbacks.port);
    api.post(&format!("/lanes/{lane}/pause"), json!({})).await.ok();
    spread(api, &target.url, &[("x-relayer-httpcallback", &callbacks.url)]).await;
    assert_eq!(api.lane_with(&lane, "depth", 40).await["state"], "paused");
    assert_eq!(callbacks.count(), 0);
    api.post(&format!("/lanes/{lane}/resume"), json!({})).await.ok();
    callbacks.gets(40).await;
}

#[tokio::test]
async fn an_idempotency_key_holds_across_partitions() {
    let (system, target) = (start().await, Target::ok().await);
    let offer = async |lane: usize| {
        system
            .api
            .offer(&target.url, &[("x-relayer-idempotency-key", "k"), ("x-relayer-lane", &lane.to_string())], "")
            .await
    };
    let answers = futures_util::future::join_all((0..60).map(|caller| offer(caller % 20))).await;
    let (accepted, refused): (Vec<_>, Vec<_>) = answers.into_iter().partition(|answer| answer.status == 200);
    assert!(refused.iter().all(|answer| answer.status == 409) && accepted.len() == 3);
    assert_eq!(accepted.into_iter().map(|answer| answer.id()).collect::<HashSet<_>>().len(), 1);
    system.redis.drained().await;
    assert_eq!(target.count(), 1);
}

#[tokio::test]
async fn resharding_under_load_loses_and_repeats_nothing() {
    let (System { api, redis, .. }, target) = (&start().await, Target::ok().await);
    api.channel("t", "c", json!({})).await;
    let mut viewer = api.beacon().await;
    viewer.ok("POST", "t", 0).await;
    viewer.stream(1, "t").await;
    let load = Load::over_lanes(
        api,
        &[("x-relayer-host", &target.url), ("x-relayer-delay", "300ms")],
        Duration::from_millis(20),
    );
    for partition in [0, redis.home, 1, redis.home] {
        redis.reshard(partition, load.accepts(100)).await;
    }
    let accepted = load.stop().await;
    redis.drained().await;
    assert!(target.ids().is_superset(&accepted));
    assert_eq!(target.count(), target.ids().len());

    api.publish("t", 1).await;
    while viewer.receive().await["PAYL"] != 1.into() {}
    assert_eq!(api.get("/topics/t/channels/c").await.ok()["events"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_frozen_primary_holds_up_only_its_own_partitions() {
    let (System { api, redis, .. }, target) = (&start().await, Target::ok().await);
    let load = Load::over_lanes(api, &[("x-relayer-host", &target.url)], Duration::from_millis(20));
    load.accepts(100).await;
    redis.servers[1].process.signal(Signal::STOP);
    target.gets(target.count() + 1000).await;
    api.get("/readyz").await.errors(503);
    redis.servers[1].process.signal(Signal::CONT);
    let accepted = load.stop().await;
    until("all has arrived", async || target.ids().is_superset(&accepted)).await;
}

#[tokio::test]
async fn a_wrong_count_or_kind_of_url_is_refused_and_marks_nothing() {
    let (system, single) = (start().await, Redis::single(&[]).await);
    let cases = [
        (system.redis.relayer_url.clone(), "32", "made with --partitions 16, not 32"),
        (system.redis.url.clone(), "1", "with redis+cluster://"),
        (single.url.replace("redis:", "redis+cluster:"), "16", "no Cluster node"),
        (system.redis.relayer_url.replace("p%40ss", "wrong"), "16", "refused the user or password"),
        (format!("{}/3", system.redis.relayer_url), "16", "must read"),
    ];
    for (url, count, cause) in cases {
        assert_contains(&Process::refusal(CONSUMER, &["--redis-url", &url, "--partitions", count]).await, cause);
    }
    let marks = |server: &Server| server.call::<Vec<String>>(&["KEYS", "*:format"]).len();
    assert_eq!(system.redis.primaries().map(marks).sum::<usize>(), 16);
}

#[tokio::test]
async fn backups_of_its_primaries_restore_into_another_cluster() {
    let ((old, new), target) = (tokio::join!(Redis::cluster(0, false), Redis::cluster(0, false)), Target::ok().await);
    let (_listener, api) = old.listener(&[]).await;
    let ids = spread(&api, &target.url, &[]).await;
    for primary in &old.servers {
        let folder = tempfile::TempDir::new().unwrap();
        let (backup, folder) = (folder.path().join("dump.rdb"), folder.path().to_str().unwrap());
        assert!(
            Process::spawn("redis-cli", &["-u", &primary.url, "--rdb", backup.to_str().unwrap()])
                .exit()
                .await
                .success()
        );
        let source = Redis::single(&["--appendonly", "no", "--dir", folder]).await;
        let import =
            format!("--cluster import 127.0.0.1:{} --cluster-from 127.0.0.1:{} --cluster-copy", new.port, source.port);
        assert!(Process::spawn("redis-cli", &import.split(' ').collect::<Vec<_>>()).exit().await.success());
    }
    let _consumer = new.consumer(&[]).await;
    until("all has arrived", async || target.ids() == ids.iter().cloned().collect()).await;
}
