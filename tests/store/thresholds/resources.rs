//! The size of the tree of resources, and the saving of values that change often.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::sleep;

use super::{many, quick_redis, seed};
use crate::harness::*;

#[tokio::test]
async fn a_tree_of_more_than_one_page_is_listed_and_deleted_whole() {
    let redis = quick_redis().await;
    let (_listener, api) = redis.listener(&[]).await;
    let (mut client, mut expected) = (api.beacon().await, BTreeSet::from(["top".to_owned()]));
    for branch in 0..70 {
        let paths: Vec<_> = (0..31).map(|depth| format!("top/{branch}{}", "/d".repeat(depth))).collect();
        client.ok("CREATE", &paths[30], Pack::Nil).await;
        expected.extend(paths);
    }
    let listed = api.items("/resources?limit=1000", "resources").await;
    assert_eq!(listed.len(), 2171);
    assert_eq!(listed.iter().map(|node| text(&node["path"]).to_owned()).collect::<BTreeSet<_>>(), expected);
    client.ok("DELETE", "top", Pack::Nil).await;
    assert_eq!(redis.keys(), [""; 0]);
}

#[tokio::test]
async fn a_node_past_the_limit_is_refused_until_one_is_deleted() {
    let redis = quick_redis().await;
    let (_listener, api) = redis.listener(&[]).await;
    let add_directories = "for n = 1, 99998 do redis.call('HSET', KEYS[1], n, 'd') end";
    seed(&redis, add_directories, &["nodes"]);
    let mut client = api.beacon().await;
    // The directories above a new resource count too.
    assert_eq!(client.status("CREATE", "a/b/c", Pack::Nil).await, 507);
    assert_eq!(client.status("CREATE", "a/b", Pack::Nil).await, 201);
    assert_eq!(client.status("POST", "a/c", 1).await, 507);
    assert_eq!(client.status("POST", "a/b", 1).await, 200);
    client.ok("DELETE", "a/b", Pack::Nil).await;
    assert_eq!(client.status("POST", "a/c", 1).await, 201);
}

#[tokio::test]
async fn a_link_past_the_limit_is_refused_until_one_is_removed() {
    let redis = quick_redis().await;
    let (_listener, api) = redis.listener(&[]).await;
    seed(&redis, r"for n = 1, 9999 do redis.call('ZADD', KEYS[1], 0, 'other\n' .. n) end", &["links"]);
    let (mut client, source) = (api.beacon().await, Beacon::path("source"));
    for path in ["source", "first", "second"] {
        client.ok("CREATE", path, Pack::Nil).await;
    }
    assert_eq!(client.status("LINK", "first", source.clone()).await, 200);
    assert_eq!(client.status("LINK", "second", source.clone()).await, 507);
    assert_eq!(client.status("LINK", "first", source.clone()).await, 200, "repeating a link adds none");
    client.ok("UNLINK", "first", source.clone()).await;
    client.ok("LINK", "second", source).await;
    client.ok("PUT", "source", 7).await;
    assert_eq!((client.get("first").await, client.get("second").await), (Pack::Nil, 7.into()));
}

/// A listener saves within moments, so no client could reliably leave this much unsaved. Instead the values are taken
/// off the disk again, which leaves them as frequent writes do.
async fn unsaved_values_survive_a_crash_once_saved(count: usize, value: String) {
    let mut redis = quick_redis().await;
    let (_listener, api) = redis.listener(&[]).await;
    many(count, async |topic| api.publish(&topic.to_string(), &*value).await).await;
    let keep_in_memory_only = "local fields = redis.call('HGETALL', KEYS[1])
                               redis.call('DEL', KEYS[1])
                               redis.set_repl(redis.REPL_NONE)
                               for n = 1, #fields, 2 do
                                 redis.call('HSET', KEYS[1], fields[n], fields[n + 1])
                                 redis.call('SADD', KEYS[2], fields[n])
                               end";
    seed(&redis, keep_in_memory_only, &["last_values", "unsaved"]);

    let _consumer = redis.consumer(&[]).await;
    until("all is saved", async || !redis.call::<bool>(&["EXISTS", &redis.key("unsaved")])).await;
    redis.restart().await;
    api.is_ready().await;
    let values = many(count, async |topic| api.get(&format!("/topics/{topic}")).await.ok()).await;
    assert!(values.iter().all(|event| event["data"] == value));
}

#[tokio::test]
async fn more_values_than_one_save_takes_all_reach_the_disk() {
    unsaved_values_survive_a_crash_once_saved(1100, "small".to_owned()).await;
}

#[tokio::test]
async fn more_bytes_than_one_save_takes_all_reach_the_disk() {
    unsaved_values_survive_a_crash_once_saved(7, "x".repeat(900_000)).await;
}

#[tokio::test]
async fn a_resource_that_has_gone_quiet_is_saved_at_once_again() {
    let mut redis = quick_redis().await;
    let (mut listener, api) = redis.listener(&[]).await;
    let mut client = api.beacon().await;
    for number in 0..10 {
        client.ok("POST", "model", number).await;
    }
    // A write is noted again shortly before the burst leaves the window, so that a steady stream never seems quiet.
    let noted_writes = || redis.call::<String>(&["HGET", &redis.key("recent_writes"), "model"]);
    let after_the_burst = noted_writes();
    sleep(Duration::from_millis(760)).await;
    client.ok("PUT", "model", 10).await;
    assert_ne!(noted_writes(), after_the_burst);

    sleep(Duration::from_millis(1010)).await;
    client.ok("PUT", "model", 11).await;
    listener.kill();
    redis.restart().await;
    let (_listener, api) = redis.listener(&[]).await;
    assert_eq!(api.beacon().await.get("model").await, 11.into());
}
