//! Finds the job or schedule that has a name.

use serde::{Deserialize, Serialize};

use super::field_of;
use crate::{
    model::{id::Id, name::NameKind},
    store::{Store, StoreError, redis::script::script},
};

#[derive(Serialize)]
struct ReadName {
    field: String,
}

#[derive(Deserialize)]
struct ReadNameReply {
    #[serde(default)]
    holder: Option<Holder>,
}

#[derive(Deserialize)]
struct Holder {
    id: Id,
    version: u64,
}

script!("names/read.lua": ReadName => ReadNameReply);

impl Store {
    pub async fn id_named(&self, owner: &str, kind: NameKind, name: &str) -> Result<Option<Id>, StoreError> {
        let request = ReadName { field: field_of(owner, kind, name) };
        let holders = self.on_each(|client| client.run(&request)).await?.into_iter().filter_map(|reply| reply.holder);
        Ok(holders.max_by_key(|holder| holder.version).map(|holder| holder.id))
    }
}
