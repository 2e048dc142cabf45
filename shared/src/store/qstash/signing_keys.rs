//! Makes, rotates and caches each user's signing keys.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use crate::store::RecordRefusal;
use crate::{
    codec::record::RecordError,
    model::qstash::signing::{Signer, SigningKeys},
    store::{Store, StoreError},
};

const RECORD_NAME: &str = "signing";
/// How long a consumer signs with the key that it has read, before it asks Redis again.
const MAX_AGE: Duration = Duration::from_millis(500);
/// The cache starts again once it has this many users, so that it forgets those who no longer have jobs.
const MAX_CACHED_USERS: usize = 10_000;

/// One job reads its user's key while the user's other jobs wait for the lock.
type Cached = Arc<tokio::sync::Mutex<Option<(Instant, Arc<Signer>)>>>;

#[derive(Default)]
pub struct SignerCache(Mutex<HashMap<String, Cached>>);

impl Store {
    /// The user's keys, which are made on first use.
    pub async fn signing_keys(&self, user: &str) -> Result<SigningKeys, StoreError> {
        self.change_keys(user, |keys| keys).await
    }

    /// Returns only when consumers have stopped using the old key, so that the caller may drop it at once.
    pub async fn rotate_signing_keys(&self, user: &str) -> Result<SigningKeys, StoreError> {
        let keys = self.change_keys(user, SigningKeys::rotated).await?;
        tokio::time::sleep(MAX_AGE).await;
        Ok(keys)
    }

    /// While the home partition is unavailable, the key that was read last is used. No rotation can happen meanwhile.
    pub async fn qstash_signer(&self, user: &str) -> Result<Arc<Signer>, StoreError> {
        let entry = self.0.signers.entry_of(user);
        let mut cached = entry.lock().await;
        if let Some((_, signer)) = cached.as_ref().filter(|(read_at, _)| read_at.elapsed() < MAX_AGE) {
            return Ok(signer.clone());
        }
        let asked_at = Instant::now();
        let (read_at, signer) = match self.signing_keys(user).await {
            Ok(keys) => (asked_at, Arc::new(keys.signer())),
            Err(error) => (Instant::now(), cached.take().ok_or(error)?.1),
        };
        Ok(cached.insert((read_at, signer)).1.clone())
    }

    async fn change_keys(&self, user: &str, change: fn(SigningKeys) -> SigningKeys) -> Result<SigningKeys, StoreError> {
        let change = |keys: Option<_>| Ok(Some(change(keys.unwrap_or_else(SigningKeys::random))));
        match self.change_record((user, RECORD_NAME), change).await {
            Ok([_, Some(keys)]) => Ok(keys),
            Err(RecordRefusal::Store(error)) => Err(error),
            // The change always gives keys, and keys are never refused.
            _ => Err(RecordError::Corrupt.into()),
        }
    }
}

impl SignerCache {
    fn entry_of(&self, user: &str) -> Cached {
        let mut users = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(entry) = users.get(user) {
            return entry.clone();
        }
        if users.len() >= MAX_CACHED_USERS {
            users.clear();
        }
        users.entry(user.to_owned()).or_default().clone()
    }
}
