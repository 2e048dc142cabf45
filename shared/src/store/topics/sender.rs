//! Sends batches of publications to Redis, and makes sure that none is published twice.

use std::{
    collections::VecDeque,
    sync::{
        Arc, LazyLock, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use prometheus_client::metrics::counter::Counter;
use tokio::time::sleep;

use super::{
    catalog::{Catalog, CatalogVersion},
    fan_out::{FanOut, MAX_CALL_BYTES, MAX_CALL_COST},
    plan::Plan,
    publication::{Origin, Publication, PublishError, PublishResult},
    publish::{Publish, PublishReply, RefusalReason},
};
use crate::{
    codec::units::Size,
    model::{
        id::{Id, random_token},
        idempotency::Repeat,
        user::directory::Directory,
    },
    runtime::metrics,
    store::{
        Store, StoreError,
        redis::batches::{BatchId, BatchReceiver, Responder},
    },
};

/// How long a value stays in memory only. We promise to save it within 250 ms, and this leaves time for the save.
const SAVE_DELAY: Duration = Duration::from_millis(200);
/// A pause that lets the next batch grow. Frequent writes to resources do not wait for an fsync, so without the pause
/// many writers would cause many small calls.
const LINGER: Duration = Duration::from_millis(1);
/// The `LINGER` pause follows only a call with at least this many publications.
const BUSY_CALL: usize = 8;

static PUBLISHED: LazyLock<Counter> =
    LazyLock::new(|| metrics::register("published_events", "Events that this process published", Counter::default()));

static SKIPPED_BEST_EFFORT: LazyLock<Counter> = LazyLock::new(|| {
    metrics::register("writes_without_guests", "Writes too large to go down best-effort links", Counter::default())
});

pub struct Sender {
    store: Store,
    session: String,
    number: u64,
    /// The publications of the last batch, if its reply never came.
    in_doubt: Vec<Weak<Publication>>,
    /// Publications that Redis took although their callers got an error. They must not be published again.
    applied: Vec<Weak<Publication>>,
    is_save_planned: Arc<AtomicBool>,
}

type Waiting = VecDeque<(Arc<Publication>, Responder<PublishResult>)>;

impl Sender {
    pub fn new(store: Store) -> Self {
        LazyLock::force(&PUBLISHED);
        LazyLock::force(&SKIPPED_BEST_EFFORT);
        Self {
            store,
            session: random_token(),
            number: 0,
            in_doubt: Vec::new(),
            applied: Vec::new(),
            is_save_planned: Arc::default(),
        }
    }

    pub async fn run(mut self, mut batches: BatchReceiver<Arc<Publication>, PublishResult>) {
        while let Some(batch) = batches.next().await {
            let mut waiting = Waiting::from(batch);
            while !waiting.is_empty() {
                if let Err(error) = self.send_some(&mut waiting).await {
                    // A caller that hung up needs no answer.
                    waiting.drain(..).for_each(|(_, responder)| _ = responder.send(Err(error.clone())));
                }
            }
        }
    }

    /// Sends as many waiting publications as fit in one call, and answers their callers. If the catalog turns out to
    /// have changed, this refreshes it and leaves the publications waiting.
    async fn send_some(&mut self, waiting: &mut Waiting) -> Result<(), StoreError> {
        self.resolve_doubt().await?;
        self.answer_applied(waiting);
        let (version, fan_outs) = fan_out_some(&self.store.catalog(), &self.store.directory(), waiting);
        self.number += 1;
        let reply = self.call(Some(version), &fan_outs).await.inspect_err(|_| {
            let if_sent =
                |each: &FanOut| if each.is_too_large() { Weak::new() } else { Arc::downgrade(&each.publication) };
            self.in_doubt = fan_outs.iter().map(if_sent).collect();
        })?;
        if reply.is_catalog_stale {
            return self.store.refresh_catalog().await;
        }
        if reply.has_unsaved_values {
            self.plan_save();
        }

        let lacks_memory = reply.refusals.iter().any(|refusal| matches!(refusal.reason, RefusalReason::NoMemory));
        let full = if lacks_memory { Some(self.store.home().full_error().await) } else { None };
        for (index, (fan_out, (_, responder))) in fan_outs.iter().zip(waiting.drain(..fan_outs.len())).enumerate() {
            let result = match reply.refusals.iter().find(|refusal| refusal.index == index) {
                Some(refusal) => Err(error_of(&refusal.reason, fan_out, full.as_ref())),
                None if fan_out.is_too_large() => Err(PublishError::TooManyCopies),
                None => {
                    PUBLISHED.inc_by(fan_out.publication.messages.len() as u64);
                    SKIPPED_BEST_EFFORT.inc_by(fan_out.skips_best_effort.into());
                    Ok(())
                }
            };
            match fan_out.plan.clone().filter(|_| result.is_ok()) {
                Some(plan) => self.carry_out(plan, &fan_out.publication.origin, responder).await,
                None => _ = responder.send(Ok(result)),
            }
        }
        if reply.has_unsaved_values && fan_outs.len() >= BUSY_CALL && waiting.is_empty() {
            sleep(LINGER).await;
        }
        Ok(())
    }

    /// Answers once every channel has its copies, so that the caller's next publication comes after them.
    async fn carry_out(&self, (id, plan): (Id, Arc<Plan>), origin: &Origin, responder: Responder<PublishResult>) {
        let store = self.store.clone();
        let steps = async move {
            // The publication is accepted even if a step fails, because a consumer then finishes the plan.
            let _ = store.carry_out(id, &plan, 0).await;
            let _ = responder.send(Ok(Ok(())));
        };
        // Writes to resources are sent without waiting for their answers, so later ones must wait here.
        if matches!(origin, Origin::Resource) { steps.await } else { drop(tokio::spawn(steps)) }
    }

    async fn call(&self, catalog: Option<CatalogVersion>, fan_outs: &[FanOut]) -> Result<PublishReply, StoreError> {
        let has_limits = self.store.directory().has_byte_limits();
        let users = fan_outs.iter().filter(|_| has_limits).flat_map(FanOut::users).collect();
        let byte_limits = self.store.byte_limits(self.store.partitions().home, users).await;
        let (request, payloads) =
            Publish::new(BatchId { session: &self.session, number: self.number }, catalog, fan_outs, byte_limits);
        Ok(self.store.home().run_with(&request, &payloads).await?.0)
    }

    /// Asks Redis what became of the last batch, if its reply never came and a caller may offer it again.
    async fn resolve_doubt(&mut self) -> Result<(), StoreError> {
        if self.in_doubt.iter().any(|publication| publication.strong_count() > 0) {
            let reply = self.call(None, &[]).await?;
            let was_applied =
                |index| !reply.is_catalog_stale && reply.refusals.iter().all(|refusal| refusal.index != index);
            let applied = self.in_doubt.iter().enumerate().filter(|(index, _)| was_applied(*index));
            self.applied.extend(applied.map(|(_, publication)| publication.clone()));
        }
        self.in_doubt.clear();
        Ok(())
    }

    fn answer_applied(&mut self, waiting: &mut Waiting) {
        self.applied.retain(|applied| applied.strong_count() > 0);
        for applied in &self.applied {
            let index = waiting.iter().position(|(publication, _)| Arc::as_ptr(publication) == applied.as_ptr());
            if let Some((_, responder)) = index.and_then(|index| waiting.remove(index)) {
                let _ = responder.send(Ok(Ok(())));
            }
        }
    }

    fn plan_save(&self) {
        if !self.is_save_planned.swap(true, Ordering::Relaxed) {
            let (store, is_planned) = (self.store.clone(), self.is_save_planned.clone());
            tokio::spawn(async move {
                sleep(SAVE_DELAY).await;
                is_planned.store(false, Ordering::Relaxed);
                // If this fails, or this process dies first, a consumer saves the values in the background.
                store.save_values().await
            });
        }
    }
}

/// Takes publications from the front until they fill one call.
fn fan_out_some(catalog: &Catalog, directory: &Directory, waiting: &Waiting) -> (CatalogVersion, Vec<FanOut>) {
    let (mut fan_outs, mut cost, mut bytes) = (Vec::new(), 0, 0);
    for (publication, _) in waiting {
        let next = FanOut::new(catalog, directory, publication);
        (cost, bytes) = (cost + next.cost(), bytes + next.bytes);
        fan_outs.push(next);
        if cost >= MAX_CALL_COST || bytes >= MAX_CALL_BYTES {
            break;
        }
    }
    (catalog.version, fan_outs)
}

/// `full` is the error that describes Redis's memory, if any publication was refused for lack of it.
fn error_of(reason: &RefusalReason, fan_out: &FanOut, full: Option<&StoreError>) -> PublishError {
    let unexplained = || StoreError::Script("a publish was refused for no known reason".to_owned());
    match (reason, &fan_out.publication.origin) {
        (RefusalReason::Repeat { first_use }, Origin::Keyed(key, _)) => PublishError::Repeat(key.compare(first_use)),
        (RefusalReason::Repeat { .. }, _) => PublishError::Repeat(Repeat::Different),
        (RefusalReason::NoResource, _) => PublishError::NoResource,
        (RefusalReason::NeverFits { bytes, room }, _) => {
            PublishError::NeverFits { bytes: Size(*bytes), room: Size(*room) }
        }
        (RefusalReason::OverShare { share, channel }, _) => {
            let (mut share, id) = (share.clone(), channel.as_ref().and_then(|id| id.parse().ok()));
            share.channel = id.and_then(|id| fan_out.channel(id)).map(|channel| channel.key.clone());
            PublishError::OverShare(share, id)
        }
        (RefusalReason::NoMemory, _) => full.cloned().unwrap_or_else(unexplained).into(),
        (RefusalReason::ChannelFull { channel }, _) => match channel.parse().ok().and_then(|id| fan_out.channel(id)) {
            Some(channel) if fan_out.exceeds_capacity_of(&channel) => PublishError::TooSmall(channel),
            Some(channel) => PublishError::Full(channel),
            None => unexplained().into(),
        },
    }
}
