//! Listing and cancelling jobs by filters, deleting results and topics, and seeing what takes the room.

use std::collections::HashSet;

use super::{DELAYED, Neighbours, cancel_all, held, pause};
use crate::harness::*;

/// Follows the cursor to the end.
async fn list_all(api: &Api, query: &str) -> Vec<Value> {
    api.items(&format!("/jobs?{query}"), "jobs").await
}

fn ids(jobs: &[Value]) -> Vec<&str> {
    jobs.iter().map(|job| text(&job["id"])).collect()
}

#[tokio::test]
async fn jobs_are_listed_by_state_lane_topic_and_owner() {
    let (neighbours, hung, dead) =
        (Neighbours::start(Redis::start().await, "", &[]).await, Target::always(Act::Hold).await, closed_url());
    let Neighbours { admin, ann, bob, .. } = &neighbours;
    pause(admin, "ann/lanes/paused", true).await;
    let waiting = ann
        .relay(&dead, &[("x-relayer-lane", "paused"), ("x-relayer-topic", "bills"), ("authorization", "Bearer hidden")])
        .await;
    let (in_flight, retrying) = (ann.relay(&hung.url, &[]).await, ann.relay(&dead, &[("x-relayer-retry", "1h")]).await);
    let delayed = bob.relay(&dead, &[DELAYED, ("x-relayer-topic", "bills")]).await;
    hung.first().await;
    until("a job is retrying", async || ids(&list_all(ann, "state=retrying").await) == [&retrying]).await;

    for (api, query, expected) in [
        (admin, "limit=1", vec![&waiting, &in_flight, &retrying, &delayed]),
        (ann, "", vec![&waiting, &in_flight, &retrying]),
        (admin, "owner=bob", vec![&delayed]),
        (admin, "state=PENDING", vec![&waiting, &delayed]),
        (admin, "state=processing", vec![&in_flight]),
        (admin, "topic=bills", vec![&waiting, &delayed]),
        (ann, "lane=paused", vec![&waiting]),
        (admin, "owner=ann&lane=paused", vec![&waiting]),
        (bob, "lane=ann/lanes/paused", vec![]),
    ] {
        let jobs = list_all(api, query).await;
        assert_eq!(
            (jobs.len(), HashSet::from_iter(ids(&jobs))),
            (expected.len(), expected.iter().map(|id| &***id).collect::<HashSet<_>>()),
            "{query}"
        );
    }
    for job in list_all(ann, "").await {
        assert_eq!(job, ann.get(&format!("/jobs/{}", text(&job["id"]))).await.ok());
    }
    ann.get("/jobs?owner=bob").await.errors(403);
    assert_contains(&ann.get("/jobs?state=completed").await.errors(400), "pending, processing or retrying");
    ann.get("/jobs?cursor=nonsense").await.errors(400);
}

#[tokio::test]
async fn deep_backlogs_and_many_lanes_are_listed_whole_and_cancelled_in_steps() {
    let (redis, url) = (Redis::own().await, closed_url());
    let (_listener, api) = redis.listener(&[]).await;
    let (deep, mut kept) = (("x-relayer-lane", "deep"), Vec::new());
    for _ in 0..5 {
        api.relay_many(500, &url, &[deep, ("x-relayer-topic", "spam")]).await;
        kept.push(api.relay(&url, &[deep]).await);
    }
    api.relay_many(2500, &url, &[DELAYED, ("x-relayer-topic", "spam")]).await;
    for lane in 0..600 {
        api.relay(&url, &[("x-relayer-lane", &lane.to_string()), ("x-relayer-topic", "spam")]).await;
    }
    let all = list_all(&api, "limit=700").await;
    assert_eq!((all.len(), HashSet::<&str>::from_iter(ids(&all)).len()), (5605, 5605));

    let step = api.post("/jobs/cancel?topic=spam&limit=7", json!({})).await.ok();
    assert_eq!((&step["cancelled"], &step["more"]), (&json!(7), &json!(true)));
    assert_eq!(cancel_all(&api, "topic=spam").await, 5593);
    assert_eq!(ids(&list_all(&api, "").await), kept);
    assert_eq!(cancel_all(&api, "lane=deep").await, 5);
    let status = api.get("/status").await.ok();
    assert_eq!((&status["cancelled"], &status["backlog"], held(&api, "jobs").await), (&json!(5605), &json!(0), (0, 0)));
    assert_eq!(redis.keys(), Vec::<String>::new());
}

