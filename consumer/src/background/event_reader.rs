//! Reads one handler's events from the log, and joins them with their jobs. `handlers.rs` feeds them to the handler.

use std::sync::{
    Mutex, PoisonError,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use relayer_handlers::{Event, EventBuilder, EventFilter};
use relayer_shared::{
    codec::units::Millis,
    model::{id::random_token, mask::Mask},
    store::{EventBatch, HandlerLease, Store, StoreError, WantedEvents},
};

pub struct EventReader {
    pub store: Store,
    pub lease: HandlerLease,
    pub lease_time: Millis,
    filter: EventFilter,
    builder: Mutex<EventBuilder>,
    is_retired: AtomicBool,
    may_hold_lease: AtomicBool,
}

pub struct ReadEvents {
    /// The events that the handler wants.
    pub events: Vec<Event>,
    /// How many events were read, and the number of the last.
    pub count: usize,
    pub last: i64,
    pub has_more: bool,
}

impl EventReader {
    pub fn new(store: Store, handler: String, filter: EventFilter, mask: Mask, lease_time: Millis) -> Self {
        let lease = HandlerLease { partition: store.partitions().home, handler, token: random_token() };
        let builder = Mutex::new(EventBuilder::new(mask, filter.bodies));
        Self { store, lease, lease_time, filter, builder, is_retired: false.into(), may_hold_lease: false.into() }
    }

    /// Returns `None` if there is nothing to read, another consumer has the lease, or Redis does not answer.
    pub async fn read(&self, max_events: usize, after: Option<i64>) -> anyhow::Result<Option<ReadEvents>> {
        let wanted = WantedEvents { max_events, after, kinds: &self.filter.states };
        let taken = self.store.take_events(&self.lease, self.lease_time, wanted).await;
        // A call that failed may have taken the lease too.
        let took_lease = |batch: &Option<EventBatch>| batch.as_ref().is_some_and(|batch| batch.took_lease);
        self.may_hold_lease.fetch_or(taken.as_ref().map_or(true, took_lease), Relaxed);
        let batch = match taken {
            Ok(batch) => batch,
            Err(error @ StoreError::Overflow(_)) => return Err(error.into()),
            Err(_) => return Ok(None),
        };
        if !self.is_retired.swap(batch.is_none(), Relaxed) && batch.is_none() {
            let handler = &self.lease.handler;
            tracing::warn!(handler, "a handler was removed; a restart with it configured brings it back");
        }
        let batch = batch.unwrap_or_default();
        let Some(last) = batch.events.last().map(|event| event.number) else {
            anyhow::ensure!(
                !batch.needs_newer_version,
                "its next event needs a consumer of a newer version; upgrade Relayer"
            );
            return Ok(None);
        };
        let (count, has_more) = (batch.events.len(), batch.has_more);
        let mut events = self.builder.lock().unwrap_or_else(PoisonError::into_inner).build(batch);
        events.retain(|event| self.filter.wants(event));
        Ok(Some(ReadEvents { events, count, last, has_more }))
    }

    /// Saves the progress, and lets another consumer read on. Returns whether Redis answered.
    pub async fn release_lease(&self, handled: Option<i64>) -> bool {
        !self.may_hold_lease.swap(false, Relaxed)
            || self.store.release_handler_lease(&self.lease, handled).await.is_ok()
    }

    /// `handled` is the number of the last event that the handler took, if there is progress to save. Returns whether
    /// Redis answered.
    pub async fn extend_lease(&self, handled: Option<i64>) -> bool {
        self.store.extend_handler_lease(&self.lease, self.lease_time, handled).await.is_ok()
    }
}
