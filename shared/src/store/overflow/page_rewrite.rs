//! Removes some events from a page that has moved, without bringing the others back to Redis.

use bytes::Bytes;
use serde::Serialize;

use super::{
    documents::{Extent, new_name},
    reading::EVENT_SEPARATOR,
    reference::Reference,
};
use crate::{
    codec::record::RecordError,
    model::id::Id,
    store::{
        Store, StoreError,
        redis::script::{Done, Payload, Payloads, script},
    },
};

#[derive(Serialize)]
struct RewritePage {
    channel: Id,
    old: Payload,
    /// The new document's name and size. Absent if no event is left.
    document: Option<String>,
    count: usize,
    is_written: bool,
}

script!("overflow/page_rewrite.lua": RewritePage => Done, waits_for_replicas);

impl Store {
    /// Returns how many of the page's events were to be removed, and whether any are left.
    pub(in crate::store) async fn remove_from_page(
        &self,
        (channel, stored): (Id, Bytes),
        is_removed: impl Fn(&[u8]) -> bool,
    ) -> Result<(usize, bool), StoreError> {
        let (documents, reference) = (self.overflow()?, Reference::in_value(&stored).ok_or(RecordError::Corrupt)?);
        let page = documents.read(&[reference], Extent::Whole).await?.pop().unwrap_or_default();
        let (removed, kept): (Vec<_>, Vec<_>) =
            page.split(|byte| *byte == EVENT_SEPARATOR).partition(|event| is_removed(event));
        if removed.is_empty() {
            return Ok((0, true));
        }
        let mut payloads = Payloads::default();
        let mut request =
            RewritePage { channel, old: payloads.add(stored), document: None, count: kept.len(), is_written: false };
        if !kept.is_empty() {
            let value = Bytes::from(kept.join(&EVENT_SEPARATOR));
            let new =
                Reference { document: new_name(&documents.database_id().await?), bytes: value.len(), detail: None };
            request.document = Some(format!("{} {}", new.document, new.bytes));
            self.home().run_with(&request, &payloads).await?;
            documents.write(&[(new, value)]).await?;
        }
        self.home().run_with(&RewritePage { is_written: true, ..request }, &payloads).await?;
        Ok((removed.len(), !kept.is_empty()))
    }
}
