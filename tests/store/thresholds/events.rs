//! Long backlogs of events, as handlers read them and as they are trimmed.

use super::{copy_events_to, events_in, handler_config, many, publish_numbers, quick_redis, seed};
use crate::harness::*;

/// A job with this header has one event, and then waits.
const DELAYED: (&str, &str) = ("x-relayer-delay", "1h");

fn sequence_numbers(events: &[Value]) -> Vec<u64> {
    events.iter().map(|event| event["seq"].as_u64().unwrap()).collect()
}

#[tokio::test]
async fn a_backlog_of_more_events_than_the_largest_batch_arrives_in_order() {
    let (redis, log, webhook) = (quick_redis().await, File::with(""), Target::always(Act::Hold).await);
    let config = handler_config(&copy_events_to(&log), "bodies = false");
    let (_listener, api) = redis.listener(&["--config", config.path()]).await;
    // Batches double in size, so some 1,000 events pass before the largest is reached. There are more
    // batches than a consumer takes in a row.
    api.channel("t", "c", json!({"webhook": webhook.url, "timeout": "1h", "capacity": 12_000})).await;
    publish_numbers(&api, "t", 12_000).await;
    let _consumer = redis.consumer(&["--config", config.path()]).await;
    webhook.first().await;
    api.handler_with_backlog("exec", 0).await;
    // Each job is pending, and the first is processing too.
    assert_eq!(sequence_numbers(&events_in(&log)), Vec::from_iter(0..12_001));
}

#[tokio::test]
async fn a_backlog_of_more_bytes_than_one_batch_arrives_in_order() {
    let (redis, log, url) = (quick_redis().await, File::with(""), closed_url());
    // Batches double in size, and the fourth would have 64 of these events, which is more than fit.
    let (config, body) = (handler_config(&copy_events_to(&log), ""), "x".repeat(60_000));
    let (_listener, api) = redis.listener(&["--config", config.path()]).await;
    many(130, async |_| api.offer(&url, &[DELAYED], body.clone()).await.ok()).await;
    let _consumer = redis.consumer(&["--config", config.path()]).await;
    api.handler_with_backlog("exec", 0).await;
    let events = events_in(&log);
    assert_eq!(sequence_numbers(&events), Vec::from_iter(0..130));
    assert!(events.iter().all(|event| event["task"]["body"] == body));
}

#[tokio::test]
async fn a_busy_handler_gets_every_event_in_order() {
    let (redis, log, url) = (quick_redis().await, File::with(""), closed_url());
    let config = handler_config(&copy_events_to(&log), "");
    let (_listener, api) = redis.listener(&["--config", config.path()]).await;
    let _consumer = redis.consumer(&["--config", config.path()]).await;
    // The jobs come one by one, so the handler catches up again and again, which makes it linger. A unit
    // test checks when it lingers, and this one that no event is left behind by it.
    for _ in 0..200 {
        api.relay(&url, &[DELAYED]).await;
    }
    api.handler_with_backlog("exec", 0).await;
    assert_eq!(sequence_numbers(&events_in(&log)), Vec::from_iter(0..200));
}

#[tokio::test]
async fn a_slow_batch_is_followed_by_one_of_half_the_size() {
    // The handler is slow on the first batch of eight, and confirms only four more events. Progress is saved for whole
    // batches, so it reaches twelve only if the second batch ends there.
    let script = "n=0; while read -r line; do n=$((n + 1)); [ $n = 1 ] && sleep 0.6; [ $n -le 12 ] && echo ok; done";
    let (redis, config) = (quick_redis().await, handler_config(script, "timeout = '1h'"));
    let (_listener, api) = redis.listener(&["--config", config.path()]).await;
    api.relay_many(30, &closed_url(), &[DELAYED]).await;
    let _consumer = redis.consumer(&["--config", config.path()]).await;
    api.handler_with_backlog("exec", 30 - 12).await;
}

