//! More dead letters than one script looks at, and than Redis has room for.

use super::quick_redis;
use crate::harness::*;

#[tokio::test]
async fn more_letters_than_one_call_looks_at_are_searched_counted_and_trimmed() {
    let System { api, redis, mut consumer, listener: _listener } = System::on(quick_redis().await, &[], &[]).await;
    let url = closed_url();
    let rare = [STATUS, ("x-relayer-topic", "rare")];
    let oldest = api.outcome_of(&url, &rare).await["id"].clone();
    api.relay_many(2100, &url, &[]).await;
    redis.drained().await;
    let newest = api.outcome_of(&url, &rare).await["id"].clone();

    let found = api.items("/dead?topic=rare", "jobs").await;
    assert_eq!(found.iter().map(|letter| &letter["id"]).collect::<Vec<_>>(), [&newest, &oldest]);
    let causes = api.get("/dead/causes").await.ok();
    assert_eq!((&*column(causes["causes"].as_array().unwrap(), "count"), &causes["more"]), ("2102", &json!(false)));
    // A purge goes through the letters in the other direction.
    let purge = api.post("/dead/purge?topic=rare", json!({})).await.ok();
    assert_eq!((&purge["purged"], &purge["more"]), (&json!(2), &json!(false)));

    consumer.kill();
    let consumer = redis.consumer(&["--max-dead", "100B"]).await;
    consumer.prints("dropped the oldest").await;
    assert_contains(&consumer.output(), "dropped the oldest 2100");
    let listing = api.get("/dead").await.ok();
    assert_eq!((&listing["total"], &listing["dropped"]), (&json!(0), &json!(2100)));
    assert_eq!(redis.call::<Vec<String>>(&["KEYS", &redis.key("job:*")]), [""; 0]);
}

#[tokio::test]
async fn dead_letters_keep_to_a_quarter_of_redis_whatever_their_budget() {
    let redis = Redis::single(&["--appendfsync", "no", "--maxmemory", "40000000"]).await;
    let (System { api, redis, .. }, url) = (&System::on(redis, &[], &["--max-dead", "1GiB"]).await, closed_url());
    let mut ids = Vec::new();
    for _ in 0..13 {
        ids.insert(0, api.offer(&url, &[], vec![b'x'; 950_000]).await.id());
        redis.drained().await;
    }
    assert_eq!(column(&api.dead_letters(10).await, "id"), ids[..10].join(" "));
    assert_eq!(api.get("/dead").await.ok()["dropped"], 3);
}
