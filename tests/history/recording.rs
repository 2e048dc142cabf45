use base64::{Engine, prelude::BASE64_STANDARD};
use mongodb::bson::{Bson, Document, RawDocumentBuf, doc};

use crate::harness::*;

/// Checks and removes the fields that differ from run to run.
fn fixed_part(mut document: Document) -> Document {
    assert!(matches!(document.remove("_id"), Some(Bson::ObjectId(_))));
    assert!(matches!(document.remove("date"), Some(Bson::DateTime(_))));
    assert!(matches!(document.remove("seq"), Some(Bson::Int64(_))));
    assert_eq!(document.remove("format"), Some(Bson::Int32(2)));
    if document.get_str("state").unwrap() != "pending" {
        assert!(document.remove("idConsumer").unwrap().as_str().unwrap().contains(':'));
    }
    document
}

#[tokio::test]
async fn each_state_has_its_document() {
    let mongo = Mongo::start().await;
    let (system, callback) = (mongo.system(&[], &[]).await, Target::always(Act::status(202)).await);
    let target = Target::scripted(|request| match request.attempt {
        1 => Act::HangUp,
        _ => Act::Answer(201, vec![("date", "today".into())], "made".into()),
    })
    .await;
    let headers = [
        ("x-relayer-host", &*target.url),
        STATUS,
        ("x-relayer-retry", "20"),
        ("x-relayer-topic", "billing"),
        ("x-relayer-httpcallback", &callback.url),
    ];
    let id = system.api.send("PUT", "/a?b=1", &headers, "hello").await.id();
    system.api.history(&id, 7).await;

    let mut sent: Document = headers.iter().map(|(name, value)| (name.to_string(), Bson::from(*value))).collect();
    sent.insert("accept", "*/*");
    let task = doc! {
        "id": &id, "method": "PUT", "httpVersion": "1.1", "url": "/a?b=1", "target": format!("{}/a?b=1", target.url),
        "headers": sent, "body": "hello",
    };
    let expect = |state: &str, rest: Document| {
        let mut document = doc! {"id": &id, "topic": "billing", "state": state, "owner": "admin", "lane": format!("admin/{}", target.url), "task": &task};
        document.extend(rest);
        document
    };
    let (reset, null) = (doc! {"resultOk": false, "error": "ECONNRESET(read)"}, Bson::Null);
    let whole = doc! {"id": &id, "topic": "billing", "statusCode": 201, "headers": {"content-length": "4", "date": "today"}, "body": "made"};

    let mut states = mongo.find("states", doc! {}).await;
    let due = states[2].remove("nextAttempt").unwrap().as_datetime().unwrap().timestamp_millis();
    assert_eq!(due, states[2].get_datetime("date").unwrap().timestamp_millis() + 20);
    let expected = [
        expect("pending", doc! {}),
        expect("processing", doc! {"attempt": 1}),
        expect(
            "retrying",
            doc! {"attempt": 1, "err": &reset, "result": {"id": &id, "topic": "billing", "error": "ECONNRESET(read)"}},
        ),
        expect("processing", doc! {"attempt": 2}),
        expect("completed", doc! {"attempt": 2, "err": &null, "result": whole}),
        expect(
            "persistence_state",
            doc! {"attempt": 2, "err": &null, "result": {"id": &id, "topic": "billing", "statusCode": 201}},
        ),
        expect(
            "callback_state",
            doc! {"attempt": 1, "err": &null, "callback": format!("{}/", callback.url), "result": {"callback_status": 202}},
        ),
    ];
    assert_eq!(states.into_iter().map(fixed_part).collect::<Vec<_>>(), expected);
    let errors: Vec<_> = mongo.find("errors", doc! {}).await.into_iter().map(fixed_part).collect();
    assert_eq!(
        errors,
        [
            doc! {"id": &id, "topic": "billing", "state": "attempt_error", "owner": "admin", "lane": format!("admin/{}", target.url), "attempt": 1, "err": reset}
        ]
    );
}

