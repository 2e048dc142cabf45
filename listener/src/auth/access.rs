//! The settings that can change while a listener runs: its users and its certificate.

use std::{sync::Arc, time::Duration};

use anyhow::ensure;
use relayer_shared::model::signing::Keyring;
use tokio::sync::Notify;

use super::users::Users;
use crate::{Settings, UserEntry, net::tls::Tls};

const REVOCATION_INTERVAL: Duration = Duration::from_millis(250);

pub struct Access {
    pub(crate) users: Users,
    pub(crate) tls: Option<Tls>,
    pub(crate) reloaded: Notify,
}

impl Access {
    pub(crate) fn new(settings: &Settings, users: Vec<UserEntry>, keyring: &Keyring) -> anyhow::Result<Self> {
        Ok(Self { users: Users::new(settings, users, keyring)?, tls: Tls::load(settings)?, reloaded: Notify::new() })
    }

    /// This runs apart from the task that reads changes from Redis, so that tokens also expire during an outage.
    pub(crate) async fn revoke_outdated_accounts(self: Arc<Self>) {
        loop {
            tokio::time::sleep(REVOCATION_INTERVAL).await;
            self.users.revoke_outdated_accounts();
        }
    }

    /// Applies new users and a new certificate. If anything is invalid, nothing changes.
    pub fn reload(&self, settings: &Settings, users: Vec<UserEntry>, keyring: &Keyring) -> anyhow::Result<()> {
        let new = Self::new(settings, users, keyring)?;
        ensure!(new.users.mode() == self.users.mode(), "adding the first user, or removing the last, takes a restart");
        ensure!(new.tls.is_some() == self.tls.is_some(), "turning TLS on or off takes a restart");
        self.users.replace(new.users);
        self.reloaded.notify_one();
        if let Some((ours, new)) = self.tls.as_ref().zip(new.tls) {
            ours.replace(new);
        }
        Ok(())
    }
}
