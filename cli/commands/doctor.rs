//! `relayer doctor`: checks a deployment, and says what to change.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use relayer_handlers::mongo::Database;
use relayer_shared::{
    codec::units::Size,
    runtime::disk::Disk,
    store::{Checkup, MemoryTotals, ServerFacts, Store, StoreError, Stranded},
};
use rustix::process::{Resource, getrlimit};

use crate::terminal::{print, table};

/// Enough for a listener's default connection limit and a consumer's deliveries, with some to spare.
const OPEN_FILES_WANTED: u64 = 20_000;
/// This limit keeps the search for stranded jobs to a few seconds. A page is about 500 lanes, timers or keys.
const MAX_AUDIT_PAGES: usize = 400;
const MAX_LANES_SHOWN: usize = 20;
const LOW_DISK_SPACE: Size = Size::mib(4096);

#[derive(clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    shared: relayer_shared::runtime::settings::Settings,
    #[command(flatten)]
    history: relayer_handlers::Settings,
}

enum Finding {
    Fine(String),
    /// The deployment works, but with weaker guarantees.
    Warning(String),
    Fault(String),
}

use Finding::{Fault, Fine, Warning};

impl Doctor {
    pub async fn run(&self) -> anyhow::Result<()> {
        let mut findings = self.redis().await.unwrap_or_else(|error| vec![("Redis", Fault(error.to_string()))]);
        // The private Redis has its socket among its files, so its disk can be checked even while it is down.
        if let Some(folder) = self.socket_folder().filter(|_| findings.iter().all(|(subject, _)| *subject != "disk")) {
            findings.extend(disk(&folder).map(|finding| ("disk", finding)));
        }
        findings.extend([("MongoDB", self.mongo().await), ("open files", open_files())]);
        let has_fault = findings.iter().any(|(_, finding)| matches!(finding, Fault(_)));
        let row = |(subject, finding): (&str, _)| match finding {
            Fine(text) => [subject.to_owned(), "ok".to_owned(), text],
            Warning(text) => [subject.to_owned(), "warning".to_owned(), text],
            Fault(text) => [subject.to_owned(), "FAULT".to_owned(), text],
        };
        print(&table(["CHECK", "RESULT", "DETAIL"], findings.into_iter().map(row)));
        ensure!(!has_fault, "this deployment has faults");
        Ok(())
    }

    fn socket_folder(&self) -> Option<PathBuf> {
        let url = self.shared.redis_url().parse::<url::Url>().ok().filter(|url| url.scheme().ends_with("unix"))?;
        Some(url.to_file_path().ok()?.parent()?.to_owned())
    }

    async fn redis(&self) -> anyhow::Result<Vec<(&'static str, Finding)>> {
        let store = Store::open_read_only(&self.shared).await?;
        let primaries = store.checkup().await?;
        let mut findings = Vec::new();
        for checkup in &primaries {
            let Checkup { primary, address, partitions, usage, .. } = checkup;
            let share = if *partitions > 1 { format!(", with {partitions} partitions") } else { String::new() };
            findings.extend([
                ("Redis", Fine(format!("version {} at {address}{share}", primary.version))),
                ("persistence", persistence(primary)),
                (
                    "memory",
                    if usage.takes_new_work() {
                        memory(primary)
                    } else {
                        Fault(format!("new work is refused; raise `maxmemory`. {usage}"))
                    },
                ),
                ("replicas", replicas(checkup)),
            ]);
            let is_local = address.starts_with('/') || address.starts_with("127.") || address.starts_with("localhost:");
            let of_disk = primary.folder.as_deref().filter(|_| is_local).and_then(disk);
            let unwritable = || Fault("Redis cannot write its append-only file; its disk may be full".to_owned());
            findings.extend(
                primary.cannot_write.then(unwritable).into_iter().chain(of_disk).map(|finding| ("disk", finding)),
            );
            findings.extend(checkup.replicas.iter().flat_map(|(address, facts)| of_replica(address, facts)));
        }
        let consumers = match primaries.iter().map(|checkup| checkup.consumers).min().unwrap_or(0) {
            0 => Fault(format!("none is running in the namespace {}; start relayer-consumer", self.shared.namespace)),
            count => Fine(format!("{count} running")),
        };
        findings.push(("consumers", consumers));
        findings.extend(overflow(&store.memory_totals().await?).map(|finding| ("overflow", finding)));
        findings
            .extend(jobs(&store.find_stranded(MAX_AUDIT_PAGES).await?).into_iter().map(|finding| ("jobs", finding)));
        Ok(findings)
    }

    async fn mongo(&self) -> Finding {
        let version = async {
            anyhow::Ok(if let Some(database) = Database::new(&self.history)? {
                Some(database.version().await?)
            } else {
                None
            })
        };
        match version.await {
            Ok(Some(version)) => Fine(format!("version {version}")),
            Ok(None) => Fine("not checked, since there is no --mongo-url".to_owned()),
            Err(error) => Fault(format!("{error}; check --mongo-url")),
        }
    }
}

