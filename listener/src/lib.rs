//! Relayer's listener. Each protocol parses a request, checks permission, calls the store and answers. A connection
//! comes in through `net`, and `protocols.rs` hands it to `http` or to one of the `live` protocols.

mod app;
mod auth;
mod http;
mod json_fields;
mod live;
mod metrics;
mod net;
mod protocols;
mod public_url;
mod settings;

use std::{net::SocketAddr, sync::Arc};

use futures_util::future::join_all;
use relayer_handlers::{Handlers, mongo::Database};
use relayer_shared::{
    codec::units::Millis,
    model::{job::Mode, signing::Keyring},
    runtime::{budget::Budget, shutdown::Shutdown},
    store::{Intake, Publisher, Store, Wakeup},
};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use self::{
    app::App,
    auth::{announcer::Announcer, waits::Waits},
    live::hub::Hub,
    net::{limit::ConnectionLimit, port::Port},
    protocols::serve_port,
    settings::Protocol,
};
pub use self::{
    auth::{access::Access, entry::UserEntry},
    settings::Settings,
};

const DEFAULT_DRAIN_TIMEOUT: Millis = Millis::seconds(8);

/// A listener that has bound its ports, but has not connected to Redis yet.
pub struct Listener {
    /// The first port is always the HTTP port.
    ports: Vec<(Protocol, Port)>,
    settings: Settings,
    access: Arc<Access>,
}

impl Listener {
    pub fn bind(settings: Settings, users: Vec<UserEntry>, keyring: &Keyring) -> anyhow::Result<Self> {
        let access = Arc::new(Access::new(&settings, users, keyring)?);
        // Behind a reverse proxy every caller looks local, so in local mode anyone could act as the admin.
        let is_public = settings.public_url.as_ref().is_some_and(|url| !http::is_loopback_url(url.as_str()));
        anyhow::ensure!(
            !is_public || access.users.mode() == Mode::Shared,
            "--public-url is not on this machine, so set --token, or --allow-anonymous on a trusted network"
        );
        let mut ports = Vec::new();
        for (protocol, address, flag) in settings.tcp_ports() {
            ports.push((protocol, Port::tcp(address, flag)?));
        }
        if let Some(path) = &settings.beacon_unix {
            ports.push((Protocol::Beacon, Port::unix(path, "--beacon-unix")?));
        }
        Ok(Self { ports, settings, access })
    }

    pub fn address(&self) -> SocketAddr {
        self.ports[0].1.address().unwrap_or(self.settings.listen)
    }

    pub fn access(&self) -> Arc<Access> {
        self.access.clone()
    }

    pub fn mode(&self) -> Mode {
        self.access.users.mode()
    }

    /// Connects to Redis, and returns a future that serves until the shutdown and then lets open requests finish.
    pub async fn start(
        self,
        shared: &relayer_shared::runtime::settings::Settings,
        handlers: &Handlers,
        shutdown: Shutdown,
    ) -> anyhow::Result<impl Future<Output = anyhow::Result<()>> + use<>> {
        let history = Database::new(&handlers.settings)?;
        let store =
            Store::open(shared, &[Wakeup::Ended, Wakeup::ChannelEvents, Wakeup::ChannelRoom], handlers.registrations())
                .await?;
        history.iter().for_each(|database| store.use_overflow(database.overflow()));
        self.access.users.use_accounts(&store);
        let announcing =
            AbortOnDropHandle::new(tokio::spawn(Announcer::start(store.clone(), self.access.clone()).await.run()));
        let revoking = AbortOnDropHandle::new(tokio::spawn(self.access.clone().revoke_outdated_accounts()));
        for (protocol, port) in &self.ports[1..] {
            tracing::info!(address = port.name, "serving {protocol:?}");
        }
        tracing::info!(address = %self.address(), mode = ?self.mode(), "listening");
        std::sync::LazyLock::force(&metrics::METRICS);
        let limit = ConnectionLimit::new(self.settings.max_connections as usize);
        let app = Arc::new(App {
            connections: TaskTracker::new(),
            settings: self.settings,
            access: self.access,
            intake: Intake::start(store.clone()),
            publisher: Publisher::start(store.clone()),
            waits: Waits::new(limit.max),
            inbound_rates: Default::default(),
            hub: Hub::new(store.clone()),
            store,
            history,
            budget: Budget::new(shared.max_buffered.0),
            unauthenticated_budget: Budget::new(shared.max_buffered.0 / 8),
            mask: shared.mask(),
            stopping: shutdown.stopping.clone(),
        });
        let drain_timeout = shared.drain_timeout.unwrap_or(DEFAULT_DRAIN_TIMEOUT);
        Ok(async move {
            tokio::select! {
                _ = join_all(self.ports.into_iter().map(|(protocol, port)| serve_port(protocol, port, &limit, &app))) => {}
                error = app.store.until_outdated() => return Err(error.into()),
            }
            app.connections.close();
            tokio::select! {
                biased;
                () = app.connections.wait() => {}
                () = shutdown.time_is_up(Some(drain_timeout)) => {
                    tracing::warn!(connections = app.connections.len(), "closing connections that did not finish in time");
                }
            }
            // Save the resource values that were written in the last moments. If Redis is unavailable, a consumer saves
            // them later, unless Redis has lost them from its memory.
            let _ = app.store.save_values().await;
            drop((announcing, revoking));
            app.store.close();
            Ok(())
        })
    }
}
