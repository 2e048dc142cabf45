//! The connections to Redis, and mending them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, FromRedisValue, IntoConnectionInfo, RedisError,
    aio::{MultiplexedConnection, PubSub, PubSubStream},
    io::tcp::{TcpSettings, socket2::TcpKeepalive},
};
use tokio::{sync::watch, time::timeout};
use tokio_retry::strategy::ExponentialBackoff;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    Hints, Registration, StoreError, fitness, handlers, record,
    script::{self, Script},
};
use crate::{event::Change, settings::Settings, units::Millis};

/// How long a call waits for a connection that is being made. Short, so that callers get a quick refusal.
const RECONNECT_GRACE: Duration = Duration::from_millis(100);
const LONGEST_RECONNECT_WAIT: Duration = Duration::from_millis(250);

pub struct Link {
    dialer: Arc<Dialer>,
    current: watch::Receiver<Result<Connection, StoreError>>,
    _stop_mending: DropGuard,
}

#[derive(Clone)]
struct Connection {
    commands: MultiplexedConnection,
    broken: CancellationToken,
}

struct Dialer {
    client: Client,
    timeout: Duration,
    prefix: String,
    format_key: String,
    hints: Hints,
    handlers: Vec<Registration>,
    has_registered: AtomicBool,
}

impl Link {
    pub async fn open(
        settings: &Settings,
        hints: Hints,
        handlers: Vec<Registration>,
        prefix: &str,
    ) -> Result<Arc<Self>, StoreError> {
        let client = client(settings.redis_url()).map_err(|_| {
            let forms = "redis://[user:password@]host:port[/db], rediss://... or redis+unix:///path";
            StoreError::Unfit(format!("--redis-url must read {forms}, with special characters percent-encoded"))
        })?;
        let format_key = format!("{prefix}format");
        let dialer = Arc::new(Dialer {
            client,
            timeout: settings.redis_timeout.duration(),
            prefix: prefix.to_owned(),
            format_key,
            hints,
            handlers,
            has_registered: false.into(),
        });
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
        let Connection { broken, .. } = self.connection().await?;
        let subscribe = async {
            let mut subscriber = self.dialer.client.get_async_pubsub().await?;
            subscriber.subscribe(format!("{}{channel}", self.dialer.prefix)).await?;
            Ok((subscriber.into_on_message(), broken))
        };
        self.dialer.in_time(subscribe).await
    }

    pub async fn register_again(&self) -> Result<(), StoreError> {
        self.dialer.register(&mut self.connection().await?.commands).await
    }

    pub fn address(&self) -> Option<(String, u16)> {
        match self.dialer.client.get_connection_info().addr() {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => Some((host.clone(), *port)),
            _ => None,
        }
    }

    /// Scripts are safe to run twice, so one that met a closed connection goes again on the next.
    pub async fn run<T: FromRedisValue>(&self, script: &Script, arguments: impl Fn(&mut Cmd)) -> Result<T, StoreError> {
        let mut may_repeat = true;
        loop {
            let mut connection = self.connection().await?;
            let error = match script.run(&mut connection.commands, &self.dialer.format_key, &arguments).await {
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

fn client(url: &str) -> Result<Client, RedisError> {
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(15));
    let tcp = TcpSettings::default().set_nodelay(true).set_keepalive(keepalive);
    Client::open(url.into_connection_info()?.set_tcp_settings(tcp))
}

fn needs_new_connection(error: &RedisError) -> bool {
    error.is_io_error() || error.is_unrecoverable_error() || matches!(error.code(), Some("READONLY" | "LOADING"))
}

impl Dialer {
    /// Hints get a connection of their own, because Redis cuts off a subscriber that is sent large replies.
    async fn dial(&self) -> Result<(MultiplexedConnection, PubSub), StoreError> {
        let connect = async {
            let config =
                AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(Some(self.timeout));
            let mut commands = self.client.get_multiplexed_async_connection_with_config(&config).await?;
            fitness::check(&mut commands, &self.format_key).await?;
            self.register(&mut commands).await?;
            let mut subscriber = self.client.get_async_pubsub().await?;
            self.hints.subscribe(&mut subscriber).await?;
            Ok((commands, subscriber))
        };
        self.in_time(connect).await
    }

    async fn in_time<T>(&self, connecting: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
        timeout(self.timeout, connecting).await.unwrap_or_else(|_| Err(StoreError::Away("timed out".to_owned())))
    }

    async fn register(&self, commands: &mut MultiplexedConnection) -> Result<(), StoreError> {
        let is_starting = !self.has_registered.load(Ordering::Relaxed);
        handlers::register(commands, &self.format_key, &self.handlers, (is_starting, self.hints.runs_handlers()))
            .await?;
        self.has_registered.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// An outage can be told to handlers only once it is over.
    async fn report_outage(&self, commands: &mut MultiplexedConnection, since: Instant) {
        let change = Change::system_error(format!("Redis was unavailable for {}", Millis::from(since.elapsed())));
        let arguments = |command: &mut Cmd| _ = command.arg(record::encode(&change));
        let _: Result<(), _> = script::EVENTS_ADD.run(commands, &self.format_key, arguments).await;
    }

    async fn keep_connected(
        self: Arc<Self>,
        mut dialed: Result<(MultiplexedConnection, PubSub), StoreError>,
        publish: watch::Sender<Result<Connection, StoreError>>,
    ) {
        let backoff = ExponentialBackoff::from_millis(2).factor(5).max_delay(LONGEST_RECONNECT_WAIT);
        let mut waits = backoff.clone();
        let (mut logged_fault, mut away_since) = (None, None);
        let address = self.client.get_connection_info().addr().to_string();
        loop {
            let fault = match dialed {
                Ok((mut commands, subscriber)) => {
                    if let Some(since) = away_since.take() {
                        logged_fault = None;
                        self.report_outage(&mut commands, since).await;
                        tracing::info!(address, "Redis is available");
                    }
                    let broken = CancellationToken::new();
                    drop(publish.send_replace(Ok(Connection { commands, broken: broken.clone() })));
                    broken.run_until_cancelled(self.hints.relay(subscriber)).await;
                    broken.cancel();
                    waits = backoff.clone();
                    StoreError::Away("the connection was lost".to_owned())
                }
                Err(fault) => fault,
            };
            away_since.get_or_insert_with(Instant::now);
            let text = Some(fault.to_string());
            if text != logged_fault {
                tracing::warn!(address, "{fault}; trying again");
                logged_fault = text;
            }
            drop(publish.send_replace(Err(fault)));
            tokio::time::sleep(waits.next().unwrap_or(LONGEST_RECONNECT_WAIT)).await;
            dialed = self.dial().await;
        }
    }
}
