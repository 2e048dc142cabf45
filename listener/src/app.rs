//! What all of a listener's connections share.

use std::sync::Arc;

use relayer_handlers::mongo::Database;
use relayer_shared::{
    model::{job::Mode, mask::Mask},
    runtime::budget::Budget,
    store::{Intake, Publisher, Store},
};
use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    auth::{access::Access, waits::Waits},
    http::InboundRates,
    live::{hub::Hub, metered::Metered},
    settings::Settings,
};

pub struct App {
    pub settings: Settings,
    pub access: Arc<Access>,
    pub store: Store,
    pub intake: Intake,
    pub publisher: Publisher,
    pub hub: Hub,
    pub waits: Arc<Waits>,
    pub inbound_rates: InboundRates,
    pub history: Option<Database>,
    pub budget: Budget,
    /// The memory for live connections that have not authenticated yet, whose first message we must read to learn who
    /// they are, and for webhooks whose signature is yet to be checked.
    pub unauthenticated_budget: Budget,
    pub mask: Mask,
    pub stopping: CancellationToken,
    pub connections: TaskTracker,
}

impl App {
    /// Wraps a new live connection, which starts on `unauthenticated_budget`. Switch it to `budget` once the client has
    /// authenticated.
    pub fn metered<S>(&self, stream: S) -> Metered<S> {
        Metered::new(stream, &self.unauthenticated_budget, self.settings.body_timeout)
    }

    /// In shared mode, the time by which a new live connection must authenticate. Without it, unauthenticated clients
    /// could use up `--max-connections`.
    pub fn authentication_deadline(&self) -> Option<Instant> {
        (self.access.users.mode() == Mode::Shared).then(|| Instant::now() + self.settings.header_timeout.duration())
    }
}
