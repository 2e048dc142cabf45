//! MongoDB or the moving consumer fails while the overflow is in use.

use super::{
    DELAYED, Neighbours, cancel_all, held,
    overflow::{
        BODY_BYTES, LANE, MANY, assert_each_arrived_whole, documents, make_unreferenced_due, relay_numbered, start,
        wait_until_nothing_is_left,
    },
    pause, small_redis, until_refused,
};
use crate::harness::*;

async fn clear_unreferenced(redis: &Redis) {
    make_unreferenced_due(redis);
    let unreferenced = redis.key("unreferenced");
    until("the unreferenced documents are deleted", async || !redis.call::<bool>(&["EXISTS", &unreferenced])).await;
}

#[tokio::test]
async fn while_mongodb_is_away_moved_jobs_wait_and_other_lanes_go_on() {
    let (mut mongo, target) = (Mongo::own().await, Target::ok().await);
    let neighbours = start(&mongo).await;
    let Neighbours { admin, ann, system, .. } = &neighbours;
    pause(admin, "ann/lanes/backlog", true).await;
    relay_numbered(ann, 100, &target.url, &[DELAYED, ("x-relayer-lane", "unwanted")]).await;
    let ids = relay_numbered(ann, MANY, &target.url, &[LANE, STATUS]).await;
    assert!(ann.get("/usage").await.ok()["lanes"][1]["overflow_bytes"].as_u64() > Some(0));

    mongo.process().kill();
    pause(admin, "ann/lanes/backlog", false).await;
    system.consumer.prints("backlogs that have moved wait").await;
    neighbours.assert_bob_is_served().await;
    assert_contains(&ann.get(&format!("/jobs/{}", ids[500])).await.errors(503), "MongoDB");
    system.listener.prints("cannot use the overflow in MongoDB").await;
    // Listing and cancelling by lane need no MongoDB.
    assert_eq!(ann.get("/jobs?lane=unwanted&limit=1").await.ok()["jobs"][0]["lane"], "ann/lanes/unwanted");
    assert_eq!(cancel_all(ann, "lane=unwanted").await, 100);

    mongo.process().restart();
    system.redis.drained().await;
    assert_each_arrived_whole(&target, MANY);
    for id in [&ids[0], &ids[MANY - 1]] {
        assert_eq!(ann.result(id).await["attempts"], 1);
    }
    // Killing MongoDB may have interrupted a move.
    make_unreferenced_due(&system.redis);
    wait_until_nothing_is_left(&mongo, admin).await;
}

#[tokio::test]
async fn redis_keeps_the_bytes_until_mongodb_has_confirmed_them_and_a_crash_leaves_no_orphan() {
    let (mongo, redis, target) = (Mongo::own().await, small_redis().await, Target::ok().await);
    let link = Proxy::losing_replies_after(mongo.port, b"insert\0\x09\0\0\0overflow").await;
    let (_listener, api) = redis.listener(&[]).await;
    pause(&api, "admin/lanes/backlog", true).await;
    relay_numbered(&api, 350, &target.url, &[LANE]).await;
    let mut consumer = redis.consumer(&["--mongo-url", &format!("mongodb://{PROXIED}:{}", mongo.port)]).await;
    until("MongoDB has documents", async || documents(&mongo).await > 0).await;
    consumer.kill();
    drop(link);
    assert_eq!(held(&api, "jobs").await.1, 0);

    make_unreferenced_due(&redis);
    let _consumer = redis.consumer(&["--mongo-url", &mongo.url]).await;
    pause(&api, "admin/lanes/backlog", false).await;
    redis.drained().await;
    assert_each_arrived_whole(&target, 350);
    wait_until_nothing_is_left(&mongo, &api).await;
}

#[tokio::test]
async fn a_move_that_begins_again_with_other_jobs_loses_none_of_them() {
    let (mongo, mut redis, target) = (Mongo::start().await, small_redis().await, Target::ok().await);
    let (_listener, api) = redis.listener(&[]).await;
    pause(&api, "admin/lanes/backlog", true).await;
    let small = api.offer(&closed_url(), &[LANE], vec![b'x'; 1000]).await.id();
    relay_numbered(&api, 400, &target.url, &[LANE]).await;

    // The consumer never learns which jobs it chose first. When it asks again, a job of another size leads the lane.
    let (mut client, lane) = (redis::Client::open(&*redis.url).unwrap(), redis.key("lane:admin/lanes/backlog"));
    let rotate = move || redis::cmd("LMOVE").arg(&[&lane, &lane, "LEFT", "RIGHT"]).exec(&mut client).unwrap();
    let _proxy = Proxy::losing_one_reply(redis.port, b"parts", rotate).await;
    redis.relayer_url = redis.url.replace("127.0.0.1", PROXIED);
    let mut mover = redis.consumer(&["--mongo-url", &mongo.url]).await;
    until("jobs have moved", async || held(&api, "jobs").await.1 > 0).await;
    mover.terminate().await;
    assert!(redis.call::<String>(&["LINDEX", &redis.key("lane:admin/lanes/backlog"), "-1"]).starts_with(&small));

    let _consumer = redis.consumer(&["--mongo-url", &mongo.url]).await;
    clear_unreferenced(&redis).await;
    pause(&api, "admin/lanes/backlog", false).await;
    redis.drained().await;
    assert_each_arrived_whole(&target, 400);
}

