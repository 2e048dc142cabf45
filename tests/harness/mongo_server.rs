use std::sync::Arc;

use futures_util::TryStreamExt;
use mongodb::{Client, Database, bson::Document};
use tempfile::TempDir;

use super::{
    Process, Redis, System, free_port,
    shared::{SharedServer, Topology, unique_name},
};

static SHARED: SharedServer<Mongod> = SharedServer::new();

struct Mongod {
    port: u16,
    process: Process,
    _data: TempDir,
}

impl Mongod {
    async fn start(flags: &[&str]) -> Self {
        let (port, data) = (free_port(), TempDir::new().unwrap());
        let small = ["--nounixsocket", "--wiredTigerCacheSizeGB", "0.5", "--setParameter", "ttlMonitorSleepSecs=1"];
        let own = ["--bind_ip", "127.0.0.1", "--port", &port.to_string(), "--dbpath", data.path().to_str().unwrap()];
        let process = Process::spawn("mongod", &[&own[..], &small, flags].concat());
        process.prints("Waiting for connections").await;
        Self { port, process, _data: data }
    }
}

/// MongoDB for one test: a database on the shared server, or a server of its own.
pub struct Mongo {
    pub url: String,
    pub port: u16,
    /// On the shared server, this comes before the name of each of the test's databases.
    prefix: String,
    server: Arc<Mongod>,
}

impl Mongo {
    /// A database on the shared server. With Sentinel or Cluster as `TEST_TOPOLOGY`, it is [`Mongo::own`].
    pub async fn start() -> Self {
        if Topology::from_env() != Topology::Single {
            return Self::own().await;
        }
        let (server, prefix) = (SHARED.get(Mongod::start(&[])).await, format!("{}-", unique_name()));
        let port = server.port;
        Self { url: format!("mongodb://127.0.0.1:{port}/{prefix}relayer"), port, prefix, server }
    }

    /// A server for a test that stops or measures it, or that builds a URL of its own. Its `url` names no database.
    pub async fn own() -> Self {
        Self::own_with(&[]).await
    }

    pub async fn own_with(flags: &[&str]) -> Self {
        let server = Arc::new(Mongod::start(flags).await);
        let port = server.port;
        Self { url: format!("mongodb://127.0.0.1:{port}"), port, prefix: String::new(), server }
    }

    pub fn process(&mut self) -> &mut Process {
        // The static's weak reference makes this fail for the shared server, also while no other test uses it.
        &mut Arc::get_mut(&mut self.server).expect("this test shares its MongoDB; start it with Mongo::own").process
    }

    pub fn output(&self) -> String {
        self.server.process.output()
    }

    /// A system on the shared Redis that keeps its history here.
    pub async fn system(&self, listener_flags: &[&str], consumer_flags: &[&str]) -> System {
        self.system_on(Redis::start().await, listener_flags, consumer_flags).await
    }

    pub async fn system_on(&self, redis: Redis, listener_flags: &[&str], consumer_flags: &[&str]) -> System {
        let url = ["--mongo-url", &self.url];
        System::on(redis, &[&url, listener_flags].concat(), &[&url, consumer_flags].concat()).await
    }

    /// One of this test's databases. The history is in `relayer`.
    pub async fn database(&self, name: &str) -> Database {
        Client::with_uri_str(&self.url).await.unwrap().database(&format!("{}{name}", self.prefix))
    }

    /// From the default database, in the order of `seq`.
    pub async fn find(&self, collection: &str, filter: Document) -> Vec<Document> {
        let found = self.database("relayer").await.collection(collection).find(filter).await.unwrap();
        let mut documents: Vec<Document> = found.try_collect().await.unwrap();
        documents.sort_by_key(|document| document.get_i64("seq").unwrap());
        documents
    }
}
