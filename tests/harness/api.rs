use http::{HeaderMap, HeaderValue, Method};
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use super::{DEADLINE, Process, RELAYER, eventually, text, until};

pub type Headers<'a> = &'a [(&'a str, &'a str)];

/// A caller of one listener.
#[derive(Clone)]
pub struct Api {
    pub address: String,
    pub token: Option<String>,
    pub beacon_port: u16,
    pub mpss_port: u16,
    pub(super) client: reqwest::Client,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub json: Value,
}

impl Reply {
    /// Checks the status and the shape that all errors have, and returns the messages, a line each.
    #[track_caller]
    pub fn errors(&self, status: u16) -> String {
        assert_eq!((self.status, &self.json["ok"]), (status, &Value::Bool(false)), "{}", self.json);
        self.json["errors"].as_array().unwrap().iter().map(text).collect::<Vec<_>>().join("\n")
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        assert_eq!(self.status, 200, "{}", self.json);
        self.json
    }

    #[track_caller]
    pub fn id(self) -> String {
        text(&self.ok()["id"]).to_owned()
    }
}

impl Api {
    pub fn at(address: &str) -> Self {
        let client = reqwest::Client::builder().tls_backend_preconfigured(
            relayer_shared::runtime::tls::Trust::new(None).unwrap().client_config(None).unwrap(),
        );
        Self {
            address: address.to_owned(),
            token: None,
            beacon_port: 0,
            mpss_port: 0,
            client: client.no_proxy().timeout(DEADLINE).build().unwrap(),
        }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: Some(token.to_owned()), ..self.clone() }
    }

    pub async fn is_ready(&self) {
        let answers = async || self.try_send("GET", "/readyz", &[], "").await.is_ok_and(|reply| reply.status == 200);
        until("it is ready", answers).await;
    }

    pub async fn is_not_ready(&self) {
        until("it is not ready", async || self.get("/readyz").await.status == 503).await;
    }

    /// Follows a listing's cursor to its end. `path` must have a query already.
    pub async fn pages(&self, path: &str) -> Vec<Value> {
        let (mut pages, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(from) = cursor {
            let page = self.get(&format!("{path}&cursor={from}")).await.ok();
            cursor = page["cursor"].as_str().map(str::to_owned);
            pages.push(page);
        }
        pages
    }

    /// The items in the field `list` of all those pages.
    pub async fn items(&self, path: &str, list: &str) -> Vec<Value> {
        self.pages(path).await.iter().flat_map(|page| page[list].as_array().unwrap().clone()).collect()
    }

    /// An error means that the connection failed.
    pub async fn try_send(
        &self,
        method: &str,
        path: &str,
        headers: Headers<'_>,
        body: impl Into<Vec<u8>>,
    ) -> reqwest::Result<Reply> {
        let mut request =
            self.client.request(method.parse::<Method>().unwrap(), format!("http://{}{path}", self.address));
        for (name, value) in
            headers.iter().copied().chain(self.token.as_deref().map(|token| ("x-relayer-token", token)))
        {
            request = request.header(name, HeaderValue::from_bytes(value.as_bytes()).unwrap());
        }
        let response = request.body(body.into()).send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let body = response.bytes().await?;
        Ok(Reply {
            status,
            headers,
            json: if body.is_empty() { Value::Null } else { serde_json::from_slice(&body).unwrap() },
        })
    }

    pub async fn send(&self, method: &str, path: &str, headers: Headers<'_>, body: impl Into<Vec<u8>>) -> Reply {
        self.try_send(method, path, headers, body).await.unwrap()
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send("GET", path, &[], "").await
    }

    pub async fn offer(&self, url: &str, policies: Headers<'_>, body: impl Into<Vec<u8>>) -> Reply {
        self.send("POST", "/", &[&[("x-relayer-host", url)], policies].concat(), body).await
    }

    /// Relays `hello`, and returns the id.
    pub async fn relay(&self, url: &str, policies: Headers<'_>) -> String {
        self.offer(url, policies, "hello").await.id()
    }

    /// Relays `count` requests at once.
    pub async fn relay_many(&self, count: usize, url: &str, policies: Headers<'_>) -> Vec<String> {
        use futures_util::StreamExt;
        futures_util::stream::iter(0..count).map(|_| self.relay(url, policies)).buffered(32).collect().await
    }

    /// The final result.
    pub async fn result(&self, id: &str) -> Value {
        self.get(&format!("/response/{id}?wait=50s")).await.ok()
    }

    pub async fn outcome_of(&self, url: &str, policies: Headers<'_>) -> Value {
        self.result(&self.relay(url, policies).await).await
    }

    /// Waits until the result has this value in this field.
    pub async fn result_with(&self, id: &str, field: &str, value: impl Into<Value>) -> Value {
        let (path, value) = (format!("/response/{id}"), value.into());
        let probe = async || Some(self.get(&path).await.json).filter(|result| result[field] == value);
        eventually(&format!("{field} is {value}"), probe).await
    }

    /// Waits until there are exactly `count`.
    pub async fn dead_letters(&self, count: usize) -> Vec<Value> {
        let probe =
            async || self.get("/dead").await.ok()["jobs"].as_array().filter(|jobs| jobs.len() == count).cloned();
        eventually(&format!("there are {count} dead letters"), probe).await
    }

    /// Waits until the job's history has exactly `count` events.
    pub async fn history(&self, id: &str, count: usize) -> Vec<Value> {
        let path = format!("/history/{id}");
        let probe =
            async || self.get(&path).await.json["events"].as_array().filter(|events| events.len() == count).cloned();
        eventually(&format!("the history has {count} events"), probe).await
    }

    /// Waits until this handler has exactly `backlog` events left to read.
    pub async fn handler_with_backlog(&self, name: &str, backlog: usize) -> Value {
        let is_it = |handler: &&Value| handler["name"] == name && handler["backlog"] == backlog;
        let probe = async || self.get("/handlers").await.json["handlers"].as_array()?.iter().find(is_it).cloned();
        eventually(&format!("{name} has a backlog of {backlog}"), probe).await
    }

    /// Runs a `relayer` command against this listener, and returns whether it succeeded and what it printed.
    pub async fn command(&self, words: &[&str]) -> (bool, String) {
        let variables = [("RELAYER_URL", &*self.address), ("RELAYER_TOKEN", self.token.as_deref().unwrap_or(""))];
        let mut command = Process::with_env(RELAYER, words, &variables);
        (command.exit().await.success(), command.output())
    }

    pub async fn connect(&self) -> TcpStream {
        TcpStream::connect(&self.address).await.unwrap()
    }

    /// Sends these bytes, and returns all that comes back until the listener closes.
    pub async fn raw(&self, request: impl AsRef<[u8]>) -> String {
        let (mut stream, mut answer) = (self.connect().await, String::new());
        stream.write_all(request.as_ref()).await.unwrap();
        timeout(DEADLINE, stream.read_to_string(&mut answer)).await.unwrap().unwrap();
        answer
    }
}
