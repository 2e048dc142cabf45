use tempfile::TempDir;

use super::{Process, Redis, free_port, until};

/// A primary, its replica and three sentinels. Relayer has an ACL user on the first two, and a password for the rest.
pub struct Sentinels {
    pub nodes: [Redis; 2],
    pub sentinels: Vec<(u16, Process)>,
    pub url: String,
    _data: TempDir,
}

impl Sentinels {
    pub async fn start() -> Self {
        let flags = ["--repl-diskless-sync-delay", "0", "--user", "relayer", "on", ">p@ss", "~*", "&*", "+@all"];
        let mut primary = Redis::start(&flags).await;
        let replica =
            Redis::start(&[&flags[..], &["--replicaof", "127.0.0.1", &primary.port.to_string()]].concat()).await;
        replica.process.prints("Finished with success").await;

        let (data, mut sentinels) = (TempDir::new().unwrap(), Vec::new());
        for port in [(); 3].map(|()| free_port()) {
            let file = data.path().join(format!("{port}.conf"));
            let config = format!(
                "port {port}\nbind 127.0.0.1\nrequirepass watch\nsentinel monitor main 127.0.0.1 {} 2\n\
                 sentinel down-after-milliseconds main 2500\nsentinel failover-timeout main 3000\n",
                primary.port
            );
            std::fs::write(&file, config).unwrap();
            sentinels.push((port, Process::spawn(&Redis::program(), &[file.to_str().unwrap(), "--sentinel"])));
        }
        for (port, sentinel) in &sentinels {
            until("the sentinels know each other", async || sentinel.output().matches("+sentinel ").count() >= 2).await;
            let mut client = redis::Client::open(format!("redis://:watch@127.0.0.1:{port}")).unwrap();
            let mut replicas =
                || redis::cmd("SENTINEL").arg(&["REPLICAS", "main"]).query::<Vec<Vec<String>>>(&mut client).unwrap();
            until("they know the replica", async || replicas().concat().contains(&"ok".to_owned())).await;
        }

        let hosts: Vec<_> = sentinels.iter().map(|(port, _)| format!("127.0.0.1:{port}")).collect();
        let url = format!("redis+sentinel://relayer:p%40ss@{}/main?sentinel_password=watch", hosts.join(","));
        primary.relayer_url.clone_from(&url);
        Self { nodes: [primary, replica], sentinels, url, _data: data }
    }
}
