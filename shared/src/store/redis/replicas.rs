//! Waits until a primary's replicas have its writes, so that a failover loses nothing that we acknowledged.

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use redis::{RedisResult, aio::MultiplexedConnection};

use super::{deployment::Deployment, discovery::servers::PartitionServers, info::Info};
use crate::store::error::{StoreError, required_command_error};

/// A script whose writes reach the replicas and change nothing. `WAIT` covers only the writes up to its own
/// connection's last one, so that connection must write first. The script's source is sent with every `WAIT`, in one
/// pipeline, so it is kept to these few lines.
const REPLICATE: &str = "#!lua flags=allow-oom
    redis.set_repl(redis.REPL_REPLICA)
    redis.call('SET', KEYS[1], '')
    return redis.call('DEL', KEYS[1])";
/// The timeout while replicas are known to be behind. It is short, so that callers get a quick refusal.
const TIMEOUT_WHEN_BEHIND: Duration = Duration::from_millis(50);

/// The replicas of one primary. Each new connection gets a new `Replicas`, so that after a failover a write to the old
/// primary is never confirmed by the replicas of the new one.
pub struct Replicas {
    /// A separate connection, because `WAIT` holds up every later command on its connection. It is absent if there can
    /// be no replica to wait for.
    connection: Option<MultiplexedConnection>,
    least: usize,
    /// How many replicas the sentinels or the Cluster's nodes say that we must wait for.
    discovered: AtomicUsize,
    /// How many replicas the primary itself reports as online. The primary is the first to know that a replica is back.
    /// This count can only raise the number that we wait for.
    online: AtomicUsize,
    are_behind: AtomicBool,
    max_wait: Duration,
    awaits_disk: bool,
}

impl Replicas {
    pub fn new(
        connection: Option<MultiplexedConnection>,
        deployment: &Deployment,
        servers: &PartitionServers,
        awaits_disk: bool,
    ) -> Self {
        let discovered = servers.replicas_needed.unwrap_or(servers.replicas.len()).into();
        let (least, max_wait) = (deployment.min_replicas, deployment.timeout / 3);
        Self { connection, least, discovered, online: 0.into(), are_behind: false.into(), max_wait, awaits_disk }
    }

    pub fn update(&self, servers: &PartitionServers) {
        if let Some(count) = servers.replicas_needed
            && self.discovered.swap(count, Relaxed) != count
        {
            let primary = servers.primary.get_connection_info().addr();
            tracing::warn!(%primary, replicas = count, "the number of replicas to wait for has changed");
        }
    }

    pub fn needed(&self) -> usize {
        self.discovered.load(Relaxed).max(self.least).max(self.online.load(Relaxed))
    }

    pub fn are_behind(&self) -> bool {
        self.are_behind.load(Relaxed)
    }

    /// Waits until enough replicas have all that the primary had when this was called. The inner error means that too
    /// few of them confirmed in time.
    pub async fn confirm(&self, prefix: &str) -> RedisResult<Result<(), StoreError>> {
        let needed = self.needed();
        let Some(mut connection) = self.connection.clone().filter(|_| needed > 0) else {
            if self.are_behind.swap(false, Relaxed) {
                tracing::warn!("accepting work again, with no replica");
            }
            return Ok(Ok(()));
        };
        let max_wait = if self.are_behind() { TIMEOUT_WHEN_BEHIND } else { self.max_wait }.as_millis() as u64;
        let mut commands = redis::pipe();
        commands.cmd("EVAL").arg(REPLICATE).arg(1).arg(prefix).ignore().cmd("WAIT").arg(needed).arg(max_wait);
        let (mut count,): (usize,) = commands.query_async(&mut connection).await?;
        let mut lack = "have answered";
        // `WAITAOF` must come after `WAIT`. A replica that is asked before its fsync does not report again for up to a
        // second.
        if self.awaits_disk && count >= needed {
            let on_disk: (usize, usize) =
                redis::cmd("WAITAOF").arg(0).arg(needed).arg(max_wait).query_async(&mut connection).await?;
            (count, lack) = (on_disk.1, "have it on disk; each needs `appendonly yes` and `appendfsync always`");
        }
        let error = (count < needed)
            .then(|| StoreError::Unavailable(format!("{count} of the {needed} replicas that it needs {lack}")));
        match (&error, self.are_behind.swap(error.is_some(), Relaxed)) {
            (Some(error), false) => tracing::warn!("{error}; refusing new work"),
            (None, true) => tracing::info!("Redis's replicas have caught up"),
            _ => {}
        }
        Ok(error.map_or(Ok(()), Err))
    }

    /// Fails if replicas must be waited for and the server refuses `WAIT`.
    pub async fn check_wait(&self) -> Result<(), StoreError> {
        let Some(mut connection) = self.connection.clone().filter(|_| self.needed() > 0) else { return Ok(()) };
        redis::cmd("WAIT")
            .arg(0)
            .arg(1)
            .exec_async(&mut connection)
            .await
            .map_err(|error| required_command_error("WAIT", error))
    }

    /// Asks the primary how many replicas it hears from. Fails if the connection for waiting is lost.
    pub async fn count_online(&self) -> RedisResult<()> {
        let Some(mut connection) = self.connection.clone() else { return Ok(()) };
        let info = Info(redis::cmd("INFO").arg("replication").query_async(&mut connection).await?);
        self.online.store(info.replicas_online(), Relaxed);
        Ok(())
    }
}