#[tokio::test]
async fn removing_a_handler_frees_more_records_than_one_trim_takes() {
    let (redis, config) = (quick_redis().await, handler_config("cat", ""));
    let (_listener, api) = redis.listener(&["--config", config.path()]).await;
    // A channel that drops its jobs ends them far sooner than a consumer could deliver them.
    api.channel("t", "c", json!({"webhook": closed_url(), "capacity": 1, "overflow": "drop_oldest"})).await;
    publish_numbers(&api, "t", 7000).await;
    let kept_records = || redis.call::<Vec<String>>(&["KEYS", &redis.key("ended:*")]).len();
    assert_eq!(kept_records(), 6999);

    api.delete("/handlers/exec").await.ok();
    assert_eq!(kept_records(), 0);
    assert_eq!(redis.call::<usize>(&["EXISTS", &redis.key("events"), &redis.key("spent")]), 0);
}

#[tokio::test]
async fn max_backlog_drops_more_events_than_one_trim_takes() {
    let (redis, config) = (quick_redis().await, handler_config("cat", "max_backlog = 10"));
    let (_listener, api) = redis.listener(&["--config", config.path()]).await;
    api.relay(&closed_url(), &[DELAYED]).await;
    let repeat_the_event = "local event = redis.call('LINDEX', KEYS[1], 0)
                            for _ = 2, 120000 do redis.call('RPUSH', KEYS[1], event) end";
    seed(&redis, repeat_the_event, &["events"]);

    let handler = &api.get("/handlers").await.ok()["handlers"][0];
    assert_eq!((&handler["backlog"], &handler["dropped"]), (&json!(10), &json!(119_990)));
    assert_eq!(redis.call::<usize>(&["LLEN", &redis.key("events")]), 10);
}

#[tokio::test]
async fn a_handler_that_wants_other_states_has_no_records_read() {
    let (redis, log) = (quick_redis().await, File::with(""));
    let config = handler_config(&copy_events_to(&log), "states = ['error']");
    let (_listener, api) = redis.listener(&["--config", config.path()]).await;
    api.relay_many(100, &closed_url(), &[DELAYED]).await;
    let _consumer = redis.consumer(&["--config", config.path()]).await;
    api.handler_with_backlog("exec", 0).await;
    assert!(!redis.says(&["INFO", "commandstats"], "cmdstat_mget"));

    let id = api.relay(&closed_url(), &[]).await;
    until("the handler has the failure", async || !events_in(&log).is_empty()).await;
    assert_eq!((column(&events_in(&log), "id"), &events_in(&log)[0]["task"]["body"]), (id, &json!("hello")));
}

#[tokio::test]
async fn small_and_large_records_and_large_events_arrive_in_order() {
    let (redis, log) = (quick_redis().await, File::with(""));
    let (config, target) =
        (handler_config(&copy_events_to(&log), ""), Target::always(Act::body("y".repeat(60_000))).await);
    let (_listener, api) = redis.listener(&["--config", config.path()]).await;
    let without_handler = redis.consumer(&[]).await;
    let sizes = [10, 60_000, 70_000, 200_000];
    let ids = many(80, async |number| api.offer(&target.url, &[BODY], "x".repeat(sizes[number % 4])).await.id()).await;
    redis.drained().await;
    drop(without_handler);

    let _consumer = redis.consumer(&["--config", config.path()]).await;
    api.handler_with_backlog("exec", 0).await;
    let events = events_in(&log);
    assert_eq!(sequence_numbers(&events), Vec::from_iter(0..4 * 80));
    for event in events {
        let size = sizes[ids.iter().position(|id| event["id"] == **id).unwrap() % 4];
        assert_eq!(text(&event["task"]["body"]).len(), size.min(65_536));
    }
}

#[tokio::test]
async fn an_erasure_waits_for_the_batch_that_was_read_ahead() {
    // The first batch of eight is quick enough for the one after it to be used.
    let log = File::with("");
    let script = format!("while read -r line; do sleep 0.04; echo \"$line\" >> {}; echo ok; done", log.path());
    let (redis, config) = (quick_redis().await, handler_config(&script, ""));
    let (_listener, api) = redis.listener(&["--config", config.path()]).await;
    api.relay_many(40, &closed_url(), &[DELAYED]).await;
    let _consumer = redis.spawn(CONSUMER, &["--config", config.path()]);
    until("the handler has begun", async || !events_in(&log).is_empty()).await;

    api.post("/erase", json!({"owner": "admin"})).await.ok();
    let handled_by_then = events_in(&log).len();
    api.handler_with_backlog("exec", 0).await;
    assert_eq!(events_in(&log).len(), handled_by_then);
}
