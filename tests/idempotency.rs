use crate::harness::*;

const KEY: (&str, &str) = ("x-relayer-idempotency-key", "order-1");

#[tokio::test]
async fn repeats_that_race_or_follow_a_crash_answer_the_first_id() {
    let (mut crew, target) = (Crew::start().await, Target::ok().await);
    let racers = [&crew.a, &crew.b].repeat(10).into_iter().map(|api| api.offer(&target.url, &[KEY], "hello"));
    let answers: Vec<_> = futures_util::future::join_all(racers).await.into_iter().map(|reply| reply.ok()).collect();
    assert_eq!(answers.iter().filter(|answer| answer["duplicate"] != true).count(), 1);
    assert!(answers.iter().all(|answer| answer["id"] == answers[0]["id"]));
    crew.redis.drained().await;
    crew.crash().await;

    assert_eq!(
        crew.b.offer(&target.url, &[KEY], "hello").await.ok(),
        json!({"id": answers[0]["id"], "ok": true, "duplicate": true})
    );
    crew.a.offer(&target.url, &[KEY], "another body").await.errors(409);
    crew.a.offer(&closed_url(), &[KEY], "hello").await.errors(409);
    crew.redis.drained().await;
    assert_eq!(target.count(), 1);
}

#[tokio::test]
async fn a_publish_takes_a_key_and_each_user_has_their_own() {
    let config = File::with("token = 'admin'\n[[users]]\nname = 'ann'\ntoken = 'ann'\nwrite = '#'");
    let crew = Crew::with(&["--config", config.path()], &[]).await;
    let (admin, elsewhere, ann) = (crew.a.with_token("admin"), crew.b.with_token("admin"), crew.b.with_token("ann"));
    let channel = admin.channel("t", "c", json!({})).await;
    let publish = async |api: &Api, number: u64| {
        api.send("POST", "/pub", &[KEY], json!({"topic": "t", "event": {"data": number}}).to_string()).await
    };

    let first = publish(&admin, 1).await.id();
    let repeat = publish(&elsewhere, 1).await.ok();
    assert_eq!((text(&repeat["id"]), &repeat["duplicate"]), (&*first, &json!(true)));
    publish(&admin, 2).await.errors(409);
    publish(&ann, 3).await.ok();
    assert_eq!(numbers(&admin.events(&channel).await), [1, 3]);
}
