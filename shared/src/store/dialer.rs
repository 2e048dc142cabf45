//! Makes the connections to one partition's primary, watches them, and makes them anew.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use redis::{
    AsyncConnectionConfig, Client, Cmd,
    aio::{MultiplexedConnection, PubSub},
};
use tokio::{sync::watch, time::sleep};
use tokio_retry::strategy::ExponentialBackoff;
use tokio_util::sync::CancellationToken;

use super::{
    StoreError,
    deployment::Deployment,
    error::is_migrating,
    fitness, handlers, record,
    replicas::Replicas,
    script,
    topology::{Topology, address_of},
};
use crate::{event::Change, id::Partition, units::Millis};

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
    pub deployment: Arc<Deployment>,
    pub partition: Partition,
    /// Of all the partition's keys and channels.
    pub prefix: String,
    /// As of the last pulse.
    pub is_migrating: AtomicBool,
    has_registered: AtomicBool,
}

impl Dialer {
    pub fn new(deployment: Arc<Deployment>, namespace: &str, partition: Partition) -> Self {
        Self {
            deployment,
            partition,
            prefix: format!("{namespace}:{{{}}}:", partition.0),
            is_migrating: false.into(),
            has_registered: false.into(),
        }
    }

    /// Hints get a connection of their own, because Redis cuts off a subscriber that is sent large replies.
    pub async fn dial(&self) -> Result<(Connection, PubSub), StoreError> {
        let Deployment { topology, timeout, min_replicas, hints, is_layout_agreed, .. } = &*self.deployment;
        if self.partition.0 > 0 && !is_layout_agreed.load(Relaxed) {
            return Err(StoreError::Away("partition 0 must answer first".to_owned()));
        }
        let survey = self.deployment.survey(self.partition).await?;
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(Some(*timeout));
        let open = async || survey.primary.get_multiplexed_async_connection_with_config(&config).await;
        let connect = async {
            // Before the one for scripts, so that both are to the same run of the server or this one is dead.
            let may_have_replicas = *min_replicas > 0 || !matches!(topology, Topology::Single(_));
            let for_waiting = if may_have_replicas { Some(open().await?) } else { None };
            let mut commands = open().await?;
            let awaits_disk = fitness::check(&mut commands, &self.prefix, &self.deployment).await?.can_await_disk;
            is_layout_agreed.store(true, Relaxed);
            self.register(&mut commands).await?;
            let mut subscriber = survey.primary.get_async_pubsub().await?;
            hints.subscribe(&self.prefix, &mut subscriber).await?;
            let replicas = Arc::new(Replicas::new(for_waiting, &self.deployment, &survey, awaits_disk));
            let primary = Arc::new(survey.primary.clone());
            Ok((Connection { commands, primary, replicas, broken: CancellationToken::new() }, subscriber))
        };
        self.deployment.in_time(connect).await
    }

    /// Returns once another Redis is the primary.
    async fn watch_topology(&self, Connection { primary, replicas, .. }: &Connection) {
        loop {
            sleep(WATCH_INTERVAL).await;
            match self.deployment.survey(self.partition).await {
                Ok(survey) if address_of(&survey.primary) != address_of(primary) => return,
                Ok(survey) => replicas.update(&survey),
                // With no witness there is no failover either.
                Err(_) => {}
            }
        }
    }

    /// Returns once the primary is silent, demoted or emptied. An idle process would otherwise never notice.
    async fn watch_pulse(&self, Connection { commands, replicas, .. }: &Connection) {
        let mut commands = commands.clone();
        loop {
            let pulse = script::PULSE.run(&mut commands, &self.prefix, |_| {}).await;
            self.is_migrating.store(pulse.as_ref().is_err_and(is_migrating), Relaxed);
            match pulse {
                Ok(Some(count)) => replicas.note_online(count),
                Err(error) if is_migrating(&error) => {}
                Ok(None) if self.deployment.only_looks => {}
                Ok(None) | Err(_) => return,
            }
            if replicas.ping().await.is_err() {
                return;
            }
            sleep(2 * WATCH_INTERVAL).await;
        }
    }

    pub async fn register(&self, commands: &mut MultiplexedConnection) -> Result<(), StoreError> {
        let Deployment { handlers, hints, .. } = &*self.deployment;
        let is_starting = !self.has_registered.load(Relaxed);
        handlers::register(commands, &self.prefix, handlers, (is_starting, hints.runs_handlers())).await?;
        self.has_registered.store(true, Relaxed);
        Ok(())
    }

    /// An outage can be told to handlers only once it is over.
    async fn report_outage(&self, commands: &mut MultiplexedConnection, lasted: Duration) {
        let change = Change::system_error(format!("Redis was unavailable for {}", Millis::from(lasted)));
        let arguments = |command: &mut Cmd| _ = command.arg(record::encode(&change));
        let _: Result<(), _> = script::EVENTS_ADD.run(commands, &self.prefix, arguments).await;
    }

    pub async fn keep_connected(
        self: Arc<Self>,
        mut dialed: Result<(Connection, PubSub), StoreError>,
        publish: watch::Sender<Result<Connection, StoreError>>,
    ) {
        let backoff = ExponentialBackoff::from_millis(2).factor(5).max_delay(LONGEST_RECONNECT_WAIT);
        let (mut waits, Deployment { outage, hints, .. }) = (backoff.clone(), &*self.deployment);
        loop {
            let fault = match dialed {
                Ok((mut connection, subscriber)) => {
                    if let Some(lasted) = outage.note_return(self.partition) {
                        self.report_outage(&mut connection.commands, lasted).await;
                    }
                    drop(publish.send_replace(Ok(connection.clone())));
                    tokio::select! {
                        () = connection.broken.cancelled() => {}
                        () = hints.relay(self.partition, subscriber) => {}
                        () = self.watch_topology(&connection) => {}
                        () = self.watch_pulse(&connection) => {}
                    }
                    connection.broken.cancel();
                    waits = backoff.clone();
                    StoreError::Away("the connection was lost".to_owned())
                }
                Err(fault) => fault,
            };
            outage.note_fault(self.partition, &fault);
            drop(publish.send_replace(Err(fault)));
            sleep(waits.next().unwrap_or(LONGEST_RECONNECT_WAIT)).await;
            dialed = self.dial().await;
        }
    }
}