fn jobs(stranded: &[Stranded]) -> Vec<Finding> {
    if stranded.is_empty() {
        return vec![Fine("none is stranded".to_owned())];
    }
    let fault = |found| Fault(format!("stranded in {found}; a running consumer's audit repairs this"));
    let mut faults: Vec<_> = stranded.iter().take(MAX_LANES_SHOWN).map(fault).collect();
    if stranded.len() > MAX_LANES_SHOWN {
        faults.push(Fault(format!("and {} more", stranded.len() - MAX_LANES_SHOWN)));
    }
    faults
}

fn disk(folder: &Path) -> Option<Finding> {
    let disk = Disk::under(folder).ok()?;
    Some(if disk.is_full() {
        Fault(format!("the disk is full, so Redis cannot run: {disk}; free some space"))
    } else if disk.free.0 < LOW_DISK_SPACE.0.min(disk.total.0 / 4) {
        Warning(format!("{disk}; free some space, since Redis stops when it is full"))
    } else {
        Fine(disk.to_string())
    })
}

fn overflow(totals: &MemoryTotals) -> Option<Finding> {
    let moved = Size(totals.overflow_bytes);
    match totals.overflow_limit.map(Size) {
        Some(limit) if moved.0 > limit.0 / 3 * 2 => {
            Some(Warning(format!("{moved} of {limit} is in use; see `relayer usage`, or raise --max-overflow")))
        }
        Some(limit) => Some(Fine(format!("{moved} of {limit} is in use"))),
        None if moved.0 > 0 => {
            Some(Fault(format!("{moved} waits in MongoDB, and no consumer reaches it; check their --mongo-url")))
        }
        None => None,
    }
}

fn persistence(checkup: &ServerFacts) -> Finding {
    match checkup.fsync_policy.as_deref() {
        _ if !checkup.has_append_only_file => {
            Fault("a crash of Redis loses accepted jobs; set `appendonly yes`".to_owned())
        }
        Some("always") => Fine("every write is on disk before it is acknowledged".to_owned()),
        Some(policy) => Warning(format!("with {policy}, a power cut can lose accepted jobs; set `appendfsync always`")),
        None => Warning("CONFIG GET is refused; make sure of `appendfsync always`".to_owned()),
    }
}

fn memory(ServerFacts { eviction_policy, has_memory_limit, .. }: &ServerFacts) -> Finding {
    if eviction_policy.starts_with("allkeys") {
        Fault(format!("{eviction_policy} can delete accepted jobs; set `maxmemory-policy noeviction`"))
    } else if !has_memory_limit {
        Warning("a backlog can take the whole machine; set `maxmemory`".to_owned())
    } else {
        Fine("there is room, and nothing is evicted".to_owned())
    }
}

fn replicas(checkup: &Checkup) -> Finding {
    match (checkup.primary.replicas_in_sync, checkup.replicas_needed) {
        (0, 0) if checkup.could_fail_over => {
            Warning("none is in sync, so there can be no failover; start one".to_owned())
        }
        (0, 0) => Fine("none, so the data is on one machine".to_owned()),
        (in_sync, 0) => Warning(format!(
            "{in_sync} in sync and none awaited, so a failover can lose accepted jobs; set --min-replicas"
        )),
        (in_sync, needed) if in_sync < needed => Fault(format!(
            "{in_sync} in sync of {needed} needed, so new work is refused; after a failover or a restart this ends once a \
             replica has caught up; stop one whose log says that it cannot, start one that is missing, or lower \
             --min-replicas if it is set"
        )),
        (in_sync, needed) => Fine(format!("{in_sync} in sync, and every write waits for {needed}")),
    }
}

/// Checks a replica. Only problems are returned, which would matter if the replica became the primary.
fn of_replica(address: &str, facts: &Result<ServerFacts, StoreError>) -> Vec<(&'static str, Finding)> {
    let findings = match facts {
        Ok(facts) => vec![persistence(facts), memory(facts)],
        Err(error) => vec![Warning(error.to_string())],
    };
    let located = |finding| match finding {
        Fine(_) => None,
        Warning(text) => Some(("replica", Warning(format!("{address}: {text}")))),
        Fault(text) => Some(("replica", Fault(format!("{address}: {text}")))),
    };
    findings.into_iter().filter_map(located).collect()
}

fn open_files() -> Finding {
    match getrlimit(Resource::Nofile).maximum {
        Some(limit) if limit < OPEN_FILES_WANTED => {
            Warning(format!("{limit} here, which lowers --max-connections; raise `ulimit -Hn` to {OPEN_FILES_WANTED}"))
        }
        _ => Fine("enough here for the default limits".to_owned()),
    }
}