#[tokio::test]
async fn an_operators_queries_find_failures_of_one_way_jobs() {
    let mongo = Mongo::start().await;
    let (system, target) = (mongo.system(&[], &[]).await, Target::always(Act::status(500)).await);
    let failed = system.api.relay(&closed_url(), &[("x-relayer-topic", "billing")]).await;
    let answered = system.api.relay(&target.url, &[]).await;
    assert_eq!(column(&system.api.history(&failed, 3).await, "state"), "pending processing error");
    assert_eq!(column(&system.api.history(&answered, 3).await, "state"), "pending processing error");

    let ids = |documents: Vec<Document>| {
        documents.iter().map(|found| found.get_str("id").unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(ids(mongo.find("states", doc! {"topic": "billing", "state": "error"}).await), [&*failed]);
    assert_eq!(ids(mongo.find("states", doc! {"result.error": "ECONNREFUSED(connect)"}).await), [&*failed]);
    assert_eq!(ids(mongo.find("states", doc! {"result.statusCode": 500}).await), [&*answered]);
}

#[tokio::test]
async fn no_header_name_body_or_size_blocks_a_batch() {
    let mongo = Mongo::start().await;
    let system = mongo.system_on(Redis::own().await, &[], &[]).await;
    let target = Target::scripted(|request| Act::Answer(200, vec![("$date", "1".into())], request.body.clone())).await;
    let odd =
        [("$oid", "x"), ("$date", "1"), ("$ref", "r"), ("a.b", "é"), ("_id", ""), ("x-relayer-topic", "$where"), BODY];
    let binary: Vec<u8> = (0..=255).collect();
    let large = system.api.offer(&target.url, &odd, "é".repeat(5 << 20)).await.id();
    let small = system.api.offer(&target.url, &odd, binary.clone()).await.id();

    let completed = &system.api.history(&large, 4).await[2];
    for part in [&completed["task"], &completed["result"]] {
        assert_eq!(
            (text(&part["body"]).len(), &part["truncated"], text(&part["headers"]["$date"])),
            (64 << 10, &json!(true), "1")
        );
    }
    assert_eq!((text(&completed["task"]["headers"]["a.b"]), text(&completed["topic"])), ("é", "$where"));
    let completed = &system.api.history(&small, 4).await[2];
    for part in [&completed["task"], &completed["result"]] {
        assert_eq!(
            (BASE64_STANDARD.decode(text(&part["body"])).unwrap(), text(&part["encoding"])),
            (binary.clone(), "base64")
        );
    }
}

#[tokio::test]
async fn no_credential_is_in_any_document() {
    let mongo = Mongo::start().await;
    let system =
        mongo.system(&["--token", "hunter2-token"], &["--mask", "X-Pin,ticket", "--allow-target", "127.0.0.1"]).await;
    let answer = [("set-cookie", "s=hunter2"), ("x-auth-token", "hunter2"), ("location", "/next?access_token=hunter2")];
    let target =
        Target::always(Act::Answer(503, answer.map(|(name, value)| (name, value.into())).into(), "".into())).await;
    let with_secrets = |url: &str| {
        format!("{}/?api_key=hunter2&Signature=hunter2&ticket=hunter2", url.replace("//", "//ann:hunter2@"))
    };
    let (url, callback) = (with_secrets(&target.url), with_secrets(closed_url().trim_end_matches('/')));
    let mut headers = vec![("x-relayer-host", &*url), ("x-relayer-httpcallback", &callback), ("referer", &url), BODY];
    headers.extend([("x-relayer-retry", "0"), ("x-relayer-retry-on", "5xx")]);
    let names = [
        "authorization",
        "proxy-authorization",
        "cookie",
        "x-api-key",
        "apikey",
        "x-csrf-token",
        "x-client-secret",
        "x-pin",
    ];
    headers.extend(names.map(|name| (name, "hunter2")));

    let api = system.api.with_token("hunter2-token");
    let id = api.send("POST", "/a?password=hunter2", &headers, "").await.id();
    until("the callback has failed", async || {
        !mongo.find("errors", doc! {"id": &id, "callback": {"$exists": true}}).await.is_empty()
    })
    .await;
    until("it is in the history", async || {
        !mongo.find("states", doc! {"result.callback_err": "ECONNREFUSED(connect)"}).await.is_empty()
    })
    .await;

    let documents = [mongo.find("states", doc! {}).await, mongo.find("errors", doc! {}).await].concat();
    assert!(documents.len() >= 10);
    for document in documents {
        assert!(!document.to_string().contains("hunter2"), "{document}");
    }
    assert_eq!(target.first().await.header("x-pin"), "hunter2");
}

#[tokio::test]
async fn the_database_collections_and_lifetime_can_be_chosen() {
    let (mongo, redis) = (Mongo::own().await, Redis::start().await);
    let url = format!("{}/audit", mongo.url);
    let flags = ["--mongo-url", &url, "--mongo-states", "steps", "--mongo-errors", "faults"];
    let mut system = System::on(redis, &flags, &[&flags[..], &["--history-ttl", "1h"]].concat()).await;
    system.api.history(&system.api.relay(&closed_url(), &[]).await, 3).await;
    system.api.handler_with_backlog("mongodb", 0).await;
    let database = mongo.database("audit").await;
    let [steps, faults] = ["steps", "faults"].map(|name| database.collection::<RawDocumentBuf>(name));
    let counts =
        async || (steps.count_documents(doc! {}).await.unwrap(), faults.count_documents(doc! {}).await.unwrap());
    assert_eq!(counts().await, (3, 1));

    system.consumer.terminate().await;
    let mut brief = system.redis.consumer(&[&flags[..], &["--history-ttl", "1s"]].concat()).await;
    until("the history has expired", async || counts().await == (0, 0)).await;
    brief.terminate().await;
    let _for_ever = system.redis.consumer(&flags).await;
    until("nothing expires", async || !steps.list_index_names().await.unwrap().contains(&"history_ttl".to_owned()))
        .await;
}

#[tokio::test]
async fn by_default_only_new_history_expires_and_forever_keeps_that_too() {
    let mongo = Mongo::own().await;
    let states = mongo.database("relayer").await.collection::<Document>("states");
    let days_ago =
        |days: i64| mongodb::bson::DateTime::from_millis(relayer_shared::codec::moment::now() - days * 86_400_000);
    let old_id = mongodb::bson::oid::ObjectId::from_parts(1_700_000_000, [0; 5], [0; 3]);
    states.insert_one(doc! {"_id": old_id, "id": "from 0.1.0", "date": days_ago(400)}).await.unwrap();
    let mut system = mongo.system(&[], &[]).await;
    let record = async |api: &Api, days| {
        let id = api.relay(&closed_url(), &[]).await;
        api.history(&id, 3).await;
        states.update_many(doc! {"id": &id}, doc! {"$set": {"date": days_ago(days)}}).await.unwrap();
    };
    let count = async || states.count_documents(doc! {}).await.unwrap();
    record(&system.api, 89).await;
    states.insert_one(doc! {"id": "from a 0.1.0 that still runs", "date": days_ago(91)}).await.unwrap();
    record(&system.api, 91).await;
    until("only the new job of 91 days ago is gone", async || count().await == 5).await;

    for (flags, expected) in [(&["--history-ttl", "Forever"][..], 8), (&[], 8)] {
        system.consumer.terminate().await;
        system.consumer = system.redis.consumer(&[&["--mongo-url", &mongo.url], flags].concat()).await;
        record(&system.api, 91).await;
        // MongoDB looks for expired documents every second here.
        tokio::time::sleep(std::time::Duration::from_millis(2500)).await;
        until("what was written to be kept is there", async || count().await == expected).await;
    }
}

#[tokio::test]
async fn no_job_reaches_our_own_mongodb() {
    let mongo = Mongo::own().await;
    let result =
        mongo.system(&[], &[]).await.api.outcome_of(&format!("http://localhost:{}", mongo.port), &[STATUS]).await;
    assert_contains(text(&result["error"]), "Relayer's own store");
}
