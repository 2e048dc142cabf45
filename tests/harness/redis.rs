use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use super::{
    Api, CONSUMER, LISTENER, Process, Sentinel, Server, free_port,
    shared::{SharedServer, Topology, unique_name},
    until,
};

const DEFAULT_NAMESPACE: &str = "relayer";
const NOT_OWN: &str = "this test shares its Redis with others; start it with Redis::own to use the server directly";

static SHARED: SharedServer<Server> = SharedServer::new();

/// Redis for one test: a namespace on the shared server, or servers of its own in whichever topology.
/// It dereferences to the first server of its own, which at the start has the topics.
pub struct Redis {
    /// The servers that this test has to itself.
    pub servers: Vec<Server>,
    pub sentinels: Vec<Sentinel>,
    shared: Option<Arc<Server>>,
    pub namespace: String,
    /// What its listeners and consumers are given.
    pub relayer_url: String,
    /// The partition that has the topics.
    pub home: u8,
}

impl Redis {
    /// A namespace on the shared server. With Sentinel or Cluster as `TEST_TOPOLOGY`, it is [`Redis::own`].
    pub async fn start() -> Self {
        if Topology::from_env() != Topology::Single {
            return Self::own().await;
        }
        let server = SHARED.get(Server::with(&[], false)).await;
        let relayer_url = server.url.clone();
        Self { shared: Some(server), namespace: unique_name(), ..Self::of(Vec::new(), relayer_url) }
    }

    /// Servers of the test's own, as `TEST_TOPOLOGY` says. A test needs them if it restarts, stops, configures, flushes
    /// or measures a server, or sends it commands, or brings so much load that other tests' calls could time out.
    pub async fn own() -> Self {
        match Topology::from_env() {
            Topology::Single => Self::single(&[]).await,
            Topology::Sentinel => Self::watched(false).await,
            Topology::Cluster => Self::cluster(0, false).await,
        }
    }

    /// One server of the test's own whatever the topology, for a test that sets it up or looks into it.
    pub async fn single(flags: &[&str]) -> Self {
        let server = Server::with(flags, false).await;
        let relayer_url = server.url.clone();
        Self::of(vec![server], relayer_url)
    }

    /// For servers that the test has started itself.
    pub fn of(servers: Vec<Server>, relayer_url: String) -> Self {
        let namespace = DEFAULT_NAMESPACE.to_owned();
        Self { servers, sentinels: Vec::new(), shared: None, namespace, relayer_url, home: 0 }
    }

    /// `kill -9` of every server. Returns once they serve again.
    pub async fn restart(&mut self) {
        assert!(self.shared.is_none(), "{NOT_OWN}");
        self.servers.iter_mut().for_each(|server| server.process.kill());
        for server in &mut self.servers {
            server.restart().await;
        }
        let is_down = |server: &Server| {
            server.try_call::<String>(&["CLUSTER", "INFO"]).is_ok_and(|info| info.contains("state:fail"))
        };
        until("the Cluster is up", async || !self.servers.iter().any(is_down)).await;
        // A replica that copies its primary anew holds up acknowledgements for a moment.
        let has_answered = |primary: &Server| primary.call::<usize>(&["WAIT", "1", "100"]) == 1;
        until("the replica has caught up", async || self.sentinels.is_empty() || self.primaries().all(has_answered))
            .await;
    }

    /// The flags that trust this Redis's certificate and give it as the client's too, if it has one.
    pub fn tls_flags(&self) -> Vec<String> {
        let files = [("ca-file", "certificate.pem"), ("cert", "certificate.pem"), ("key", "key.pem")];
        let paths = files.into_iter().map(|(flag, name)| (flag, self.data.path().join(name)));
        paths
            .filter(|(_, path)| path.exists())
            .map(|(flag, path)| format!("--redis-{flag}={}", path.display()))
            .collect()
    }

    /// Starts a listener or a consumer on this Redis and in this namespace, and does not wait for it.
    pub fn spawn(&self, program: &str, flags: &[&str]) -> Process {
        let more =
            if self.shared.is_some() { vec![format!("--namespace={}", self.namespace)] } else { self.tls_flags() };
        let more: Vec<_> = more.iter().map(String::as_str).collect();
        Process::spawn(program, &[&["--redis-url", &self.relayer_url], &more[..], flags].concat())
    }

    /// Starts this listener binary on free ports, and does not wait for it.
    pub fn spawn_listener(&self, program: &str, flags: &[&str]) -> (Process, Api) {
        let address = format!("127.0.0.1:{}", free_port());
        let api = Api { beacon_port: free_port(), mpss_port: free_port(), ..Api::at(&address) };
        let [beacon, mpss] = [api.beacon_port, api.mpss_port].map(|port| port.to_string());
        let ports = ["--listen", &address, "--beacon-tcp", &beacon, "--mpss", &mpss];
        (self.spawn(program, &[&ports[..], flags].concat()), api)
    }

