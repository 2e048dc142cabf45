//! The consumer's loop: it claims jobs, hands each to `delivery`, and settles what was decided.
//!
//! One call to a partition settles the jobs that have finished there and claims more. Each partition has at most one
//! call in progress. Only one partition claims at a time, since a single claim may fill all of the consumer's capacity.

mod leases;
mod partition;
mod settle_queue;
mod slots;
mod store_client;

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, join_all},
    stream::FuturesUnordered,
};
use relayer_shared::{
    codec::units::Millis,
    model::id::Partition,
    runtime::shutdown::Shutdown,
    store::{Capacity, ClaimedJob, Occupancy, Settlement, Wakeup, Watch},
};
use tokio::{
    task::{JoinError, JoinSet},
    time::{Instant, sleep_until},
};

pub use self::store_client::StoreClient;
use self::{
    partition::{POLL_INTERVAL, PartitionState},
    slots::Slots,
    store_client::CallResult,
};
use crate::delivery::Worker;

/// A partition that takes longer than this to answer a claim no longer holds up the others' claims.
const MAX_CLAIM_WAIT: Duration = Duration::from_millis(100);
/// How long a stopping consumer waits for a Redis that is unavailable, or has no room for its responses.
const LAST_SETTLE_TIMEOUT: Duration = Duration::from_secs(8);

pub struct Scheduler {
    store_client: Arc<StoreClient>,
    worker: Arc<Worker>,
    capacity: Capacity,
    slots: Arc<Slots>,
    partitions: Vec<PartitionState>,
    calls: FuturesUnordered<BoxFuture<'static, CallResult>>,
    deliveries: JoinSet<Settlement>,
    work_wakeups: Watch,
    /// The partition that is claiming, and until when the others wait for it.
    claiming: Option<(Partition, Instant)>,
    _lease_renewals: JoinSet<()>,
}

impl Scheduler {
    pub fn start(store_client: StoreClient, worker: Arc<Worker>, total: Occupancy, spare_slots: usize) -> Self {
        let (store, lease) = (&store_client.store, store_client.claimant.lease);
        let partitions: Vec<_> = store.partitions().all().map(PartitionState::new).collect();
        Self {
            work_wakeups: store.watch(Wakeup::Work, None),
            _lease_renewals: partitions
                .iter()
                .map(|state| state.leases.clone().keep_alive(store.clone(), lease))
                .collect(),
            store_client: Arc::new(store_client),
            worker,
            capacity: Capacity::new(total),
            slots: Arc::new(Slots::new(total.slots, spare_slots)),
            partitions,
            calls: FuturesUnordered::new(),
            deliveries: JoinSet::new(),
            claiming: None,
        }
    }

    pub async fn run(mut self, shutdown: &Shutdown, drain_timeout: Option<Millis>) {
        let stopping = &shutdown.stopping;
        while !stopping.is_cancelled() {
            self.start_calls(true);
            let wake_at = self.next_claim().map_or_else(|| Instant::now() + POLL_INTERVAL, |(_, time)| time);
            stopping.run_until_cancelled(self.wait_for_change(wake_at)).await;
        }
        tokio::select! {
            () = self.drain() => {}
            () = shutdown.time_is_up(drain_timeout) => {}
        }
        self.hand_back().await;
    }

    /// Starts a call to each partition that has something to settle or may claim.
    fn start_calls(&mut self, may_claim: bool) {
        while let Some(joined) = self.deliveries.try_join_next() {
            self.queue_for_settling(joined);
        }
        let now = Instant::now();
        for partition in self.work_wakeups.take_wakeups() {
            self.partitions[partition.index()].claim_no_later_than(now);
        }
        let mut has_freed_slots = self.capacity.set_total_slots(self.slots.total());
        for state in &mut self.partitions {
            has_freed_slots |= state.fill_batch(&mut self.capacity, now);
        }
        if has_freed_slots {
            self.partitions.iter_mut().for_each(PartitionState::note_free_slots);
        }

        let claimer =
            self.next_claim().filter(|(_, time)| may_claim && *time <= Instant::now()).map(|(partition, _)| partition);
        self.claiming = claimer.map(|partition| (partition, now + MAX_CLAIM_WAIT)).or(self.claiming);
        for state in &mut self.partitions {
            if let Some(call) = state.start_call((claimer == Some(state.partition)).then_some(&self.capacity), now) {
                self.calls.push(self.store_client.clone().settle_and_claim(call).boxed());
            }
        }
    }

    /// Records the result of a call to a partition, and starts delivering the jobs that it claimed.
    fn finish_call(&mut self, result: CallResult) {
        self.claiming.take_if(|(claimer, _)| *claimer == result.partition);
        for claimed in self.partitions[result.partition.index()].finish_call(result) {
            self.start_delivery(claimed);
        }
    }

