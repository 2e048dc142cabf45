//! Reads an idempotency key, and frees those of jobs that were cancelled or of a schedule that was deleted.

use serde::{Deserialize, Serialize};

use crate::{
    model::{
        id::{Id, Partition},
        idempotency::IdempotencyKey,
    },
    store::{
        Store, StoreError,
        redis::script::{Done, script},
    },
};

#[derive(Serialize, Deserialize)]
pub struct FreedKey {
    pub key: String,
    pub fingerprint: String,
}

#[derive(Serialize)]
struct FreeKeys {
    keys: Vec<FreedKey>,
}

script!("queue/idempotency_free.lua": FreeKeys => Done, waits_for_replicas);

#[derive(Serialize)]
struct ReadKey<'a> {
    key: &'a str,
}

#[derive(Deserialize)]
struct ReadKeyReply {
    #[serde(default)]
    id: Option<Id>,
}

script!("queue/idempotency_read.lua": ReadKey<'_> => ReadKeyReply, waits_for_replicas);

impl Store {
    /// The job that a partition has accepted with this key, if any.
    pub(super) async fn first_id_of(
        &self,
        key: &IdempotencyKey,
        partition: Partition,
    ) -> Result<Option<Id>, StoreError> {
        Ok(self.client(partition).run(&ReadKey { key: &key.key }).await?.id)
    }

    /// Frees the home partition's copies of the keys that `partition` has freed.
    pub(in crate::store) async fn free_keys_at_home(
        &self,
        partition: Partition,
        keys: Vec<FreedKey>,
    ) -> Result<(), StoreError> {
        if keys.is_empty() || partition == self.partitions().home {
            return Ok(());
        }
        self.home().run(&FreeKeys { keys }).await.map(drop)
    }
}
