//! Keeps each process's [`Directory`] of users up to date. Accounts are stored in Redis. The users of a config file are
//! known only to its listener, which therefore announces them in the store.

mod accounts;

use std::{
    sync::{Arc, PoisonError, RwLock},
    time::Instant,
};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    Store, StoreError,
    redis::{
        change_log::Version,
        script::{Payload, PayloadRange, Payloads, script},
    },
};
use crate::{
    codec::{
        record::{self, RecordError},
        units::Millis,
    },
    model::{
        idempotency::hash,
        user::directory::{Directory, Grant, Reason},
        view,
    },
};

#[derive(Default)]
pub(super) struct DirectoryCache {
    /// Absent until the directory is first read from Redis.
    directory: RwLock<Option<Arc<Directory>>>,
    /// A refresh holds this lock, so that an older reply never overwrites a newer one.
    last_read: tokio::sync::Mutex<LastRead>,
}

#[derive(Default)]
struct LastRead {
    began: Option<Instant>,
    lists_version: Option<String>,
    accounts_version: Version,
}

/// One listener's users, as the store keeps them.
#[derive(Clone, PartialEq)]
pub struct UserList {
    fingerprint: String,
    json: Bytes,
}

impl UserList {
    pub fn new(mut grants: Vec<Grant>) -> Self {
        grants.sort_by(|one, other| one.user.cmp(&other.user));
        let json = view::to_json(&grants);
        Self { fingerprint: hash([&json[..]]), json: json.into() }
    }
}

#[derive(Serialize)]
struct ReadUsers<'a> {
    known_lists_version: Option<&'a str>,
    accounts_since: Version,
}

#[derive(Deserialize)]
struct ReadUsersReply {
    /// Empty if no listener has announced any users.
    lists_version: String,
    /// Absent if the caller already has this version.
    lists: Option<PayloadRange>,
    accounts: Vec<AccountUpdate>,
    /// If its generation differs from the one in the request, the updates start from no accounts.
    accounts_reached: Version,
    has_more: bool,
}

#[derive(Deserialize)]
struct AccountUpdate {
    name: String,
    /// Absent if the account was deleted.
    record: Option<Payload>,
}

script!("users/read.lua": ReadUsers<'_> => ReadUsersReply);

#[derive(Serialize)]
struct Announce<'a> {
    fingerprint: &'a str,
    /// The list is sent only if Redis turns out to lack it.
    list: Option<Payload>,
    replaced_fingerprint: Option<&'a str>,
    stale_after_ms: Option<Millis>,
}

#[derive(Deserialize)]
struct AnnounceReply {
    has_list: bool,
}

script!("users/announce.lua": Announce<'_> => AnnounceReply);

impl Store {
    /// The users as they were at the last refresh.
    pub fn directory(&self) -> Arc<Directory> {
        self.loaded_directory().unwrap_or_default()
    }

    fn loaded_directory(&self) -> Option<Arc<Directory>> {
        self.0.directory.directory.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Reads whatever has changed about the users. Returns whether any listener has announced users.
    pub async fn refresh_directory(&self) -> Result<bool, StoreError> {
        let asked = Instant::now();
        let mut last = self.0.directory.last_read.lock().await;
        // Callers that waited for the lock together are all served by the first one's read.
        if last.began.is_none_or(|began| began <= asked) {
            *last = self.read_users(&last).await?;
        }
        Ok(last.lists_version.as_ref().is_some_and(|version| !version.is_empty()))
    }

    async fn read_users(&self, last: &LastRead) -> Result<LastRead, StoreError> {
        let (began, mut directory) = (Some(Instant::now()), self.directory());
        let (mut lists_version, mut accounts_version) = (last.lists_version.clone(), last.accounts_version);
        let (mut updates, mut starts_afresh, mut has_more) = (Vec::new(), false, true);
        while has_more {
            let request = ReadUsers { known_lists_version: lists_version.as_deref(), accounts_since: accounts_version };
            let (page, payloads) = self.home().run_with(&request, Payloads::NONE).await?;
            if let Some(lists) = page.lists {
                let lists: Result<_, _> =
                    payloads.range(lists).iter().map(|list| serde_json::from_slice(list)).collect();
                directory = Arc::new(directory.with_lists(lists.map_err(|_| RecordError::Corrupt)?));
            }
            if page.accounts_reached.generation != accounts_version.generation {
                (updates, starts_afresh) = (Vec::new(), true);
            }
            for AccountUpdate { name, record } in page.accounts {
                let account = record.map(|record| record::decode(&payloads.get(record))).transpose();
                let account = account.inspect_err(|error| tracing::error!(user = name, %error, "cannot read a user"));
                updates.push((name, account.ok().flatten()));
            }
            (lists_version, accounts_version, has_more) =
                (Some(page.lists_version), page.accounts_reached, page.has_more);
        }
        // All pages are applied at once. Otherwise an account on a later page would briefly look deleted.
        directory.update_accounts(updates, starts_afresh);
        *self.0.directory.directory.write().unwrap_or_else(PoisonError::into_inner) = Some(directory);
        Ok(LastRead { began, lists_version, accounts_version })
    }

    /// Returns why `check` fails, if it does. Redis is asked again before a refusal, since the user may be new.
    pub async fn suspension_reason(
        &self,
        check: impl Fn(&Directory) -> Result<(), Reason>,
    ) -> Result<Option<Reason>, StoreError> {
        if self.loaded_directory().is_some_and(|directory| check(&directory).is_ok()) {
            return Ok(None);
        }
        self.refresh_directory().await?;
        Ok(check(&self.directory()).err())
    }

    /// Announces this listener's users, and drops its `replaced` list at once. With `stale_after`, any other list that
    /// has not been announced for that long is dropped too. A listener that still has a dropped list adds it again.
    pub async fn announce_users(
        &self,
        list: &UserList,
        replaced: Option<&UserList>,
        stale_after: Option<Millis>,
    ) -> Result<(), StoreError> {
        let request = Announce {
            fingerprint: &list.fingerprint,
            list: None,
            replaced_fingerprint: replaced.map(|old| &*old.fingerprint),
            stale_after_ms: stale_after,
        };
        if !self.home().run(&request).await?.has_list {
            let mut payloads = Payloads::default();
            let request = Announce { list: Some(payloads.add(list.json.clone())), ..request };
            self.home().run_with(&request, &payloads).await?;
        }
        Ok(())
    }
}
