//! The deployment under test, and what can be done to it.

use std::{path::PathBuf, slice, time::Duration};

use relayer_shared::{codec::moment, model::view};
use tokio::time::sleep;

use crate::harness::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topology {
    Single,
    Sentinel,
    Cluster,
    /// One Redis with no persistence.
    Forgetful,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill(Part),
    Freeze(Part),
    FillRedis,
    RedisLink(Line),
    MongoLink(Line),
    FailOver,
    Reshard,
}

#[derive(Clone, Copy, Debug)]
pub enum Part {
    Listener,
    Consumer,
    Redis,
    Mongo,
}

impl Topology {
    pub fn faults(self) -> Vec<Fault> {
        let lines = [Line::Cut, Line::Stalled, Line::HalfClosed];
        let parts = [Part::Listener, Part::Consumer, Part::Redis, Part::Mongo];
        let mut faults = vec![Fault::FillRedis];
        faults.extend(parts.map(Fault::Kill));
        faults.extend(parts.map(Fault::Freeze));
        faults.extend(lines.map(Fault::MongoLink));
        faults.extend(lines.map(Fault::RedisLink));
        match self {
            Self::Single | Self::Forgetful => {}
            Self::Sentinel => faults.extend([Fault::FailOver, Fault::Kill(Part::Redis)]),
            Self::Cluster => faults.extend([Fault::FailOver, Fault::Reshard, Fault::Reshard]),
        }
        faults
    }
}

pub struct Stage {
    pub apis: [Api; 2],
    listeners: [Process; 2],
    consumers: [Process; 2],
    pub mongo: Mongo,
    mongo_link: Proxy,
    pub redis: Redis,
    /// To each server, and then to each sentinel.
    redis_links: Vec<Proxy>,
    /// The `maxmemory` of each server, in which 0 means no limit.
    max_memory: usize,
    /// When each fault began and ended.
    timeline: Vec<String>,
}

impl Stage {
    pub async fn start(topology: Topology) -> Self {
        let mongo = Mongo::own().await;
        let mut redis = match topology {
            Topology::Single => Redis::single(&[]).await,
            Topology::Sentinel => Redis::watched(false).await,
            Topology::Cluster => Redis::cluster_on(PROXIED, 1, false).await,
            Topology::Forgetful => Redis::single(&["--appendonly", "no"]).await,
        };
        let (mongo_link, mut redis_links) = (Proxy::to(mongo.port).await, Vec::new());
        for server in &redis.servers {
            redis_links.push(Proxy::to(server.port).await);
        }
        for sentinel in &redis.sentinels {
            redis_links.push(Proxy::to_sentinel(sentinel.port).await);
        }
        redis.relayer_url = redis.relayer_url.replace("127.0.0.1", PROXIED);
        let mongo_url = format!("mongodb://{PROXIED}:{}", mongo.port);
        let flags = ["--mongo-url", &mongo_url, "--redis-timeout", "1s", "--result-ttl", "1d"];
        let consumer_flags = [&flags[..], &["--lease", "2s", "--max-response", "100KiB"]].concat();
        let ((first, a), (second, b)) = (redis.listener(&flags).await, redis.listener(&flags).await);
        let consumers = [redis.consumer(&consumer_flags).await, redis.consumer(&consumer_flags).await];
        Self {
            apis: [a, b],
            listeners: [first, second],
            consumers,
            mongo,
            mongo_link,
            redis,
            redis_links,
            max_memory: 0,
            timeline: Vec::new(),
        }
    }

    pub fn limit_memory(&mut self, bytes: usize) {
        self.max_memory = bytes;
        for server in &self.redis.servers {
            server.call::<()>(&["CONFIG", "SET", "maxmemory", &bytes.to_string()]);
        }
    }

    /// Of all listeners and consumers.
    pub fn resident_kib(&self) -> u64 {
        self.listeners.iter().chain(&self.consumers).map(Process::resident_kib).sum()
    }

    fn process(&mut self, part: Part, which: usize) -> &mut Process {
        match part {
            Part::Listener => &mut self.listeners[which % 2],
            Part::Consumer => &mut self.consumers[which % 2],
            Part::Redis => &mut self.server(true, which).process,
            Part::Mongo => self.mongo.process(),
        }
    }

