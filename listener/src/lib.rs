//! Relayer's network front. Each protocol parses, checks permission, calls the store and answers.

mod accept;
mod http;
mod hub;
mod json_fields;
mod permissions;
mod settings;
mod socket;
mod users;

use std::{net::SocketAddr, sync::Arc};

use anyhow::Context;
use hub::Hub;
use relayer_handlers::{Handlers, mongo::Database};
use relayer_shared::{
    budget::Budget,
    job::Mode,
    mask::Mask,
    store::{Hint, Intake, Publisher, Store},
};
pub use settings::Settings;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
pub use users::UserEntry;
use users::Users;

/// What every connection shares.
struct App {
    settings: Settings,
    users: Users,
    store: Store,
    intake: Intake,
    publisher: Publisher,
    hub: Hub,
    history: Option<Database>,
    budget: Budget,
    mask: Mask,
    stopping: CancellationToken,
}

/// A listener that has its port, and has not yet reached for Redis.
pub struct Listener {
    socket: TcpListener,
    settings: Settings,
    users: Users,
}

impl Listener {
    pub fn bind(settings: Settings, users: Vec<UserEntry>) -> anyhow::Result<Self> {
        let users = Users::new(&settings, users)?;
        let socket = accept::bind(settings.listen)
            .with_context(|| format!("cannot listen on {}; choose another address with --listen", settings.listen))?;
        Ok(Self { socket, settings, users })
    }

    pub fn address(&self) -> std::io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub fn mode(&self) -> Mode {
        self.users.mode()
    }

    /// Connects to Redis. The future that it returns serves until `stopping`, then lets open requests finish.
    pub async fn start(
        self,
        shared: &relayer_shared::settings::Settings,
        handlers: &Handlers,
        stopping: CancellationToken,
    ) -> anyhow::Result<impl Future<Output = ()> + use<>> {
        let history = Database::new(&handlers.settings)?;
        let store = Store::open(shared, &[Hint::Ended, Hint::News, Hint::Room], handlers.registrations()).await?;
        tracing::info!(address = %self.address()?, mode = ?self.mode(), "listening");
        let app = Arc::new(App {
            settings: self.settings,
            users: self.users,
            intake: Intake::start(store.clone()),
            publisher: Publisher::start(store.clone()),
            hub: Hub::new(store.clone()),
            store,
            history,
            budget: Budget::new(shared.max_buffered.0),
            mask: shared.mask(),
            stopping,
        });
        Ok(accept::serve(self.socket, app, shared.drain_timeout.duration()))
    }
}
