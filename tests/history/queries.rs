use mongodb::bson::{Document, doc};

use crate::harness::*;

async fn search(api: &Api, query: &str) -> Vec<Value> {
    api.get(&format!("/history?{query}")).await.ok()["events"].as_array().unwrap().clone()
}

#[tokio::test]
async fn listings_filter_and_page() {
    let (mongo, target) = (Mongo::start().await, Target::ok().await);
    let System { api, .. } = &mongo.system(&[], &[]).await;
    let mut ids = Vec::new();
    for (url, topic) in [(&closed_url(), "billing"), (&target.url, "billing"), (&closed_url(), "a b&c")] {
        ids.push(api.relay(url, &[("x-relayer-topic", topic)]).await);
        api.history(ids.last().unwrap(), 3).await;
    }
    assert_eq!(column(&search(api, "topic=billing&state=+Error").await, "id"), ids[0]);
    assert_eq!(
        column(&search(api, "state=error,completed&topic=").await, "id"),
        format!("{} {} {}", ids[2], ids[1], ids[0])
    );
    assert_eq!(column(&search(api, "topic=a+b%26c").await, "state"), "error processing pending");

    let all = search(api, "").await;
    let (newest, oldest) = (text(&all[0]["date"]), text(&all[8]["date"]));
    for (query, count) in [
        ("since=2h".to_owned(), 9),
        ("until=2h".to_owned(), 0),
        (format!("since={}&until={}", &oldest[..10], &newest[..10]), 9),
        (format!("since={}&until={newest}", oldest.replace('Z', "+00:00")), 9),
        (format!("since={}", text(&all[2]["date"])), 3),
    ] {
        assert_eq!(search(api, &query).await.len(), count, "{query}");
    }

    for (path, expected) in
        [("/history".to_owned(), all), (format!("/history/{}", ids[0]), api.history(&ids[0], 3).await)]
    {
        assert_eq!(api.items(&format!("{path}?limit=2"), "events").await, expected);
    }

    assert!(search(api, "topic=%7B%22$ne%22:1%7D").await.is_empty());
    for (query, cause) in [
        ("topic[$ne]=x", "unknown parameter"),
        ("state=failed", "one of pending,"),
        ("since=01/02/2026", "expected a time"),
        ("since=1h&until=2h", "later than"),
        ("limit=0", "1 to 1000"),
        ("cursor=x", "invalid cursor"),
    ] {
        assert_contains(&api.get(&format!("/history?{query}")).await.errors(400), cause);
    }
    api.get("/history/f2de35b0-2742-11e2-8b17-ab24de2ec49c").await.errors(404);
}

#[tokio::test]
async fn users_see_their_own_and_every_query_reads_little_more_than_its_page() {
    let (mongo, target) = (Mongo::own().await, Target::ok().await);
    let config = File::with("token = 'admin'\n[[users]]\nname = 'ann'\ntoken = 'ann'\nrelay = true");
    let system = mongo.system(&["--config", config.path()], &["--allow-target", "127.0.0.1"]).await;
    let (ann, admin) = (system.api.with_token("ann"), system.api.with_token("admin"));
    let anns = ann.relay(&closed_url(), &[("x-relayer-topic", "rare")]).await;
    ann.relay_many(100, &target.url, &[]).await;
    let admins = admin.relay_many(200, &target.url, &[]).await;
    system.redis.drained().await;
    admin.handler_with_backlog("mongodb", 0).await;

    assert_eq!(ann.history(&anns, 3).await, admin.history(&anns, 3).await);
    ann.get(&format!("/history/{}", admins[0])).await.errors(404);
    assert_eq!((search(&ann, "limit=1000").await.len(), search(&admin, "limit=1000").await.len()), (303, 903));
    system.api.get("/history").await.errors(401);
    ann.get("/handlers").await.errors(403);
    ann.send("DELETE", "/handlers/mongodb", &[], "").await.errors(403);

    let database = mongo.database("relayer").await;
    // Since MongoDB 8, the profiler drops an entry that waits 1 ms for its lock. Older servers refuse this parameter.
    let patience = doc! {"setParameter": 1, "internalQueryGlobalProfilingLockDeadlineMs": 10_000};
    let _ = database.client().database("admin").run_command(patience).await;
    database.run_command(doc! {"profile": 2}).await.unwrap();
    let filters =
        ["", "topic=rare", "topic=undefined", "state=error", "state=pending&topic=undefined", "until=1h", "since=1h"];
    for api in [&ann, &admin] {
        for filter in filters {
            search(api, &format!("limit=5&{filter}")).await;
        }
        api.history(&anns, 3).await;
    }
    let mut profile =
        database.collection::<Document>("system.profile").find(doc! {"command.find": "states"}).await.unwrap();
    let mut queries = 0;
    while profile.advance().await.unwrap() {
        let entry = profile.deserialize_current().unwrap();
        assert!(
            entry.get_i32("keysExamined").unwrap() <= 20 && entry.get_i32("docsExamined").unwrap() <= 20,
            "{entry}"
        );
        queries += 1;
    }
    // The admin's two searches for the topic `undefined` also scan each state that they ask for: all eight, and one.
    assert_eq!(queries, 2 * (filters.len() + 1) + 8 + 1);
}

