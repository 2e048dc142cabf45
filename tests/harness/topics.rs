use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::{Api, DEADLINE, Process, Redis, System, api::Reply, eventually};

/// Two listeners, `a` and `b`, and two consumers.
pub struct Fleet {
    pub a: Api,
    pub b: Api,
    pub listeners: [Process; 2],
    pub consumers: [Process; 2],
    pub redis: Redis,
}

impl Fleet {
    pub async fn start() -> Self {
        Self::with(&[], &[]).await
    }

    /// On a Redis of its own. [`Redis::own`] says which tests need that.
    pub async fn own() -> Self {
        Self::on(Redis::own().await, &[], &[]).await
    }

    pub async fn with(listener_flags: &[&str], consumer_flags: &[&str]) -> Self {
        Self::on(Redis::start().await, listener_flags, consumer_flags).await
    }

    pub async fn on(redis: Redis, listener_flags: &[&str], consumer_flags: &[&str]) -> Self {
        let System { api: a, listener, consumer, redis } = System::on(redis, listener_flags, consumer_flags).await;
        let ((second_listener, b), second_consumer) =
            tokio::join!(redis.listener(listener_flags), redis.consumer(consumer_flags));
        Self { a, b, listeners: [listener, second_listener], consumers: [consumer, second_consumer], redis }
    }
}

/// The `data` of each event, which must be a number.
pub fn numbers<'a>(events: impl IntoIterator<Item = &'a Value>) -> Vec<u64> {
    events.into_iter().map(|event| event["data"].as_u64().unwrap_or_else(|| panic!("{event} has no number"))).collect()
}

fn encoded(segment: &str) -> String {
    percent_encoding::utf8_percent_encode(segment, percent_encoding::NON_ALPHANUMERIC).to_string()
}

impl Api {
    pub async fn post(&self, path: &str, body: Value) -> Reply {
        self.send("POST", path, &[], body.to_string()).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Reply {
        self.send("PUT", path, &[], body.to_string()).await
    }

    /// Makes a user and a token for them, as an admin. Returns the API as that user calls it.
    pub async fn sign_up(&self, name: &str, settings: Value) -> Self {
        let reply = self.put(&format!("/users/{name}"), settings).await;
        assert_eq!(reply.status, 201, "{}", reply.json);
        self.with_token(super::text(&self.post(&format!("/users/{name}/tokens"), json!({})).await.ok()["token"]))
    }

    pub async fn delete(&self, path: &str) -> Reply {
        self.send("DELETE", path, &[], "").await
    }

    /// A poll channel, unless `settings` say otherwise.
    pub async fn try_channel(&self, topic: &str, name: &str, mut settings: Value) -> Reply {
        let kind = if settings["webhook"].is_null() && settings["webhooks"].is_null() { "poll" } else { "push" };
        settings.as_object_mut().unwrap().entry("type").or_insert(kind.into());
        (settings["topic"], settings["channel"]) = (topic.into(), name.into());
        self.post("/channels", settings).await
    }

    /// Registers a new channel, and returns its path.
    pub async fn channel(&self, topic: &str, name: &str, settings: Value) -> String {
        let reply = self.try_channel(topic, name, settings).await;
        assert_eq!(reply.status, 201, "{}", reply.json);
        format!("/topics/{}/channels/{}", encoded(topic), encoded(name))
    }

    pub async fn forward(&self, from: &str, to: &str) {
        self.channel(from, "forward", json!({"type": "forward", "to": to})).await;
    }

    /// It does not wait for room.
    pub async fn try_publish(&self, topic: &str, data: impl Into<Value>) -> Reply {
        self.post("/pub?wait=0", json!({"topic": topic, "event": {"data": data.into()}})).await
    }

    pub async fn publish(&self, topic: &str, data: impl Into<Value>) -> String {
        self.post("/pub?wait=50s", json!({"topic": topic, "event": {"data": data.into()}})).await.id()
    }

    /// As one batch.
    pub async fn publish_all(&self, topic: &str, numbers: std::ops::Range<u64>) {
        self.post("/pub", numbers.map(|number| json!({"topic": topic, "event": {"data": number}})).collect())
            .await
            .ok();
    }

    pub async fn events(&self, path_and_query: &str) -> Vec<Value> {
        self.get(path_and_query).await.ok()["events"].as_array().unwrap().clone()
    }

    /// Polls until it has `count` events.
    pub async fn gather(&self, channel: &str, count: usize) -> Vec<Value> {
        let mut events = Vec::new();
        while events.len() < count {
            let more = self.events(&format!("{channel}?wait=50s&max={}", (count - events.len()).min(10_000))).await;
            assert!(!more.is_empty(), "only {} of {count} events came", events.len());
            events.extend(more);
        }
        events
    }

    pub async fn ack(&self, channel: &str, events: &[Value]) -> Value {
        let ids: Vec<_> = events.iter().map(|event| &event["id"]).collect();
        self.post(&format!("{channel}/ack"), json!({"ids": ids})).await.ok()["acked"].clone()
    }

    /// Waits until the listing shows this channel with this depth.
    pub async fn channel_with_depth(&self, name: &str, depth: usize) -> Value {
        let is_it = |channel: &&Value| channel["channel"] == name && channel["depth"] == depth;
        let probe = async || self.get("/channels").await.json["channels"].as_array()?.iter().find(is_it).cloned();
        eventually(&format!("{name} has a depth of {depth}"), probe).await
    }

    /// Returns once the subscription is in force.
    pub async fn stream(&self, filter: &str) -> EventStream {
        let mut stream = EventStream(BufReader::new(self.connect().await));
        let token = self.token.as_deref().unwrap_or("");
        // HTTP/1.0, so that the answer is not chunked.
        let request = format!("GET /topics/{}/stream HTTP/1.0\r\nX-Relayer-Token: {token}\r\n\r\n", encoded(filter));
        stream.0.write_all(request.as_bytes()).await.unwrap();
        let head = stream.paragraph().await.join("\n");
        assert!(head.contains("200 OK") && head.contains("text/event-stream"), "{head}");
        stream
    }
}

pub struct EventStream(BufReader<tokio::net::TcpStream>);

impl EventStream {
    async fn paragraph(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        loop {
            let mut line = String::new();
            assert!(
                tokio::time::timeout(DEADLINE, self.0.read_line(&mut line)).await.unwrap().unwrap() > 0,
                "the stream ended"
            );
            match line.trim_end_matches(['\r', '\n']) {
                "" => return lines,
                line => lines.push(line.to_owned()),
            }
        }
    }

    /// Whether it ends with no further event.
    pub async fn ends(&mut self) -> bool {
        let mut rest = String::new();
        tokio::time::timeout(DEADLINE, self.0.read_to_string(&mut rest)).await.unwrap().unwrap();
        !rest.contains("data:")
    }

    /// The next event's name (empty for the default) and data.
    pub async fn next(&mut self) -> (String, Value) {
        loop {
            let lines = self.paragraph().await;
            let field = |name| lines.iter().filter_map(|line| line.strip_prefix(name)).collect::<Vec<_>>().join("\n");
            if !field("data: ").is_empty() {
                return (field("event: "), serde_json::from_str(&field("data: ")).unwrap());
            }
        }
    }
}
