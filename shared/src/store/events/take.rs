//! Reads the event log for a handler. One consumer at a time holds a handler's lease, which keeps its events in order.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::records::PlannedRecords;
use crate::{
    codec::{
        record::{self, RecordError},
        units::Millis,
    },
    model::{
        event::{Change, EventKind},
        id::{Id, Partition},
        job::Job,
    },
    store::{
        Store, StoreError,
        erase::ERASED_RECORD,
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
    /// The size of the job's record, or 0 if that is not known.
    pub record_bytes: usize,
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
    /// The call took or extended the handler's lease.
    pub took_lease: bool,
    /// The caller has the lease, and the log has further events.
    pub has_more: bool,
}

/// A consumer's exclusive right to read one handler's next events in one partition.
pub struct HandlerLease {
    pub partition: Partition,
    pub handler: String,
    pub token: String,
}

/// Which events to read.
#[derive(Clone, Copy)]
pub struct WantedEvents<'a> {
    pub max_events: usize,
    /// The number of an event that the caller is still working on. The batch starts after it.
    pub after: Option<i64>,
    /// Jobs are read only for events of these kinds, or for all events if the list is empty.
    pub kinds: &'a [EventKind],
}

#[derive(Serialize)]
struct Take<'a> {
    handler: &'a str,
    token: &'a str,
    lease_ms: Millis,
    max_events: usize,
    /// Positions before this are skipped, even if the handler's cursor has not passed them.
    not_before: i64,
}

#[derive(Deserialize)]
struct TakeReply {
    is_registered: bool,
    /// The position in the log of the first of `entries`.
    first: i64,
    entries: PayloadRange,
    log_end: i64,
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
        wanted: WantedEvents<'_>,
    ) -> Result<Option<EventBatch>, StoreError> {
        let (client, HandlerLease { partition, handler, token }) = (self.client(lease.partition), lease);
        let not_before = self.position_after(wanted.after);
        let take = async |max_events| {
            let request = Take { handler, token, lease_ms, max_events, not_before };
            client.run_replicated_if(&request, Payloads::NONE, |reply| !reply.entries.is_empty()).await
        };
        let (mut reply, mut entries) = take(wanted.max_events).await?;
        if !reply.is_registered {
            // Redis may have been emptied since this process connected.
            client.register_handlers_again().await?;
            (reply, entries) = take(wanted.max_events).await?;
        }

        let mut batch = EventBatch { took_lease: !reply.entries.is_empty(), ..EventBatch::default() };
        let mut planned = PlannedRecords::default();
        let job_of = |event: &LoggedEvent| {
            event.id.filter(|_| wanted.kinds.is_empty() || wanted.kinds.contains(&event.change.kind))
        };
        for (position, entry) in (reply.first..).zip(entries.range(reply.entries)) {
            let number = position * i64::from(self.partitions().count) + i64::from(partition.0);
            let event = LoggedEvent::read(number, entry);
            batch.needs_newer_version = event.is_none();
            match event.filter(|event| job_of(event).is_none_or(|id| planned.add(id, event.record_bytes))) {
                Some(event) => batch.events.push(event),
                None => break,
            }
        }
        batch.has_more = batch.took_lease && reply.first + (batch.events.len() as i64) < reply.log_end;

        let records = self.read_planned_records(client, planned).await?;
        // If the handler's cursor has moved on meanwhile, these events are no longer its to handle, and their records may
        // have been deleted.
        if records.iter().any(|(_, record)| record.is_empty()) {
            let (now, _no_events) = take(0).await?;
            if !now.is_registered || now.first > reply.first {
                return Ok(now.is_registered.then(|| EventBatch {
                    took_lease: true,
                    has_more: true,
                    ..EventBatch::default()
                }));
            }
        }
        batch.add_jobs(records);
        Ok(reply.is_registered.then_some(batch))
    }

    /// `handled` is the number of the last event that the handler took, if there is progress to record.
    pub async fn extend_handler_lease(
        &self,
        lease: &HandlerLease,
        lease_ms: Millis,
        handled: Option<i64>,
    ) -> Result<(), StoreError> {
        let request = NoteProgress {
            handler: &lease.handler,
            token: &lease.token,
            lease_ms,
            reached: self.position_after(handled),
        };
        self.client(lease.partition).run(&request).await.map(drop)
    }

    pub async fn release_handler_lease(&self, lease: &HandlerLease, handled: Option<i64>) -> Result<(), StoreError> {
        self.extend_handler_lease(lease, Millis(0), handled).await
    }

    fn position_after(&self, event_number: Option<i64>) -> i64 {
        event_number.map_or(0, |number| number / i64::from(self.partitions().count) + 1)
    }
}

impl EventBatch {
    /// The batch ends before the first event whose job needs a newer version, so that the handler does not lose it.
    fn add_jobs(&mut self, records: Vec<(Id, Bytes)>) {
        let mut newer_jobs = HashSet::new();
        self.jobs.reserve(records.len());
        for (id, record) in records {
            if record == ERASED_RECORD {
                self.erased.insert(id);
            }
            match record::decode_job_preview(record) {
                Ok(job) => drop(self.jobs.insert(id, job)),
                Err(RecordError::NeedsNewerVersion) => drop(newer_jobs.insert(id)),
                Err(RecordError::Corrupt) => {}
            }
        }
        if let Some(index) = self.events.iter().position(|event| event.id.is_some_and(|id| newer_jobs.contains(&id))) {
            self.events.truncate(index);
            self.needs_newer_version = true;
        }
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
                Some(Self { number, date: 0, id: None, attempt: 0, record_bytes: 0, change })
            }
        }
    }

    /// `include/log.lua` describes the format of an entry.
    fn parse(number: i64, entry: &[u8]) -> Result<Self, RecordError> {
        let mut fields = entry.splitn(5, |byte| *byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let mut head =
            || Some((text()?.parse().ok()?, text()?.parse().ok(), text()?.parse().ok()?, text()?.parse().ok()?));
        let (date, id, attempt, record_bytes) = head().ok_or(RecordError::Corrupt)?;
        Ok(Self { number, date, id, attempt, record_bytes, change: record::decode(fields.next().unwrap_or_default())? })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn an_entry_reads_back_and_a_cut_one_is_a_system_error(error: String, attempt: u32, cut: prop::sample::Index) {
            let id = Id::new(Partition(0));
            let change = Change { kind: EventKind::Error, ..Change::system_error(error) };
            let entry = [format!("17 {id} {attempt} 90 ").into_bytes(), record::encode(&change)].concat();
            prop_assert_eq!(LoggedEvent::read(3, &entry), Some(LoggedEvent { number: 3, date: 17, id: Some(id), attempt, record_bytes: 90, change }));
            prop_assert_eq!(LoggedEvent::read(3, &entry[..cut.index(entry.len())]).unwrap().change.kind, EventKind::SystemError);
        }
    }
}
