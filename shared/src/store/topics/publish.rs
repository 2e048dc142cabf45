use std::{
    collections::VecDeque,
    sync::{Arc, LazyLock},
    time::Duration,
};

use redis::Cmd;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::Catalog;
use crate::{
    event::{Change, EventKind},
    id::{Id, random_token},
    outcome::Outcome,
    pubsub::{Channel, Message, Outlet},
    store::{
        Hint, Store, StoreError, Watch,
        batches::{self, Batches, Line, Reply},
        events::PENDING,
        record, script,
    },
    units::{Millis, Size},
};

/// What one publish may come to, over all its channels: a script holds up everything else while it runs.
const MOST_COPIES: usize = 100_000;
const MOST_COPIED_BYTES: Size = Size::mib(128);
/// A call takes no further request once it has this much.
const CALL_COPIES: usize = 4000;
const CALL_BYTES: usize = 4 << 20;
/// Behind the hint that a channel has room.
const POLL: Duration = Duration::from_millis(500);

static DROPPED: LazyLock<Vec<u8>> = LazyLock::new(|| {
    record::encode(&Change {
        outcome: Outcome::failure("dropped from a full channel"),
        ..Change::new(EventKind::Cancelled)
    })
});

/// Messages that are published together or not at all.
pub struct Publication {
    pub messages: Vec<Message>,
    pub origin: Origin,
}

pub enum Origin {
    Caller,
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
    #[error("{} is full, or too small for this batch; nothing was published", .0.key)]
    Full(Arc<Channel>),
    #[error("a publish may come to at most {MOST_COPIES} events or {MOST_COPIED_BYTES} over all its channels")]
    TooManyCopies,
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
        let (line, batches) = batches::line(|publication: &Arc<Publication>| {
            publication.messages.iter().map(|message| message.json.len()).sum()
        });
        tokio::spawn(Sender { store: store.clone(), session: random_token(), number: 0 }.run(batches));
        Self { store, line }
    }

    /// Tries once. Publications are tried in the order in which this returns.
    pub async fn offer(
        &self,
        publication: Arc<Publication>,
    ) -> Result<impl Future<Output = Verdict> + use<>, StoreError> {
        let verdict = self.line.join(publication).await?;
        Ok(async { verdict.await? })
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
}

/// A publication with the channels of each of its messages.
struct Routed {
    publication: Arc<Publication>,
    channels: Vec<Vec<Arc<Channel>>>,
    copies: usize,
    bytes: usize,
}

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

    /// Answers the first few, unless the catalog turns out to have changed.
    async fn send_some(&mut self, waiting: &mut Waiting) -> Result<(), StoreError> {
        let (version, routed) = route_some(&self.store.catalog(), waiting);
        self.number += 1;
        let arguments = |command: &mut Cmd| {
            command.arg(&self.session).arg(self.number).arg(&version).arg(&*PENDING).arg(&*DROPPED);
            routed.iter().for_each(|routed| routed.write(command));
        };
        let refusals: Option<Vec<(usize, String, String)>> = self.store.link.run(&script::PUBLISH, arguments).await?;
        let Some(refusals) = refusals else { return self.store.refresh_catalog().await };

        let lacks_memory = refusals.iter().any(|(_, reason, _)| reason == "memory");
        let full =
            if lacks_memory { self.store.full().await } else { StoreError::Away("a channel vanished".to_owned()) };
        for (place, (routed, (_, reply))) in routed.iter().zip(waiting.drain(..routed.len())).enumerate() {
            let verdict = match refusals.iter().find(|(refused, ..)| *refused == place) {
                None if routed.is_too_large() => Err(PublishError::TooManyCopies),
                None => Ok(()),
                Some((_, _, id)) => {
                    let channel = routed.channels.iter().flatten().find(|channel| id.parse() == Ok(channel.id));
                    Err(channel.map_or_else(|| full.clone().into(), |channel| PublishError::Full(channel.clone())))
                }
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

impl Routed {
    fn new(catalog: &Catalog, publication: Arc<Publication>) -> Self {
        let mut routed = Self { publication: publication.clone(), channels: Vec::new(), copies: 0, bytes: 0 };
        for message in &publication.messages {
            let channels: Vec<_> = catalog.route(message).into_iter().cloned().collect();
            routed.copies += channels.len();
            routed.bytes += channels.len() * message.json.len();
            routed.channels.push(channels);
            if routed.is_too_large() {
                break;
            }
        }
        routed
    }

    fn is_too_large(&self) -> bool {
        self.copies > MOST_COPIES || self.bytes > MOST_COPIED_BYTES.0
    }

    /// One that is too large goes as an empty request, which still has the catalog checked.
    fn write(&self, command: &mut Cmd) {
        if !self.is_too_large() {
            match &self.publication.origin {
                Origin::Caller => &mut *command,
                Origin::Requester(id, wait) => command.arg("await").arg(id.to_string()).arg(wait.0),
                Origin::Internal => command.arg("internal"),
                Origin::Job { token, id } => command.arg("internal").arg("once").arg(&**token).arg(id.to_string()),
            };
            self.publication
                .messages
                .iter()
                .zip(&self.channels)
                .for_each(|(message, channels)| write_message(command, message, channels));
        }
        command.arg("end");
    }
}

fn write_message(command: &mut Cmd, message: &Message, channels: &[Arc<Channel>]) {
    let Message { topic, json, trail, .. } = message;
    if let Some(request) = topic.replies_to() {
        command.arg("reply").arg(request.to_string()).arg(&json[..]);
        return;
    }
    command.arg("event").arg(topic.as_str()).arg(&json[..]);
    for channel in channels {
        match channel.outlet {
            Outlet::Poll { .. } => _ = command.arg("queue").arg(channel.id.to_string()),
            _ => channel
                .job(topic.as_str(), json.clone(), *trail, None)
                .write(command.arg("job").arg(channel.id.to_string())),
        }
    }
}
