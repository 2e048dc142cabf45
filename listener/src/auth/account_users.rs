//! Identifies callers by the tokens of accounts, and revokes those whose account or token has changed.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::Instant,
};

use relayer_shared::{
    codec::moment,
    model::{
        signing::Keyring,
        user::account::{NamedAccount, TokenHash},
    },
    store::Store,
};

use super::{rate_limiter::RateLimiter, user::User};

pub struct AccountUsers {
    store: Store,
    in_use: Mutex<InUse>,
}

/// What is kept only for the accounts that have a call or a connection, or had one a moment ago.
#[derive(Default)]
struct InUse {
    by_token: HashMap<TokenHash, Arc<User>>,
    rate_limiters: HashMap<Arc<str>, Arc<RateLimiter>>,
}

impl AccountUsers {
    pub fn new(store: Store) -> Self {
        Self { store, in_use: Mutex::default() }
    }

    fn account_with(&self, token: &TokenHash) -> Option<Arc<NamedAccount>> {
        let directory = self.store.directory();
        let named = directory.accounts().with_token(token, moment::now()).cloned();
        named.filter(|named| !directory.is_configured(&named.name))
    }

    pub fn named(&self, name: &str, keyring: &Keyring) -> Option<Arc<User>> {
        Some(Arc::new(User::new(name, self.store.directory().account(name)?.account.profile.clone(), keyring)))
    }

    pub fn identify(&self, token: &TokenHash, keyring: &Keyring) -> Option<Arc<User>> {
        let named = self.account_with(token)?;
        let (profile, mut in_use) =
            (&named.account.profile, self.in_use.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some(user) = in_use.by_token.get(token).filter(|user| user.profile == *profile) {
            return Some(user.clone());
        }
        let mut user = User::new(&named.name, profile.clone(), keyring);
        if profile.max_rate.is_some() {
            user.rate_limiter = in_use.rate_limiters.entry(named.name.clone()).or_default().clone();
        }
        let user = Arc::new(user);
        if let Some(old) = in_use.by_token.insert(*token, user.clone()) {
            old.revoked.cancel();
        }
        Some(user)
    }

    /// Ends the streams and waits of tokens that are no longer valid or whose account has changed.
    pub fn revoke_outdated(&self) {
        let InUse { by_token, rate_limiters } = &mut *self.in_use.lock().unwrap_or_else(PoisonError::into_inner);
        // Whatever waits for `revoked` also holds the user, so a user that only we hold can be forgotten.
        by_token.retain(|_, user| Arc::strong_count(user) > 1);
        by_token.retain(|token, user| {
            let is_current = self.account_with(token).is_some_and(|named| named.account.profile == user.profile);
            if !is_current {
                user.revoked.cancel();
            }
            is_current
        });
        let now = Instant::now();
        rate_limiters.retain(|_, limiter| Arc::strong_count(limiter) > 1 || !limiter.is_idle(now));
    }
}
