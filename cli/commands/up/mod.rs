//! `relayer up`: runs a listener and a consumer in one process. It starts a private Redis and MongoDB for them, unless
//! their URLs are set.

mod disk;
mod welcome;

use std::{path::PathBuf, time::Duration};

use relayer_consumer::{ClientCertificates, Config};
use relayer_handlers::{Handlers, mongo::TYPE as HISTORY_HANDLER};
use relayer_listener::Listener;
use relayer_shared::{
    codec::units::Size,
    model::signing::Keyring,
    runtime::{open_files, settings::Settings, shutdown::Shutdown},
    store::{HandlerStatus, Store, StoreError},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Command, Process, Relayer,
    config::Tables,
    private_server::{DataDir, PrivateServer, mongo, redis},
    signals, terminal,
};

/// Long enough for other consumers to reconnect to a Redis that we have just started.
const TIME_TO_REJOIN: Duration = Duration::from_millis(600);

#[derive(Clone, clap::Args)]
pub struct Up {
    /// The folder that holds the data of the private Redis and MongoDB
    #[arg(long, default_value = "relayer-data", value_name = "PATH")]
    data_dir: PathBuf,

    /// The private Redis's memory limit. Users share three quarters of it
    #[arg(long, default_value = "1GiB", value_name = "SIZE", value_parser = Size::between(Size::mib(8), Size(usize::MAX)))]
    max_memory: Size,

    /// Keep no history and no overflow, and start no private MongoDB
    #[arg(long)]
    no_history: bool,

    #[command(flatten)]
    shared: Settings,
    #[command(flatten)]
    listener: relayer_listener::Settings,
    #[command(flatten)]
    consumer: relayer_consumer::Settings,
    #[command(flatten)]
    history: relayer_handlers::Settings,
    #[command(flatten)]
    pub process: Process,
}

/// The private stores that were started.
#[derive(Default)]
struct Stores {
    servers: Vec<PrivateServer>,
    /// Why there is no history, when one was wanted.
    no_history: Option<NoHistoryReason>,
}

#[derive(PartialEq)]
enum NoHistoryReason {
    NotInstalled,
    DidNotStart,
}

impl Up {
    pub async fn run(&self, tables: Tables) -> anyhow::Result<()> {
        let shutdown = signals::shutdown()?;
        let needs_folder = self.shared.redis_url.is_none() || self.wants_private_mongo() && mongo::is_installed();
        // We lock the folder before binding the port, so that a second `relayer up` reports the more serious conflict.
        let folder = needs_folder.then(|| DataDir::lock(&self.data_dir)).transpose()?;
        let keyring = tables.keyring(&self.shared)?;
        let listener = Listener::bind(self.listener.clone(), tables.users.clone(), &keyring)?;
        let certificates = ClientCertificates::load(&tables.certificates)?;
        let (access, keys_in_use, certificates_in_use) = (listener.access(), keyring.clone(), certificates.clone());
        signals::reload_on_hangup(move |new: Relayer, tables| {
            let Command::Up(new) = new.command else { return Ok(()) };
            let (keyring, certificates) =
                (tables.keyring(&new.shared)?, ClientCertificates::load(&tables.certificates)?);
            access.reload(&new.listener, tables.users, &keyring)?;
            keys_in_use.replace(&keyring);
            certificates_in_use.replace(&certificates);
            Ok(())
        })?;

        let mut up = self.clone();
        let reserve = folder.as_ref().map(|folder| disk::reserve(folder.path(), self.max_memory));
        let _watching = reserve.clone().map(|reserve| AbortOnDropHandle::new(tokio::spawn(disk::watch(reserve))));
        up.history.disk_reserve = reserve.filter(|_| self.shared.redis_url.is_none() && self.wants_private_mongo());
        let Some(stores) = shutdown.stopping.run_until_cancelled(up.start_stores(folder.as_ref())).await.transpose()?
        else {
            return Ok(());
        };
        let served = up.serve(listener, tables, keyring, certificates, stores.no_history, shutdown).await;
        futures_util::future::join_all(stores.servers.into_iter().map(PrivateServer::stop)).await;
        served
    }

