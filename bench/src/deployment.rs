//! The contenders.

use std::{
    fs,
    path::PathBuf,
    process::Command,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, ensure};
use tempfile::TempDir;

use crate::{
    servers::{Server, Used, free_port, listening},
    wire::Wire,
};

const MONGOD_FLAGS: &str = include_str!("../../cli/private_server/mongod_flags.txt");
const MONGOD_FLAGS_OF_0_1: &str =
    "--nounixsocket --quiet --wiredTigerCacheSizeGB 0.5 --setParameter diagnosticDataCollectionEnabled=false";

/// The folder of another build, while `--baseline` measures that one.
static OTHER_BUILD: Mutex<Option<PathBuf>> = Mutex::new(None);

/// Later deployments run the binaries in this folder, or with `None` those of this build.
pub fn use_build(folder: Option<PathBuf>) {
    *OTHER_BUILD.lock().unwrap_or_else(PoisonError::into_inner) = folder;
}

/// Servers that work together, the port that callers use, and a folder for their files.
pub struct Deployment {
    pub port: u16,
    pub servers: Vec<Server>,
    pub redis_url: String,
    binaries: PathBuf,
    is_other_build: bool,
    folder: TempDir,
}

impl Deployment {
    pub fn empty() -> anyhow::Result<Self> {
        let other_build = OTHER_BUILD.lock().unwrap_or_else(PoisonError::into_inner).clone();
        // Beside the binaries, since a temporary folder may be in memory, where an fsync costs nothing.
        Ok(Self {
            port: free_port()?,
            servers: Vec::new(),
            redis_url: String::new(),
            is_other_build: other_build.is_some(),
            binaries: other_build.unwrap_or(std::env::current_exe()?.with_file_name("")),
            folder: TempDir::new_in(std::env::current_exe()?.with_file_name(""))?,
        })
    }

    pub fn folder(&self) -> anyhow::Result<&str> {
        self.folder.path().to_str().context("the folder's path is not UTF-8")
    }

    /// Redis, a listener and a consumer, which both get `flags`.
    pub async fn relayer(flags: &[&str]) -> anyhow::Result<Self> {
        Self::empty()?.with_redis().await?.with_relayer(flags).await
    }

    pub async fn with_relayer(mut self, flags: &[&str]) -> anyhow::Result<Self> {
        self.add_consumer(flags)?;
        self.with_listener(flags).await
    }

    pub async fn with_redis(self) -> anyhow::Result<Self> {
        self.with_redis_of("0").await
    }

    /// `max_memory` is Redis's setting, in which 0 means no limit.
    pub async fn with_redis_of(mut self, max_memory: &str) -> anyhow::Result<Self> {
        self.redis_url = format!(
            "redis://{}",
            self.add_redis(&["--maxmemory", max_memory, "--latency-monitor-threshold", "1"]).await?
        );
        Ok(self)
    }

    /// Starts a `mongod` with the settings that `relayer up` gives its own, and returns its URL. Another build gets those
    /// of 0.1.0.
    pub async fn add_mongo(&mut self) -> anyhow::Result<String> {
        let port = free_port()?;
        let folder = format!("{}/{port}", self.folder()?);
        fs::create_dir(&folder)?;
        let (usual, port_text) =
            (if self.is_other_build { MONGOD_FLAGS_OF_0_1 } else { MONGOD_FLAGS }, port.to_string());
        let flags = Vec::from_iter(usual.split_whitespace().chain([
            "--bind_ip",
            "127.0.0.1",
            "--port",
            &port_text,
            "--dbpath",
            &folder,
        ]));
        self.servers.push(Server::spawn("mongod", "mongod", &flags)?);
        listening(port).await.map(|()| format!("mongodb://127.0.0.1:{port}"))
    }

    pub async fn with_cluster(mut self) -> anyhow::Result<Self> {
        let mut nodes = Vec::new();
        for _ in 0..3 {
            nodes.push(
                self.add_redis(&["--cluster-enabled", "yes", "--cluster-port", &free_port()?.to_string()]).await?,
            );
        }
        let made =
            Command::new("redis-cli").args(["--cluster", "create"]).args(&nodes).arg("--cluster-yes").output()?;
        ensure!(made.status.success(), "cannot make a Cluster");
        self.redis_url = format!("redis+cluster://{}", nodes.join(","));
        Ok(self)
    }

