use std::time::{Duration, Instant};

use redis::Cmd;
use tokio::sync::{mpsc, oneshot};

use super::{Kind, Store, StoreError, Ticket, Usage, events::PENDING, record, script};
use crate::{
    id::{JobId, random_token},
    job::Job,
    lane::Lane,
    view::NO_TOPIC,
};

const MOST_BATCH_JOBS: usize = 512;
const MOST_BATCH_BYTES: usize = 1 << 20;
/// Callers beyond this many wait to join the line.
const MOST_WAITING: usize = 4096;

const REPORT_INTERVAL: Duration = Duration::from_secs(30);

pub struct NewJob {
    pub id: JobId,
    pub lane: Lane,
    pub job: Job,
}

impl NewJob {
    fn rough_bytes(&self) -> usize {
        self.job.url.len() + self.job.headers.byte_len() + self.job.body_len
    }

    /// The arguments that `next_new_job` in `lua/include/lanes.lua` reads.
    pub(super) fn write(&self, command: &mut Cmd) {
        let (record, kind) = (record::encode_job(&self.job), Kind::of(&self.job));
        command.arg(self.lane.as_str()).arg(Ticket::first_text(self.id, record.len(), kind)).arg(record);
        if kind == Kind::Kept {
            command.arg(self.job.topic.as_deref().unwrap_or(NO_TOPIC));
        }
    }
}

type Waiting = (NewJob, oneshot::Sender<Result<(), StoreError>>);

/// Queues jobs in batches: while one is with Redis the next gathers, so one fsync serves many callers.
pub struct Intake(mpsc::Sender<Waiting>);

impl Intake {
    pub fn start(store: Store) -> Self {
        let (sender, receiver) = mpsc::channel(MOST_WAITING);
        tokio::spawn(send_batches(store, receiver));
        Self(sender)
    }

    /// `Ok` means that Redis has the job.
    pub async fn enqueue(&self, job: NewJob) -> Result<(), StoreError> {
        let (reply, replied) = oneshot::channel();
        let stopped = || StoreError::Away("the listener is stopping".to_owned());
        self.0.send((job, reply)).await.map_err(|_| stopped())?;
        replied.await.map_err(|_| stopped())?
    }
}

async fn send_batches(store: Store, mut receiver: mpsc::Receiver<Waiting>) {
    let session = random_token();
    let (mut number, mut reported_at) = (0u64, None::<Instant>);
    while let Some(first) = receiver.recv().await {
        let mut bytes = first.0.rough_bytes();
        let mut batch = vec![first];
        while batch.len() < MOST_BATCH_JOBS
            && bytes < MOST_BATCH_BYTES
            && let Ok(next) = receiver.try_recv()
        {
            bytes += next.0.rough_bytes();
            batch.push(next);
        }
        number += 1;
        let answer = enqueue(&store, &session, number, &batch).await;
        for (_, reply) in batch {
            // A caller that hung up needs no answer.
            let _ = reply.send(answer.clone());
        }
        if let Err(refusal) = answer
            && reported_at.is_none_or(|at| at.elapsed() >= REPORT_INTERVAL)
        {
            reported_at = Some(Instant::now());
            store.report(format!("refusing new jobs: {refusal}")).await;
        }
    }
}

async fn enqueue(store: &Store, session: &str, number: u64, batch: &[Waiting]) -> Result<(), StoreError> {
    let arguments = |command: &mut Cmd| {
        command.arg(session).arg(number).arg(&*PENDING);
        batch.iter().for_each(|(job, _)| job.write(command));
    };
    match store.link.run(&script::ENQUEUE, arguments).await? {
        None => Ok(()),
        Some((used, limit, jobs, dead_letters, handler, backlog)) => {
            Err(StoreError::Full(Usage { used, limit, jobs, dead_letters, handler, backlog }))
        }
    }
}
