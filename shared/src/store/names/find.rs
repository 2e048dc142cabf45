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
pub(super) struct Holder {
    pub id: Id,
    version: u64,
    pub is_paused: bool,
}

script!("names/read.lua": ReadName => ReadNameReply);

impl Store {
    pub async fn id_named(&self, owner: &str, kind: NameKind, name: &str) -> Result<Option<Id>, StoreError> {
        Ok(self.holder_of(owner, kind, name).await?.map(|holder| holder.id))
    }

    pub(super) async fn holder_of(
        &self,
        owner: &str,
        kind: NameKind,
        name: &str,
    ) -> Result<Option<Holder>, StoreError> {
        let request = ReadName { field: field_of(owner, kind, name) };
        let holders = self.on_each(|client| client.run(&request)).await?.into_iter().filter_map(|reply| reply.holder);
        Ok(holders.max_by_key(|holder| holder.version))
    }
}
