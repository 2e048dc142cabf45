//! One customer calls every route of the OpenAPI document with another customer's names and ids.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::*;

const MARKER: &str = "only-for-bob";
const TOPIC: &str = "customers/bob/orders";
const LANE: &str = "bob/bobs-lane";
const ADDRESS: &str = "bobs-address";

/// What bob has stored, by the names that a path can have.
struct Belongings {
    /// Of jobs in each state, a schedule and an event.
    ids: Vec<String>,
    token_id: String,
}

impl Belongings {
    async fn store(admin: &Api, bob: &Api, target: &Target) -> Self {
        let url = format!("{}/{MARKER}", target.url);
        let send = async |policies: Headers<'_>| {
            let common = [("x-relayer-topic", TOPIC), ("x-relayer-lane", "bobs-lane"), BODY];
            bob.offer(&url, &[policies, &common].concat(), MARKER).await.id()
        };
        let dead = send(&[]).await;
        bob.result(&dead).await;
        let delayed = send(&[("x-relayer-delay", "1h"), ("x-relayer-name", "bobs-job")]).await;
        let schedule = send(&[("x-relayer-cron", "0 0 29 2 *"), ("x-relayer-name", "bobs-schedule")]).await;
        bob.channel(TOPIC, "poll", json!({})).await;
        bob.channel(TOPIC, "hook", json!({"type": "webhook", "webhook": url, "retry": ["1h"]})).await;
        let event = bob.publish(TOPIC, MARKER).await;
        let address = json!({"verify": {"scheme": "github", "secret": MARKER}, "target": url});
        assert_eq!(bob.put(&format!("/inbound/{ADDRESS}"), address).await.status, 201);
        until("the delivery waits for its retry", async || {
            bob.get("/jobs?state=retrying").await.ok()["jobs"][0].is_object()
        })
        .await;
        let delivery = text(&bob.get("/jobs?state=retrying").await.ok()["jobs"][0]["id"]).to_owned();
        admin.handler_with_backlog("mongodb", 0).await;
        let token_id = text(&admin.get("/users/bob").await.ok()["tokens"][0]["id"]).to_owned();
        Self { ids: vec![dead, delayed, schedule, event, delivery], token_id }
    }

    fn candidates(&self, resource: &str, parameter: &str) -> Vec<&str> {
        match (resource, parameter) {
            ("users", "id") => vec![&self.token_id],
            (_, "id") => self.ids.iter().map(String::as_str).chain(["bobs-job", "bobs-schedule"]).collect(),
            ("users", "name") => vec!["bob", "ann"],
            ("inbound" | "in", "name") => vec![ADDRESS],
            ("handlers", "name") => vec!["mongodb"],
            (_, "lane") => vec![LANE],
            (_, "topic") => vec![TOPIC, "customers/#", "#"],
            (_, "channel") => vec!["poll", "hook"],
            ("ui", "folder") => vec!["lib"],
            ("ui", "file") => vec!["main.js"],
            _ => panic!("say which of bob's names fit the parameter {parameter} of /{resource}"),
        }
    }

    /// Fills in the template's parameters in every way.
    fn paths(&self, template: &str) -> Vec<String> {
        let Some((before, rest)) = template.split_once('{') else { return vec![template.to_owned()] };
        let (parameter, after) = rest.split_once('}').unwrap();
        let fill = |value| self.paths(&format!("{before}{}{after}", utf8_percent_encode(value, NON_ALPHANUMERIC)));
        self.candidates(template.split('/').nth(1).unwrap(), parameter).into_iter().flat_map(fill).collect()
    }

    fn queries(&self) -> Vec<String> {
        let fixed =
            ["", "all=true", "owner=bob", "owner=bob&lane=bobs-lane", "as_owner=true", "cursor=bob:", "name=bobs-job"];
        let searches =
            ["url=bob", "status=5xx", "search=bob", "pipelines=true", "masked=true", "latest=true", "sort=depth"];
        let named = [
            format!("lane={LANE}"),
            format!("topic={TOPIC}"),
            format!("topic={TOPIC}&channel=hook"),
            format!("event={}", self.ids[3]),
            format!("id={}", &self.ids[0][..8]),
        ];
        fixed.into_iter().chain(searches).map(str::to_owned).chain(named).collect()
    }

    fn bodies(&self) -> [Value; 10] {
        let url = "http://ann.example/";
        let channel = |topic, name| json!({"topic": topic, "channel": name, "type": "webhook", "webhook": url});
        [
            json!({"topic": TOPIC, "event": {"data": "forged"}}),
            channel(TOPIC, "hook"),
            channel(TOPIC, "spy"),
            json!({"topic": "customers/ann/x", "channel": "gift", "type": "poll", "owner": "bob"}),
            json!({"webhook": url}),
            json!({"ids": self.ids}),
            json!({"rate": "1/h"}),
            json!({"admin": true}),
            json!({"owner": "bob"}),
            json!({"verify": {"scheme": "github", "secret": "anns"}, "target": url}),
        ]
    }
}

