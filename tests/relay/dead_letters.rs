use crate::harness::*;

#[tokio::test]
async fn a_failed_one_way_job_is_kept_with_its_credentials_masked() {
    let system = System::with(&["--mask", "x-pin"], &[]).await;
    let url = closed_url();
    let secret_url = format!("{}pay?order=7&api_key=hunter2", url.replace("//", "//ann:hunter2@"));
    let headers =
        [("authorization", "hunter2"), ("x-pin", "hunter2"), ("x-relayer-topic", "billing"), ("x-relayer-retry", "0")];
    let id = system.api.relay(&secret_url, &headers).await;

    let letter = &system.api.dead_letters(1).await[0];
    assert_eq!((text(&letter["id"]), text(&letter["topic"]), &letter["attempts"]), (&*id, "billing", &json!(2)));
    assert_eq!((text(&letter["error"]), text(&letter["request"]["body"])), ("ECONNREFUSED(connect)", "hello"));
    assert_eq!(letter["request"]["url"], format!("{}pay?order=7&api_key=***", url.replace("//", "//***@")));
    system.consumer.prints(&id).await;
    for shown in [letter.to_string(), system.consumer.output(), system.listener.output()] {
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}

#[tokio::test]
async fn a_failed_callback_is_a_dead_letter_too() {
    let system = System::own().await;
    let target = Target::always(Act::Answer(200, vec![("set-cookie", "hunter2".into())], "".into())).await;
    let our_redis = format!("http://127.0.0.1:{}", system.redis.port);
    let id = system.api.relay(&target.url, &[("x-relayer-httpcallback", &our_redis)]).await;
    let letter = &system.api.dead_letters(1).await[0];
    assert_eq!(letter["callback_of"], id);
    assert!(!letter.to_string().contains("hunter2"));
}

#[tokio::test]
async fn the_list_pages_newest_first() {
    let system = System::start().await;
    let mut ids = Vec::new();
    for _ in 0..5 {
        ids.insert(0, system.api.outcome_of(&closed_url(), &[STATUS]).await["id"].clone());
    }
    let mut listed = Vec::new();
    for page in system.api.pages("/dead?limit=2").await {
        listed.extend(page["jobs"].as_array().unwrap().iter().map(|job| job["id"].clone()));
        assert_eq!(page["total"], 5);
    }
    assert_eq!(listed, ids);
    assert_contains(&system.api.get("/dead?limt=2").await.errors(400), "limit, cursor");
}

#[tokio::test]
async fn past_the_byte_budget_the_oldest_go_counted_and_logged() {
    let system = System::on(Redis::single(&[]).await, &[], &["--max-dead", "250KB"]).await;
    let mut ids = Vec::new();
    for _ in 0..5 {
        ids.push(system.api.offer(&closed_url(), &[], vec![b'x'; 100_000]).await.id());
        system.redis.drained().await;
    }
    let letters = system.api.dead_letters(2).await;
    assert_eq!([text(&letters[1]["id"]), text(&letters[0]["id"])], ids[3..]);
    assert_eq!(
        (&letters[0]["request"]["body_bytes"], &letters[0]["request"]["truncated"]),
        (&json!(100_000), &json!(true))
    );
    assert_eq!(system.api.get("/dead").await.ok()["dropped"], 3);
    system.consumer.prints("--max-dead").await;
}
