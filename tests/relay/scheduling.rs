use std::time::{Duration, Instant};

use relayer_shared::{codec::moment, model::view};

use crate::harness::*;

#[tokio::test]
async fn a_delayed_job_is_never_early_and_survives_a_crash() {
    let (mut crew, target) = (Crew::own().await, Target::ok().await);
    let (start, time) = (Instant::now(), moment::now() + 2001);
    let mut ids = Vec::new();
    for (name, value) in
        [("delay", "2s".to_owned()), ("not-before", view::date(time)), ("not-before", (time / 1000 + 1).to_string())]
    {
        ids.push(crew.a.relay(&target.url, &[(&format!("x-relayer-{name}"), &value), STATUS]).await);
    }
    let far = crew.b.relay(&target.url, &[("x-relayer-delay", "365d")]).await;
    crew.crash().await;

    for id in &ids {
        assert_eq!(crew.b.result(id).await["attempts"], 1);
    }
    assert!(target.received().iter().all(|request| request.at - start >= Duration::from_secs(2)));
    assert_eq!(target.ids(), ids.into_iter().collect());
    assert_eq!(crew.a.get(&format!("/jobs/{far}")).await.ok()["state"], "pending");
}

#[tokio::test]
async fn a_schedule_makes_one_job_a_tick_and_one_to_catch_up() {
    let (mut crew, target) = (Crew::own().await, Target::ok().await);
    let start = Instant::now();
    let id = crew.a.relay(&target.url, &[("x-relayer-cron", "* * * * * *"), ("authorization", "Bearer abc")]).await;
    assert_eq!(target.gets(2).await[1].body, "hello");
    let listed = crew.b.get("/schedules").await.ok()["schedules"][0].clone();
    assert_eq!((text(&listed["id"]), text(&listed["request"]["headers"]["authorization"])), (&*id, "***"));

    crew.consumers.iter_mut().for_each(Process::kill);
    let downtime = Duration::from_secs(5);
    tokio::time::sleep(downtime).await;
    let before = target.ids().len();
    crew.crash().await;
    until("it has ticked again", async || target.ids().len() >= before + 2).await;
    crew.b.delete(&format!("/schedules/{id}")).await.ok();
    let seconds_up = (start.elapsed() - downtime).as_secs() as usize;
    crew.redis.drained().await;

    // A tick at each end of the two stretches, and the catch-up.
    assert!(target.ids().len() <= seconds_up + 3, "{} jobs in {seconds_up}s", target.ids().len());
    assert_eq!(crew.a.get("/schedules").await.ok()["schedules"], json!([]));
    crew.a.delete(&format!("/schedules/{id}")).await.errors(404);
}

#[tokio::test]
async fn a_paused_schedule_skips_its_ticks_across_a_crash_and_still_runs_on_request() {
    let (mut crew, target, clock) = (Crew::own().await, Target::ok().await, Target::ok().await);
    let every_second = [("x-relayer-cron", "* * * * * *")];
    let id = crew.a.relay(&target.url, &every_second).await;
    crew.a.relay(&clock.url, &every_second).await;
    target.first().await;
    assert!(crew.a.command(&["schedules", "pause", &id]).await.0);
    crew.crash().await;
    let paused = crew.b.get(&format!("/schedules/{id}")).await.ok();
    assert_eq!((&paused["paused"], &paused["next"]), (&json!(true), &Value::Null));
    clock.gets(clock.count() + 3).await;

    let on_request = crew.b.post(&format!("/schedules/{id}/run"), json!({})).await.id();
    let runs = crew.a.get(&format!("/schedules/{id}")).await.ok()["runs"].clone();
    assert_eq!((text(&runs[0]["id"]), &runs[1]["id"]), (&*on_request, &paused["last_job"]));
    until("it is delivered", async || target.ids().contains(&on_request)).await;
    assert!(crew.a.command(&["schedules", "resume", &id]).await.0);
    target.gets(target.count() + 1).await;
}

