//! Feeds job events to one handler. A consumer holds a lease while it does so, which keeps each partition's events in
//! order even when several consumers run the handler.

use std::{pin::pin, time::Duration};

use relayer_handlers::{Configured, Event, Handler};
use relayer_shared::{
    codec::units::Millis,
    model::mask::Mask,
    runtime::throttle::Throttle,
    store::{Store, Wakeup},
};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_retry::strategy::ExponentialBackoff;
use tokio_util::sync::CancellationToken;

use super::{due_partitions::DuePartitions, event_reader::EventReader};

const FIRST_BATCH_SIZE: usize = 8;
const MAX_EVENTS: usize = 1000;
/// Progress is saved only after each batch, so we size batches to take no longer than this.
const BATCH_TIME: Duration = Duration::from_millis(500);
/// After this many batches the lease is released, and the other partitions have their turn.
const MAX_BATCHES_IN_A_ROW: usize = 16;
/// A report is itself an event. Without this limit, a handler that often fails would be fed a stream of reports about
/// its own failures.
const REPORT_INTERVAL: Duration = Duration::from_secs(60);
/// How often to poll for events, in case a wake-up is lost or another consumer has given up the handler's lease.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// How long a handler may go on catching up once its consumer has drained.
const CATCH_UP_TIMEOUT: Duration = Duration::from_millis(1500);

pub struct HandlerRunner {
    handler: Box<dyn Handler>,
    reader: EventReader,
    /// The batch size is halved after a failure or a slow batch, so that a handler that fails part of the way through a
    /// batch still makes progress.
    batch_size: usize,
    /// The number of the last event that the handler has taken under the present lease.
    handled: Option<i64>,
    is_prepared: bool,
}

/// How far a handler got in one partition.
#[derive(Clone, Copy, PartialEq)]
enum Fed {
    /// It took no events, or Redis did not save that it had.
    Nothing,
    /// It took events, and more were waiting.
    Behind,
    CaughtUp,
}

impl HandlerRunner {
    pub fn new(store: Store, Configured { name, handler, filter }: Configured, mask: Mask, lease_time: Millis) -> Self {
        let reader = EventReader::new(store, name, filter, mask, lease_time);
        Self { handler, reader, batch_size: FIRST_BATCH_SIZE, handled: None, is_prepared: false }
    }

    pub async fn run(mut self, closing: CancellationToken) {
        tokio::select! {
            () = self.feed(&closing) => {}
            () = async { closing.cancelled().await; sleep(CATCH_UP_TIMEOUT).await } => {
                // Release the lease now, so that other consumers need not wait for it to run out.
                let _ = self.reader.store.release_handler_lease(&self.reader.lease, self.handled).await;
            }
        }
    }

    async fn feed(&mut self, closing: &CancellationToken) {
        let backoff = ExponentialBackoff::from_millis(2).factor(50).max_delay(MAX_BACKOFF);
        let (mut events, mut waits) = (self.reader.store.watch(Wakeup::Events, None), None);
        let reports = Throttle::new(REPORT_INTERVAL);
        let (mut due, mut poll_at, mut is_last_pass) = (DuePartitions::default(), Instant::now(), false);
        loop {
            let mut woken = events.take_wakeups();
            if poll_at <= Instant::now() || closing.is_cancelled() && !is_last_pass {
                (poll_at, is_last_pass) = (Instant::now() + POLL_INTERVAL, closing.is_cancelled());
                woken = self.reader.store.partitions().all().collect();
            }
            woken.into_iter().for_each(|partition| due.add(partition));
            let Some(partition) = due.take_next(Instant::now()) else {
                match due.next_due_at() {
                    Some(time) => _ = timeout_at(time, events.woken()).await,
                    None if is_last_pass => return,
                    None => _ = closing.run_until_cancelled(timeout_at(poll_at, events.woken())).await,
                }
                continue;
            };
            if self.reader.store.is_unavailable(partition) {
                continue;
            }
            self.reader.lease.partition = partition;
            match self.feed_partition().await {
                Ok(Fed::Nothing) => {}
                Ok(fed) => {
                    // A consumer that is stopping does not linger, or new events would keep it from ever finishing.
                    if fed == Fed::CaughtUp && !is_last_pass {
                        due.add_caught_up(partition, Instant::now())
                    } else {
                        due.add(partition)
                    }
                    if waits.take().is_some() {
                        tracing::info!(handler = self.reader.lease.handler, "a handler works again");
                    }
                }
                Err(_) if is_last_pass => return,
                Err(error) => {
                    due.add(partition);
                    let text =
                        format!("handler {} failed, and will be tried again: {error:#}", self.reader.lease.handler);
                    if waits.is_none() && reports.allows() {
                        self.reader.store.report(text).await;
                    } else if waits.is_none() {
                        tracing::warn!("{text}");
                    }
                    let wait = waits.get_or_insert_with(|| backoff.clone()).next().unwrap_or(MAX_BACKOFF);
                    closing.run_until_cancelled(sleep(wait)).await;
                }
            }
        }
    }