    /// With `appendfsync always`. Returns its address.
    async fn add_redis(&mut self, flags: &[&str]) -> anyhow::Result<String> {
        let port = free_port()?;
        let folder = format!("{}/{port}", self.folder()?);
        fs::create_dir(&folder)?;
        let usual = format!(
            "--port {port} --bind 127.0.0.1 --appendonly yes --appendfsync always --auto-aof-rewrite-min-size 256mb --save "
        );
        let flags = [&usual.split(' ').collect::<Vec<_>>(), &["--dir", &folder][..], flags].concat();
        self.servers.push(Server::spawn("redis", "redis-server", &flags)?);
        listening(port).await.map(|()| format!("127.0.0.1:{port}"))
    }

    fn redis_cli(&self, command: &[&str]) -> anyhow::Result<String> {
        Ok(String::from_utf8(Command::new("redis-cli").args(["-u", &self.redis_url]).args(command).output()?.stdout)?)
    }

    pub fn redis_bytes(&self) -> anyhow::Result<f64> {
        let info = self.redis_cli(&["info", "memory"])?;
        Ok(info.lines().find_map(|line| line.strip_prefix("used_memory:")).context("Redis gave no figure")?.parse()?)
    }

    /// Takes about this much of Redis's memory with a key that is not Relayer's.
    pub fn add_ballast(&self, bytes: usize) -> anyhow::Result<()> {
        self.redis_cli(&["setrange", "ballast", &bytes.to_string(), "x"]).map(drop)
    }

    /// In whole milliseconds, since Redis started.
    pub fn longest_redis_call(&self) -> anyhow::Result<u64> {
        // Each kind of event has four lines: its name, the time and length of the latest, and the greatest length.
        let events = self.redis_cli(&["latency", "latest"])?;
        Ok(events.lines().skip_while(|line| *line != "command").nth(3).map_or(Ok(0), str::parse)?)
    }

    pub fn add_consumer(&mut self, flags: &[&str]) -> anyhow::Result<()> {
        self.add_program("consumer", flags)
    }

    fn add_program(&mut self, name: &'static str, flags: &[&str]) -> anyhow::Result<()> {
        let flags = [&["--redis-url", &self.redis_url, "--log-level", "error"], flags].concat();
        self.servers.insert(0, Server::spawn(name, self.binaries.join(format!("relayer-{name}")), &flags)?);
        Ok(())
    }

    /// The newest listener is the first server, and has `port`.
    pub async fn with_listener(mut self, flags: &[&str]) -> anyhow::Result<Self> {
        self.port = free_port()?;
        self.add_program("listener", &[flags, &["--listen", &self.port.to_string()]].concat())?;
        listening(self.port).await?;
        for _ in 0..300 {
            if Wire::connect(self.port).await?.call(b"GET /readyz HTTP/1.1\r\nhost: localhost\r\n\r\n").await.is_ok() {
                return Ok(self);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        anyhow::bail!("the listener does not get ready")
    }

    /// The relay in `bench/bullmq`, as a listener and a worker.
    pub async fn bullmq() -> anyhow::Result<Self> {
        let mut deployment = Self::empty()?.with_redis().await?;
        let (url, port) = (deployment.redis_url.clone(), deployment.port.to_string());
        for name in ["worker", "listener"] {
            let program = format!("{}/bullmq/{name}.mjs", env!("CARGO_MANIFEST_DIR"));
            deployment.servers.insert(0, Server::spawn(name, "node", &[&program, &url, &port])?);
        }
        listening(deployment.port).await.map(|()| deployment)
    }

    /// `proxy_pass` with keep-alive on both sides, a worker a core and no log.
    pub async fn nginx(target_port: u16) -> anyhow::Result<Self> {
        let mut deployment = Self::empty()?;
        let (folder, port) = (deployment.folder()?, deployment.port);
        let temporary: String = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let config = format!(
            "daemon off; worker_processes auto; pid nginx.pid; events {{ worker_connections 4096; }}
             http {{
                 access_log off; keepalive_requests 100000000; {temporary}
                 upstream target {{ server 127.0.0.1:{target_port}; keepalive 256; keepalive_requests 100000000; }}
                 server {{
                     listen 127.0.0.1:{port} reuseport;
                     location / {{ proxy_pass http://target; proxy_http_version 1.1; proxy_set_header Connection ''; }}
                 }}
             }}"
        );
        fs::write(format!("{folder}/nginx.conf"), config)?;
        deployment.servers =
            vec![Server::spawn("nginx", "nginx", &["-p", folder, "-c", "nginx.conf", "-e", "stderr"])?];
        listening(port).await?;
        Ok(deployment)
    }

    pub fn used(&self) -> anyhow::Result<Vec<(&'static str, Used)>> {
        self.servers.iter().map(|server| Ok((server.name, server.used()?))).collect()
    }
}
