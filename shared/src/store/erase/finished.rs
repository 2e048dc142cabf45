//! Erases what outlasts jobs and events: results, records that the event log refers to, and last values.

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::CALLS_AT_ONCE;
use crate::{
    codec::record,
    model::{
        erasure::{Removed, Scope},
        id::Id,
    },
    store::{
        Store, StoreError,
        overflow::documents::Extent,
        queue::{result::ResultLabels, walk::FIELDS_ONLY},
        redis::script::{Payload, Payloads, script},
    },
};

#[derive(Serialize)]
struct ScanFinished<'a> {
    cursor: &'a str,
    preview_bytes: usize,
}

#[derive(Deserialize)]
struct ScanFinishedReply {
    cursor: String,
    results: Vec<FoundResult>,
    records: Vec<FoundRecord>,
}

#[derive(Deserialize)]
struct FoundResult {
    id: String,
    owner: String,
    labels: Payload,
}

#[derive(Deserialize)]
struct FoundRecord {
    id: String,
    preview: Payload,
}

script!("erase/finished.lua": ScanFinished<'_> => ScanFinishedReply);

#[derive(Serialize)]
struct ScanLastValues<'a> {
    after: &'a str,
}

#[derive(Deserialize)]
struct ScanLastValuesReply {
    values: Vec<FoundValue>,
}

#[derive(Deserialize)]
struct FoundValue {
    topic: String,
    owner: String,
}

script!("erase/last_values.lua": ScanLastValues<'_> => ScanLastValuesReply);

/// The fields of a job event that say whose it is.
#[derive(Deserialize)]
struct JobEvent {
    owner: String,
    topic: String,
}

impl Store {
    pub(super) async fn erase_finished(&self, scope: &Scope, removed: &mut Removed) -> Result<(), StoreError> {
        for client in &self.0.clients {
            let mut cursor = "0".to_owned();
            loop {
                let request = ScanFinished { cursor: &cursor, preview_bytes: FIELDS_ONLY };
                let (page, mut payloads) = client.run_with(&request, Payloads::NONE).await?;
                self.fetch_moved(&mut payloads, Extent::Preview).await?;

                let has_result = |found: &&FoundResult| {
                    let labels = record::decode::<ResultLabels>(&payloads.get(found.labels)).ok();
                    scope.has(&found.owner, labels.and_then(|labels| labels.topic).as_deref())
                };
                let ids = page.results.iter().filter(has_result).filter_map(|found| found.id.parse::<Id>().ok());
                let deletions: Vec<_> = ids.map(|id| self.delete_result(id)).collect();
                let were_deleted: Vec<_> =
                    stream::iter(deletions).buffer_unordered(CALLS_AT_ONCE).try_collect().await?;
                removed.results += were_deleted.into_iter().filter(|was_deleted| *was_deleted).count();

                let has_record = |found: &&FoundRecord| {
                    record::decode_job_preview(payloads.get(found.preview)).is_ok_and(|job| scope.has_job(&job))
                };
                let ids: Vec<_> = page.records.iter().filter(has_record).map(|found| found.id.as_str()).collect();
                removed.jobs_in_event_log += ids.len();
                client.mark_erased(&ids).await?;

                cursor = page.cursor;
                if cursor == "0" {
                    break;
                }
            }
        }
        Ok(())
    }

    pub(super) async fn erase_last_values(&self, scope: &Scope) -> Result<usize, StoreError> {
        let (mut after, mut erased) = (String::new(), 0);
        loop {
            let values = self.home().run(&ScanLastValues { after: &after }).await?.values;
            let Some(last) = values.last() else { return Ok(erased) };
            after.clone_from(&last.topic);
            let mut topics = Vec::new();
            for FoundValue { topic, owner } in values {
                if scope.has(&owner, Some(&topic)) || self.is_job_event_in(scope, &topic).await? {
                    topics.push(topic);
                }
            }
            if !topics.is_empty() {
                erased += self.forget_topics(&topics).await?;
            }
        }
    }

    /// The `topic` handler's last values belong to Relayer, but each shows some user's job.
    async fn is_job_event_in(&self, scope: &Scope, topic: &str) -> Result<bool, StoreError> {
        let Some(topic) = topic.starts_with("$events/").then(|| topic.parse().ok()).flatten() else { return Ok(false) };
        let event = self
            .last_event(&topic)
            .await?
            .and_then(|event| serde_json::from_str::<JobEvent>(event.content().data.get()).ok());
        Ok(event.is_some_and(|event| scope.has(&event.owner, Some(&event.topic))))
    }
}
