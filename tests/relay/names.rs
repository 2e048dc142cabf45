//! Jobs and schedules that have names.

use std::collections::HashMap;

use futures_util::future::join_all;

use crate::harness::*;

const NAME: &str = "x-relayer-name";
const IN_AN_HOUR: (&str, &str) = ("x-relayer-delay", "1h");

async fn listed(api: &Api, what: &str) -> Vec<Value> {
    api.items(&format!("/{what}?limit=1000"), what).await
}

#[tokio::test]
async fn a_name_replaces_the_job_that_waits_wherever_it_waits() {
    let (mongo, target) = (Mongo::start().await, Target::ok().await);
    let System { api, redis, .. } = &mongo.system_on(Redis::own().await, &[], &[]).await;
    let name = (NAME, "reminder/4 2");
    api.post("/lanes/held/pause", json!({})).await.ok();
    let first = api.offer(&target.url, &[name, IN_AN_HOUR, STATUS], "delayed").await.ok();
    assert_eq!(first["replaced"], Value::Null);
    let queued = api.offer(&target.url, &[name, ("x-relayer-lane", "held")], "queued").await.ok();
    let retrying = api.offer(&closed_url(), &[name, ("x-relayer-retry", "1h"), STATUS], "retrying").await.ok();
    api.result_with("reminder%2F4%202", "state", "retrying").await;
    let last = api.offer(&target.url, &[name, IN_AN_HOUR], "last").await.ok();
    assert!([&queued, &retrying, &last].iter().all(|answer| answer["replaced"] == true));

    let shown = api.get("/jobs/reminder%2F4%202").await.ok();
    assert_eq!((&shown["id"], text(&shown["name"])), (&last["id"], name.1));
    assert_eq!(api.result(text(&first["id"])).await["state"], "cancelled");
    assert_contains(&api.history(text(&queued["id"]), 2).await[1].to_string(), "replaced by a newer job");
    assert!(api.command(&["jobs", "run", name.1]).await.0);
    redis.drained().await;
    assert_eq!(target.received().iter().map(|request| &request.body).collect::<Vec<_>>(), ["last"]);
    assert_eq!(api.history("reminder%2F4%202", 3).await[2]["id"], last["id"]);
    assert_eq!(api.offer(&target.url, &[name], "").await.ok()["replaced"], Value::Null);
}

#[tokio::test]
async fn a_job_that_is_replaced_in_flight_gets_no_retry() {
    let System { api, .. } = &System::start().await;
    let (hung, target) = (Target::always(Act::Hold).await, Target::ok().await);
    let old =
        api.relay(&hung.url, &[(NAME, "n"), ("x-relayer-retry", "1,1"), ("x-relayer-timeout", "2s"), STATUS]).await;
    hung.first().await;
    assert_eq!(api.offer(&target.url, &[(NAME, "n")], "new").await.ok()["replaced"], true);
    assert_eq!(target.first().await.body, "new");
    assert_eq!((text(&api.result(&old).await["state"]), hung.count()), ("cancelled", 1));
}

#[tokio::test]
async fn names_belong_to_their_user_and_may_look_like_ids() {
    let config = File::with("token = 'admin'\n[[users]]\nname = 'ann'\ntoken = 'ann'\nrelay = true");
    let system = System::with(&["--config", config.path()], &[]).await;
    let (admin, ann) = (system.api.with_token("admin"), system.api.with_token("ann"));
    for name in ["n", "3f2b8c1e-5a47-4d09-9b6e-0c1d2e3f4a5b"] {
        let policies = [(NAME, name), IN_AN_HOUR];
        let (admins, anns) = (admin.relay(&closed_url(), &policies).await, ann.relay(&closed_url(), &policies).await);
        assert_eq!(admin.get(&format!("/jobs/{name}?owner=ann")).await.id(), anns);
        ann.get(&format!("/jobs/{name}?owner=admin")).await.errors(403);
        assert_contains(&admin.command(&["jobs", "show", name, "--owner", "ann"]).await.1, &anns);
        assert_eq!(ann.delete(&format!("/jobs/{name}")).await.id(), anns);
        ann.get(&format!("/jobs/{name}")).await.errors(404);
        assert_eq!(admin.get(&format!("/jobs/{name}")).await.id(), admins);
    }
    for (name, cause) in [(&*"n".repeat(201), "200 bytes"), ("..", "paths"), ("cancel", "paths")] {
        assert_contains(&ann.offer(&closed_url(), &[(NAME, name)], "").await.errors(400), cause);
    }
}