#[tokio::test]
async fn a_schedule_shows_how_its_last_ten_runs_ended() {
    let system = System::own().await;
    let answered = std::sync::atomic::AtomicUsize::new(0);
    let target = Target::scripted(move |_| match answered.fetch_add(1, std::sync::atomic::Ordering::Relaxed) {
        ..9 => Act::status(200),
        9 => Act::status(404),
        10 => Act::status(500),
        _ => Act::Hold,
    })
    .await;
    let (api, body) = (&system.api, "x".repeat(100_000));
    let id = api.offer(&target.url, &[("x-relayer-cron", "0 0 29 2 *")], &*body).await.id();
    for count in 1..=12 {
        system.redis.drained().await;
        api.post(&format!("/schedules/{id}/run"), json!({})).await.ok();
        assert_eq!(target.gets(count).await[count - 1].body, body);
    }

    let runs = api.get(&format!("/schedules/{id}")).await.ok()["runs"].as_array().unwrap().clone();
    assert_eq!(column(&runs, "outcome"), format!("null failed rejected{}", " delivered".repeat(7)));
    assert_eq!(api.get(&format!("/jobs/{}", text(&runs[0]["id"]))).await.ok()["schedule"], id);
    assert_contains(&api.command(&["schedules", "show", &id]).await.1, "failed      the target answered 500");
    assert!(api.command(&["schedules", "delete", &id]).await.0);
    assert!(!system.redis.keys().iter().any(|key| key.contains("schedule") || key.contains("last_ticks")));
}

#[tokio::test]
async fn a_run_that_is_being_retried_shows_its_error() {
    let System { api, .. } = &System::start().await;
    let id = api.relay(&closed_url(), &[("x-relayer-cron", "* * * * * *"), ("x-relayer-retry", "1h")]).await;
    let shows_it = async || api.command(&["schedules", "show", &id]).await.1.contains("ECONNREFUSED");
    until("the error is shown", shows_it).await;
}

#[tokio::test]
async fn exponential_waits_grow_up_to_their_cap_across_a_crash() {
    let (mut crew, target) = (Crew::own().await, Target::always(Act::HangUp).await);
    let id = crew
        .a
        .relay(&target.url, &[("x-relayer-retry", "Exponential, count=4, base = 200 ms, cap=800ms"), STATUS])
        .await;
    target.gets(2).await;
    crew.crash().await;
    assert_eq!(crew.b.result(&id).await["attempts"], 5);
    let times: Vec<_> = target.received().iter().map(|request| request.at).collect();
    assert!(times[1] - times[0] >= Duration::from_millis(100));
    assert!(times[times.len() - 1] - times[times.len() - 2] >= Duration::from_millis(400));
}

#[tokio::test]
async fn times_that_cannot_be_meant_are_refused() {
    let system = System::start().await;
    let cases: [(Headers, &str); 9] = [
        (&[("x-relayer-delay", "2y")], "invalid delay"),
        (&[("x-relayer-not-before", "2031-01-01T09:00:00")], "with its zone"),
        (&[("x-relayer-not-before", "1900000000000")], "not milliseconds"),
        (&[("x-relayer-delay", "1s"), ("x-relayer-not-before", "1700000000")], "not both"),
        (&[("x-relayer-cron", "0 9 * *")], "cron"),
        (&[("x-relayer-cron", "0 9 * * *"), ("x-relayer-timezone", "Mars/Olympus")], "Mars/Olympus"),
        (&[("x-relayer-timezone", "Europe/Berlin")], "applies only to"),
        (&[("x-relayer-cron", "@daily"), ("webhook-id", "mine")], "Webhook-Id"),
        (&[("x-relayer-retry", "exponential,count=101")], "--max-retries"),
    ];
    for (headers, cause) in cases {
        assert_contains(&system.api.offer(&closed_url(), headers, "").await.errors(400), cause);
    }
}

#[tokio::test]
async fn cron_lines_of_other_schedulers_are_taken() {
    let (System { api, .. }, url) = (&System::start().await, closed_url());
    let line = ("x-relayer-cron", "CRON_TZ=Europe/Berlin 0 0/6 * * *");
    for headers in [&[line][..], &[line, ("x-relayer-timezone", "europe/berlin")]] {
        let schedule = api.get(&format!("/schedules/{}", api.relay(&url, headers).await)).await.ok();
        assert_eq!((text(&schedule["cron"]), text(&schedule["timezone"])), ("0 0/6 * * *", "Europe/Berlin"));
    }
    let conflict = api.offer(&url, &[line, ("x-relayer-timezone", "UTC")], "").await;
    assert_contains(&conflict.errors(400), "names the timezone Europe/Berlin");
    let unknown = api.offer(&url, &[("x-relayer-cron", "TZ=Mars/Olympus * * * * *")], "").await;
    assert_contains(&unknown.errors(400), "invalid timezone Mars/Olympus");
}
