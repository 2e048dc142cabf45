use std::time::Duration;

use crate::harness::*;

async fn is_ready(api: &Api) -> bool {
    api.get("/readyz").await.status == 200
}

#[tokio::test]
async fn while_redis_is_away_relays_get_503_and_then_all_recovers() {
    let (mut system, target) = (System::single().await, Target::ok().await);
    assert!(is_ready(&system.api).await);
    system.redis.process.kill();

    let refused = system.api.offer(&target.url, &[], "").await;
    assert_contains(&refused.errors(503), "Redis is unavailable");
    assert_eq!(refused.headers["retry-after"], "1");
    system.api.get("/readyz").await.errors(503);
    assert_eq!(system.api.get("/healthz").await.ok(), json!({"ok": true}));
    let (_late_listener, late_api) = system.redis.listener(&[]).await;

    system.redis.restart().await;
    for api in [&system.api, &late_api] {
        until("it is ready", async || is_ready(api).await).await;
        assert_eq!(api.outcome_of(&target.url, &[STATUS]).await["state"], "completed");
    }
    assert_eq!(target.count(), 2);
}

#[tokio::test]
async fn an_outage_longer_than_the_lease_repeats_no_delivery() {
    for freezes in [false, true] {
        let flags = ["--lease", "1s"];
        let (mut system, target) = (
            System::on(Redis::single(&[]).await, &["--redis-timeout", "1s"], &flags).await,
            Target::always(Act::Hold).await,
        );
        let _second = system.redis.consumer(&flags).await;
        let ids = system.api.relay_many(20, &target.url, &[STATUS]).await;
        target.gets(20).await;

        system.redis.process.signal(if freezes { Signal::STOP } else { Signal::KILL });
        system.api.get("/readyz").await.errors(503);
        tokio::time::sleep(Duration::from_millis(1500)).await;
        if freezes {
            system.redis.process.signal(Signal::CONT)
        } else {
            system.redis.restart().await
        }
        // Long enough for any consumer to have taken the jobs back, if it were going to.
        tokio::time::sleep(Duration::from_secs(2)).await;
        target.release();

        for id in ids {
            system.api.result_with(&id, "state", "completed").await;
        }
        assert_eq!(target.count(), 20);
    }
}

#[tokio::test]
async fn flushed_scripts_and_cut_connections_lose_and_repeat_nothing() {
    let (system, target) = (System::single().await, Target::ok().await);
    let load = Load::start(&system.api, &[("x-relayer-host", &target.url)]);
    for _ in 0..10 {
        load.accepts(50).await;
        system.redis.call::<()>(&["SCRIPT", "FLUSH"]);
        load.accepts(50).await;
        system.redis.call::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
    }
    let accepted = load.stop().await;
    system.redis.drained().await;
    assert!(accepted.is_subset(&target.ids()));
    assert_eq!(target.count(), target.ids().len());
}

#[tokio::test]
async fn a_full_redis_refuses_new_work_and_still_drains() {
    let (redis, target) = (Redis::single(&["--maxmemory", "12mb"]).await, Target::ok().await);
    let (_listener, api) = redis.listener(&[]).await;
    let mut accepted = 0;
    let refused = loop {
        match api.offer(&target.url, &[STATUS], vec![0; 100_000]).await {
            reply if reply.status == 200 && accepted < 200 => accepted += 1,
            reply => break reply,
        }
    };
    assert_contains(&refused.errors(429), "is over its share");
    assert!(refused.headers.contains_key("retry-after") && accepted > 30);

    redis.call::<()>(&["CONFIG", "SET", "maxmemory", "7mb"]);
    let offer = async || Some(api.offer(&target.url, &[], vec![0; 100_000]).await).filter(|reply| reply.status != 429);
    let refused = eventually("the listener sees that Redis is full", offer).await;
    assert_contains(&refused.errors(503), "Redis is full");
    assert_contains(&refused.errors(503), "Unfinished jobs take");
    assert!(refused.headers.contains_key("retry-after"));

    redis.call::<()>(&["CONFIG", "SET", "maxmemory", "9mb"]);
    let _consumer = redis.consumer(&[]).await;
    redis.drained().await;
    assert_eq!(target.count(), accepted);
    api.offer(&target.url, &[], vec![0; 100_000]).await.ok();
}

