use std::time::{Duration, Instant};

use redis::Cmd;

use super::{
    Kind, Store, StoreError, Ticket,
    batches::{self, Batches, Line},
    events::PENDING,
    record, script,
};
use crate::{
    id::{Id, random_token},
    job::Job,
    lane::Lane,
    view::NO_TOPIC,
};

const REPORT_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct NewJob {
    pub id: Id,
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

pub struct Intake(Line<NewJob, ()>);

impl Intake {
    pub fn start(store: Store) -> Self {
        let (line, batches) = batches::line(NewJob::rough_bytes);
        tokio::spawn(send_batches(store, batches));
        Self(line)
    }

    /// `Ok` means that Redis has the job.
    pub async fn enqueue(&self, job: NewJob) -> Result<(), StoreError> {
        self.0.join(job).await?.await
    }
}

async fn send_batches(store: Store, mut batches: Batches<NewJob, ()>) {
    let session = random_token();
    let (mut number, mut reported_at) = (0u64, None::<Instant>);
    while let Some(batch) = batches.next().await {
        number += 1;
        let arguments = |command: &mut Cmd| {
            command.arg(&session).arg(number).arg(&*PENDING);
            batch.iter().for_each(|(job, _)| job.write(command));
        };
        let answer = match store.link.run(&script::ENQUEUE, arguments).await {
            Ok(true) => Ok(()),
            Ok(false) => Err(store.full().await),
            Err(error) => Err(error),
        };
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
