//! QStash's API: both official SDKs against the real binaries, and what a plain HTTP caller can do beyond them.

mod http_api;
mod safety;
mod sdks;

use crate::harness::*;

const TOKEN: &str = "anns-token-of-some-length";
const CONFIG: &str = "token = 'admin'\nallow_target = '127.0.0.1'
[[users]]\nname = 'ann'\ntoken = 'anns-token-of-some-length'\nrelay = true
[[users]]\nname = 'bob'\ntoken = 'bob'\nrelay = true
[[users]]\nname = 'guest'\ntoken = 'guest'";

/// A system in shared mode, with history.
struct Deployment {
    system: System,
    /// Calls as ann, with the token in `Authorization` as the SDKs send it.
    ann: Caller,
    _rest: (Mongo, File),
}

struct Caller(Api, String);

impl Deployment {
    async fn start() -> Self {
        let (mongo, config) = (Mongo::start().await, File::with(CONFIG));
        let flags = ["--config", config.path()];
        let system = mongo.system(&flags, &flags).await;
        Self { ann: Caller::new(&system.api, TOKEN), system, _rest: (mongo, config) }
    }
}

impl Caller {
    fn new(api: &Api, token: &str) -> Self {
        Self(api.clone(), format!("Bearer {token}"))
    }

    async fn send(&self, method: &str, path: &str, headers: Headers<'_>, body: &str) -> Reply {
        self.0.send(method, &format!("/v2/{path}"), &[&[("authorization", &*self.1)], headers].concat(), body).await
    }

    async fn get(&self, path: &str) -> Reply {
        self.send("GET", path, &[], "").await
    }

    async fn publish(&self, url: &str, headers: Headers<'_>) -> String {
        text(&self.send("POST", &format!("publish/{url}"), headers, "hello").await.ok()["messageId"]).to_owned()
    }

    /// Waits until the listing has exactly `count` items in this field.
    async fn listing(&self, path: &str, field: &str, count: usize) -> Vec<Value> {
        let probe = async || self.get(path).await.ok()[field].as_array().filter(|items| items.len() == count).cloned();
        eventually(&format!("{path} has {count} {field}"), probe).await
    }
}