    fn wants_private_mongo(&self) -> bool {
        !self.no_history && self.history.mongo_url.is_none()
    }

    /// Starts the private stores that are needed, and puts their URLs into the settings.
    async fn start_stores(&mut self, folder: Option<&DataDir>) -> anyhow::Result<Stores> {
        let mut stores = Stores::default();
        if let Some(folder) = folder.filter(|_| self.shared.redis_url.is_none()) {
            let (server, url) = redis::start(folder, self.max_memory).await?;
            stores.servers.push(server);
            self.shared.redis_url = Some(url.into());
        }
        if !self.wants_private_mongo() {
            self.history.mongo_url.take_if(|_| self.no_history);
        } else if let Some(folder) = folder.filter(|_| mongo::is_installed()) {
            match mongo::start(folder).await {
                Ok((server, url)) => {
                    stores.servers.push(server);
                    self.history.mongo_url = Some(url.into());
                }
                // Relaying works without history, so we carry on.
                Err(error) => {
                    tracing::error!("{error:#}");
                    stores.no_history = Some(NoHistoryReason::DidNotStart);
                }
            }
        } else {
            stores.no_history = Some(NoHistoryReason::NotInstalled);
        }
        Ok(stores)
    }

    async fn serve(
        &self,
        listener: Listener,
        tables: Tables,
        keyring: Keyring,
        certificates: ClientCertificates,
        no_history: Option<NoHistoryReason>,
        shutdown: Shutdown,
    ) -> anyhow::Result<()> {
        let mut entries = tables.handlers;
        entries.retain(|entry| !entry.is_history() || self.history.mongo_url.is_some());
        let handlers = Handlers::new(self.history.clone(), entries)?;
        let ours: Vec<String> = handlers.registrations().into_iter().map(|handler| handler.name).collect();
        let lacks_history = no_history.is_some();

        let welcome = welcome::text(self, listener.address(), listener.mode(), no_history);
        let config = Config {
            settings: self.consumer.clone(),
            handlers: handlers.clone(),
            bridges: tables.bridges,
            keyring,
            certificates,
        };
        // The consumer starts first, so that it reserves its share of open files before the listener does.
        open_files::expect(self.listener.max_connections as usize);
        let consuming = relayer_consumer::start(config, &self.shared, shutdown.clone()).await?;
        let listening = listener.start(&self.shared, &handlers, shutdown).await?;
        if let Err(error) = retire_other_handlers(&self.shared, &ours, lacks_history).await {
            tracing::warn!("cannot look for handlers that are no longer configured: {error}");
        }
        terminal::print(&welcome);
        let (consuming, listening) = (tokio::spawn(consuming), tokio::spawn(listening));
        tokio::try_join!(async { consuming.await? }, async { listening.await? })?;
        Ok(())
    }
}

/// Retires the registered handlers that are no longer configured here. A handler that another consumer runs is kept.
async fn retire_other_handlers(settings: &Settings, ours: &[String], lacks_history: bool) -> Result<(), StoreError> {
    let store = Store::open(settings, &[], Vec::new()).await?;
    // History is missing only because MongoDB is not available, so we keep the events that are waiting to be written.
    let is_owed = |handler: &HandlerStatus| lacks_history && handler.name == HISTORY_HANDLER && handler.backlog > 0;
    let is_abandoned =
        |handler: &HandlerStatus| handler.consumers == 0 && !ours.contains(&handler.name) && !is_owed(handler);
    if !store.trim_and_list_handlers().await?.iter().any(is_abandoned) {
        return Ok(());
    }
    tokio::time::sleep(TIME_TO_REJOIN).await;
    for handler in store.trim_and_list_handlers().await?.into_iter().filter(is_abandoned) {
        let dropped = store.retire_handler(&handler.name).await?;
        tracing::warn!(dropped, "retired handler {}, which is no longer configured", handler.name);
    }
    Ok(())
}