#[tokio::test]
async fn a_late_copy_of_an_erasures_call_leaves_the_rest_of_a_page_alone() {
    let mongo = Mongo::start().await;
    let system = mongo.system_on(Redis::single(&["--maxmemory", "32mb"]).await, &[], &[]).await;
    let (api, redis, padding) = (&system.api, &system.redis, "x".repeat(BODY_BYTES));
    let channel = api.channel("shop/#", "all", json!({})).await;
    for topic in ["shop/ann", "shop/bob"].repeat(500) {
        until("it is accepted", async || api.try_publish(topic, json!(padding)).await.status == 200).await;
    }
    redis.call::<()>(&["CONFIG", "SET", "slowlog-log-slower-than", "0", "slowlog-max-len", "100000"]);
    api.post("/erase", json!({"topic": "shop/ann"})).await.ok();

    // The calls that named the new documents arrive once more, as from a connection that had stalled.
    type Logged = (u64, u64, u64, Vec<Vec<u8>>, String, String);
    let names_a_document = |argument: &Vec<u8>| argument.ends_with(b"is_written\xc2");
    let calls = redis.call::<Vec<Logged>>(&["SLOWLOG", "GET", "-1"]).into_iter().map(|logged| logged.3);
    let late: Vec<_> = calls.filter(|call| call[0] == b"EVALSHA" && call.iter().any(names_a_document)).collect();
    assert!(!late.is_empty());
    let mut client = redis::Client::open(&*redis.url).unwrap();
    late.iter().for_each(|call| redis::Cmd::new().arg(call).exec(&mut client).unwrap());

    clear_unreferenced(redis).await;
    assert_eq!(api.gather(&channel, 500).await.len(), 500);
}

#[tokio::test]
async fn a_consumer_without_mongodb_leaves_moved_jobs_alone_and_says_so() {
    let (mongo, target) = (Mongo::start().await, Target::ok().await);
    let (redis, with_mongo) = (small_redis().await, ["--mongo-url", &*mongo.url]);
    let ((_listener, api), mut mover) = tokio::join!(redis.listener(&with_mongo), redis.consumer(&with_mongo));
    pause(&api, "admin/lanes/backlog", true).await;
    relay_numbered(&api, MANY, &target.url, &[LANE]).await;
    mover.terminate().await;

    let other = redis.consumer(&[]).await;
    pause(&api, "admin/lanes/backlog", false).await;
    other.prints("this process has no --mongo-url").await;
    assert_eq!(api.outcome_of(&Target::ok().await.url, &[STATUS]).await["state"], "completed");
    let _mover = redis.consumer(&with_mongo).await;
    redis.drained().await;
    assert_each_arrived_whole(&target, MANY);
}

#[tokio::test]
async fn with_mongodb_away_a_lane_is_refused_at_its_share() {
    let (neighbours, url) = (
        Neighbours::on_small_redis(&["--mongo-url", &format!("mongodb://127.0.0.1:{}", free_port())]).await,
        closed_url(),
    );
    let offer = async |_| neighbours.ann.offer(&url, &[DELAYED, LANE], vec![b'a'; BODY_BYTES]).await;
    assert_contains(&until_refused(offer).await.1, "lane ann/lanes/backlog");
    neighbours.system.consumer.prints("no more can move").await;
    neighbours.assert_bob_is_served().await;
}

#[tokio::test]
async fn a_consumer_with_another_database_fails_no_moved_job_and_orphans_no_document() {
    let (mongo, other_mongo, target) = (Mongo::start().await, Mongo::start().await, Target::ok().await);
    let (redis, with_mongo) = (small_redis().await, ["--mongo-url", &*mongo.url]);
    let ((_listener, api), mut mover) = tokio::join!(redis.listener(&with_mongo), redis.consumer(&with_mongo));
    pause(&api, "admin/lanes/backlog", true).await;
    relay_numbered(&api, 100, &target.url, &[DELAYED, ("x-relayer-lane", "unwanted")]).await;
    relay_numbered(&api, MANY, &target.url, &[LANE]).await;
    mover.terminate().await;
    assert_eq!(cancel_all(&api, "lane=unwanted").await, 100);

    let mut other = redis.consumer(&["--mongo-url", &other_mongo.url]).await;
    pause(&api, "admin/lanes/backlog", false).await;
    other.prints("check --mongo-url").await;
    other.terminate().await;
    let _mover = redis.consumer(&with_mongo).await;
    redis.drained().await;
    assert_each_arrived_whole(&target, MANY);
    until("MongoDB has no document", async || {
        make_unreferenced_due(&redis);
        documents(&mongo).await == 0
    })
    .await;
}

#[tokio::test]
async fn a_consumer_without_mongodb_leaves_the_events_of_moved_jobs_to_the_others() {
    let (mongo, redis) = (Mongo::start().await, small_redis().await);
    let config = File::with("[[handlers]]\nname = 'feed'\ntype = 'topic'\nstates = ['cancelled']\n");
    let (with_mongo, with_handler) = (["--mongo-url", &*mongo.url], ["--config", config.path()]);
    let flags = [with_mongo, with_handler].concat();
    let ((_listener, api), mut mover) = tokio::join!(redis.listener(&flags), redis.consumer(&flags));
    relay_numbered(&api, MANY, &closed_url(), &[DELAYED]).await;
    mover.terminate().await;

    let other = redis.consumer(&with_handler).await;
    cancel_all(&api, "all=true").await;
    other.prints("handler feed failed").await;
    let _mover = redis.consumer(&flags).await;
    api.handler_with_backlog("feed", 0).await;
}
