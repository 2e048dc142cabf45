//! `POST /erase`.

use futures_util::TryStreamExt;
use mongodb::bson::{RawDocumentBuf, doc};

use crate::harness::*;

const MARKER: &str = "ann-marker-4711";
const OTHER: &str = "bob-marker-0815";

/// The keys that have `marker` in their name or anywhere in their value.
fn keys_with(redis: &Redis, marker: &str) -> Vec<String> {
    let script = r"
        local reads = { string = { 'GET' }, list = { 'LRANGE', 0, -1 }, set = { 'SMEMBERS' }, zset = { 'ZRANGE', 0, -1 }, hash = { 'HGETALL' } }
        local read = reads[redis.call('TYPE', KEYS[1]).ok]
        local found = read and redis.call(read[1], KEYS[1], unpack(read, 2)) or ''
        return string.find(KEYS[1] .. (type(found) == 'table' and table.concat(found, ' ') or found), ARGV[1], 1, true) or 0";
    let has_marker = |key: &String| {
        redis
            .primaries()
            .any(|server| server.try_call::<i64>(&["EVAL", script, "1", key, marker]).is_ok_and(|place| place > 0))
    };
    redis.keys().into_iter().filter(has_marker).collect()
}

async fn documents_with(mongo: &Mongo, marker: &str) -> usize {
    let (database, mut count) = (mongo.database("relayer").await, 0);
    for name in database.list_collection_names().await.unwrap() {
        let documents: Vec<RawDocumentBuf> =
            database.collection(&name).find(doc! {}).await.unwrap().try_collect().await.unwrap();
        count +=
            documents.iter().filter(|document| String::from_utf8_lossy(document.as_bytes()).contains(marker)).count();
    }
    count
}

/// Leaves a marker in every kind of thing that a user can store.
async fn store_everything(user: &Api, name: &str, marker: &'static str) -> [Target; 2] {
    let topic = format!("shop/{name}/orders");
    let (echo, refusing) =
        (Target::always(Act::body(marker)).await, Target::always(Act::Answer(503, Vec::new(), marker.into())).await);
    let send = async |url: &str, policies: Headers<'_>| {
        user.offer(&format!("{url}/{marker}"), &[policies, &[("x-relayer-topic", &topic)]].concat(), marker).await.id()
    };
    user.result(&send(&echo.url, &[BODY, ("x-relayer-name", marker), ("x-relayer-httpcallback", &echo.url)]).await)
        .await;
    user.result(&send(&refusing.url, &[BODY]).await).await;
    send(&refusing.url, &[("x-relayer-retry", "1h")]).await;
    send(&echo.url, &[("x-relayer-delay", "1h"), STATUS]).await;
    send(&echo.url, &[("x-relayer-cron", "0 0 1 1 *")]).await;

    let poll = user.channel(&format!("shop/{name}/#"), "poll", json!({})).await;
    let webhook = user
        .channel(&topic, "hook", json!({"type": "webhook", "webhook": refusing.url, "capacity": 2, "retry": ["1h"]}))
        .await;
    for _ in 0..4 {
        user.publish(&topic, marker).await;
    }
    assert_eq!(user.events(&format!("{poll}?max=1")).await.len(), 1);
    refusing.gets(4).await;
    assert_eq!(user.get(&format!("{webhook}/status")).await.ok()["dead_letters"], 2);
    [echo, refusing]
}

