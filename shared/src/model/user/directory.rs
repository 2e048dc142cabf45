//! Checks users' current permissions for work that runs in the background: waiting jobs, schedules, channels and links.
//!
//! Each listener announces the users of its config file in the store. Such a user has a permission as long as any of
//! those lists grants it. An account counts only while no list has a user of its name.

use std::{
    collections::HashMap,
    sync::{Arc, PoisonError, RwLock, RwLockReadGuard},
};

use serde::{Deserialize, Serialize};

use super::{
    account::{Account, Accounts, NamedAccount},
    permissions::Scope,
};
use crate::model::{
    job::Mode,
    pubsub::{Channel, Outlet, Topic},
};

/// The permissions of one user that background work depends on. A grant does not include the user's token.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub user: String,
    pub is_admin: bool,
    pub may_relay: bool,
    pub read: Scope,
    pub write: Scope,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_in_flight: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_bytes: Option<usize>,
}

#[derive(Default)]
pub struct Directory {
    /// `None` if no listener has announced any users. In that case every check passes.
    by_user: Option<HashMap<String, Vec<Grant>>>,
    max_in_flight: HashMap<String, u32>,
    max_bytes: HashMap<String, usize>,
    /// Accounts may be many, so they are updated in place and shared with every later directory.
    accounts: Arc<RwLock<Accounts>>,
}

/// Why work is suspended.
pub type Reason = String;

impl Directory {
    pub fn with_lists(&self, lists: Vec<Vec<Grant>>) -> Self {
        let (has_lists, mut by_user) = (!lists.is_empty(), HashMap::<_, Vec<_>>::new());
        lists.into_iter().flatten().for_each(|grant| by_user.entry(grant.user.clone()).or_default().push(grant));
        let max_in_flight = limits(&by_user, |grant| grant.max_in_flight);
        let max_bytes = limits(&by_user, |grant| grant.max_bytes);
        Self { by_user: has_lists.then_some(by_user), max_in_flight, max_bytes, accounts: self.accounts.clone() }
    }

    /// Sets or removes accounts. With `starts_afresh`, all others are removed.
    pub fn update_accounts(&self, updates: Vec<(String, Option<Account>)>, starts_afresh: bool) {
        let lock = || self.accounts.write().unwrap_or_else(PoisonError::into_inner);
        if starts_afresh {
            // Building all of them takes a while, during which requests go on with the old ones.
            let mut accounts = Accounts::default();
            updates.into_iter().for_each(|(name, account)| accounts.set(&name, account));
            std::mem::swap(&mut *lock(), &mut accounts);
        } else {
            let mut accounts = lock();
            updates.into_iter().for_each(|(name, account)| accounts.set(&name, account));
        }
    }

    pub fn accounts(&self) -> RwLockReadGuard<'_, Accounts> {
        self.accounts.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether some listener has this user in its config file.
    pub fn is_configured(&self, user: &str) -> bool {
        self.by_user.as_ref().is_some_and(|by_user| by_user.contains_key(user))
    }

    pub fn account(&self, user: &str) -> Option<Arc<NamedAccount>> {
        self.accounts().named(user).filter(|_| !self.is_configured(user)).cloned()
    }

    pub fn max_bytes(&self, user: &str) -> Option<usize> {
        self.max_bytes.get(user).copied().or_else(|| self.account(user)?.account.profile.max_bytes)
    }

    pub fn has_byte_limits(&self) -> bool {
        !self.max_bytes.is_empty() || self.accounts().has_byte_limits()
    }

    /// The limit on jobs in flight of each user in a config file who has one.
    pub fn configured_max_in_flight(&self) -> &HashMap<String, u32> {
        &self.max_in_flight
    }

    /// The limit on stored bytes of each user in a config file who has one.
    pub fn configured_max_bytes(&self) -> &HashMap<String, usize> {
        &self.max_bytes
    }

    /// Work that was accepted in local mode, and Relayer's own work (whose user starts with `$`), needs no permission.
    fn check(
        &self,
        (user, mode): (&str, Mode),
        has: impl Fn(&Grant) -> bool,
        permission: impl Fn() -> String,
    ) -> Result<(), Reason> {
        let Some(by_user) = self.by_user.as_ref().filter(|_| mode == Mode::Shared && !user.starts_with('$')) else {
            return Ok(());
        };
        let is_granted = match by_user.get(user) {
            Some(grants) => grants.iter().any(has),
            None => has(&self
                .account(user)
                .ok_or_else(|| format!("user {user} has been removed"))?
                .account
                .profile
                .grant(user)),
        };
        if is_granted { Ok(()) } else { Err(format!("user {user} lacks the permission {}", permission())) }
    }

    pub fn check_relay(&self, user: &str, mode: Mode) -> Result<(), Reason> {
        self.check((user, mode), |grant| grant.may_relay, || "`relay`".to_owned())
    }

    pub fn is_admin(&self, user: &str, mode: Mode) -> bool {
        self.check((user, mode), |grant| grant.is_admin, String::new).is_ok()
    }

    pub fn check_write(&self, owner: (&str, Mode), topic: &Topic) -> Result<(), Reason> {
        let may_write = |grant: &Grant| topic.replies_to().is_some() || grant.write.has(topic.as_str());
        self.check(owner, may_write, || format!("`write` on {topic}"))
    }

    /// Whether events may leave this channel.
    pub fn check_channel(&self, channel: &Channel) -> Result<(), Reason> {
        let owner = (&*channel.owner, channel.mode);
        for filter in &channel.filters {
            self.check(owner, |grant| grant.read.covers(filter), || format!("`read` on {filter}"))?;
        }
        if matches!(channel.outlet, Outlet::Push(_)) {
            self.check_relay(owner.0, owner.1)?;
        }
        channel.outlet.to().map_or(Ok(()), |to| self.check_write(owner, to))
    }

    /// Whether this channel may hold up publishers when it is full.
    pub fn check_blocking(&self, channel: &Channel) -> Result<(), Reason> {
        channel.filters.iter().try_for_each(|filter| {
            let permission = || format!("`write` on {filter}, which a channel that can block publishers needs");
            self.check((&channel.owner, channel.mode), |grant| grant.write.covers(filter), permission)
        })
    }

    pub fn check_link(&self, maker: &str, source: &Topic, destination: &Topic) -> Result<(), Reason> {
        let maker = (maker, Mode::Shared);
        self.check(maker, |grant| grant.read.has(source.as_str()), || format!("`read` on {source}"))?;
        self.check_write(maker, destination)
    }

    pub fn may_write(&self, user: &str, topic: &Topic) -> bool {
        self.check_write((user, Mode::Shared), topic).is_ok()
    }
}

/// While listeners disagree about a user's limit, the highest holds.
fn limits<T: Ord>(by_user: &HashMap<String, Vec<Grant>>, limit: fn(&Grant) -> Option<T>) -> HashMap<String, T> {
    by_user.iter().filter_map(|(user, grants)| Some((user.clone(), grants.iter().filter_map(limit).max()?))).collect()
}
