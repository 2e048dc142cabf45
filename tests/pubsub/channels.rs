use crate::harness::*;

#[tokio::test]
async fn registering_again_updates_the_settings_and_keeps_the_backlog() {
    let Fleet { a, b, .. } = &Fleet::start().await;
    let channel = a.channel("t", "c", json!({"capacity": 2})).await;
    b.publish_all("t", 0..2).await;
    b.try_publish("t", 2).await.errors(429);
    assert_eq!(b.try_channel("t", "c", json!({"type": " POLL", "capacity": "3"})).await.ok()["channel"]["depth"], 2);
    a.publish("t", 2).await;
    assert_contains(&a.try_channel("t", "c", json!({"webhook": closed_url()})).await.errors(409), "is a poll channel");

    let first = b.get(&format!("{channel}?max=2")).await.ok();
    assert_eq!((numbers(first["events"].as_array().unwrap()), &first["more"]), (vec![0, 1], &json!(true)));
    assert_eq!(a.send("HEAD", &channel, &[], "").await.status, 405);
    assert_eq!(numbers(&a.events(&channel).await), [2]);
    a.get("/topics/t/channels/other").await.errors(404);
}

#[tokio::test]
async fn a_channel_registered_on_one_listener_gets_the_very_next_publish_on_another() {
    let Fleet { a, b, .. } = &Fleet::start().await;
    for number in 0..50 {
        let channel = a.channel("t", "c", json!({})).await;
        b.publish("t", number).await;
        assert_eq!(numbers(&b.events(&channel).await), [number]);
        b.publish("t", 99).await;
        a.delete(&channel).await.ok();
    }
}

#[tokio::test]
async fn a_listener_that_missed_many_changes_catches_up() {
    let Fleet { a, b, .. } = &Fleet::own().await;
    let (doomed, kept) =
        (a.channel("t", "doomed", json!({"capacity": 1})).await, a.channel("t", "kept", json!({})).await);
    b.publish("t", 0).await;
    a.delete(&doomed).await.ok();
    let churn = async |worker| {
        for number in 0..130 {
            a.channel(&format!("other/{worker}"), &number.to_string(), json!({})).await;
            a.delete(&a.channel("other", &format!("{worker}-{number}"), json!({})).await).await.ok();
        }
    };
    futures_util::future::join_all((0..8).map(churn)).await;
    b.try_publish("t", 1).await.ok();
    b.publish("other/7", 2).await;
    assert_eq!(numbers(&a.events(&kept).await), [0, 1]);
    assert_eq!(numbers(&a.events("/topics/other/7/channels/129").await), [2]);
    b.get(&doomed).await.errors(404);
}

#[tokio::test]
async fn bad_settings_are_refused_with_the_cause() {
    let system = System::start().await;
    for (settings, cause) in [
        (json!({"capacty": 1}), "unknown field capacty; did you mean capacity?"),
        (json!({"type": "pull"}), "expected poll or push or forward"),
        (json!({"type": "push"}), "a push channel needs webhook"),
        (json!({"type": "forward"}), "a forward channel needs to"),
        (json!({"type": "forward", "to": "a/#"}), "wildcards"),
        (json!({"type": "poll", "webhook": "http://localhost"}), "webhook is for push and webhook channels"),
        (json!({"webhook": "localhost"}), "start it with http://"),
        (json!({"webhook": "http://localhost", "retry": "soon"}), "invalid retry value: soon"),
        (json!({"capacity": 0}), "from 1 to"),
        (json!({"match": {"level": 3}}), "level is no field of an event"),
        (json!({"match": {"data.level": {"over": 3}}}), "over is not one of"),
    ] {
        assert_contains(&system.api.try_channel("t", "c", settings).await.errors(400), cause);
    }
    assert_contains(
        &system.api.try_channel("a/#/b", &"c".repeat(129), json!({})).await.errors(400),
        "whole last level\ninvalid channel",
    );
    assert_eq!(system.redis.keys(), [""; 0]);
}