#[tokio::test]
async fn a_bulk_cancel_frees_keys_ends_results_and_spares_other_users() {
    let (neighbours, target) = (Neighbours::start(Redis::start().await, "", &[]).await, Target::ok().await);
    let Neighbours { admin, ann, bob, .. } = &neighbours;
    let policies = [STATUS, ("x-relayer-lane", "l"), ("x-relayer-idempotency-key", "k")];
    pause(admin, "ann/lanes/l", true).await;
    let (cancelled, spared) = (ann.relay(&target.url, &policies).await, bob.relay(&target.url, &[DELAYED]).await);
    for (query, cause) in [("", "?all=true"), ("lane=", "blank")] {
        assert_contains(&ann.post(&format!("/jobs/cancel?{query}"), json!({})).await.errors(400), cause);
    }
    assert_contains(&ann.post("/jobs/cancel?all=true", json!({"lane": "l"})).await.errors(400), "query");
    assert_eq!(cancel_all(ann, "all=true").await, 1);

    assert_eq!(ann.result(&cancelled).await["state"], "cancelled");
    assert_eq!(ids(&list_all(admin, "").await), [&spared]);
    let again = ann.offer(&target.url, &policies, "corrected").await.id();
    pause(admin, "ann/lanes/l", false).await;
    assert_eq!((ann.result(&again).await["state"].as_str(), target.count()), (Some("completed"), 1));
}

#[tokio::test]
async fn a_result_is_deleted_by_its_owner_once_its_job_has_ended() {
    let (neighbours, target) = (Neighbours::start(Redis::start().await, "", &[]).await, Target::ok().await);
    let Neighbours { ann, bob, .. } = &neighbours;
    let waiting = ann.relay(&target.url, &[BODY, DELAYED]).await;
    assert_contains(&ann.delete(&format!("/response/{waiting}")).await.errors(409), "has not ended");
    let path = format!("/response/{}", text(&ann.outcome_of(&target.url, &[BODY]).await["id"]));
    bob.delete(&path).await.errors(404);
    ann.delete(&path).await.ok();
    ann.get(&path).await.errors(404);
    ann.delete(&path).await.errors(404);
}

#[tokio::test]
async fn topics_are_deleted_by_a_filter() {
    let Neighbours { admin, ann, .. } = &Neighbours::start(Redis::start().await, "", &[]).await;
    for first in [0, 1000] {
        ann.post(
            "/pub",
            (first..first + 600).map(|number| json!({"topic": format!("ann/{number}/state"), "event": {}})).collect(),
        )
        .await
        .ok();
    }
    for topic in ["ann/1/name", "anna/1/state"] {
        ann.publish(topic, 1).await;
    }
    ann.channel("ann/1/state", "covered", json!({})).await;
    ann.channel("ann/#", "wider", json!({})).await;

    assert_contains(&ann.delete("/topics/ann/%2B/state").await.errors(400), "?all=true");
    ann.delete("/topics/%2B/%2B/state?all=true").await.errors(403);
    assert_eq!(
        ann.delete("/topics/ann/%2B/state?all=true").await.ok(),
        json!({"ok": true, "topics": 1200, "channels": 1})
    );
    assert_eq!(
        column(admin.get("/topics").await.ok()["topics"].as_array().unwrap(), "topic"),
        "ann/1/name anna/1/state"
    );
    assert_eq!(column(admin.get("/channels").await.ok()["channels"].as_array().unwrap(), "channel"), "wider");
}

#[tokio::test]
async fn usage_is_shown_by_kind_user_and_lane_largest_first() {
    let (neighbours, url) = (Neighbours::start(Redis::start().await, "", &[]).await, closed_url());
    let Neighbours { admin, ann, bob, .. } = &neighbours;
    ann.offer(&url, &[DELAYED, ("x-relayer-lane", "big")], vec![b'a'; 50_000]).await.ok();
    ann.publish("t", "d".repeat(5000)).await;
    bob.offer(&url, &[DELAYED, ("x-relayer-lane", "small")], vec![b'b'; 1000]).await.ok();

    let names = |usage: &Value, list: &str, field| column(usage[list].as_array().unwrap(), field);
    let all = admin.get("/usage").await.ok();
    assert_eq!(
        [names(&all, "kinds", "kind"), names(&all, "users", "name"), names(&all, "lanes", "name")],
        ["jobs last_values", "ann bob", "ann/lanes/big bob/lanes/small"]
    );
    assert!((50_000..51_000).contains(&all["lanes"][0]["bytes"].as_u64().unwrap()) && all["redis"]["limit"].is_u64());
    let own = bob.get("/usage").await.ok();
    assert_eq!(
        (names(&own, "users", "name"), names(&own, "lanes", "name"), own.get("redis")),
        ("bob".to_owned(), "bob/lanes/small".to_owned(), None)
    );
    bob.get("/usage?owner=ann").await.errors(403);
    assert_eq!(admin.get("/usage?limit=1").await.ok()["more"], true);

    assert_contains(&admin.command(&["usage"]).await.1, "ann/lanes/big");
    assert_contains(&ann.command(&["jobs", "--lane", "big"]).await.1, "pending");
    assert_eq!(ann.command(&["jobs", "cancel", "--lane", "big"]).await, (true, "1 cancelled.\n".to_owned()));
    for words in [&["jobs", "cancel"][..], &["jobs", "cancel", "--lane", " "], &["jobs", "cancel", "--lane", "big"]] {
        assert!(!ann.command(words).await.0, "{words:?}");
    }
}
