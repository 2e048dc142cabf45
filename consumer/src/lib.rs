//! Relayer's worker: it claims jobs, delivers them and settles what came of it.

mod attempt;
mod clients;
mod dispatch;
mod egress;
mod failure;
mod leases;
mod outgoing;
mod settings;
mod upkeep;
mod verdict;

use std::sync::Arc;

use attempt::Courier;
use clients::Clients;
use dispatch::Dispatcher;
use egress::Guard;
use leases::Leases;
use relayer_shared::{
    budget::Budget,
    open_files,
    store::{Capacity, Hint, Holding, Store},
};
pub use settings::Settings;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

/// Connects to Redis. The future that it returns works until `stopping`, then drains and hands the rest back.
pub async fn start(
    settings: Settings,
    shared: &relayer_shared::settings::Settings,
    stopping: CancellationToken,
) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let store = Store::open(shared, &[Hint::Work]).await?;
    let guard = Guard::new(settings.allow_target.clone(), store.address().into_iter().collect());
    let clients = Clients::new(guard, settings.ca_file.as_deref())?;

    // Half the memory is for requests, half for responses.
    let half = shared.max_buffered.0 / 2;
    let courier = Courier { clients, budget: Budget::new(half), max_response: settings.max_response.0 };
    let slots = open_files::reserve(settings.concurrency as usize, "--concurrency");
    let capacity = Capacity::new(Holding { slots, bytes: half });
    let leases = Arc::new(Leases::default());
    tracing::info!(concurrency = slots, "consuming");

    let renewing = AbortOnDropHandle::new(tokio::spawn(leases.clone().keep_alive(store.clone(), settings.lease)));
    let tidying = AbortOnDropHandle::new(tokio::spawn(upkeep::run(store.clone(), settings.clone())));
    let dispatcher = Dispatcher::new(store, settings, Arc::new(courier), leases, capacity);
    let drain_timeout = shared.drain_timeout.duration();
    Ok(async move {
        dispatcher.run(stopping, drain_timeout).await;
        drop((renewing, tidying));
    })
}
