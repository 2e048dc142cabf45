use std::time::Duration;

use crate::harness::*;

/// Under load the replica is frozen, so that it lacks the last writes, and then the primary is lost.
async fn loses_nothing_when_the_primary_gets(signal: Signal, group: Redis) {
    let (target, webhook) = (Target::ok().await, Target::ok().await);
    let (primary, replica) = (&group.servers[0], &group.servers[group.servers.len() / 2]);
    let ((_listener, api), _consumer) = tokio::join!(group.listener(&[]), group.consumer(&["--lease", "2s"]));
    api.channel("t", "c", json!({"webhook": webhook.url})).await;
    let mut viewer = api.beacon().await;
    viewer.ok("POST", "t", 0).await;
    viewer.stream(1, "t").await;
    // Delayed, so that the old primary does not get them delivered before it goes.
    let load = Load::over_lanes(
        &api,
        &[("x-relayer-host", &target.url), ("x-relayer-delay", "3s")],
        Duration::from_millis(20),
    );
    load.accepts(200).await;

    replica.process.signal(Signal::STOP);
    primary.call::<()>(&["CLIENT", "KILL", "TYPE", "replica"]);
    api.is_not_ready().await;
    primary.process.signal(signal);
    replica.process.signal(Signal::CONT);
    api.is_ready().await;
    load.accepts(200).await;

    let accepted = load.stop().await;
    until("all that was accepted has arrived", async || target.ids().is_superset(&accepted)).await;
    assert_eq!(viewer.receive().await["PAYL"], 0.into());
    api.publish("t", 1).await;
    assert_eq!(viewer.update().await, (1, 1.into()));
    until("the channel goes on", async || webhook.numbers().contains(&1)).await;
}

#[tokio::test]
async fn a_primary_that_dies_ahead_of_its_replica_takes_nothing_accepted_along() {
    loses_nothing_when_the_primary_gets(Signal::KILL, Redis::watched(true).await).await;
}

#[tokio::test]
async fn a_primary_that_vanishes_with_its_sockets_open_is_left() {
    // Told of one sentinel, it must find the others to have a majority.
    let mut group = Redis::watched(false).await;
    for other in &group.sentinels[1..] {
        group.relayer_url = group.relayer_url.replace(&format!(",127.0.0.1:{}", other.port), "");
    }
    loses_nothing_when_the_primary_gets(Signal::STOP, group).await;
}

#[tokio::test]
async fn a_primary_that_dies_in_a_cluster_takes_nothing_accepted_along() {
    loses_nothing_when_the_primary_gets(Signal::KILL, Redis::cluster(1, true).await).await;
}

#[tokio::test]
async fn a_primary_that_vanishes_from_a_cluster_is_left() {
    loses_nothing_when_the_primary_gets(Signal::STOP, Redis::cluster(1, false).await).await;
}

/// Under load, `fall_behind` leaves a replica running but out of sync, and returns the indexes of its primary and of
/// itself. The primary then freezes until the replica is promoted.
async fn loses_nothing_to_a_stale_replica(group: Redis, fall_behind: impl AsyncFn(&Redis) -> [usize; 2]) {
    let (target, (_listener, api)) = (Target::ok().await, group.listener(&[]).await);
    let load = Load::over_lanes(&api, &[("x-relayer-host", &target.url)], Duration::from_millis(50));
    load.accepts(200).await;

    let [primary, stale] = fall_behind(&group).await.map(|index| &group.servers[index]);
    // This is time for the listener to learn of it, and to accept work if it wrongly would.
    tokio::time::sleep(Duration::from_secs(3)).await;
    let diagnosis = Process::refusal(RELAYER, &["doctor", "--redis-url", &group.relayer_url]).await;
    primary.process.signal(Signal::STOP);
    // An old primary has that role all along, but the listener cannot be ready while it still uses the frozen one.
    until("the stale replica takes over", async || stale.is_primary() && api.get("/readyz").await.status == 200).await;
    primary.process.signal(Signal::CONT);

    let accepted = load.stop().await;
    group.is_whole().await;
    let _consumer = group.consumer(&[]).await;
    group.drained().await;
    assert_eq!(accepted.difference(&target.ids()).count(), 0, "of {} accepted jobs, some are lost", accepted.len());
    assert_contains(&diagnosis, "0 in sync of 1 needed");
}

