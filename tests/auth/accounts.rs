//! Users and tokens that are managed through the API.

use futures_util::{StreamExt, stream};

use crate::harness::*;

const TOKEN: [&str; 2] = ["--token", "root-token"];
const ALLOW_LOOPBACK: [&str; 2] = ["--allow-target", "127.0.0.0/8"];
const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";

async fn start() -> (Fleet, Api) {
    let fleet = Fleet::with(&TOKEN, &ALLOW_LOOPBACK).await;
    let admin = fleet.a.with_token(TOKEN[1]);
    (fleet, admin)
}

async fn new_token(admin: &Api, name: &str, body: Value) -> (String, String) {
    let made = admin.post(&format!("/users/{name}/tokens"), body).await.ok();
    (text(&made["id"]).to_owned(), text(&made["token"]).to_owned())
}

#[tokio::test]
async fn a_new_token_works_on_every_listener_at_once_and_is_stored_only_as_a_hash() {
    let ((fleet, admin), target) = (start().await, Target::ok().await);
    let settings =
        json!({"relay": true, "read": "acme/{name}/#", "write": ["acme/{name}/#"], "signing_secret": SECRET});
    assert_eq!(admin.put("/users/ann", settings).await.status, 201);
    let (id, token) = new_token(&admin, "ann", json!({})).await;

    fleet.b.get(&format!("/v2/schedules?qstash_token={token}")).await.ok();
    let ann = fleet.b.with_token(&token);
    ann.publish("acme/ann/x", 1).await;
    assert_contains(&ann.try_publish("acme/bob/x", 1).await.errors(403), "`write`");
    ann.relay(&target.url, &[("x-relayer-sign", "true")]).await;
    assert!(target.first().await.header("webhook-signature").starts_with("v1,"));

    let shown = admin.get("/users/ann").await.ok();
    assert_eq!((&shown["read"], &shown["signing_secret"]), (&json!(["acme/ann/#"]), &json!("***")));
    assert_eq!((&shown["source"], &shown["tokens"][0]["id"]), (&json!("api"), &json!(id)));
    assert_eq!(admin.put("/users/ann", shown.clone()).await.ok(), shown);
    let key = fleet.redis.key("accounts");
    let records = fleet.redis.primaries().filter_map(|server| server.try_call::<Vec<u8>>(&["HGET", &key, "ann"]).ok());
    let stored = String::from_utf8_lossy(&records.flatten().collect::<Vec<_>>()).into_owned();
    assert!(stored.contains(&id) && !stored.contains(&token[4..]));
}

#[tokio::test]
async fn revoking_a_token_ends_its_streams_and_leaves_the_users_other_tokens() {
    let (fleet, admin) = start().await;
    admin.put("/users/ann", json!({"read": "#"})).await;
    let ((id, old), (_, new)) = (new_token(&admin, "ann", json!({})).await, new_token(&admin, "ann", json!({})).await);
    let [old, new] = [old, new].map(|token| fleet.b.with_token(&token));
    let (mut ending, mut lasting) = (old.stream("news").await, new.stream("news").await);

    admin.delete(&format!("/users/ann/tokens/{id}")).await.ok();
    assert!(ending.ends().await);
    assert_eq!(old.get("/jobs").await.status, 401);
    admin.publish("news", 7).await;
    assert_eq!(lasting.next().await.1["data"], 7);

    admin.put("/users/ann", json!({"read": "other"})).await.ok();
    assert!(lasting.ends().await);
    assert_eq!(new.get("/jobs").await.status, 200);
    admin.delete("/users/ann").await.ok();
    until("the token is refused", async || new.get("/jobs").await.status == 401).await;
    assert_contains(&admin.delete("/users/ann").await.errors(404), "no user ann");
}

#[tokio::test]
async fn a_token_that_expires_ends_its_streams() {
    let (fleet, admin) = start().await;
    admin.put("/users/ann", json!({"read": "#"})).await;
    let ann = fleet.b.with_token(&new_token(&admin, "ann", json!({"TTL": " 4 s"})).await.1);
    assert!(ann.stream("news").await.ends().await);
    assert_eq!(ann.get("/jobs").await.status, 401);
    assert_eq!(admin.get("/users/ann").await.ok()["tokens"], json!([]));
}

#[tokio::test]
async fn an_accounts_limits_hold_across_tokens_and_consumers() {
    let ((fleet, admin), target) = (start().await, Target::always(Act::Hold).await);
    let ann = admin.sign_up("ann", json!({"relay": true, "max_in_flight": 2, "max_bytes": "64KiB"})).await;
    ann.relay_many(6, &target.url, &[]).await;
    target.gets(2).await;
    let other = Target::ok().await;
    admin.outcome_of(&other.url, &[STATUS]).await;
    assert_eq!(target.count(), 2);
    assert_contains(&ann.offer(&target.url, &[], vec![0; 100_000]).await.errors(429), "max_bytes");
    admin.put("/users/ann", json!({"relay": true, "max_rate": "1/m"})).await.ok();
    target.release();
    target.gets(6).await;

    let second = fleet.a.with_token(&new_token(&admin, "ann", json!({})).await.1);
    ann.get("/jobs").await.ok();
    assert_contains(&second.get("/jobs").await.errors(429), "max_rate");
}

