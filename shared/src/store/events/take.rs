//! Reads the event log for a handler. One consumer at a time holds a handler's lease, which keeps its events in order.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::{
    codec::{
        record::{self, RecordError},
        units::Millis,
    },
    model::{
        event::Change,
        id::{Id, Partition},
        job::{Job, PREVIEW_BYTES},
    },
    store::{
        Store, StoreError,
        erase::ERASED_RECORD,
        overflow::documents::Extent,
        redis::script::{Done, PayloadRange, Payloads, script},
    },
};

#[derive(Debug, PartialEq)]
pub struct LoggedEvent {
    /// The event's number, which rises with its position in its partition's log and is unique across partitions.
    pub number: i64,
    /// Unix milliseconds, on Redis's clock.
    pub date: i64,
    pub id: Option<Id>,
    pub attempt: u32,
    pub change: Change,
}

#[derive(Default)]
pub struct EventBatch {
    pub events: Vec<LoggedEvent>,
    /// The jobs that the events refer to, each with a preview of its body. A job whose record is corrupt is left out.
    pub jobs: HashMap<Id, Job>,
    /// The jobs that were erased. Their events are still in `events`, but only to be counted as handled.
    pub erased: HashSet<Id>,
    /// The batch stops short because only a newer version of Relayer can read the next event.
    pub needs_newer_version: bool,
}

/// A consumer's exclusive right to read one handler's next events in one partition.
pub struct HandlerLease {
    pub partition: Partition,
    pub handler: String,
    pub token: String,
}

#[derive(Serialize)]
struct Take<'a> {
    handler: &'a str,
    token: &'a str,
    lease_ms: Millis,
    max_events: usize,
    preview_bytes: usize,
}

#[derive(Deserialize)]
struct TakeReply {
    is_registered: bool,
    /// The position in the log of the first of `entries`.
    first: i64,
    entries: PayloadRange,
    job_ids: Vec<String>,
    /// One for each of `job_ids`.
    previews: PayloadRange,
}

script!("events/take.lua": Take<'_> => TakeReply);

#[derive(Serialize)]
struct NoteProgress<'a> {
    handler: &'a str,
    token: &'a str,
    /// Zero releases the lease.
    lease_ms: Millis,
    /// The position in the log of the first event that has not been handled.
    reached: i64,
}

