//! Changes accounts, which are the users that were made through the API.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    codec::record,
    model::user::account::Account,
    store::{
        RecordRefusal, Store, StoreError,
        redis::{
            records::WriteResult,
            script::{Done, Payload, Payloads, script},
        },
    },
};

#[derive(Serialize)]
struct Read<'a> {
    name: &'a str,
}

#[derive(Deserialize)]
struct ReadReply {
    record: Option<Payload>,
}

script!("users/account_read.lua": Read<'_> => ReadReply);

#[derive(Serialize)]
struct Write<'a> {
    name: &'a str,
    expected: Option<Payload>,
    new: Option<Payload>,
}

#[derive(Deserialize)]
struct WriteReply {
    result: WriteResult,
}

script!("users/account_write.lua": Write<'_> => WriteReply, waits_for_replicas);

#[derive(Clone, Copy, PartialEq, Serialize)]
struct CopyLimits<'a> {
    name: &'a str,
    max_in_flight: Option<u32>,
    max_bytes: Option<usize>,
}

script!("users/account_limits.lua": CopyLimits<'_> => Done, waits_for_replicas);

impl<'a> CopyLimits<'a> {
    fn of(name: &'a str, account: Option<&Account>) -> Self {
        Self {
            name,
            max_in_flight: account.and_then(|account| account.profile.max_in_flight),
            max_bytes: account.and_then(|account| account.profile.max_bytes),
        }
    }
}

impl Store {
    /// Replaces an account with what `change` makes of it, where `None` is no account. `change` is called again if
    /// someone else has changed the account meanwhile. Returns the account as it was, and as it is now.
    pub async fn change_account<E>(
        &self,
        name: &str,
        change: impl Fn(Option<Account>) -> Result<Option<Account>, E>,
    ) -> Result<Result<[Option<Account>; 2], E>, RecordRefusal> {
        let versions = loop {
            let (stored, old) = self.read_account(name).await?.unzip();
            let new = match change(old.clone()) {
                Ok(new) => new,
                Err(error) => return Ok(Err(error)),
            };
            let mut payloads = Payloads::default();
            let expected = stored.map(|stored| payloads.add(stored));
            let request = Write { name, expected, new: new.as_ref().map(|new| payloads.add(record::encode(new))) };
            match self.home().run_with(&request, &payloads).await?.0.result {
                WriteResult::Done => break [old, new],
                WriteResult::Changed => {}
                WriteResult::TooMany => return Err(RecordRefusal::TooMany),
                WriteResult::Full => return Err(self.home().full_error().await.into()),
            }
        };
        let [old, new] = versions.each_ref().map(|account| CopyLimits::of(name, account.as_ref()));
        // A call that is repeated after a failure finds the account unchanged, and must still copy its limits.
        if old != new || versions[0] == versions[1] {
            self.copy_limits(new).await?;
        }
        self.refresh_directory().await?;
        Ok(Ok(versions))
    }

    /// Two changes may reach a partition in the wrong order, so each copies again until the account agrees with it.
    async fn copy_limits(&self, mut limits: CopyLimits<'_>) -> Result<(), StoreError> {
        loop {
            self.on_each(|client| client.run(&limits)).await?;
            let account = self.read_account(limits.name).await?.map(|(_, account)| account);
            let current = CopyLimits::of(limits.name, account.as_ref());
            if current == limits {
                return Ok(());
            }
            limits = current;
        }
    }

    async fn read_account(&self, name: &str) -> Result<Option<(Bytes, Account)>, StoreError> {
        let (reply, payloads) = self.home().run_with(&Read { name }, Payloads::NONE).await?;
        let Some(stored) = reply.record.map(|record| payloads.get(record)) else { return Ok(None) };
        Ok(Some((stored.clone(), record::decode(&stored)?)))
    }
}