    pub async fn listener(&self, flags: &[&str]) -> (Process, Api) {
        let (listener, api) = self.spawn_listener(LISTENER, flags);
        listener.prints("listening").await;
        // On a busy machine, its first connections to so many servers can time out.
        if self.servers.len() > 1 && !flags.contains(&"--tls-cert") {
            api.is_ready().await;
        }
        (listener, api)
    }

    pub async fn consumer(&self, flags: &[&str]) -> Process {
        let consumer = self.spawn(CONSUMER, flags);
        consumer.prints("consuming").await;
        consumer
    }

    /// The full name of a key in the partition that has the topics.
    pub fn key(&self, name: &str) -> String {
        format!("{}:{{{}}}:{name}", self.namespace, self.home)
    }

    pub fn partition_count(&self) -> u8 {
        if self.home == 0 { 1 } else { 16 }
    }

    pub fn primaries(&self) -> impl Iterator<Item = &Server> {
        self.servers.iter().filter(|server| server.is_primary()).chain(self.shared.as_deref())
    }

    /// The namespace's keys, but for the format mark, the totals, the users, what running processes announce, and the
    /// senders' batch numbers with the deadlines that they expire by.
    pub fn keys(&self) -> Vec<String> {
        let pattern = format!("{}:*", self.namespace);
        let keys = self.primaries().flat_map(|server| server.call::<Vec<String>>(&["KEYS", &pattern]));
        let lasting = [
            "}:format",
            "}:totals",
            ":sender:",
            "}:user_lists",
            "}:expiries",
            "}:overflow_room",
            ":role:",
            "}:activity",
        ];
        keys.filter(|key| !lasting.iter().any(|part| key.contains(part))).collect()
    }

    /// The milliseconds until Relayer deletes this key of the topics' partition, if it has a deadline.
    pub fn lifetime_left(&self, key: &str) -> Option<i64> {
        let deadline: Option<i64> = self.call(&["ZSCORE", &self.key("expiries"), key.split_once("}:").unwrap().1]);
        deadline.map(|deadline| deadline - relayer_shared::codec::moment::now())
    }

    /// Brings the deadlines of the idempotency keys in buckets forward, and with them the sweeps.
    pub fn age_idempotency_keys(&self, seconds: u32) {
        let script = "for _, bucket in ipairs(redis.call('ZRANGE', KEYS[1] .. 'sweeps', 0, -1)) do
                        local key = KEYS[1] .. 'bucket:' .. bucket
                        for _, field in ipairs(redis.call('HKEYS', key)) do
                          local value = redis.call('HGET', key, field)
                          local deadline = struct.unpack('>I4', value) - ARGV[1]
                          redis.call('HSET', key, field, struct.pack('>I4', deadline) .. string.sub(value, 5))
                        end
                        redis.call('ZINCRBY', KEYS[1] .. 'sweeps', -ARGV[1], bucket)
                      end";
        self.call::<()>(&["EVAL", script, "1", &self.key("idempotency:"), &seconds.to_string()]);
    }

    /// Sets how many of a lane's jobs count as busy, which is the third number of its counts.
    pub fn set_busy(&self, lane: &str, count: usize) {
        let key = self.key("lane_counts");
        let mut counts: Vec<u8> = self.call(&["HGET", &key, lane]);
        counts[16..24].copy_from_slice(&(count as f64).to_be_bytes());
        redis::cmd("HSET")
            .arg(key)
            .arg(lane)
            .arg(counts)
            .exec(&mut redis::Client::open(&*self.servers[0].url).unwrap())
            .unwrap();
    }

    /// Waits until no job is unfinished, after which nothing more can be delivered.
    pub async fn drained(&self) {
        // Not with KEYS, which on a large Redis would hold up the very jobs that it waits for.
        let has_some = |server: &Server, partition| {
            let found = server.try_call(&["HEXISTS", &format!("{}:{{{partition}}}:usage", self.namespace), "jobs"]);
            found.unwrap_or_else(|error| error.code() != Some("MOVED"))
        };
        let has_jobs = |server: &Server| (0..self.partition_count()).any(|partition| has_some(server, partition));
        until("every job has ended", async || !self.primaries().any(has_jobs)).await;
    }
}

impl Deref for Redis {
    type Target = Server;

    fn deref(&self) -> &Server {
        self.servers.first().expect(NOT_OWN)
    }
}

impl DerefMut for Redis {
    fn deref_mut(&mut self) -> &mut Server {
        self.servers.first_mut().expect(NOT_OWN)
    }
}
