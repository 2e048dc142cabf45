//! Runs one partition's scripts on whichever connection is current, and waits for replicas where that is needed.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use bytes::Bytes;
use redis::{RedisError, RedisResult};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    dialer::{Connection, Dialer},
    script::{Payloads, Script},
    subscription::{self, Subscription},
};
use crate::{
    model::id::Partition,
    store::error::{StoreError, is_slot_migrating},
};

/// How long a call waits for a connection that is being made. It is short, so that callers get a quick refusal.
const RECONNECT_GRACE: Duration = Duration::from_millis(100);
const SLOT_MIGRATION_POLL: Duration = Duration::from_millis(20);

pub struct PartitionClient {
    dialer: Arc<Dialer>,
    current: watch::Receiver<Result<Connection, StoreError>>,
    stop_reconnecting: DropGuard,
}

/// Why one call has been repeated so far.
#[derive(Default)]
struct Repeats {
    has_reconnected: bool,
    redirected_at: Option<Instant>,
}

impl PartitionClient {
    pub async fn open(dialer: Dialer) -> Result<Self, StoreError> {
        let dialer = Arc::new(dialer);
        let first = dialer.dial().await;
        if let Err(error @ (StoreError::Unusable(_) | StoreError::NewerFormat(_))) = first {
            return Err(error);
        }
        let (publish, current) = watch::channel(Err(StoreError::Unavailable("not connected yet".to_owned())));
        let stop = CancellationToken::new();
        tokio::spawn(stop.clone().run_until_cancelled_owned(dialer.clone().keep_connected(first, publish)));
        Ok(Self { dialer, current, stop_reconnecting: stop.drop_guard() })
    }

    pub fn stop_reconnecting(&self) {
        self.stop_reconnecting.token().cancel();
    }

    pub fn partition(&self) -> Partition {
        self.dialer.partition
    }

    pub fn is_unavailable(&self) -> bool {
        self.current.borrow().is_err() || self.dialer.is_slot_migrating.load(Relaxed)
    }

    /// Subscribes to one of the partition's channels, on a new connection. The token is cancelled when the connection
    /// for scripts breaks.
    pub async fn subscribe(&self, channel: &str) -> Result<(Subscription, CancellationToken), StoreError> {
        let Connection { primary, broken, .. } = self.connection().await?;
        let subscribe = async {
            Ok((subscription::subscribe(&self.dialer.deployment, &primary, &[self.key(channel)]).await?, broken))
        };
        self.dialer.deployment.with_timeout(subscribe).await
    }

    pub async fn register_handlers_again(&self) -> Result<(), StoreError> {
        self.dialer.register_handlers(&mut self.connection().await?.scripts).await
    }

    /// The full name of one of the partition's keys or channels.
    pub fn key(&self, name: &str) -> String {
        format!("{}{name}", self.dialer.prefix)
    }

    /// Runs a script that has no payloads in either direction.
    pub async fn run<S: Script>(&self, request: &S) -> Result<S::Reply, StoreError> {
        Ok(self.run_with(request, Payloads::NONE).await?.0)
    }

    pub async fn run_with<S: Script>(
        &self,
        request: &S,
        payloads: &Payloads,
    ) -> Result<(S::Reply, Payloads), StoreError> {
        self.run_replicated_if(request, payloads, |_| S::WAITS_FOR_REPLICAS).await
    }

    /// Runs a script, and waits for replicas if `must_replicate` is true of its reply. Waiting is needed when the reply
    /// leads to something that cannot be undone after a failover, such as a delivery.
    ///
    /// Scripts are safe to run twice. So a call whose connection closes is repeated once on the next connection, and a
    /// call whose Cluster slot is being migrated is repeated until the migration ends or the timeout passes.
    pub async fn run_replicated_if<S: Script>(
        &self,
        request: &S,
        payloads: &Payloads,
        must_replicate: impl Fn(&S::Reply) -> bool,
    ) -> Result<(S::Reply, Payloads), StoreError> {
        let mut repeats = Repeats::default();
        loop {
            let mut connection = self.connection_for(&repeats).await?;
            match self.try_once(&mut connection, request, payloads, &must_replicate).await {
                Ok(reply) => return reply,
                Err(error) => self.prepare_repeat(&mut repeats, &connection, error).await?,
            }
        }
    }

