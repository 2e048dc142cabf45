use std::{
    collections::VecDeque,
    sync::{
        Arc, LazyLock, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use prometheus_client::metrics::counter::Counter;
use redis::Cmd;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{
    Catalog,
    routing::{MOST_COPIED_BYTES, MOST_COPIES, MOST_LINKED_BYTES, Routed},
};
use crate::{
    event::{Change, EventKind},
    id::{Id, random_token},
    idempotency::{Once, Repeat},
    metrics,
    outcome::Outcome,
    pubsub::{Channel, Message},
    store::{
        Hint, Store, StoreError, Watch,
        batches::{self, Batches, Line, Reply},
        events::PENDING,
        record, script,
    },
    units::Millis,
};

/// A call takes no further request once it has this much.
const CALL_COPIES: usize = 4000;
const CALL_BYTES: usize = 4 << 20;
/// Behind the hint that a channel has room.
const POLL: Duration = Duration::from_millis(500);
/// Leaves time for the save itself within the 250 ms that are promised.
const SAVE_DELAY: Duration = Duration::from_millis(200);

static DROPPED: LazyLock<Vec<u8>> = LazyLock::new(|| {
    record::encode(&Change {
        outcome: Outcome::failure("dropped from a full channel"),
        ..Change::new(EventKind::Cancelled)
    })
});

static PUBLISHED: LazyLock<Counter> =
    LazyLock::new(|| metrics::register("published_events", "Events that this process published", Counter::default()));

/// Messages that are published together or not at all.
pub struct Publication {
    pub messages: Vec<Message>,
    pub origin: Origin,
}

#[derive(Clone)]
pub enum Origin {
    Caller,
    /// A caller with an idempotency key, and the ids that a repeat is to be answered.
    Keyed(Once, String),
    /// A write to the resource of the first message's topic, which must exist. Its value may be saved a moment late.
    Resource,
    /// A caller who waits this long for a reply to this id.
    Requester(Id, Millis),
    /// Relayer itself, which may use the memory that is kept for accepted work.
    Internal,
    /// A leased job, which publishes once however often it runs.
    Job {
        token: Arc<str>,
        id: Id,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum PublishError {
    #[error("{} is full; nothing was published", .0.key)]
    Full(Arc<Channel>),
    #[error("{} holds at most {} events, and this batch has more for it; nothing was published", .0.key, .0.capacity)]
    TooSmall(Arc<Channel>),
    #[error(
        "a publish may come to at most {MOST_COPIES} events or {MOST_COPIED_BYTES} over all its channels, and {MOST_LINKED_BYTES} over all its links"
    )]
    TooManyCopies,
    #[error("there is no such resource")]
    NoResource,
    #[error("this idempotency key has been used")]
    Repeat(Repeat),
    #[error(transparent)]
    Store(#[from] StoreError),
}

type Verdict = Result<(), PublishError>;

#[derive(Clone)]
pub struct Publisher {
    store: Store,
    line: Line<Arc<Publication>, Verdict>,
}

impl Publisher {
    pub fn start(store: Store) -> Self {
        LazyLock::force(&PUBLISHED);
        let (line, batches) = batches::line(|publication: &Arc<Publication>| {
            publication.messages.iter().map(|message| message.record.bytes.len()).sum()
        });
        tokio::spawn(
            Sender {
                store: store.clone(),
                session: random_token(),
                number: 0,
                in_doubt: Vec::new(),
                landed: Vec::new(),
                is_save_planned: Arc::default(),
            }
            .run(batches),
        );
        Self { store, line }
    }

    /// Tries once. Publications are tried in the order in which this returns. After a store error the same one may be
    /// offered again, and is still published only once.
    pub async fn offer(
        &self,
        publication: Arc<Publication>,
    ) -> Result<impl Future<Output = Verdict> + use<>, StoreError> {
        let verdict = self.line.join(publication).await?;
        Ok(async { verdict.await? })
    }

    /// For a source that can be held up: publishes each group all or nothing, and none before those ahead of it.
    /// It waits for room, and for a Redis that is away or full, for up to `patience` at a time.
    pub async fn publish_in_order(
        &self,
        groups: &[Vec<Message>],
        origin: Origin,
        patience: Duration,
        stopping: &CancellationToken,
    ) -> Verdict {
        let publication =
            |groups: &[Vec<Message>]| Arc::new(Publication { messages: groups.concat(), origin: origin.clone() });
        let persist = async |publication: Arc<Publication>, patience_for_room| {
            let start = Instant::now();
            loop {
                match self.publish(publication.clone(), start + patience_for_room, stopping).await {
                    Err(PublishError::Store(_)) if start.elapsed() < patience && !stopping.is_cancelled() => {
                        sleep(POLL).await
                    }
                    verdict => return verdict,
                }
            }
        };
        if groups.len() > 1
            && let verdict @ (Ok(()) | Err(PublishError::Store(_))) = persist(publication(groups), Duration::ZERO).await
        {
            return verdict;
        }
        // One at a time, since a channel may be smaller than all of them together.
        for group in groups.chunks(1) {
            persist(publication(group), patience).await?;
        }
        Ok(())
    }

    /// Waits until `deadline` or `stopping` for room in full channels. The store must have been opened with [`Hint::Room`].
    pub async fn publish(
        &self,
        publication: Arc<Publication>,
        deadline: Instant,
        stopping: &CancellationToken,
    ) -> Verdict {
        let mut room: Option<(Id, Watch)> = None;
        loop {
            let full = match self.offer(publication.clone()).await?.await {
                Err(PublishError::Full(channel)) if Instant::now() < deadline && !stopping.is_cancelled() => channel.id,
                verdict => return verdict,
            };
            match &mut room {
                Some((watched, hints)) if *watched == full => {
                    _ = stopping
                        .run_until_cancelled(timeout_at(deadline.min(Instant::now() + POLL), hints.hinted()))
                        .await
                }
                // Its hint may have come before we listened, so try again at once.
                _ => room = Some((full, self.store.watch(Hint::Room, Some(full)))),
            }
        }
    }
}

struct Sender {
    store: Store,
    session: String,
    number: u64,
    /// The last batch, if its answer never came.
    in_doubt: Vec<Weak<Publication>>,
    /// Published although their callers got an error, and so not to be published again.
    landed: Vec<Weak<Publication>>,
    is_save_planned: Arc<AtomicBool>,
}

type Refusals = Vec<(usize, String, String)>;
type Waiting = VecDeque<(Arc<Publication>, Reply<Verdict>)>;

impl Sender {
    async fn run(mut self, mut batches: Batches<Arc<Publication>, Verdict>) {
        while let Some(batch) = batches.next().await {
            let mut waiting = Waiting::from(batch);
            while !waiting.is_empty() {
                if let Err(error) = self.send_some(&mut waiting).await {
                    // A caller that hung up needs no answer.
                    waiting.drain(..).for_each(|(_, reply)| _ = reply.send(Err(error.clone())));
                }
            }
        }
    }

    fn plan_save(&self) {
        if !self.is_save_planned.swap(true, Ordering::Relaxed) {
            let (store, is_planned) = (self.store.clone(), self.is_save_planned.clone());
            tokio::spawn(async move {
                sleep(SAVE_DELAY).await;
                is_planned.store(false, Ordering::Relaxed);
                // If this fails, or this process dies first, a consumer's upkeep does it.
                store.save_values().await
            });
        }
    }

    /// With no catalog version the script only repeats its answer to that batch, if it gave one.
    async fn resolve_doubt(&mut self) -> Result<(), StoreError> {
        if self.in_doubt.iter().any(|publication| publication.strong_count() > 0) {
            let arguments = |command: &mut Cmd| _ = command.arg(&self.session).arg(self.number).arg("none");
            let answer: Option<(Refusals, bool)> = self.store.home().run(&script::PUBLISH, arguments).await?;
            let has_landed = |place| {
                answer.as_ref().is_some_and(|(refusals, _)| refusals.iter().all(|(refused, ..)| *refused != place))
            };
            let landed = self.in_doubt.iter().enumerate().filter(|(place, _)| has_landed(*place));
            self.landed.extend(landed.map(|(_, publication)| publication.clone()));
        }
        self.in_doubt.clear();
        Ok(())
    }

    fn answer_landed(&mut self, waiting: &mut Waiting) {
        self.landed.retain(|landed| landed.strong_count() > 0);
        for landed in &self.landed {
            let place = waiting.iter().position(|(publication, _)| Arc::as_ptr(publication) == landed.as_ptr());
            if let Some((_, reply)) = place.and_then(|place| waiting.remove(place)) {
                let _ = reply.send(Ok(Ok(())));
            }
        }
    }

    /// Answers the first few, unless the catalog turns out to have changed.
    async fn send_some(&mut self, waiting: &mut Waiting) -> Result<(), StoreError> {
        self.resolve_doubt().await?;
        self.answer_landed(waiting);
        let (version, routed) = route_some(&self.store.catalog(), waiting);
        self.number += 1;
        let arguments = |command: &mut Cmd| {
            command.arg(&self.session).arg(self.number).arg(&version).arg(&*PENDING).arg(&*DROPPED);
            routed.iter().for_each(|routed| routed.write(command));
        };
        let answer: Option<(Refusals, bool)> =
            self.store.home().run(&script::PUBLISH, arguments).await.inspect_err(|_| {
                let unless_empty = |(routed, (publication, _)): (&Routed, &(Arc<Publication>, _))| {
                    if routed.is_too_large() { Weak::new() } else { Arc::downgrade(publication) }
                };
                self.in_doubt = routed.iter().zip(&*waiting).map(unless_empty).collect();
            })?;
        let Some((refusals, has_unsaved)) = answer else { return self.store.refresh_catalog().await };
        if has_unsaved {
            self.plan_save();
        }

        let lacks_memory = refusals.iter().any(|(_, reason, _)| reason == "memory");
        let full = if lacks_memory {
            self.store.home().full().await
        } else {
            StoreError::Away("a channel vanished".to_owned())
        };
        for (place, (routed, (publication, reply))) in routed.iter().zip(waiting.drain(..routed.len())).enumerate() {
            let verdict = match refusals.iter().find(|(refused, ..)| *refused == place) {
                None if routed.is_too_large() => Err(PublishError::TooManyCopies),
                None => {
                    PUBLISHED.inc_by(publication.messages.len() as u64);
                    Ok(())
                }
                Some((_, reason, first_use)) if reason == "repeat" => {
                    Err(PublishError::Repeat(routed.repeat(first_use)))
                }
                Some((_, reason, _)) if reason == "missing" => Err(PublishError::NoResource),
                Some((_, _, id)) => Err(match routed.channel(id) {
                    Some(channel) if routed.overwhelms(&channel) => PublishError::TooSmall(channel),
                    Some(channel) => PublishError::Full(channel),
                    None => full.clone().into(),
                }),
            };
            let _ = reply.send(Ok(verdict));
        }
        Ok(())
    }
}

fn route_some(catalog: &Catalog, waiting: &Waiting) -> (String, Vec<Routed>) {
    let (mut routed, mut copies, mut bytes) = (Vec::new(), 0, 0);
    for (publication, _) in waiting {
        let next = Routed::new(catalog, publication.clone());
        (copies, bytes) = (copies + next.copies, bytes + next.bytes);
        routed.push(next);
        if copies >= CALL_COPIES || bytes >= CALL_BYTES {
            break;
        }
    }
    (catalog.version(), routed)
}