#[tokio::test]
async fn a_name_lasts_as_long_as_anything_of_its_job() {
    let flags = ["--result-ttl", "4s", "--lane-idle", "1s"];
    let (System { api, redis, .. }, target) =
        (&System::on(Redis::own().await, &flags[..2], &flags).await, Target::ok().await);
    api.relay(&target.url, &[(NAME, "one-way")]).await;
    let (kept, dead) =
        (api.relay(&target.url, &[(NAME, "kept"), STATUS]).await, api.relay(&closed_url(), &[(NAME, "dead")]).await);
    assert_eq!(api.result("kept").await["id"], kept);
    redis.drained().await;
    api.get("/jobs/one-way").await.errors(404);
    assert_eq!(api.post("/dead/dead/replay", json!({})).await.id(), dead);
    redis.drained().await;
    assert_contains(&api.get("/usage").await.ok().to_string(), "names");
    assert!(api.command(&["dead", "purge", "dead"]).await.0);
    until("nothing is left in Redis", async || redis.keys().is_empty()).await;
}

#[tokio::test]
async fn a_late_repeat_of_a_replaced_request_does_not_replace_the_newer_job() {
    let (System { api, .. }, url) = (&System::start().await, closed_url());
    let first = [(NAME, "n"), IN_AN_HOUR, ("x-relayer-idempotency-key", "k")];
    let (old, new) = (api.relay(&url, &first).await, api.relay(&url, &first[..2]).await);
    assert_eq!((api.relay(&url, &first).await, api.get("/jobs/n").await.id()), (old, new));
}

#[tokio::test]
async fn declaring_a_schedule_again_neither_skips_nor_repeats_a_tick() {
    let (crew, target) = (Crew::start().await, Target::ok().await);
    let declaration = [(NAME, "report"), ("x-relayer-cron", "* * * * * *")];
    let id = crew.a.relay(&target.url, &declaration).await;
    until("it has ticked five times", async || {
        for answer in join_all([&crew.a, &crew.b].map(|api| api.offer(&target.url, &declaration, "hello"))).await {
            assert_eq!(answer.ok(), json!({"id": id, "ok": true, "replaced": true}));
        }
        target.count() >= 5
    })
    .await;
    let runs = crew.b.get("/schedules/report").await.ok()["runs"].as_array().unwrap().clone();
    let seconds: Vec<_> = runs.iter().map(|run| &text(&run["date"])[..19]).collect();
    assert!(seconds.len() >= 5 && seconds.is_sorted_by(|later, earlier| later > earlier), "{seconds:?}");
    assert_eq!(listed(&crew.a, "schedules").await.len(), 1);
}

#[tokio::test]
async fn a_tick_that_is_due_survives_a_declaration_and_a_pause_survives_a_change() {
    let (redis, target) = (Redis::start().await, Target::ok().await);
    let (_listener, api) = redis.listener(&[]).await;
    let declare = async |cron, lane: &str| {
        api.offer(&target.url, &[(NAME, "report"), ("x-relayer-cron", cron), ("x-relayer-lane", lane)], lane).await.ok()
    };
    declare("* * * * * *", "a").await;
    let due = api.get("/schedules/report").await.ok()["next"].clone();
    tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    declare("*  * * * * *", "a").await;
    assert_eq!(api.get("/schedules/report").await.ok()["next"], due);

    api.post("/schedules/report/pause", json!({})).await.ok();
    for lane in ["b", "c", "d"] {
        assert_eq!(declare("0 0 29 2 *", lane).await["replaced"], true);
        assert_eq!(column(&listed(&api, "schedules").await, "paused"), "true");
    }
    api.post("/schedules/report/resume", json!({})).await.ok();
    let shown = api.get("/schedules/report").await.ok();
    assert_eq!((&text(&shown["next"])[4..10], text(&shown["request"]["body"])), ("-02-29", "d"));
    api.get("/jobs/report").await.errors(404);
    api.delete("/schedules/report").await.ok();
    api.get("/schedules/report").await.errors(404);
}