#[tokio::test]
async fn listings_show_depths_and_no_secrets_and_deleting_leaves_nothing() {
    let (fleet, stuck) = (Fleet::start().await, Target::always(Act::HangUp).await);
    let Fleet { a, b, redis, .. } = &fleet;
    let poll = a.channel("s/1", "poll", json!({})).await;
    let push = a
        .channel("s/#", "push", json!({"webhook": format!("{}/hunter2?token=hunter2", stuck.url), "retry": "1h"}))
        .await;
    b.publish_all("s/1", 0..3).await;
    b.publish("s/2", "hunter2").await;
    b.events(&format!("{poll}?max=1&lease=1h")).await;
    stuck.first().await;

    assert_eq!(b.channel_with_depth("poll", 3).await["leased"], 1);
    b.channel_with_depth("push", 4).await;
    assert_eq!(b.get("/topics?limit=1").await.ok(), json!({"topics": [{"topic": "s/1"}], "cursor": "1"}));
    assert_eq!(b.get("/topics?cursor=1").await.ok(), json!({"topics": [{"topic": "s/2"}]}));
    assert_eq!(column(b.get("/topics/s%2F1/channels").await.ok()["channels"].as_array().unwrap(), "channel"), "poll");
    let dump = a.get("/").await.ok();
    assert_eq!((dump["topics"].as_array().unwrap().len(), dump["channels"].as_array().unwrap().len()), (2, 2));
    assert!(!dump.to_string().contains("hunter2"));
    assert_contains(&a.get(&push).await.errors(409), "cannot be polled");

    let waiting = format!("{poll}?wait=50s");
    b.events(&poll).await;
    let (ended, deleted) = tokio::join!(b.get(&waiting), a.delete("/topics/s/1"));
    ended.errors(404);
    assert_eq!(deleted.ok(), json!({"ok": true, "topics": 1, "channels": 1}));
    for path in [&push, "/topics/s%2F2"] {
        a.delete(path).await.ok();
        b.delete(path).await.errors(404);
    }
    until("no key is left", async || redis.keys().is_empty()).await;
    assert_eq!(stuck.count(), 1);
}

#[tokio::test]
async fn a_channel_is_bounded_in_bytes_too() {
    let System { api, .. } = &System::start().await;
    let channel = api.channel("t", "c", json!({"max_bytes": "1KiB"})).await;
    api.publish("t", "x".repeat(2000)).await;
    api.try_publish("t", 1).await.errors(429);
    api.events(&channel).await;
    api.publish_all("t", 0..3).await;
    api.events(&channel).await;
    assert_eq!(api.channel_with_depth("c", 0).await["bytes"], 0);
}

#[tokio::test]
async fn dropping_the_oldest_is_counted_and_spares_what_is_in_flight() {
    let (System { api, .. }, webhook) = (&System::start().await, Target::always(Act::Hold).await);
    let poll = api.channel("t", "poll", json!({"capacity": 3, "overflow": "drop_oldest"})).await;
    api.channel("t", "push", json!({"capacity": 3, "overflow": "Drop-Oldest", "webhook": webhook.url})).await;
    api.publish("t", 0).await;
    let (leased, _) = (api.events(&format!("{poll}?lease=1h")).await, webhook.first().await);
    api.publish_all("t", 1..10).await;

    for name in ["poll", "push"] {
        assert_eq!(api.channel_with_depth(name, 3).await["dropped"], 7);
    }
    assert_eq!((numbers(&api.events(&poll).await), api.ack(&poll, &leased).await), (vec![8, 9], json!(1)));
    webhook.release();
    assert_eq!(api.channel_with_depth("push", 0).await["bytes"], 0);
    assert_eq!(webhook.numbers(), [0, 8, 9]);
}

#[tokio::test]
async fn dropping_the_oldest_also_bounds_a_failing_webhook_and_expired_leases() {
    let (System { api, .. }, webhook) = (&System::start().await, Target::always(Act::status(503)).await);
    let poll = api.channel("t", "poll", json!({"capacity": 3, "overflow": "drop_oldest"})).await;
    let push =
        json!({"capacity": 3, "overflow": "drop_oldest", "webhook": webhook.url, "concurrency": 2, "retry": "1h"});
    api.channel("t", "push", push).await;
    api.publish_all("t", 0..3).await;
    api.events(&format!("{poll}?lease=1ms")).await;
    webhook.gets(2).await;
    until("the lease has run out", async || api.channel_with_depth("poll", 3).await["leased"] == 0).await;
    for number in 3..20 {
        api.publish("t", number).await;
    }
    assert_eq!(api.channel_with_depth("push", 3).await["dropped"], 17);
    assert_eq!(numbers(&api.events(&poll).await), [17, 18, 19]);
}
