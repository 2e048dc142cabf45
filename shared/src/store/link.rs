//! Runs scripts on whichever connection is current.

use std::{sync::Arc, time::Duration};

use redis::{
    Cmd, FromRedisValue, RedisError,
    aio::{MultiplexedConnection, PubSubStream},
};
use tokio::{sync::watch, time::timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    Hints, Registration, StoreError,
    dialer::{Connection, Dialer},
    script::Script,
};
use crate::settings::Settings;

/// How long a call waits for a connection that is being made. Short, so that callers get a quick refusal.
const RECONNECT_GRACE: Duration = Duration::from_millis(100);

pub struct Link {
    dialer: Arc<Dialer>,
    current: watch::Receiver<Result<Connection, StoreError>>,
    _stop_mending: DropGuard,
}

impl Link {
    pub async fn open(
        settings: &Settings,
        hints: Hints,
        handlers: Vec<Registration>,
        prefix: &str,
    ) -> Result<Arc<Self>, StoreError> {
        let dialer = Arc::new(Dialer::new(settings, hints, handlers, prefix)?);
        let first = dialer.dial().await;
        if let Err(unfit @ StoreError::Unfit(_)) = first {
            return Err(unfit);
        }
        let (publish, current) = watch::channel(Err(StoreError::Away("not connected yet".to_owned())));
        let stop = CancellationToken::new();
        tokio::spawn(stop.clone().run_until_cancelled_owned(dialer.clone().keep_connected(first, publish)));
        Ok(Arc::new(Self { dialer, current, _stop_mending: stop.drop_guard() }))
    }

    pub fn hints(&self) -> &Hints {
        &self.dialer.hints
    }

    /// A connection of its own for one of the partition's channels, and a token that says when the link has broken.
    pub async fn subscribe(&self, channel: &str) -> Result<(PubSubStream, CancellationToken), StoreError> {
        let Connection { primary, broken, .. } = self.connection().await?;
        let subscribe = async {
            let mut subscriber = primary.get_async_pubsub().await?;
            subscriber.subscribe(self.key(channel)).await?;
            Ok((subscriber.into_on_message(), broken))
        };
        self.dialer.in_time(subscribe).await
    }

    pub async fn register_again(&self) -> Result<(), StoreError> {
        self.dialer.register(&mut self.connection().await?.commands).await
    }

    pub fn hosts_on(&self, port: u16) -> Vec<String> {
        self.dialer.hosts_on(port)
    }

    /// The full name of one of the partition's keys or channels.
    pub fn key(&self, name: &str) -> String {
        format!("{}{name}", self.dialer.prefix)
    }

    /// For commands that only look, and how many replicas a write now waits for.
    pub async fn direct(&self) -> Result<(MultiplexedConnection, usize), StoreError> {
        self.connection().await.map(|connection| (connection.commands, connection.replicas.needed()))
    }

    pub async fn confirm(&self) -> Result<(), StoreError> {
        self.connection().await?.replicas.confirm().await
    }

    /// Scripts are safe to run twice, so one that met a closed connection goes again on the next.
    pub async fn run<T: FromRedisValue>(&self, script: &Script, arguments: impl Fn(&mut Cmd)) -> Result<T, StoreError> {
        let mut may_repeat = true;
        loop {
            let mut connection = self.connection().await?;
            if script.is_acknowledged {
                connection.replicas.check().await?;
            }
            let error = match script.run(&mut connection.commands, &self.dialer.format_key, &arguments).await {
                Ok(reply) if script.is_acknowledged => return connection.replicas.confirm().await.map(|()| reply),
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            if needs_new_connection(&error) {
                connection.broken.cancel();
            }
            if !(error.is_connection_dropped() && !error.is_timeout() && std::mem::take(&mut may_repeat)) {
                return Err(error.into());
            }
        }
    }

    async fn connection(&self) -> Result<Connection, StoreError> {
        let is_usable = |state: &Result<Connection, _>| state.as_ref().is_ok_and(|live| !live.broken.is_cancelled());
        if !is_usable(&self.current.borrow()) {
            // Either way the answer is whatever the state is afterwards.
            let _ = timeout(RECONNECT_GRACE, self.current.clone().wait_for(is_usable)).await;
        }
        self.current.borrow().clone()
    }
}

fn needs_new_connection(error: &RedisError) -> bool {
    error.is_io_error() || error.is_unrecoverable_error() || matches!(error.code(), Some("READONLY" | "LOADING"))
}