script!("events/progress.lua": NoteProgress<'_> => Done);

impl Store {
    /// Reads a handler's next events, and takes its lease if there are any. The batch is empty while another consumer
    /// has the lease. Returns `None` if the handler has been retired.
    pub async fn take_events(
        &self,
        lease: &HandlerLease,
        lease_ms: Millis,
        max_events: usize,
    ) -> Result<Option<EventBatch>, StoreError> {
        let (client, HandlerLease { partition, handler, token }) = (self.client(lease.partition), lease);
        let request = Take { handler, token, lease_ms, max_events, preview_bytes: PREVIEW_BYTES };
        let take = || client.run_replicated_if(&request, Payloads::NONE, |reply| !reply.entries.is_empty());
        let (mut reply, mut payloads) = take().await?;
        if !reply.is_registered {
            // Redis may have been emptied since this process connected.
            client.register_handlers_again().await?;
            (reply, payloads) = take().await?;
        }
        if let Err(error) = self.fetch_moved(&mut payloads, Extent::Preview).await {
            // Another consumer may be able to reach MongoDB.
            self.release_handler_lease(lease, None).await?;
            return Err(error);
        }
        let numbers = (reply.first..).map(|place| place * i64::from(self.partitions().count) + i64::from(partition.0));
        let erased =
            reply.job_ids.iter().zip(payloads.range(reply.previews)).filter(|(_, record)| **record == ERASED_RECORD);
        let erased = erased.filter_map(|(id, _)| id.parse().ok()).collect();
        Ok(reply.is_registered.then(|| EventBatch { erased, ..EventBatch::decode(&reply, &payloads, numbers) }))
    }

    pub async fn extend_handler_lease(&self, lease: &HandlerLease, lease_ms: Millis) -> Result<(), StoreError> {
        self.note_progress(lease, lease_ms, None).await
    }

    /// `handled` is the number of the last event that the handler took, if it took any.
    pub async fn release_handler_lease(&self, lease: &HandlerLease, handled: Option<i64>) -> Result<(), StoreError> {
        self.note_progress(lease, Millis(0), handled).await
    }

    async fn note_progress(
        &self,
        lease: &HandlerLease,
        lease_ms: Millis,
        handled: Option<i64>,
    ) -> Result<(), StoreError> {
        let reached = handled.map_or(0, |number| number / i64::from(self.partitions().count) + 1);
        let request = NoteProgress { handler: &lease.handler, token: &lease.token, lease_ms, reached };
        self.client(lease.partition).run(&request).await.map(drop)
    }
}

impl EventBatch {
    /// The batch ends before the first event that needs a newer version, so that the event is not lost to the handler.
    fn decode(reply: &TakeReply, payloads: &Payloads, numbers: impl Iterator<Item = i64>) -> Self {
        let (mut batch, mut newer_jobs) = (Self::default(), HashSet::new());
        for (id, preview) in reply.job_ids.iter().zip(payloads.range(reply.previews)) {
            match (id.parse(), record::decode_job_preview(preview.clone())) {
                (Ok(id), Ok(job)) => drop(batch.jobs.insert(id, job)),
                (Ok(id), Err(RecordError::NeedsNewerVersion)) => drop(newer_jobs.insert(id)),
                _ => {}
            }
        }
        for (entry, number) in payloads.range(reply.entries).iter().zip(numbers) {
            match LoggedEvent::read(number, entry).filter(|event| event.id.is_none_or(|id| !newer_jobs.contains(&id))) {
                Some(event) => batch.events.push(event),
                None => return Self { needs_newer_version: true, ..batch },
            }
        }
        batch
    }
}

impl LoggedEvent {
    /// Returns `None` if the entry needs a newer version of Relayer. A corrupt entry is read as a system error, so that
    /// it does not block any handler.
    fn read(number: i64, entry: &[u8]) -> Option<Self> {
        match Self::parse(number, entry) {
            Ok(event) => Some(event),
            Err(RecordError::NeedsNewerVersion) => None,
            Err(corrupt) => {
                // The date is arbitrary, but must be the same each time that the entry is read.
                let change = Change::system_error(format!("event {number}: {corrupt}"));
                Some(Self { number, date: 0, id: None, attempt: 0, change })
            }
        }
    }

    /// `include/log.lua` describes the format of an entry.
    fn parse(number: i64, entry: &[u8]) -> Result<Self, RecordError> {
        let mut fields = entry.splitn(4, |byte| *byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let mut head = || Some((text()?.parse().ok()?, text()?.parse().ok(), text()?.parse().ok()?));
        let (date, id, attempt) = head().ok_or(RecordError::Corrupt)?;
        Ok(Self { number, date, id, attempt, change: record::decode(fields.next().unwrap_or_default())? })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::event::EventKind;

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn an_entry_reads_back_and_a_cut_one_is_a_system_error(error: String, attempt: u32, cut: prop::sample::Index) {
            let id = Id::new(Partition(0));
            let change = Change { kind: EventKind::Error, ..Change::system_error(error) };
            let entry = [format!("17 {id} {attempt} ").into_bytes(), record::encode(&change)].concat();
            prop_assert_eq!(LoggedEvent::read(3, &entry), Some(LoggedEvent { number: 3, date: 17, id: Some(id), attempt, change }));
            prop_assert_eq!(LoggedEvent::read(3, &entry[..cut.index(entry.len())]).unwrap().change.kind, EventKind::SystemError);
        }
    }
}
