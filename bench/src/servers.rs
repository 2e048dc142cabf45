//! The processes under measurement.

use std::{
    fs,
    net::TcpListener,
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};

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
