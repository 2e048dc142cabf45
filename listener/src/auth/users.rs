//! Finds out who a caller is: a user from the listener's settings, or one with an account.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, OnceLock, PoisonError, RwLock, RwLockReadGuard},
};

use anyhow::{anyhow, bail, ensure};
use relayer_shared::{
    model::{
        job::Mode,
        pubsub::TopicFilter,
        signing::Keyring,
        user::{ADMIN, account::TokenHash, profile::Profile},
    },
    runtime::{secret::Secret, settings},
    store::{Store, UserList},
};

use super::{account_users::AccountUsers, entry::UserEntry, user::User};
use crate::Settings;

pub const ANONYMOUS: &str = "anonymous";

pub struct Users {
    mode: Mode,
    configured: RwLock<Configured>,
    /// Set once the store is open.
    accounts: OnceLock<AccountUsers>,
}

#[derive(Default)]
struct Configured {
    by_name: BTreeMap<String, Arc<User>>,
    names_by_token: HashMap<TokenHash, String>,
    /// The user for callers with no token: the admin in local mode, or `anonymous` with `--allow-anonymous`.
    without_token: Option<&'static str>,
    keyring: Keyring,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum AuthError {
    #[error("a token is needed: send it in X-Relayer-Token (a relay's Authorization goes to its target)")]
    NoToken,
    #[error("the token is not valid")]
    WrongToken,
    #[error("this user has been changed or removed; try again")]
    Revoked,
}

impl Configured {
    fn add(&mut self, name: &str, profile: Profile) -> anyhow::Result<()> {
        let user = Arc::new(User::new(name, profile, &self.keyring));
        ensure!(self.by_name.insert(name.to_owned(), user).is_none(), "there are two users named {name}");
        Ok(())
    }

    fn add_with_token(&mut self, name: &str, profile: Profile, token: &Secret) -> anyhow::Result<()> {
        let text = token.expose();
        let fits_a_header = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ');
        ensure!(fits_a_header, "the token of user {name} must be printable ASCII, and not empty");
        self.add(name, profile)?;
        match self.names_by_token.insert(TokenHash::of(text.as_bytes()), name.to_owned()) {
            Some(other) => bail!("users {other} and {name} have the same token"),
            None => Ok(()),
        }
    }

    fn token_of_each(&self) -> HashMap<&str, &TokenHash> {
        self.names_by_token.iter().map(|(token, name)| (name.as_str(), token)).collect()
    }
}

impl Users {
    pub fn new(settings: &Settings, entries: Vec<UserEntry>, keyring: &Keyring) -> anyhow::Result<Self> {
        let mut users = Configured { keyring: keyring.clone(), ..Configured::default() };
        let admin = Profile { is_admin: true, ..Profile::default() };
        if let Some(token) = &settings.token {
            users.add_with_token(ADMIN, admin.clone(), token)?;
        }
        for entry in entries {
            let name = settings::name(&entry.name).map_err(|error| anyhow!("user {:?}: {error}", entry.name))?;
            ensure!(name != ANONYMOUS, "the user name {ANONYMOUS} is kept for --allow-anonymous");
            let profile = entry.profile(&name).map_err(|error| anyhow!("user {name}: {error}"))?;
            users.add_with_token(&name, profile, &entry.token)?;
        }
        if settings.allow_anonymous {
            let [read, write, create, delete] = [(); 4].map(|()| vec![TopicFilter::everything()]);
            users.add(ANONYMOUS, Profile { may_relay: true, read, write, create, delete, ..Profile::default() })?;
            users.without_token = Some(ANONYMOUS);
        }
        let mode = if users.by_name.is_empty() { Mode::Local } else { Mode::Shared };
        if mode == Mode::Local {
            let open = settings.tcp_ports().find(|(_, address, _)| !address.ip().to_canonical().is_loopback());
            if let Some((_, address, _)) = open {
                bail!(
                    "{address} can be reached from other machines, and no user is configured. Set --token (or RELAYER_TOKEN), add \
             [[users]] to the config file, or on a trusted network pass --allow-anonymous"
                );
            }
            users.add(ADMIN, admin)?;
            users.without_token = Some(ADMIN);
        }
        Ok(Self { mode, configured: RwLock::new(users), accounts: OnceLock::new() })
    }

    pub fn use_accounts(&self, store: &Store) {
        self.accounts.get_or_init(|| AccountUsers::new(store.clone()));
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    fn read(&self) -> RwLockReadGuard<'_, Configured> {
        self.configured.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// The users from the listener's settings, in the order of their names.
    pub fn configured(&self) -> Vec<Arc<User>> {
        self.read().by_name.values().cloned().collect()
    }

    pub fn configured_named(&self, name: &str) -> Option<Arc<User>> {
        self.read().by_name.get(name).cloned()
    }

    /// Any user, for an admin who acts in their name.
    pub fn named(&self, name: &str) -> Option<Arc<User>> {
        self.configured_named(name).or_else(|| self.accounts.get()?.named(name, &self.read().keyring))
    }

    pub fn list(&self) -> UserList {
        UserList::new(self.read().by_name.values().map(|user| user.profile.grant(&user.name)).collect())
    }

    /// Replaces the users after a reload. Unchanged users keep their connections, and the others are revoked.
    pub fn replace(&self, new: Self) {
        let mut new = new.configured.into_inner().unwrap_or_else(PoisonError::into_inner);
        let mut current = self.configured.write().unwrap_or_else(PoisonError::into_inner);
        let (old_tokens, new_tokens) = (current.token_of_each(), new.token_of_each());
        let is_unchanged = |user: &&Arc<User>| {
            old_tokens.get(&*user.name) == new_tokens.get(&*user.name)
                && new.by_name.get(&user.name).is_some_and(|new| new.is_same_as(user))
        };
        let (kept, revoked): (Vec<_>, Vec<_>) = current.by_name.values().partition(is_unchanged);
        revoked.iter().for_each(|user| user.revoked.cancel());
        new.by_name.extend(kept.into_iter().map(|user| (user.name.clone(), user.clone())));
        *current = new;
    }

    pub fn revoke_outdated_accounts(&self) {
        self.accounts.get().into_iter().for_each(AccountUsers::revoke_outdated);
    }

    /// Identifies a Beacon client, whose credentials have a user name as well as a token. In shared mode, a token
    /// must be the named user's.
    pub fn identify_by_name(&self, [name, token]: [Option<&str>; 2]) -> Option<Arc<User>> {
        let is_right = |user: &Arc<User>| self.mode() == Mode::Local || token.is_none() || name == Some(&user.name);
        self.identify(token.map(str::as_bytes)).ok().filter(is_right)
    }

    pub fn identify(&self, token: Option<&[u8]>) -> Result<Arc<User>, AuthError> {
        let Configured { by_name, names_by_token, without_token, keyring } = &*self.read();
        let Some(token) = token.filter(|_| self.mode == Mode::Shared).map(TokenHash::of) else {
            return without_token.and_then(|name| by_name.get(name)).cloned().ok_or(AuthError::NoToken);
        };
        let of_account =
            || self.accounts.get()?.identify(&token, keyring).filter(|user| !by_name.contains_key(&user.name));
        names_by_token
            .get(&token)
            .and_then(|name| by_name.get(name))
            .cloned()
            .or_else(of_account)
            .ok_or(AuthError::WrongToken)
    }
}