    /// Feeds the handler some batches from the lease's partition. An error always comes from the handler or its events,
    /// since the store logs the errors of Redis.
    async fn feed_partition(&mut self) -> anyhow::Result<Fed> {
        if !self.is_prepared {
            self.handler.handle(&[]).await?;
            self.is_prepared = true;
        }
        let outcome = self.feed_batches().await;
        // The lease is released after an error too, since another consumer may be able to reach MongoDB, or be newer.
        let is_progress_saved = self.reader.release_lease(self.handled).await;
        self.handled = None;
        outcome.map(|fed| if is_progress_saved { fed } else { Fed::Nothing })
    }

    /// While the handler works on one batch, we save the progress of the one before, and only then read the one after. So
    /// at most two batches are ever read and not saved, which an erasure relies on.
    async fn feed_batches(&mut self) -> anyhow::Result<Fed> {
        let (mut next, mut fed) = (self.reader.read(self.batch_size, None).await?, Fed::Nothing);
        for batches_left in (0..MAX_BATCHES_IN_A_ROW).rev() {
            let Some(batch) = next else { break };
            let (reader, saved) = (&self.reader, self.handled);
            let larger_size = (2 * batch.count).clamp(FIRST_BATCH_SIZE.min(self.batch_size), MAX_EVENTS);
            let read_ahead = async {
                let is_saved = saved.is_none() || reader.extend_lease(saved).await;
                let goes_on = is_saved && batch.has_more && batches_left > 0;
                if !goes_on {
                    return Ok(None);
                }
                // A read that stalls must not hold up saving this batch's progress.
                timeout(BATCH_TIME, reader.read(larger_size, Some(batch.last))).await.unwrap_or(Ok(None))
            };
            let ((outcome, took), ahead) =
                tokio::join!(handle_under_lease(&mut *self.handler, &batch.events, reader), read_ahead);
            fed = if batch.has_more { Fed::Behind } else { Fed::CaughtUp };
            if outcome.is_ok() {
                self.handled = Some(batch.last);
            }
            if outcome.is_err() || took > BATCH_TIME {
                self.batch_size = (batch.count / 2).max(1);
                return outcome.map(|()| fed);
            }
            self.batch_size = if batch.has_more { larger_size } else { larger_size.max(self.batch_size) };
            next = ahead?;
        }
        Ok(fed)
    }
}

/// Also returns how long the handler took.
async fn handle_under_lease(
    handler: &mut dyn Handler,
    events: &[Event],
    reader: &EventReader,
) -> (anyhow::Result<()>, Duration) {
    if events.is_empty() {
        return (Ok(()), Duration::ZERO);
    }
    let (began, mut handling) = (Instant::now(), pin!(handler.handle(events)));
    loop {
        match timeout(reader.lease_time.duration() / 4, &mut handling).await {
            Ok(outcome) => return (outcome, began.elapsed()),
            // A failure is ignored, because losing the lease only means that another consumer repeats these events.
            Err(_) => _ = reader.extend_lease(None).await,
        }
    }
}
