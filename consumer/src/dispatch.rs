//! The consumer's loop. Each round settles what has finished and claims what there is room for, in one trip.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use relayer_shared::{
    budget::SMALL_BODY,
    mask::Mask,
    settings::Settings,
    store::{Capacity, Claim, Claimant, Hint, Settlement, Store, StoreError, Watch},
    units::Millis,
};
use tokio::{
    task::{JoinError, JoinSet},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use crate::{
    finished::Finished,
    leases::{Lease, Leases},
    work::{Terms, Worker},
};

/// Behind the hint that there is work, in case that is lost.
const POLL: Duration = Duration::from_millis(500);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
const MOST_BATCH_JOBS: usize = 512;
const MOST_BATCH_BYTES: usize = 1 << 20;

pub struct Dispatcher {
    store: Store,
    claimant: Claimant,
    mask: Mask,
    result_ttl: Millis,
    worker: Arc<Worker>,
    leases: Arc<Leases>,
    capacity: Capacity,
    running: JoinSet<Finished>,
    /// These keep their slots until they join a batch.
    finished: VecDeque<Finished>,
    /// Large responses that wait for Redis to have memory. They keep their slots too.
    bulky: VecDeque<Finished>,
    /// Kept until Redis has taken it.
    batch: Vec<Finished>,
    /// The lease of a claim that got no answer, and may hold jobs.
    unanswered: Option<Arc<Lease>>,
    work: Watch,
    claim_at: Instant,
    is_failing: bool,
}

impl Dispatcher {
    pub fn new(
        store: Store,
        lease: Millis,
        shared: &Settings,
        worker: Arc<Worker>,
        leases: Arc<Leases>,
        capacity: Capacity,
    ) -> Self {
        Self {
            work: store.watch(Hint::Work, None),
            store,
            claimant: Claimant { name: process_name().into(), lease },
            result_ttl: shared.result_ttl,
            mask: shared.mask(),
            worker,
            leases,
            capacity,
            running: JoinSet::new(),
            finished: VecDeque::new(),
            bulky: VecDeque::new(),
            batch: Vec::new(),
            unanswered: None,
            claim_at: Instant::now(),
            is_failing: false,
        }
    }

    pub async fn run(mut self, stopping: CancellationToken, drain_timeout: Duration) {
        while !stopping.is_cancelled() {
            if !self.round(true).await {
                stopping.run_until_cancelled(self.wait_for_something()).await;
            }
        }
        self.drain(Instant::now() + drain_timeout).await;
    }

    async fn wait_for_something(&mut self) {
        let wake_at = if self.capacity.has_room() { self.claim_at } else { Instant::now() + POLL };
        tokio::select! {
            Some(joined) = self.running.join_next() => self.collect(joined),
            () = self.work.hinted() => self.claim_at = Instant::now(),
            () = sleep_until(wake_at) => {}
        }
    }

    fn collect(&mut self, joined: Result<Finished, JoinError>) {
        match joined {
            Ok(finished) if finished.stored_bytes() > SMALL_BODY => self.bulky.push_back(finished),
            Ok(finished) => self.finished.push_back(finished),
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            Err(_cancelled) => {}
        }
    }

    /// Returns whether there was anything to do.
    async fn round(&mut self, may_claim: bool) -> bool {
        while let Some(joined) = self.running.try_join_next() {
            self.collect(joined);
        }
        // Claiming beside a batch that keeps failing would pile up finished jobs without bound.
        let is_repeat = !self.batch.is_empty();
        let is_filled = !is_repeat && self.fill_batch().await;
        // Settling frees slots, and lanes that were at their limit.
        if self.work.take_hint() || is_filled {
            self.claim_at = Instant::now();
        }
        let claims = may_claim && !is_repeat && self.capacity.has_room() && self.claim_at <= Instant::now();
        if !claims && self.batch.is_empty() {
            return false;
        }

        let lease = claims.then(|| self.unanswered.take().unwrap_or_else(|| self.leases.open()));
        let claim = async {
            let lease = lease?;
            Some((self.store.claim(&lease.token, &self.claimant, &self.capacity).await, lease))
        };
        let (mut fault, claimed) = tokio::join!(biased; self.settle(), claim);
        if fault.is_ok() {
            self.batch.clear();
        }
        match claimed {
            Some((Ok(claim), lease)) => self.start(claim, &lease),
            Some((Err(error), lease)) => (fault, self.unanswered) = (Err(error), Some(lease)),
            None => {}
        }
        self.note(fault).await;
        true
    }

    /// Returns whether it took any job.
    async fn fill_batch(&mut self) -> bool {
        let takes_bulky = !self.bulky.is_empty() && self.store.usage().await.is_ok_and(|usage| usage.is_below_limit());
        let mut bytes = 0;
        while self.batch.len() < MOST_BATCH_JOBS
            && bytes < MOST_BATCH_BYTES
            && let Some(next) = self.finished.pop_front().or_else(|| self.bulky.pop_front_if(|_| takes_bulky))
        {
            bytes += next.stored_bytes();
            self.capacity.release(&next.ticket);
            self.batch.push(next);
        }
        !self.batch.is_empty()
    }

    async fn settle(&self) -> Result<(), StoreError> {
        if self.batch.is_empty() {
            return Ok(());
        }
        // Built only now, because a callback's JSON is a second copy of its response.
        let settlements: Vec<Settlement> =
            self.batch.iter().map(|finished| finished.settlement(&self.claimant, &self.mask)).collect();
        let stale = self.store.settle(&settlements, self.result_ttl).await?;
        if stale > 0 {
            self.store
                .report(format!("{stale} outcomes came after their lease had ended, and were not recorded"))
                .await;
        }
        self.batch.iter().for_each(Finished::log);
        Ok(())
    }

    fn start(&mut self, claim: Claim, lease: &Arc<Lease>) {
        self.claim_at = Instant::now() + claim.ask_again_in.map_or(POLL, |wait| wait.min(POLL));
        let terms = Arc::new(Terms { lease: lease.clone(), is_recorded: claim.is_recorded, catalog: claim.catalog });
        for claimed in claim.jobs {
            self.capacity.hold(&claimed.ticket);
            self.running.spawn(self.worker.clone().run(terms.clone(), claimed));
        }
    }

    async fn note(&mut self, fault: Result<(), StoreError>) {
        if let Err(error) = &fault {
            if !self.is_failing {
                tracing::warn!("cannot claim or settle: {error}");
            }
            sleep(PAUSE_AFTER_ERROR).await;
        }
        self.is_failing = fault.is_err();
    }

    fn has_unsettled(&self) -> bool {
        !(self.finished.is_empty() && self.bulky.is_empty() && self.batch.is_empty())
    }

    async fn drain(mut self, deadline: Instant) {
        tracing::info!(in_flight = self.running.len(), "stopping");
        while (!self.running.is_empty() || self.has_unsettled()) && Instant::now() < deadline {
            if !self.round(false).await {
                tokio::select! {
                    Some(joined) = self.running.join_next() => self.collect(joined),
                    () = sleep_until(deadline.min(Instant::now() + POLL)) => {}
                }
            }
        }

        // Taken first, since a lease is forgotten with its last job.
        let tokens = self.leases.tokens();
        self.running.abort_all();
        while let Some(joined) = self.running.join_next().await {
            self.collect(joined);
        }
        // A little over Redis's memory limit is better than delivering these again.
        self.finished.append(&mut self.bulky);
        while self.round(false).await && !self.is_failing {}
        if !tokens.is_empty() {
            match self.store.hand_back(&tokens).await {
                Ok(jobs) => tracing::info!(jobs, "handed back unfinished jobs"),
                Err(error) => tracing::warn!("unfinished jobs go back when their lease runs out: {error}"),
            }
        }
    }
}

fn process_name() -> String {
    format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), std::process::id())
}