#[tokio::test]
async fn the_jobs_of_a_removed_account_wait_until_it_is_back() {
    let ((_fleet, admin), target) = (start().await, Target::ok().await);
    let id = admin.sign_up("ann", json!({"relay": true})).await.relay(&target.url, &[("x-relayer-delay", "1h")]).await;
    admin.delete("/users/ann").await.ok();
    // Consumers learn of a change within a second.
    tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
    admin.post(&format!("/jobs/{id}/run"), json!({})).await.ok();
    until("the lane is suspended", async || admin.get("/lanes").await.ok()["lanes"][0]["state"] == "suspended").await;
    assert_eq!(target.count(), 0);
    admin.put("/users/ann", json!({"relay": true})).await;
    target.first().await;
}

#[tokio::test]
async fn a_listener_that_starts_later_reads_all_pages_of_users_and_survives_many_deletions() {
    let (fleet, admin) = start().await;
    let sign_up = async |number: usize| admin.sign_up(&format!("user-{number:04}"), json!({})).await;
    let users: Vec<_> = stream::iter(0..1100).map(sign_up).buffered(16).collect().await;
    let (_late, late) = fleet.redis.listener(&TOKEN).await;
    let first = late.with_token(TOKEN[1]).get("/users?limit=1000").await.ok();
    let rest = admin.get(&format!("/users?cursor={}&limit=1000", text(&first["cursor"]))).await.ok();
    assert_eq!((&first["users"][0]["source"], &first["users"][1]["name"]), (&json!("config"), &json!("user-0000")));
    assert_eq!((rest["users"].as_array().unwrap().len(), &rest["cursor"]), (101, &Value::Null));

    let delete = async |number: usize| admin.delete(&format!("/users/user-{number:04}")).await.ok();
    stream::iter(1..1100).map(delete).buffer_unordered(16).count().await;
    assert_eq!(
        column(late.with_token(TOKEN[1]).get("/users").await.ok()["users"].as_array().unwrap(), "name"),
        "admin user-0000"
    );
    assert_eq!((users[0].get("/jobs").await.status, users[1].get("/jobs").await.status), (200, 401));
}

#[tokio::test]
async fn bad_calls_name_their_cause() {
    let config = File::with("[[users]]\nname = \"bob\"\ntoken = \"bobs-token\"\n");
    let system = System::with(&[TOKEN[0], TOKEN[1], "--config", config.path()], &[]).await;
    let admin = system.api.with_token(TOKEN[1]);
    for (name, body, status, cause) in [
        ("bob", json!({}), 409, "listener's settings"),
        ("anonymous", json!({}), 409, "is kept"),
        ("a%20b", json!({}), 400, "invalid user"),
        ("ann", json!({"token": "hunter2"}), 400, "POST /users/ann/tokens"),
        ("ann", json!({"reed": "#"}), 400, "did you mean read"),
        ("ann", json!({"read": "$events/#"}), 400, "for admins"),
        ("ann", json!({"admin": "maybe"}), 400, "true or false"),
        ("ann", json!({"name": "bob"}), 400, "differs"),
    ] {
        assert_contains(&admin.put(&format!("/users/{name}"), body).await.errors(status), cause);
    }
    assert_contains(&admin.post("/users/bob/tokens", json!({})).await.errors(409), "listener's settings");
    assert_contains(&admin.delete("/users/bob").await.errors(409), "listener's settings");
    assert_contains(&admin.post("/users/ann/tokens", json!({})).await.errors(404), "no user ann");
    assert_eq!(system.api.with_token("bobs-token").put("/users/ann", json!({})).await.status, 403);

    admin.put("/users/ann", json!({})).await;
    assert_contains(&admin.post("/users/ann/tokens", json!({"ttl": 60})).await.errors(400), "unit");
    for _ in 0..100 {
        admin.send("POST", "/users/ann/tokens", &[], "").await.ok();
    }
    assert_contains(&admin.post("/users/ann/tokens", json!({})).await.errors(409), "100 tokens");
    assert_contains(&System::start().await.api.put("/users/ann", json!({})).await.errors(409), "set --token first");
}

#[tokio::test]
async fn the_command_makes_a_user_and_rotates_their_token() {
    let (fleet, admin) = start().await;
    let run = async |words: &[&str]| {
        let (is_ok, output) = admin.command(&[&["users"], words].concat()).await;
        assert!(is_ok, "{output}");
        output
    };
    assert_contains(
        &run(&["put", "ann", "--relay", "--read", "a/{name}", "--max-rate", "50/s"]).await,
        "relay, read a/ann",
    );
    let ann = fleet.b.with_token(run(&["token", "ann", "--ttl", "1d"]).await.trim());
    ann.get("/jobs").await.ok();
    let id = admin.get("/users/ann").await.ok()["tokens"][0]["id"].clone();
    assert_contains(&run(&["show", "ann"]).await, text(&id));
    run(&["revoke", "ann", text(&id)]).await;
    assert_contains(&run(&[]).await, "max_rate 50/s");
    assert_contains(&run(&["delete", "ann"]).await, "Removed user ann.");
}
