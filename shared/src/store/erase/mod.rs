//! Erases what Redis and the overflow hold for an owner or for some topics. This file has the order of the steps.

mod buffers;
mod event_log;
mod finished;
mod settings;

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use tokio::time::{Instant, sleep};

pub(super) use self::event_log::ERASED_RECORD;
use super::{
    DeadFilter, JobCursor, JobFilter, Store, StoreError,
    redis::script::{Done, script},
};
use crate::model::erasure::{Removed, Scope};

const PAGE: usize = 1000;
const CALLS_AT_ONCE: usize = 32;
const PAUSE: Duration = Duration::from_millis(250);

/// Why something may be left after an erasure.
#[derive(Debug, thiserror::Error)]
pub enum Unfinished {
    #[error("a delivery is still in flight")]
    InFlight,
    #[error("handler {0} is still working on events that it read before")]
    Handler(String),
    #[error("a large publish is still being copied to its channels")]
    Publishing,
    #[error("more keeps arriving; stop whatever sends it")]
    Arriving,
}

#[derive(Serialize)]
struct ForgetDeletedNames {}

script!("erase/tombstones.lua": ForgetDeletedNames => Done);

impl Store {
    /// Goes through everything until a whole pass finds nothing, since a job that ends during one pass may leave a
    /// result, a dead letter or a callback behind. After its first two passes, it goes on for at most `patience`.
    pub async fn erase(&self, scope: &Scope, patience: Duration) -> Result<(Removed, Option<Unfinished>), StoreError> {
        let (mut removed, plans) = (Removed::default(), self.plans_in_progress().await?);
        self.erase_once(scope, &mut removed, Instant::now()).await?;
        let deadline = Instant::now() + patience;
        loop {
            let is_publishing = self.plans_in_progress().await?.iter().any(|plan| plans.contains(plan));
            let before = removed;
            let unfinished = (self.erase_once(scope, &mut removed, deadline).await?)
                .or(is_publishing.then_some(Unfinished::Publishing))
                .or((removed != before).then_some(Unfinished::Arriving));
            if unfinished.is_none() || Instant::now() >= deadline {
                return Ok((removed, unfinished));
            }
            sleep(PAUSE).await;
        }
    }

    /// The steps follow the way that data moves: from what makes jobs, to the jobs, to what ended jobs leave.
    async fn erase_once(
        &self,
        scope: &Scope,
        removed: &mut Removed,
        deadline: Instant,
    ) -> Result<Option<Unfinished>, StoreError> {
        self.refresh_catalog().await?;
        removed.schedules += self.erase_schedules(scope).await?;
        let is_in_flight = self.erase_jobs(scope, removed).await?;
        match scope {
            Scope::Owner(owner) => self.erase_settings(owner, removed).await?,
            Scope::Topics(filter) => removed.buffered_events += self.erase_buffered_events(filter).await?,
        }
        removed.dead_letters += self.erase_dead_letters(scope).await?;
        self.erase_finished(scope, removed).await?;
        self.blank_erased_events().await?;
        let busy_handler = self.wait_for_handlers(deadline).await?;
        removed.last_values += self.erase_last_values(scope).await?;
        self.home().run(&ForgetDeletedNames {}).await?;
        for partition in self.partitions().all() {
            self.delete_unreferenced(partition, usize::MAX).await?;
        }
        Ok(is_in_flight.then_some(Unfinished::InFlight).or(busy_handler.map(Unfinished::Handler)))
    }

    async fn erase_schedules(&self, scope: &Scope) -> Result<usize, StoreError> {
        let (mut kept, mut erased) = (0, 0);
        loop {
            let (page, has_more) = self.schedules(scope.owner(), kept, PAGE).await?;
            let (matching, others): (Vec<_>, Vec<_>) =
                page.into_iter().partition(|schedule| scope.has_job(&schedule.job));
            let deletions: Vec<_> = matching.iter().map(|schedule| self.delete_schedule(schedule)).collect();
            stream::iter(deletions).buffer_unordered(CALLS_AT_ONCE).try_collect::<()>().await?;
            (kept, erased) = (kept + others.len(), erased + matching.len());
            if !has_more || matching.is_empty() && others.is_empty() {
                return Ok(erased);
            }
        }
    }

    /// Returns whether some job is still in flight.
    async fn erase_jobs(&self, scope: &Scope, removed: &mut Removed) -> Result<bool, StoreError> {
        let filter = JobFilter {
            owner: scope.owner().map(str::to_owned),
            topics: scope.topics().cloned(),
            ..JobFilter::default()
        };
        let (mut next, mut is_in_flight) = (Some(JobCursor::default()), false);
        while let Some(cursor) = next {
            let counts;
            (counts, next) = self.cancel_matching(&filter, cursor, PAGE).await?;
            removed.jobs += counts.total();
            is_in_flight |= counts.in_flight > 0 || counts.has_earlier_in_flight;
        }
        Ok(is_in_flight)
    }

    async fn erase_dead_letters(&self, scope: &Scope) -> Result<usize, StoreError> {
        let (mut rest, mut erased) = (Some((0, DeadFilter::END_OF_TIME)), 0);
        while let Some(span) = rest {
            let page =
                self.dead_letters(&DeadFilter { owner: scope.owner(), span, ..DeadFilter::default() }, PAGE).await?;
            page.overflow_error.map_or(Ok(()), Err)?;
            let matching = page
                .letters
                .iter()
                .filter(|letter| letter.job.as_ref().map_or(scope.owner().is_some(), |job| scope.has_job(job)));
            let ids: Vec<_> = matching.map(|letter| letter.ticket.id).collect();
            (rest, erased) = (page.rest, erased + self.purge(&ids).await?);
        }
        Ok(erased)
    }
}