async fn erases_one_customer_and_no_other(scope: Value) {
    let mongo = Mongo::start().await;
    let handlers = File::with("[[handlers]]\ntype = \"topic\"\n");
    let flags = ["--token", "root", "--config", handlers.path()];
    let system = mongo.system(&flags, &["--allow-target", "127.0.0.0/8", "--config", handlers.path()]).await;
    let admin = system.api.with_token("root");
    let settings = json!({"relay": true, "read": "shop/{name}/#", "write": "shop/{name}/#", "create": "shop/{name}/#"});
    let (ann, bob) = (admin.sign_up("ann", settings.clone()).await, admin.sign_up("bob", settings).await);
    let shared = admin.channel("shop/#", "all", json!({})).await;
    let _targets = (store_everything(&bob, "bob", OTHER).await, store_everything(&ann, "ann", MARKER).await);
    if scope["owner"].is_string() {
        admin.delete(&shared).await.ok();
        let url = format!("http://{MARKER}.example/");
        ann.channel("shop/ann/x", MARKER, json!({"webhook": url})).await;
        ann.put("/inbound/ann", json!({"verify": {"scheme": "github", "secret": MARKER}, "target": url})).await;
        ann.post("/v2/topics/group/endpoints", json!({"endpoints": [{"url": url}]})).await;
        ann.post(&format!("/lanes/{MARKER}/pause"), json!({})).await.ok();
    }
    admin.handler_with_backlog("mongodb", 0).await;
    admin.handler_with_backlog("topic", 0).await;
    let seen_by_bob = async || {
        (
            keys_with(&system.redis, OTHER).len(),
            documents_with(&mongo, OTHER).await,
            bob.get("/usage").await.ok()["users"].clone(),
        )
    };
    let (before, usage) = (seen_by_bob().await, admin.get("/usage").await.ok());
    assert!(keys_with(&system.redis, MARKER).len() > 10 && documents_with(&mongo, MARKER).await > 10, "{usage}");

    assert_eq!(ann.post("/erase", scope.clone()).await.status, 403);
    let removed = admin.post("/erase", scope.clone()).await.ok()["removed"].clone();
    assert_eq!((keys_with(&system.redis, MARKER), documents_with(&mongo, MARKER).await), (Vec::new(), 0));
    let counts = ["jobs", "schedules", "dead_letters", "results"].map(|kind| removed[kind].as_u64().unwrap());
    assert_eq!(counts, [4, 1, 3, 3], "{removed}");
    assert_eq!(seen_by_bob().await, before);

    admin.handler_with_backlog("mongodb", 0).await;
    let again = admin.post("/erase", scope.clone()).await.ok();
    assert!(again["removed"].as_object().unwrap().values().all(|count| count == 0), "{again}");
    if scope["topic"].is_string() {
        assert_eq!(admin.get(&format!("{shared}/status")).await.ok()["depth"], 4);
        assert_eq!(column(&admin.gather(&shared, 4).await, "data"), [OTHER; 4].join(" "));
    }
    until("ann holds nothing", async || ann.get("/usage").await.ok()["users"][0]["bytes"].as_u64().unwrap_or(0) == 0)
        .await;
}

#[tokio::test]
async fn an_owners_erasure_leaves_no_trace_and_others_data_whole() {
    erases_one_customer_and_no_other(json!({"owner": "ann"})).await;
}

#[tokio::test]
async fn a_topics_erasure_leaves_no_trace_and_others_data_whole() {
    erases_one_customer_and_no_other(json!({"topic": "shop/ann/#"})).await;
}

#[tokio::test]
async fn events_on_their_way_to_mongodb_never_arrive() {
    let (mongo, target) = (Mongo::start().await, Target::always(Act::Answer(400, Vec::new(), MARKER.into())).await);
    let mut system = mongo.system(&[], &[]).await;
    system.consumer.terminate().await;
    let without_history = system.redis.consumer(&[]).await;
    for _ in 0..600 {
        system.api.offer(&target.url, &[("x-relayer-topic", "a.b/ann")], MARKER).await.id();
    }
    let other = system.api.relay(&target.url.replace("http", "https"), &[("x-relayer-topic", "a-b/ann")]).await;
    system.redis.drained().await;
    drop(without_history);

    let (is_ok, output) = system.api.command(&["erase", "--topic", "a.b/+"]).await;
    assert!(is_ok && output.contains("jobs in event log  600"), "{output}");
    assert_eq!(keys_with(&system.redis, MARKER), [""; 0]);
    system.consumer.restart();
    system.api.handler_with_backlog("mongodb", 0).await;
    system.api.post("/erase", json!({"topic": "a.b/+"})).await.ok();
    system.api.history(&other, 3).await;
    assert_eq!(
        (
            documents_with(&mongo, MARKER).await,
            system.api.get("/history").await.ok()["events"].as_array().unwrap().len()
        ),
        (0, 3)
    );
}

