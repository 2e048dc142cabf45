//! Waiting until a primary's replicas have what it has, so that a failover loses nothing that we acknowledged.

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use redis::aio::MultiplexedConnection;

use super::{StoreError, topology::Survey};

/// While replicas are known to be behind, callers get a quick refusal.
const PATIENCE_WHEN_BEHIND: Duration = Duration::from_millis(50);

/// It belongs to one connection to one primary, so that a write is never judged by the replicas of its successor.
pub struct Replicas {
    /// Its own, because `WAIT` holds up every command behind it. Absent where there can be no replica to wait for.
    connection: Option<MultiplexedConnection>,
    least: usize,
    in_sync: AtomicUsize,
    are_behind: AtomicBool,
    patience: Duration,
}

impl Replicas {
    pub fn new(connection: Option<MultiplexedConnection>, least: usize, survey: &Survey, patience: Duration) -> Self {
        let in_sync = survey.replicas_in_sync.unwrap_or(survey.replicas_known).into();
        Self { connection, least, in_sync, are_behind: false.into(), patience }
    }

    pub fn update(&self, survey: &Survey) {
        if let Some(count) = survey.replicas_in_sync
            && self.in_sync.swap(count, Relaxed) != count
        {
            tracing::warn!(replicas = count, "the number of replicas in sync has changed");
        }
    }

    pub fn needed(&self) -> usize {
        self.in_sync.load(Relaxed).max(self.least)
    }

    /// Refuses before a write that would only fail to be confirmed, and be delivered all the same.
    pub async fn check(&self) -> Result<(), StoreError> {
        if self.are_behind.load(Relaxed) { self.confirm().await } else { Ok(()) }
    }

    /// Returns once enough replicas have all that the primary had when this was called.
    pub async fn confirm(&self) -> Result<(), StoreError> {
        let needed = self.needed();
        let Some(mut connection) = self.connection.clone().filter(|_| needed > 0) else { return Ok(()) };
        let patience = if self.are_behind.load(Relaxed) { PATIENCE_WHEN_BEHIND } else { self.patience };
        let mut commands = redis::pipe();
        // WAIT covers what came before its own connection's last replicated command. This one is never put on disk.
        commands.publish("relayer:replicated", "").ignore().cmd("WAIT").arg(needed).arg(patience.as_millis() as u64);
        let confirmed = match commands.query_async::<(usize,)>(&mut connection).await {
            Ok((count,)) if count >= needed => Ok(()),
            Ok((count,)) => {
                Err(StoreError::Away(format!("{count} of the {needed} replicas that it needs have answered")))
            }
            Err(error) => Err(error.into()),
        };
        match (&confirmed, self.are_behind.swap(confirmed.is_err(), Relaxed)) {
            (Err(fault), false) => tracing::warn!("{fault}; refusing new work"),
            (Ok(()), true) => tracing::info!("Redis's replicas have caught up"),
            _ => {}
        }
        confirmed
    }

    /// Fails if its connection is lost.
    pub async fn ping(&self) -> redis::RedisResult<()> {
        let Some(mut connection) = self.connection.clone() else { return Ok(()) };
        redis::cmd("PING").exec_async(&mut connection).await
    }
}
