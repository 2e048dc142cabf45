//! Relayer's worker. It claims jobs, delivers them, decides what follows from each attempt, and settles that in Redis.
//! `scheduler/mod.rs` has the loop that does this, and is the place to start reading.

mod alerts;
mod background;
mod client;
mod delivery;
mod metrics;
mod mqtt;
mod role;
mod scheduler;
mod settings;

use std::sync::Arc;

use futures_util::future::OptionFuture;
use relayer_handlers::{Handlers, mongo::Database};
use relayer_shared::{
    model::{signing::Keyring, target},
    runtime::{budget::Budget, open_files, shutdown::Shutdown, tls::Trust},
    store::{Occupancy, Publisher, Store, Wakeup},
};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::{
    background::{handlers::HandlerRunner, metrics_server},
    client::{Dns, HttpClient, UpstreamResolver, egress},
    delivery::{BodyReader, Worker},
    mqtt::{Bridge, Broker},
    scheduler::{Scheduler, StoreClient},
};
pub use self::{
    client::{ClientCertificateEntry, ClientCertificates},
    mqtt::BridgeEntry,
    settings::Settings,
};

/// How many connections may be open beyond one for each delivery slot. They are idle, or wait for a slow webhook. Each
/// takes about 30 KB.
const SPARE_CONNECTIONS: usize = 4096;

pub struct Config {
    pub settings: Settings,
    pub handlers: Handlers,
    pub bridges: Vec<BridgeEntry>,
    pub keyring: Keyring,
    pub certificates: ClientCertificates,
}

/// Connects to Redis, and returns a future that delivers jobs until the shutdown and then lets its attempts finish. The
/// future fails if a newer release migrates the store.
pub async fn start(
    Config { settings, handlers, bridges, keyring, certificates }: Config,
    shared: &relayer_shared::runtime::settings::Settings,
    shutdown: Shutdown,
) -> anyhow::Result<impl Future<Output = anyhow::Result<()>> + use<>> {
    let brokers = Broker::all(bridges, &shared.namespace)?;
    let metrics_port = OptionFuture::from(settings.metrics_listen.map(metrics_server::bind)).await.transpose()?;
    let trust = Trust::new(settings.ca_file.as_deref())?;
    let proxy =
        settings.proxy.as_ref().map(|proxy| target::proxy(proxy.expose())).transpose().map_err(anyhow::Error::msg)?;
    let alert_url = settings.alert_url.as_ref().map(|url| target::parse(url.expose()).map(String::from)).transpose();
    let alert_url = alert_url.map_err(|_| anyhow::anyhow!("--alert-url must be an http:// or https:// URL"))?;
    let history = Database::new(&handlers.settings)?;
    let disk = alerts::DiskGauge::new(&handlers.settings)?;
    let wakeups = [Wakeup::Work, Wakeup::Events, Wakeup::ChannelRoom, Wakeup::ChannelEvents];
    let store = Store::open(shared, &wakeups, handlers.registrations()).await?;
    history.iter().for_each(|database| store.use_overflow(database.overflow()));
    let configured_handlers = handlers.build(Some(&store))?;

    let guard = egress::Guard::new(settings.allow_target.clone(), egress::store_hosts(store.clone(), history).await);
    let resolver = UpstreamResolver { guard, dns: Dns::new(settings.dns_server.clone())?, certificates, proxy };
    let slots = open_files::reserve(settings.concurrency as usize, "--concurrency");
    let spare = open_files::reserve_spare(SPARE_CONNECTIONS);
    // Half of the memory is for requests, and half for responses.
    let half_of_memory = shared.max_buffered.0 / 2;
    let worker = Arc::new(Worker {
        client: HttpClient::new(resolver, trust, slots + spare)?,
        bodies: BodyReader::new(Budget::new(half_of_memory), settings.max_response.0),
        keyring,
        store: store.clone(),
        publisher: Publisher::start(store.clone()),
        stopping: shutdown.stopping.clone(),
    });

    // These tasks are awaited at shutdown, since each has a lease to release or work to finish.
    let (mut finishing, drained) = (JoinSet::new(), CancellationToken::new());
    for broker in brokers {
        let bridge =
            Bridge { broker, store: store.clone(), publisher: worker.publisher.clone(), lease: settings.lease };
        let bridge = Arc::new(bridge);
        bridge.prepare().await;
        finishing.spawn(bridge.run(shutdown.stopping.clone()));
    }
    finishing.spawn(alerts::run(worker.clone(), settings.clone(), disk, alert_url));
    let runner = |handler| HandlerRunner::new(store.clone(), handler, shared.mask(), settings.lease);
    finishing.extend(configured_handlers.into_iter().map(|handler| runner(handler).run(drained.clone())));

    // These tasks have nothing to finish, and are dropped at shutdown.
    let mut tasks = background::start(&store, &settings);
    tasks.extend(metrics_port.map(|socket| metrics_server::serve(socket, store.clone())));
    let pool_owner = worker.clone();
    tasks.spawn(async move { pool_owner.client.run_maintenance().await });

    tracing::info!(concurrency = slots, "consuming");
    metrics::METRICS.slots.set(slots as i64);
    let store_client = StoreClient::new(store.clone(), settings.lease, shared);
    let scheduler = Scheduler::start(store_client, worker, Occupancy { slots, bytes: half_of_memory }, spare);
    let drain_timeout = shared.drain_timeout;
    Ok(async move {
        tokio::select! {
            () = scheduler.run(&shutdown, drain_timeout) => {}
            error = store.until_outdated() => return Err(error.into()),
        }
        drained.cancel();
        finishing.join_all().await;
        drop(tasks);
        store.close();
        Ok(())
    })
}