    /// Reads strings with no script, since Lua would copy and hash every byte. `names` are keys without the prefix. A
    /// key that is missing gives empty bytes. The call is repeated as a script is.
    pub async fn read_strings(&self, names: &[String]) -> Result<Vec<Bytes>, StoreError> {
        let mut repeats = Repeats::default();
        loop {
            let mut connection = self.connection_for(&repeats).await?;
            match connection.scripts.read_strings(names).await {
                Ok(values) => return Ok(values),
                Err(error) => self.prepare_repeat(&mut repeats, &connection, error).await?,
            }
        }
    }

    async fn connection_for(&self, repeats: &Repeats) -> Result<Connection, StoreError> {
        loop {
            match self.connection().await {
                Err(_) if repeats.redirected_at.is_some_and(|at| at.elapsed() < self.dialer.deployment.timeout) => {}
                connection => return connection,
            }
        }
    }

    /// Returns once the call may be repeated, or else gives the error back.
    async fn prepare_repeat(
        &self,
        repeats: &mut Repeats,
        connection: &Connection,
        error: RedisError,
    ) -> Result<(), StoreError> {
        if needs_new_connection(&error) {
            connection.mark_broken(error.clone().into());
        }
        if (is_slot_migrating(&error) || matches!(error.code(), Some("MOVED" | "TRYAGAIN")))
            && repeats.redirected_at.get_or_insert_with(Instant::now).elapsed() < self.dialer.deployment.timeout
        {
            sleep(SLOT_MIGRATION_POLL).await;
            return Ok(());
        }
        let was_closed = error.is_connection_dropped() && !error.is_timeout();
        if was_closed && !std::mem::replace(&mut repeats.has_reconnected, true) { Ok(()) } else { Err(error.into()) }
    }

    /// The outer error comes from Redis or the connection. The inner error means that replicas are behind.
    async fn try_once<S: Script>(
        &self,
        Connection { scripts, replicas, .. }: &mut Connection,
        request: &S,
        payloads: &Payloads,
        must_replicate: impl Fn(&S::Reply) -> bool,
    ) -> RedisResult<Result<(S::Reply, Payloads), StoreError>> {
        let prefix = &self.dialer.prefix;
        // If replicas are known to be behind, we check them before writing. Otherwise the caller would get an error for
        // a job that was stored, and is then delivered anyway.
        if S::WAITS_FOR_REPLICAS
            && replicas.are_behind()
            && let Err(behind) = replicas.confirm(prefix).await?
        {
            return Ok(Err(behind));
        }
        let reply = scripts.run_with(request, payloads).await?;
        let confirmed = if must_replicate(&reply.0) { replicas.confirm(prefix).await? } else { Ok(()) };
        Ok(confirmed.map(|()| reply))
    }

    pub async fn connection(&self) -> Result<Connection, StoreError> {
        let is_usable = |state: &Result<Connection, _>| state.as_ref().is_ok_and(|live| !live.broken.is_cancelled());
        if !is_usable(&self.current.borrow()) {
            // Whether or not the wait times out, we answer with the state as it is afterwards.
            let _ = timeout(RECONNECT_GRACE, self.current.clone().wait_for(is_usable)).await;
        }
        self.current.borrow().clone()
    }
}

fn needs_new_connection(error: &RedisError) -> bool {
    error.is_io_error()
        || error.is_unrecoverable_error()
        || matches!(error.code(), Some("READONLY" | "LOADING" | "MOVED"))
}