/// Returns the whole answer, or the head of a stream.
async fn call(api: &Api, request_line: &str, body: &str) -> String {
    let (mut socket, mut answer, token) = (api.connect().await, Vec::new(), api.token.as_deref().unwrap());
    let head = format!("{request_line} HTTP/1.0\r\nX-Relayer-Token: {token}\r\nContent-Length: {}", body.len());
    socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await.unwrap();
    // A refusal that does not read the body may be followed by a reset.
    while !String::from_utf8_lossy(&answer).contains("text/event-stream\r\n")
        && tokio::time::timeout(DEADLINE, socket.read_buf(&mut answer)).await.unwrap().is_ok_and(|count| count > 0)
    {
    }
    String::from_utf8_lossy(&answer).into_owned()
}

async fn all_that_bob_has(admin: &Api, bob: &Api, belongings: &Belongings) -> String {
    let mut seen = vec![admin.get("/users/bob").await.ok()];
    let (last_value, result) = (format!("/topics/{TOPIC}"), format!("/response/{}", belongings.ids[0]));
    for path in ["/jobs", "/schedules", "/dead", "/lanes", "/channels", "/inbound", "/history", &last_value, &result] {
        let mut answer = bob.get(path).await.ok();
        for lane in answer.get_mut("lanes").and_then(Value::as_array_mut).into_iter().flatten() {
            lane["oldest_age_ms"].take();
        }
        seen.push(answer);
    }
    serde_json::to_string_pretty(&seen).unwrap()
}

#[tokio::test]
async fn no_route_shows_or_changes_another_customers_data() {
    let (mongo, target) = (Mongo::start().await, Target::always(Act::Answer(503, Vec::new(), MARKER.into())).await);
    let system = mongo.system(&["--token", "root"], &["--allow-target", "127.0.0.0/8"]).await;
    let (admin, own) = (system.api.with_token("root"), "customers/{name}/#");
    let permissions = json!({"relay": true, "read": own, "write": own, "create": own, "delete": own});
    let (ann, bob) = (admin.sign_up("ann", permissions.clone()).await, admin.sign_up("bob", permissions).await);
    let mut anns_stream = ann.stream("#").await;
    let anns_channel = ann.channel("customers/#", "all", json!({"overflow": "drop_oldest"})).await;
    let belongings = Belongings::store(&admin, &bob, &target).await;
    let before = all_that_bob_has(&admin, &bob, &belongings).await;
    let mut secrets = vec![MARKER, TOPIC, "bobs-lane", ADDRESS, "bobs-job", "bobs-schedule", &belongings.token_id];
    secrets.extend(belongings.ids.iter().map(String::as_str));
    secrets.iter().for_each(|secret| assert_contains(&before, secret));

    ann.publish("customers/ann/x", 1).await;
    assert_eq!((numbers([&anns_stream.next().await.1]), numbers(&ann.events(&anns_channel).await)), (vec![1], vec![1]));

    let (document, mut routes) = (ann.get("/openapi.json").await.ok(), 0);
    for (template, operations) in document["paths"].as_object().unwrap() {
        for method in operations.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
            routes += 1;
            let mut inputs: Vec<_> = belongings.queries().into_iter().map(|query| (query, String::new())).collect();
            if method != "GET" {
                inputs.extend(belongings.bodies().map(|body| (String::new(), body.to_string())));
            }
            for path in belongings.paths(template) {
                for (query, body) in &inputs {
                    let line = format!("{method} {path}?{query}");
                    let answer = call(&ann, line.trim_end_matches('?'), body).await;
                    // An answer may repeat a name that the caller gave.
                    let given = format!("{} {body}", percent_encoding::percent_decode_str(&line).decode_utf8_lossy());
                    let leak = secrets.iter().find(|secret| answer.contains(**secret) && !given.contains(**secret));
                    assert!(leak.is_none() && !answer.starts_with("HTTP/1.0 500"), "{line} {body}\n{answer}");
                }
            }
        }
    }
    assert!(routes > 60, "the document has only {routes} routes");
    assert_eq!(all_that_bob_has(&admin, &bob, &belongings).await, before);
    assert_eq!((target.count(), &admin.get("/users/ann").await.ok()["admin"]), (2, &json!(false)));
}
