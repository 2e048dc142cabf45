use redis::FromRedisValue;
use tempfile::TempDir;

use super::{Api, CONSUMER, LISTENER, Process, free_port, until};

/// A durable Redis for one test.
pub struct Redis {
    pub url: String,
    /// What its listeners and consumers are given.
    pub relayer_url: String,
    pub port: u16,
    pub process: Process,
    _data: TempDir,
}

impl Redis {
    pub fn program() -> String {
        std::env::var("TEST_REDIS_SERVER").unwrap_or("redis-server".to_owned())
    }

    pub async fn start(flags: &[&str]) -> Self {
        let (port, data) = (free_port(), TempDir::new().unwrap());
        let (port_text, folder) = (port.to_string(), data.path().to_str().unwrap());
        let durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", "", "--bind", "127.0.0.1"];

        let process =
            Process::spawn(&Self::program(), &[&["--port", &port_text, "--dir", folder], &durable[..], flags].concat());
        process.prints("Ready to accept").await;
        let url = format!("redis://127.0.0.1:{port}");
        Self { relayer_url: url.clone(), url, port, process, _data: data }
    }

    /// `kill -9`, and a start from the same files.
    pub async fn restart(&mut self) {
        self.process.restart();
        self.process.prints("Ready to accept").await;
    }

    pub async fn listener(&self, flags: &[&str]) -> (Process, Api) {
        let address = format!("127.0.0.1:{}", free_port());
        let api = Api { beacon_port: free_port(), mpss_port: free_port(), ..Api::at(&address) };
        let [beacon, mpss] = [api.beacon_port, api.mpss_port].map(|port| port.to_string());
        let own = ["--redis-url", &self.relayer_url, "--listen", &address, "--beacon-tcp", &beacon, "--mpss", &mpss];
        let listener = Process::spawn(LISTENER, &[&own, flags].concat());
        listener.prints("listening").await;
        (listener, api)
    }

    pub async fn consumer(&self, flags: &[&str]) -> Process {
        let consumer = Process::spawn(CONSUMER, &[&["--redis-url", &self.relayer_url], flags].concat());
        consumer.prints("consuming").await;
        consumer
    }

    pub fn call<T: FromRedisValue>(&self, words: &[&str]) -> T {
        redis::cmd(words[0]).arg(&words[1..]).query(&mut redis::Client::open(&*self.url).unwrap()).unwrap()
    }

    pub fn info(&self, field: &str) -> u64 {
        self.call::<redis::InfoDict>(&["INFO"]).get(field).unwrap()
    }

    /// The full name of one of Relayer's keys.
    pub fn key(name: &str) -> String {
        format!("relayer:{{0}}:{name}")
    }

    /// All keys but the format mark and the listeners' batch numbers, which expire.
    pub fn keys(&self) -> Vec<String> {
        let keys: Vec<String> = self.call(&["KEYS", "*"]);
        keys.into_iter().filter(|key| *key != Self::key("format") && !key.contains(":sender:")).collect()
    }

    /// Waits until no job is unfinished, after which nothing more can be delivered.
    pub async fn drained(&self) {
        until("every job has ended", async || !self.call::<bool>(&["HEXISTS", &Self::key("usage"), "jobs"])).await;
    }
}