#[tokio::test]
async fn an_erasure_waits_for_a_delivery_in_flight_and_takes_its_result() {
    let (system, target) = (
        System::start().await,
        Target::always(Act::After(std::time::Duration::from_secs(2), Box::new(Act::body(MARKER)))).await,
    );
    system.api.offer(&target.url, &[BODY, ("x-relayer-httpcallback", &closed_url())], MARKER).await.id();
    target.first().await;
    assert_eq!(system.api.post("/erase", json!({"Owner": " admin "})).await.ok()["removed"]["results"], 1);
    assert_eq!(keys_with(&system.redis, MARKER), [""; 0]);
    for scope in
        [json!({}), json!({"topic": " "}), json!({"topic": "#", "owner": ""}), json!({"topic": "a", "owner": "b"})]
    {
        assert_contains(&system.api.post("/erase", scope).await.errors(400), "either a topic or an owner");
    }
}

#[tokio::test]
async fn what_has_moved_to_mongodb_is_erased_and_the_rest_of_a_channel_stays_in_order() {
    let mongo = Mongo::start().await;
    let system = mongo.system_on(Redis::single(&["--maxmemory", "32mb"]).await, &[], &[]).await;
    let (api, padding) = (&system.api, "x".repeat(20_000));
    let channel = api.channel("shop/#", "all", json!({})).await;
    let url = closed_url();
    for number in 0..900 {
        // The first pages have only ann's events, and the others have a mix.
        let (topic, marker) = if number < 100 || number % 2 == 0 { ("shop/ann", MARKER) } else { ("shop/bob", OTHER) };
        until("it is accepted", async || api.try_publish(topic, json!([number, marker, padding])).await.status == 200)
            .await;
        let policies = [("x-relayer-topic", topic), ("x-relayer-delay", "1h")];
        until("it is accepted", async || api.offer(&url, &policies, format!("{marker}{padding}")).await.status == 200)
            .await;
    }
    let overflow = mongo.database("relayer").await.collection::<RawDocumentBuf>("overflow");
    assert!(overflow.count_documents(doc! {}).await.unwrap() > 0 && keys_with(&system.redis, ":pages:").len() == 1);

    let removed = api.post("/erase", json!({"topic": "shop/ann"})).await.ok()["removed"].clone();
    assert_eq!((&removed["buffered_events"], &removed["jobs"]), (&json!(500), &json!(500)));
    assert_eq!((keys_with(&system.redis, MARKER), documents_with(&mongo, MARKER).await), (Vec::new(), 0));
    assert_eq!(api.get(&format!("{channel}/status")).await.ok()["depth"], 400);
    let left: Vec<_> = api.gather(&channel, 400).await.iter().map(|event| event["data"][0].as_u64().unwrap()).collect();
    assert_eq!(left, (101..900).step_by(2).collect::<Vec<_>>());
}

#[tokio::test]
async fn more_than_a_page_of_each_kind_is_erased() {
    let (system, target) = (System::start().await, Target::always(Act::body(MARKER)).await);
    let (api, channel) = (&system.api, system.api.channel("shop/#", "all", json!({})).await);
    for half in [0..550, 550..1100] {
        let event = |number| json!({"topic": format!("shop/ann/{number}"), "event": {"data": MARKER}});
        api.post("/pub", half.map(event).collect()).await.ok();
    }
    api.publish("shop/bob", OTHER).await;
    api.relay_many(1100, &target.url, &[BODY, ("x-relayer-topic", "shop/ann")]).await;
    until("all are delivered", async || api.get("/status").await.ok()["delivered"] == 1100).await;

    let removed = api.post("/erase", json!({"topic": "shop/ann/#"})).await.ok()["removed"].clone();
    assert!(["results", "last_values", "buffered_events"].iter().all(|kind| removed[kind] == 1100), "{removed}");
    assert_eq!(keys_with(&system.redis, MARKER), [""; 0]);
    assert_eq!(column(&api.events(&channel).await, "data"), OTHER);
}

#[tokio::test]
async fn alerts_that_could_not_be_sent_yet_are_erased_with_their_owner() {
    let system = System::with(&[], &["--alert-url", &closed_url(), "--alert-after", "1s"]).await;
    system.api.offer(&closed_url(), &[("x-relayer-lane", MARKER), ("x-relayer-retry", "1h")], "").await.ok();
    let outbox = system.redis.key("alerts_to_post");
    until("the alert waits", async || keys_with(&system.redis, MARKER).contains(&outbox)).await;
    system.api.post("/erase", json!({"owner": "admin"})).await.ok();
    assert_eq!(keys_with(&system.redis, MARKER), [""; 0]);
}
