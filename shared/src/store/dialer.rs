//! Makes the connections to the primary, watches them, and makes them anew.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, PoisonError, RwLock,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use redis::{
    AsyncConnectionConfig, Client, Cmd,
    aio::{MultiplexedConnection, PubSub},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_retry::strategy::ExponentialBackoff;
use tokio_util::sync::CancellationToken;

use super::{
    Hints, Registration, StoreError, fitness, handlers, record,
    replicas::Replicas,
    script,
    topology::{Address, Survey, Topology, address_of},
};
use crate::{event::Change, settings::Settings, units::Millis};

const LONGEST_RECONNECT_WAIT: Duration = Duration::from_millis(250);
const WATCH_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Connection {
    pub commands: MultiplexedConnection,
    pub primary: Arc<Client>,
    pub replicas: Arc<Replicas>,
    pub broken: CancellationToken,
}

pub struct Dialer {
    topology: Topology,
    timeout: Duration,
    min_replicas: usize,
    pub prefix: String,
    pub format_key: String,
    pub hints: Hints,
    handlers: Vec<Registration>,
    has_registered: AtomicBool,
    /// Of every Redis and sentinel that was ever part of the deployment.
    addresses: RwLock<BTreeSet<Address>>,
}

impl Dialer {
    pub fn new(
        settings: &Settings,
        hints: Hints,
        handlers: Vec<Registration>,
        prefix: &str,
    ) -> Result<Self, StoreError> {
        Ok(Self {
            topology: Topology::parse(settings.redis_url())?,
            timeout: settings.redis_timeout.duration(),
            min_replicas: settings.min_replicas.into(),
            prefix: prefix.to_owned(),
            format_key: format!("{prefix}format"),
            hints,
            handlers,
            has_registered: false.into(),
            addresses: RwLock::default(),
        })
    }

    pub fn hosts_on(&self, port: u16) -> Vec<String> {
        let addresses = self.addresses.read().unwrap_or_else(PoisonError::into_inner);
        addresses.iter().filter(|(_, its_port)| *its_port == port).map(|(host, _)| host.clone()).collect()
    }

    async fn survey(&self) -> Result<Survey, StoreError> {
        let survey = self.topology.survey().await?;
        self.addresses.write().unwrap_or_else(PoisonError::into_inner).extend(survey.addresses.iter().cloned());
        Ok(survey)
    }

    /// Hints get a connection of their own, because Redis cuts off a subscriber that is sent large replies.
    pub async fn dial(&self) -> Result<(Connection, PubSub), StoreError> {
        let survey = self.survey().await?;
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(Some(self.timeout));
        let open = async || survey.primary.get_multiplexed_async_connection_with_config(&config).await;
        let connect = async {
            // Before the one for scripts, so that both are to the same run of the server or this one is dead.
            let may_have_replicas = self.min_replicas > 0 || matches!(self.topology, Topology::Sentinel(_));
            let for_waiting = if may_have_replicas { Some(open().await?) } else { None };
            let mut commands = open().await?;
            fitness::check(&mut commands, &self.format_key).await?;
            self.register(&mut commands).await?;
            let mut subscriber = survey.primary.get_async_pubsub().await?;
            self.hints.subscribe(&mut subscriber).await?;
            let replicas = Arc::new(Replicas::new(for_waiting, self.min_replicas, &survey, self.timeout / 3));
            let primary = Arc::new(survey.primary.clone());
            Ok((Connection { commands, primary, replicas, broken: CancellationToken::new() }, subscriber))
        };
        self.in_time(connect).await
    }

    /// Returns once another Redis is the primary.
    async fn watch_topology(&self, Connection { primary, replicas, .. }: &Connection) {
        loop {
            sleep(WATCH_INTERVAL).await;
            match self.survey().await {
                Ok(survey) if address_of(&survey.primary) != address_of(primary) => return,
                Ok(survey) => replicas.update(&survey),
                // With no sentinel there is no failover either.
                Err(_) => {}
            }
        }
    }

    /// Returns once the primary does not answer. An idle process would otherwise never notice.
    async fn watch_pulse(Connection { commands, replicas, .. }: &Connection) {
        let mut commands = commands.clone();
        while redis::cmd("PING").exec_async(&mut commands).await.is_ok() && replicas.ping().await.is_ok() {
            sleep(2 * WATCH_INTERVAL).await;
        }
    }

    pub async fn in_time<T>(&self, connecting: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
        timeout(self.timeout, connecting).await.unwrap_or_else(|_| Err(StoreError::Away("timed out".to_owned())))
    }

    pub async fn register(&self, commands: &mut MultiplexedConnection) -> Result<(), StoreError> {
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

    pub async fn keep_connected(
        self: Arc<Self>,
        mut dialed: Result<(Connection, PubSub), StoreError>,
        publish: watch::Sender<Result<Connection, StoreError>>,
    ) {
        let backoff = ExponentialBackoff::from_millis(2).factor(5).max_delay(LONGEST_RECONNECT_WAIT);
        let mut waits = backoff.clone();
        let (mut logged_fault, mut away_since) = (None, None);
        let address = self.topology.name();
        loop {
            let fault = match dialed {
                Ok((mut connection, subscriber)) => {
                    if let Some(since) = away_since.take() {
                        logged_fault = None;
                        self.report_outage(&mut connection.commands, since).await;
                        tracing::info!(address, "Redis is available");
                    }
                    drop(publish.send_replace(Ok(connection.clone())));
                    tokio::select! {
                        () = connection.broken.cancelled() => {}
                        () = self.hints.relay(subscriber) => {}
                        () = self.watch_topology(&connection) => {}
                        () = Self::watch_pulse(&connection) => {}
                    }
                    connection.broken.cancel();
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
            sleep(waits.next().unwrap_or(LONGEST_RECONNECT_WAIT)).await;
            dialed = self.dial().await;
        }
    }
}