#[tokio::test]
async fn owners_and_topics_on_either_side_of_the_default_are_listed_and_erased() {
    let (mongo, url) = (Mongo::start().await, closed_url());
    let user = |name| format!("[[users]]\nname = '{name}'\ntoken = '{name}'\nrelay = true\n");
    let config = File::with(format!("token = 'admin'\n{}{}", user("abe"), user("zoe")));
    let system = mongo.system(&["--config", config.path()], &["--allow-target", "127.0.0.1"]).await;
    let (admin, mut jobs) = (system.api.with_token("admin"), Vec::new());
    for owner in ["abe", "admin", "zoe"] {
        for topic in ["billing", "undefined", "visits"] {
            let policies = [("x-relayer-topic", if topic == "undefined" { "" } else { topic })];
            let id = system.api.with_token(owner).relay(&url, &policies).await;
            admin.history(&id, 3).await;
            jobs.push((owner, topic, id));
        }
    }
    for owner in ["", "abe", "admin", "zoe"] {
        for topic in ["", "billing", "undefined", "visits"] {
            let matching = jobs.iter().rev().filter(|job| ["", job.0].contains(&owner) && ["", job.1].contains(&topic));
            let expected = Vec::from_iter(matching.flat_map(|job| [job.2.as_str(); 3])).join(" ");
            assert_eq!(
                column(&search(&admin, &format!("owner={owner}&topic={topic}")).await, "id"),
                expected,
                "{owner} {topic}"
            );
        }
    }

    admin.post("/erase", json!({"topic": "visits"})).await.ok();
    assert_eq!(search(&admin, "").await.len(), 18);
    admin.post("/erase", json!({"topic": "+"})).await.ok();
    assert_eq!(search(&admin, "").await.len(), 0);
}

#[tokio::test]
async fn the_indexes_of_the_first_release_are_replaced() {
    let mongo = Mongo::start().await;
    let states = mongo.database("relayer").await.collection::<Document>("states");
    for fields in [&[][..], &["owner"], &["topic"], &["owner", "topic"]] {
        let keys =
            fields.iter().chain(&["state", "_id"]).map(|field| ((*field).to_owned(), 1.into())).collect::<Document>();
        states.create_index(mongodb::IndexModel::builder().keys(keys).build()).await.unwrap();
    }
    let old = states.list_index_names().await.unwrap();
    let System { api, .. } = &mongo.system(&[], &[]).await;
    api.history(&api.relay(&closed_url(), &[]).await, 3).await;
    let new = states.list_index_names().await.unwrap();
    assert_eq!(Vec::from_iter(old.iter().filter(|name| new.contains(name))), ["_id_"]);
}

#[tokio::test]
async fn the_command_prints_a_timeline_a_table_or_json() {
    let mongo = Mongo::start().await;
    let System { api, .. } = &mongo.system(&[], &[]).await;
    let id = api.relay(&closed_url(), &[("x-relayer-retry", "0"), ("x-relayer-topic", "a\u{9b}2Jb")]).await;
    let events = api.history(&id, 5).await;

    let (is_ok, timeline) = api.command(&["history", &id]).await;
    assert!(is_ok && timeline.lines().count() == 8, "{timeline}");
    assert_contains(&timeline, "retrying    1        ECONNREFUSED(connect); next attempt at 20");
    let (_, table) = api.command(&["history", "--state", "ERROR", "--since", "1h"]).await;
    assert_contains(&table, &format!(r"{id}  a\u{{9b}}2Jb  error  ECONNREFUSED(connect)"));
    let (_, json) = api.command(&["history", &id, "--json"]).await;
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["events"], json!(events));
    assert!(![timeline, table, json].concat().contains('\u{9b}'));

    assert_eq!(api.command(&["history", "--topic", "other"]).await, (true, "No events match.\n".to_owned()));
    let (is_ok, refusal) = api.command(&["history", "--since", "last night"]).await;
    assert!(!is_ok && refusal.contains("expected a time"));
    let (is_ok, refusal) = api.command(&["history", "--url", &closed_url()]).await;
    assert!(!is_ok && refusal.contains("cannot reach the listener"));
}