    /// Delivers the job and decides what follows, in a task of its own.
    fn start_delivery(&mut self, mut claimed: ClaimedJob) {
        self.capacity.hold(&claimed);
        let (slots, worker) = (self.slots.clone(), self.worker.clone());
        self.deliveries.spawn(async move {
            let kind = claimed.ticket.kind;
            let decision = slots.run(kind, pin!(worker.deliver(&mut claimed))).await;
            Settlement { claimed, decision }
        });
    }

    /// Queues a finished delivery, to be settled by its partition's next call.
    fn queue_for_settling(&mut self, joined: Result<Settlement, JoinError>) {
        match joined {
            Ok(settlement) => self.partitions[settlement.claimed.lease.partition.index()].settling.push(settlement),
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            Err(_aborted) => {}
        }
    }

    /// Which partition claims next, and when. If several are due, the one that has waited longest goes first.
    fn next_claim(&self) -> Option<(Partition, Instant)> {
        let now = Instant::now();
        let earliest = self.claiming.map_or(now, |(_, until)| until.max(now));
        let due = self.partitions.iter().filter_map(|state| Some((state.next_claim()?.max(earliest), state)));
        let (time, state) = due.min_by_key(|(time, state)| (*time, state.last_claim()))?;
        self.capacity.has_room().then_some((state.partition, time))
    }

    async fn wait_for_change(&mut self, at_most_until: Instant) {
        let wake_at = self.partitions.iter().filter_map(PartitionState::next_timer).fold(at_most_until, Instant::min);
        let could_start_call = self.partitions.iter().any(|state| !state.is_busy());
        tokio::select! {
            biased;
            Some(result) = self.calls.next() => self.finish_call(result),
            Some(joined) = self.deliveries.join_next(), if could_start_call => self.queue_for_settling(joined),
            () = self.work_wakeups.woken(), if could_start_call => {}
            () = sleep_until(wake_at) => {}
        }
    }

    async fn finish_calls(&mut self) {
        while let Some(result) = self.calls.next().await {
            self.finish_call(result);
        }
    }

    /// Lets attempts finish, each within its own timeout. Their leases are renewed meanwhile.
    async fn drain(&mut self) {
        let in_flight = self.deliveries.len();
        let advice =
            if in_flight > 0 { "; a second signal hands back the attempts that are still in flight" } else { "" };
        tracing::info!(in_flight, "stopping{advice}");
        let (mut last_busy_at, mut unfinished) = (Instant::now(), in_flight);
        loop {
            self.start_calls(false);
            let is_all_settled = self.calls.is_empty() && self.partitions.iter().all(|state| state.settling.is_empty());
            // Responses that have no room in Redis hold memory, and attempts that wait for that memory have no timeout.
            let may_be_stuck = std::mem::replace(&mut unfinished, self.deliveries.len()) == self.deliveries.len()
                && self.partitions.iter().any(|state| state.settling.next_memory_check().is_some());
            if !self.deliveries.is_empty() && !may_be_stuck {
                last_busy_at = Instant::now();
            } else if is_all_settled || last_busy_at.elapsed() >= LAST_SETTLE_TIMEOUT {
                return;
            }
            self.wait_for_change(Instant::now() + POLL_INTERVAL).await;
        }
    }

    /// Aborts the remaining attempts, settles the jobs that have finished, and returns the others to their lanes.
    async fn hand_back(mut self) {
        self.finish_calls().await;
        // We read the tokens before aborting, since a lease is forgotten when its last job is dropped.
        let tokens: Vec<_> = self.partitions.iter().map(|state| (state.partition, state.leases.tokens())).collect();
        self.deliveries.abort_all();
        while let Some(joined) = self.deliveries.join_next().await {
            self.queue_for_settling(joined);
        }
        self.finish_calls().await;
        self.partitions.iter_mut().for_each(PartitionState::stop_waiting);
        while self.partitions.iter().any(|state| !state.settling.is_empty() && !state.is_failing()) {
            self.start_calls(false);
            self.finish_calls().await;
        }

        let (store, held) = (&self.store_client.store, tokens.iter().filter(|(_, tokens)| !tokens.is_empty()));
        let handed: Vec<_> = held.map(|(partition, tokens)| store.hand_back(*partition, tokens)).collect();
        match join_all(handed).await.into_iter().sum::<Result<usize, _>>() {
            Ok(0) => {}
            Ok(jobs) => tracing::info!(jobs, "handed back unfinished jobs"),
            Err(error) => tracing::warn!("unfinished jobs go back when their lease runs out: {error}"),
        }
    }
}