/// Each of 20 names is sent to many lanes at once, through two listeners, before and during `kill -9` of everything.
#[tokio::test]
async fn racing_replacements_leave_exactly_one_job_even_across_a_crash() {
    let (mut crew, url) = (Crew::own().await, closed_url());
    let apis = [crew.a.clone(), crew.b.clone()];
    let send = async |number: usize| {
        let (name, lane) = (format!("n{}", number % 20), format!("lane-{}", number % 23));
        let headers = [("x-relayer-host", &*url), (NAME, &name), ("x-relayer-lane", &lane), IN_AN_HOUR];
        apis[number / 20 % 2].try_send("POST", "/", &headers, "").await.is_ok_and(|reply| reply.status == 200)
    };
    let count_by_name = async || {
        let mut counts = HashMap::<_, usize>::new();
        listed(&apis[0], "jobs").await.iter().for_each(|job| *counts.entry(job["name"].to_string()).or_default() += 1);
        counts.into_values().collect::<Vec<_>>()
    };
    assert!(join_all((0..200).map(send)).await.iter().all(|is_accepted| *is_accepted));
    assert_eq!(count_by_name().await, [1; 20]);

    let racing = join_all((0..40).map(async |first| {
        for round in 0..20 {
            send(first + 40 * round).await;
        }
    }));
    let crash = async {
        until("some are replaced", async || apis[0].get("/status").await.json["cancelled"].as_u64() > Some(250)).await;
        crew.crash().await;
    };
    tokio::join!(racing, crash);
    until("each name has one job", async || count_by_name().await == [1; 20]).await;
}

#[tokio::test]
async fn replacements_that_a_listener_left_half_done_are_finished() {
    const COUNT: usize = 600;
    let mut redis = Redis::cluster(0, false).await;
    let (mut listener, api) = redis.listener(&[]).await;
    let send_all = async |lane: &str| {
        let send = async |number: usize| {
            let name = number.to_string();
            api.offer(&closed_url(), &[(NAME, &name), ("x-relayer-lane", lane), IN_AN_HOUR], "").await.status
        };
        futures_util::StreamExt::collect::<Vec<_>>(futures_util::StreamExt::buffered(
            futures_util::stream::iter((0..COUNT).map(send)),
            100,
        ))
        .await
    };
    let server_of = |redis: &Redis, lane: &str| {
        let has_it =
            |server: &Server| !server.call::<Vec<String>>(&["KEYS", &format!("*:lane:admin/lanes/{lane}")]).is_empty();
        redis.servers.iter().position(has_it).unwrap()
    };
    // The old jobs go to a server that has neither the new jobs nor the home partition, and that server is then stopped.
    let lanes = Vec::from_iter((0..16).map(|number| format!("l{number}")));
    for lane in &lanes {
        api.relay(&closed_url(), &[("x-relayer-lane", lane)]).await;
    }
    let home = redis
        .servers
        .iter()
        .position(|server| server.try_call::<u8>(&["EXISTS", &redis.key("format")]).is_ok())
        .unwrap();
    let [old, new] =
        [false, true].map(|is_home| lanes.iter().find(|lane| (server_of(&redis, lane) == home) == is_home).unwrap());
    assert_eq!(send_all(old).await, [200; COUNT]);
    let stopped = server_of(&redis, old);
    redis.servers[stopped].process.kill();
    assert_eq!(send_all(new).await, [503; COUNT]);
    listener.kill();
    redis.servers[stopped].restart().await;
    redis.is_whole().await;

    let (_listener, api) = redis.listener(&[]).await;
    assert_eq!(api.get(&format!("/lanes/{old}")).await.ok()["depth"], COUNT + 1);
    let _consumer = redis.consumer(&[]).await;
    api.lane_with(old, "depth", 0).await;
    api.lane_with(new, "depth", COUNT).await;
    until("all are confirmed", async || !redis.keys().iter().any(|key| key.contains("unconfirmed"))).await;
}