#[tokio::test]
async fn a_stale_replica_that_was_the_primary_a_moment_ago_loses_nothing() {
    // Sentinels wait ten seconds before they tell an old primary to follow the new one.
    loses_nothing_to_a_stale_replica(Redis::watched(false).await, async |group| {
        group.sentinels[0].fail_over().await;
        [1, 0]
    })
    .await;
}

#[tokio::test]
async fn a_stale_replica_that_waits_for_a_new_copy_in_a_cluster_loses_nothing() {
    loses_nothing_to_a_stale_replica(Redis::cluster(1, false).await, async |group| {
        let [primary, replica] = [0, 3].map(|index| &group.servers[index]);
        // The replica misses more than the primary keeps for it, so it needs a new copy, which is slow to come.
        primary.call::<()>(&["CONFIG", "SET", "repl-backlog-size", "16384", "repl-diskless-sync-delay", "60"]);
        replica.process.signal(Signal::STOP);
        primary.call::<()>(&["CLIENT", "KILL", "TYPE", "replica"]);
        for _ in 0..100 {
            primary.call::<()>(&["SET", &format!("{{{}}}filler", group.home), &"x".repeat(20_000)]);
        }
        replica.process.signal(Signal::CONT);
        until("it asks for a copy", async || primary.says(&["INFO"], "state=wait_bgsave")).await;
        [0, 3]
    })
    .await;
}

#[tokio::test]
async fn only_a_majority_of_sentinels_can_write_a_replica_off() {
    let (mut group, target) = (Redis::watched(false).await, Target::ok().await);
    let ((_listener, api), _consumer) = tokio::join!(group.listener(&[]), group.consumer(&[]));
    for port in [group.servers[0].port, group.servers[1].port, group.sentinels[0].port] {
        let result = api.outcome_of(&format!("http://127.0.0.1:{port}"), &[STATUS]).await;
        assert_contains(text(&result["error"]), "Relayer's own store");
    }

    group.sentinels[1..].iter_mut().for_each(|sentinel| sentinel.process.kill());
    group.servers[1].process.kill();
    group.sentinels[0].process.prints("+sdown slave").await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    api.is_not_ready().await;
    api.offer(&target.url, &[], "refused").await.errors(503);

    group.sentinels[1].process.restart();
    api.is_ready().await;
    api.outcome_of(&target.url, &[STATUS]).await;
    assert_eq!(target.count(), 1);
}

#[tokio::test]
async fn min_replicas_holds_on_a_plain_url_and_a_demoted_primary_heals() {
    let (system, target) =
        (System::on(Redis::single(&[]).await, &["--min-replicas", "1"], &[]).await, Target::ok().await);
    system.api.is_not_ready().await;
    system.listener.prints("0 of the 1 replicas").await;
    let _replica = Redis::single(&["--replicaof", "127.0.0.1", &system.redis.port.to_string()]).await;
    system.api.is_ready().await;

    system.redis.call::<()>(&["REPLICAOF", "127.0.0.1", &free_port().to_string()]);
    system.api.is_not_ready().await;
    system.redis.call::<()>(&["REPLICAOF", "NO", "ONE"]);
    system.api.is_ready().await;
    assert_eq!(system.api.outcome_of(&target.url, &[STATUS]).await["state"], "completed");
}

#[tokio::test]
async fn a_sentinel_url_that_cannot_work_says_why() {
    let group = Redis::watched(false).await;
    let cases = [
        (group.relayer_url.replace("/main", "/other"), "no primary named other"),
        (group.relayer_url.replace("/main", ""), "must read"),
        (group.relayer_url.replace("?sentinel_password=watch", ""), "need ?sentinel_password"),
        (group.relayer_url.replace("p%40ss", "wrong-secret"), "refused the user or password"),
        (format!("redis+sentinel://127.0.0.1:{}/main", group.servers[0].port), "no sentinel"),
    ];
    for (url, cause) in cases {
        let refusal = Process::refusal(CONSUMER, &["--redis-url", &url]).await;
        assert_contains(&refusal, cause);
        assert!(!refusal.contains("wrong-secret"));
    }
}
