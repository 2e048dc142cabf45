//! Redis gives up its copy only when MongoDB has the data on disk.

use std::time::Duration;

use mongodb::bson::{Bson, Document, doc};
use tokio::time::sleep;

use crate::{
    harness::*,
    sharing::{
        held, numbered_body,
        overflow::{BODY_BYTES, LANE, assert_each_arrived_whole, relay_numbered},
        pause, small_redis,
    },
};

const WITH_FAIL_POINTS: [&str; 2] = ["--setParameter", "enableTestCommands=1"];

async fn command(mongo: &Mongo, command: Document) -> Document {
    mongo.database("admin").await.run_command(command).await.unwrap()
}

/// The operation's id.
async fn running_insert(mongo: &Mongo, collection: &str) -> Option<Bson> {
    let running = command(mongo, doc! {"currentOp": 1, "command.insert": collection}).await;
    running.get_array("inprog").unwrap().first()?.as_document()?.get("opid").cloned()
}

/// Stops MongoDB's journal, causes writes until one to this collection waits for it, and then crashes MongoDB.
async fn crash_while_an_insert_waits(mongo: &mut Mongo, collection: &str, mut cause_write: impl AsyncFnMut()) {
    command(mongo, doc! {"configureFailPoint": "pauseJournalFlusherBeforeFlush", "mode": "alwaysOn"}).await;
    until("an insert waits for the journal", async || {
        cause_write().await;
        let before = running_insert(mongo, collection).await;
        sleep(Duration::from_secs(before.is_some().into())).await;
        before.is_some() && running_insert(mongo, collection).await == before
    })
    .await;
    mongo.process().kill();
    mongo.process().restart();
}

#[tokio::test]
async fn a_move_waits_for_the_journal_of_a_standalone_server() {
    let (mut mongo, target) = (Mongo::own_with(&WITH_FAIL_POINTS).await, Target::ok().await);
    let system = mongo.system_on(small_redis().await, &[], &[]).await;
    let api = &system.api;
    pause(api, "admin/lanes/backlog", true).await;
    let mut count = relay_numbered(api, 400, &target.url, &[LANE]).await.len();
    until("jobs have moved", async || held(api, "jobs").await.1 > 0).await;

    let relay = async || {
        for _ in 0..10 {
            count += usize::from(api.offer(&target.url, &[LANE], numbered_body(count, BODY_BYTES)).await.status == 200);
        }
    };
    crash_while_an_insert_waits(&mut mongo, "overflow", relay).await;
    pause(api, "admin/lanes/backlog", false).await;
    system.redis.drained().await;
    assert_each_arrived_whole(&target, count);
}

#[tokio::test]
async fn the_history_waits_for_it_too() {
    let (mut mongo, target) = (Mongo::own_with(&WITH_FAIL_POINTS).await, Target::ok().await);
    let system = mongo.system(&[], &[]).await;
    let mut ids = vec![system.api.relay(&target.url, &[]).await];
    until("the history is being written", async || !mongo.find("states", doc! {}).await.is_empty()).await;

    let relay = async || ids.push(system.api.relay(&target.url, &[]).await);
    crash_while_an_insert_waits(&mut mongo, "states", relay).await;
    mongo.process().prints("Waiting for connections").await;
    until("the history is whole", async || mongo.find("states", doc! {}).await.len() == 3 * ids.len()).await;
}

#[tokio::test]
async fn moves_and_the_history_wait_for_a_majority_of_a_replica_set() {
    let mut mongo = Mongo::own_with(&["--replSet", "one"]).await;
    mongo.url += "/?directConnection=true";
    let member = doc! {"_id": 0, "host": format!("127.0.0.1:{}", mongo.port)};
    command(&mongo, doc! {"replSetInitiate": {"_id": "one", "members": [member]}}).await;
    let is_primary = async || command(&mongo, doc! {"hello": 1}).await.get_bool("isWritablePrimary").unwrap();
    until("it is the primary", is_primary).await;
    let database = mongo.database("relayer").await;
    database.run_command(doc! {"profile": 2}).await.unwrap();

    let system = mongo.system_on(small_redis().await, &[], &[]).await;
    pause(&system.api, "admin/lanes/backlog", true).await;
    relay_numbered(&system.api, 400, &closed_url(), &[LANE]).await;
    let profile = database.collection::<Document>("system.profile");
    for collection in ["overflow", "states"] {
        let find = async || profile.find_one(doc! {"command.insert": collection}).await.unwrap();
        let insert = eventually("MongoDB is written to", find).await;
        let concern = insert.get_document("command").unwrap().get_document("writeConcern").unwrap();
        assert_eq!(*concern, doc! {"w": "majority", "j": true}, "{collection}");
    }
}