#[tokio::test]
async fn past_its_limit_redis_drains_one_way_jobs_and_holds_those_that_store() {
    let redis = Redis::single(&[]).await;
    let (_listener, api) = redis.listener(&[]).await;
    let (one_way, kept) = (Target::ok().await, Target::ok().await);
    let id = api.relay(&kept.url, &[BODY]).await;
    api.relay_many(20, &one_way.url, &[]).await;
    redis.call::<()>(&["CONFIG", "SET", "maxmemory", "1"]);

    let _consumer = redis.consumer(&[]).await;
    one_way.gets(20).await;
    assert_eq!(api.get(&format!("/response/{id}")).await.ok()["state"], "pending");
    redis.call::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    assert_eq!(api.result(&id).await["state"], "completed");
}

#[tokio::test]
async fn large_responses_wait_for_room_instead_of_overfilling_redis() {
    let redis = Redis::single(&["--maxmemory", "16mb"]).await;
    let system = System::on(redis, &[], &["--result-ttl", "1s"]).await;
    let target = Target::always(Act::After(Duration::from_millis(500), Box::new(Act::body(vec![b'x'; 1 << 20])))).await;
    system.api.relay_many(50, &target.url, &[BODY]).await;

    let mut most_kept = 0;
    until("all have ended", async || {
        let results = system.redis.call::<Vec<String>>(&["KEYS", "*:result:*"]);
        let is_kept = |key: &&String| system.redis.call::<bool>(&["HEXISTS", key, "outcome"]);
        most_kept = most_kept.max(results.iter().filter(is_kept).count());
        results.is_empty()
    })
    .await;
    assert!((1..25).contains(&most_kept), "{most_kept}");
    assert_eq!(target.count(), 50);
}

#[tokio::test]
async fn a_redis_that_could_lose_or_misread_jobs_is_refused_at_start() {
    let evicting = Redis::single(&["--maxmemory-policy", "allkeys-lru"]).await;
    let newer = Redis::single(&[]).await;
    newer.call::<()>(&["HSET", &newer.key("format"), "version", "3"]);
    let locked = Redis::single(&["--requirepass", "right"]).await;
    let cases = [
        (evicting.url.clone(), "allkeys-lru can delete accepted jobs"),
        (newer.url.clone(), "format 3"),
        (locked.url.clone(), "password"),
        (locked.url.replace("//", "//:hunter2@"), "password"),
        ("redis:/:hunter2@nowhere".to_owned(), "--redis-url must read"),
    ];
    for (url, cause) in cases {
        for (program, flags) in [(LISTENER, &["--listen", "127.0.0.1:0"][..]), (CONSUMER, &[])] {
            let refusal = Process::refusal(program, &[&["--redis-url", &url], flags].concat()).await;
            assert_contains(&refusal, cause);
            assert!(!refusal.contains("hunter2"));
        }
    }
}

#[tokio::test]
async fn corrupt_records_do_not_stop_their_lane() {
    let (redis, target) = (Redis::single(&[]).await, Target::ok().await);
    let (_listener, api) = redis.listener(&[]).await;
    let mut ids = Vec::new();
    for _ in 0..5 {
        ids.push(api.relay(&target.url, &[BODY]).await);
    }
    let key = |kind: &str, index: usize| redis.key(&format!("{kind}:{}", ids[index]));
    redis.call::<()>(&["SET", &key("job", 0), "garbage"]);
    redis.call::<()>(&["DEL", &key("job", 1), &key("job", 2)]);
    redis.call::<()>(&["RPUSH", &key("job", 2), "wrong type"]);
    redis.call::<()>(&["SET", &key("result", 3), "wrong type"]);
    redis.call::<()>(&["LPUSH", &redis.key(&format!("lane:admin/{}", target.url)), "not a ticket"]);

    let _consumer = redis.consumer(&[]).await;
    assert_eq!(api.result(&ids[4]).await["state"], "completed");
    assert_contains(text(&api.result(&ids[0]).await["error"]), "corrupt");
    assert!(api.dead_letters(4).await.iter().all(|letter| text(&letter["error"]).contains("corrupt")));
    assert_eq!(target.gets(2).await.len(), 2);
}

#[tokio::test]
async fn a_corrupt_schedule_is_deleted_and_no_longer_counts_for_its_owner() {
    let (redis, target) = (Redis::single(&[]).await, Target::ok().await);
    let (_listener, api) = redis.listener(&[]).await;
    let every_second = [("x-relayer-cron", "* * * * * *")];
    let id = api.relay(&closed_url(), &every_second).await;
    redis.call::<()>(&["SET", &redis.key(&format!("schedule:{id}")), "garbage"]);
    api.relay(&target.url, &every_second).await;

    let _consumer = redis.consumer(&[]).await;
    target.gets(2).await;
    assert_eq!(redis.call::<usize>(&["ZCARD", &redis.key("schedule_owners")]), 1);
}

