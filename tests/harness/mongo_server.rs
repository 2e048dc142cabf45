use futures_util::TryStreamExt;
use mongodb::{Client, Database, bson::Document};
use tempfile::TempDir;

use super::{Process, System, free_port};

/// A MongoDB for one test.
pub struct Mongo {
    pub url: String,
    pub port: u16,
    pub process: Process,
    _data: TempDir,
}

impl Mongo {
    pub async fn start() -> Self {
        let (port, data) = (free_port(), TempDir::new().unwrap());
        let small = ["--nounixsocket", "--wiredTigerCacheSizeGB", "0.5", "--setParameter", "ttlMonitorSleepSecs=1"];
        let own = ["--bind_ip", "127.0.0.1", "--port", &port.to_string(), "--dbpath", data.path().to_str().unwrap()];
        let process = Process::spawn("mongod", &[&own[..], &small].concat());
        process.prints("Waiting for connections").await;
        Self { url: format!("mongodb://127.0.0.1:{port}"), port, process, _data: data }
    }

    /// A system that keeps its history here.
    pub async fn system(&self, listener_flags: &[&str], consumer_flags: &[&str]) -> System {
        let url = ["--mongo-url", &self.url];
        System::with(&[&url, listener_flags].concat(), &[&url, consumer_flags].concat()).await
    }

    pub async fn database(&self, name: &str) -> Database {
        Client::with_uri_str(&self.url).await.unwrap().database(name)
    }

    /// From the default database, in the order of `seq`.
    pub async fn find(&self, collection: &str, filter: Document) -> Vec<Document> {
        let found = self.database("relayer").await.collection(collection).find(filter).await.unwrap();
        let mut documents: Vec<Document> = found.try_collect().await.unwrap();
        documents.sort_by_key(|document| document.get_i64("seq").unwrap());
        documents
    }
}