    fn server(&mut self, is_primary: bool, which: usize) -> &mut Server {
        let mut all: Vec<_> =
            self.redis.servers.iter_mut().filter(|server| server.is_primary() == is_primary).collect();
        all.swap_remove(which % all.len())
    }

    /// Returns once the cause is removed. The longest outlast a lease, and the patience of sentinels and nodes.
    pub async fn inflict(&mut self, fault: Fault, random: &mut fastrand::Rng) {
        let (which, lasting) = (random.usize(..48), Duration::from_millis(random.u64(100..5000)));
        let break_lines = async |proxies: &[Proxy], line| {
            proxies.iter().for_each(|proxy| _ = proxy.line.send_replace(line));
            sleep(lasting).await;
            proxies.iter().for_each(|proxy| _ = proxy.line.send_replace(Line::Whole));
        };
        let began = view::date(moment::now());
        match fault {
            Fault::Kill(part) => {
                let process = self.process(part, which);
                process.kill();
                sleep(lasting).await;
                process.restart();
                // A fault that came next would otherwise catch it starting.
                process
                    .prints(match part {
                        Part::Mongo => "Waiting for connections",
                        Part::Redis => "Ready to accept",
                        Part::Listener | Part::Consumer => " INFO ",
                    })
                    .await;
            }
            Fault::Freeze(part) => {
                let process = self.process(part, which);
                process.signal(Signal::STOP);
                sleep(lasting).await;
                process.signal(Signal::CONT);
            }
            Fault::FillRedis => {
                let server = self.server(true, which);
                server.call::<()>(&["CONFIG", "SET", "maxmemory", &server.info("used_memory").to_string()]);
                sleep(lasting).await;
            }
            Fault::MongoLink(line) => break_lines(slice::from_ref(&self.mongo_link), line).await,
            Fault::RedisLink(line) if random.bool() => break_lines(&self.redis_links, line).await,
            Fault::RedisLink(line) => {
                let port = self.server(true, which).port;
                let place = self.redis.servers.iter().position(|server| server.port == port).unwrap();
                break_lines(&self.redis_links[place..=place], line).await;
            }
            Fault::FailOver if self.redis.sentinels.is_empty() => {
                let replica = self.server(false, which);
                until("the replica is promoted", async || {
                    replica.call::<()>(&["CLUSTER", "FAILOVER"]);
                    for _ in (0..60).take_while(|_| !replica.is_primary()) {
                        sleep(Duration::from_millis(100)).await;
                    }
                    replica.is_primary()
                })
                .await;
            }
            Fault::FailOver => self.redis.sentinels[0].fail_over().await,
            Fault::Reshard => {
                let partition = if which % 3 == 0 { self.redis.home } else { (which % 16) as u8 };
                self.redis.reshard(partition, sleep(lasting / 2)).await;
            }
        }
        if matches!(fault, Fault::FillRedis | Fault::Kill(Part::Redis)) {
            self.limit_memory(self.max_memory);
        }
        self.timeline.push(format!("{began} to {}: {fault:?}", view::date(moment::now())));
    }

    /// Writes the faults and the logs of Redis, MongoDB and Relayer to files, since a failed run cannot be repeated exactly.
    /// Returns their folder.
    pub fn save_logs(&self) -> PathBuf {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap().keep();
        let save = |name: &str, text: String| std::fs::write(folder.join(name).with_extension("log"), text).unwrap();
        save("faults", self.timeline.join("\n"));
        save("mongod", self.mongo.output());
        for (kind, processes) in [
            ("redis", Vec::from_iter(self.redis.servers.iter().map(|server| &server.process))),
            ("sentinel", Vec::from_iter(self.redis.sentinels.iter().map(|sentinel| &sentinel.process))),
            ("listener", Vec::from_iter(&self.listeners)),
            ("consumer", Vec::from_iter(&self.consumers)),
        ] {
            processes
                .iter()
                .enumerate()
                .for_each(|(index, process)| save(&format!("{kind}-{index}"), process.output()));
        }
        folder
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("The logs are in {}", self.save_logs().display());
        }
    }
}