#[tokio::test]
async fn the_events_of_a_corrupt_channel_become_dead_letters() {
    let (redis, webhook) = (Redis::single(&[]).await, Target::ok().await);
    let (_listener, api) = redis.listener(&[]).await;
    api.channel("t", "c", json!({"webhook": webhook.url})).await;
    api.publish_all("t", 0..3).await;
    redis.call::<()>(&["HSET", &redis.key("channels"), "t\nc", "garbage"]);

    let _consumer = redis.consumer(&[]).await;
    redis.drained().await;
    assert_eq!(api.get("/status").await.ok()["dead_letters"], 3);
}

#[tokio::test]
async fn a_cancel_whose_reply_is_lost_still_answers_that_it_worked() {
    let mut redis = Redis::single(&[]).await;
    let _proxy = Proxy::losing_one_reply(redis.port, b"cancellation", || ()).await;
    redis.relayer_url = redis.url.replace("127.0.0.1", PROXIED);
    let (_listener, api) = redis.listener(&[]).await;
    let id = api.relay(&closed_url(), &[("x-relayer-delay", "1h")]).await;
    api.delete(&format!("/jobs/{id}")).await.ok();
    assert_eq!(api.get("/status").await.ok()["cancelled"], 1);
}

#[tokio::test]
async fn namespaces_do_not_see_each_other() {
    let (system, target) = (System::single().await, Target::ok().await);
    let (_listener, other) = system.redis.listener(&["--namespace", "other"]).await;
    let theirs = other.relay(&target.url, &[STATUS]).await;
    system.api.outcome_of(&target.url, &[STATUS]).await;
    system.api.get(&format!("/response/{theirs}")).await.errors(404);
    assert_eq!(target.count(), 1);

    let _consumer = system.redis.consumer(&["--namespace", "other"]).await;
    assert_eq!(other.result(&theirs).await["state"], "completed");
}

#[tokio::test]
async fn an_emptied_redis_is_marked_again_and_work_goes_on() {
    let (System { api, redis, .. }, target) = (&System::single().await, Target::ok().await);
    api.channel("t", "c", json!({"webhook": target.url})).await;
    redis.call::<()>(&["FLUSHALL"]);
    until("it has its format again", async || redis.call(&["EXISTS", &redis.key("format")])).await;
    until("it is ready", async || is_ready(api).await).await;
    api.channel("t", "c", json!({"webhook": target.url})).await;
    api.publish("t", 1).await;
    assert_eq!(api.outcome_of(&target.url, &[STATUS]).await["state"], "completed");
    target.gets(2).await;
}

#[tokio::test]
async fn a_backup_restores_its_waiting_and_leased_jobs() {
    let (system, target) =
        (System::on(Redis::single(&[]).await, &[], &["--lease", "1s"]).await, Target::always(Act::Hold).await);
    let ids = system.api.relay_many(5, &target.url, &[STATUS, ("x-relayer-concurrency", "2")]).await;
    target.gets(2).await;
    let folder = tempfile::TempDir::new().unwrap();
    let backup = folder.path().join("dump.rdb");
    assert!(
        Process::spawn("redis-cli", &["-u", &system.redis.url, "--rdb", backup.to_str().unwrap()])
            .exit()
            .await
            .success()
    );
    drop(system);

    target.release();
    let source = Redis::single(&["--appendonly", "no", "--dir", folder.path().to_str().unwrap()]).await;
    let mut restored = Redis::single(&[]).await;
    restored.call::<()>(&["REPLICAOF", "127.0.0.1", &source.port.to_string()]);
    let has_copy = || {
        ["link_status:up", "aof_rewrite_in_progress:0", "aof_rewrite_scheduled:0"]
            .iter()
            .all(|sign| restored.says(&["INFO"], sign))
    };
    until("it has the copy on disk", async || has_copy()).await;
    restored.call::<()>(&["REPLICAOF", "NO", "ONE"]);
    restored.restart().await;
    let system = System::on(restored, &[], &["--lease", "1s"]).await;
    for id in ids {
        assert_eq!(system.api.result(&id).await["state"], "completed");
    }
}
