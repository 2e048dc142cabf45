//! The processes under measurement.

use std::{
    fs,
    net::TcpListener,
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use tempfile::TempDir;

use crate::wire::Wire;

pub struct Server {
    pub name: &'static str,
    child: Child,
}

/// What a server and its children have used so far.
#[derive(Clone, Copy, Default)]
pub struct Used {
    pub cpu_seconds: f64,
    pub peak_megabytes: f64,
    pub megabytes: f64,
}

impl Server {
    pub fn spawn(name: &'static str, program: impl AsRef<Path>, arguments: &[&str]) -> anyhow::Result<Self> {
        let child = Command::new(program.as_ref()).args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).spawn();
        Ok(Self { name, child: child.with_context(|| format!("cannot start {name}; run `make bench`"))? })
    }

    pub fn used(&self) -> anyhow::Result<Used> {
        let pid = self.child.id().to_string();
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
        let mut used = Used::default();
        for pid in [pid.as_str()].into_iter().chain(children.split_whitespace()) {
            let (Ok(stat), Ok(status)) =
                (fs::read_to_string(format!("/proc/{pid}/stat")), fs::read_to_string(format!("/proc/{pid}/status")))
            else {
                continue;
            };
            // User and system time, and those of children that have ended, in hundredths of a second.
            let times = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(4);
            used.cpu_seconds += times.map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0;
            // Redis forks to rewrite its file, and the copy shares its pages.
            let megabytes = |field| {
                let kib = status
                    .lines()
                    .find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
                kib.unwrap_or(0.0) * 1024.0 / 1e6
            };
            used.peak_megabytes = used.peak_megabytes.max(megabytes("VmHWM:"));
            used.megabytes = used.megabytes.max(megabytes("VmRSS:"));
        }
        Ok(used)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // SIGTERM, so that nginx takes its workers along.
        let _ = Command::new("kill").arg(self.child.id().to_string()).status();
        let _ = self.child.wait();
    }
}

/// Servers that work together, the port that callers use, and a folder for their files.
pub struct Deployment {
    pub port: u16,
    pub servers: Vec<Server>,
    redis_url: String,
    folder: TempDir,
}

impl Deployment {
    pub fn empty() -> anyhow::Result<Self> {
        // Beside the binaries, since a temporary folder may be in memory, where an fsync costs nothing.
        Ok(Self {
            port: free_port()?,
            servers: Vec::new(),
            redis_url: String::new(),
            folder: TempDir::new_in(std::env::current_exe()?.with_file_name(""))?,
        })
    }

    pub fn folder(&self) -> anyhow::Result<&str> {
        self.folder.path().to_str().context("the folder's path is not UTF-8")
    }

    /// Redis with `appendfsync always`, a listener and a consumer, which both get `flags`.
    pub async fn relayer(flags: &[&str]) -> anyhow::Result<Self> {
        Self::relayer_from(&std::env::current_exe()?.with_file_name(""), flags).await
    }

    pub async fn relayer_from(binaries: &Path, flags: &[&str]) -> anyhow::Result<Self> {
        let (mut deployment, redis_port) = (Self::empty()?, free_port()?);
        let (port, url) = (redis_port.to_string(), format!("redis://127.0.0.1:{redis_port}"));
        let durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", "", "--bind", "127.0.0.1"];
        let redis = Server::spawn(
            "redis",
            "redis-server",
            &[&["--port", &port, "--dir", deployment.folder()?, "--auto-aof-rewrite-min-size", "256mb"], &durable[..]]
                .concat(),
        )?;
        listening(redis_port).await?;

        let listen = deployment.port.to_string();
        let flags = [&["--redis-url", &url, "--log-level", "error"], flags].concat();
        let consumer = Server::spawn("consumer", binaries.join("relayer-consumer"), &flags)?;
        let listener = Server::spawn(
            "listener",
            binaries.join("relayer-listener"),
            &[&flags[..], &["--listen", &listen]].concat(),
        )?;
        (deployment.servers, deployment.redis_url) = (vec![listener, consumer, redis], url);
        listening(deployment.port).await?;
        Ok(deployment)
    }

    /// Returns its port.
    pub async fn add_listener(&mut self) -> anyhow::Result<u16> {
        let (program, port) = (std::env::current_exe()?.with_file_name("relayer-listener"), free_port()?);
        let flags = ["--redis-url", &self.redis_url, "--log-level", "error", "--listen", &port.to_string()];
        self.servers.insert(1, Server::spawn("second listener", program, &flags)?);
        listening(port).await.map(|()| port)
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

pub fn free_port() -> anyhow::Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

pub async fn listening(port: u16) -> anyhow::Result<()> {
    let asked = Instant::now();
    while Wire::connect(port).await.is_err() {
        ensure!(asked.elapsed() < Duration::from_secs(30), "nothing listens on port {port}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}
