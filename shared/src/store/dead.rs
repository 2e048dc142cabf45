use redis::Cmd;

use super::{CorruptRecord, NewJob, Store, StoreError, Ticket, events::PENDING, record, script};
use crate::{
    id::Id,
    job::{Job, PREVIEW_BYTES},
    lane::Lane,
    outcome::Outcome,
    units::{Millis, Size},
};

/// A job that ended in error.
pub struct DeadLetter {
    /// Unix microseconds, and unique.
    pub died: i64,
    pub ticket: Ticket,
    pub outcome: Outcome,
    /// With a preview of its body.
    pub job: Option<Job>,
}

#[derive(Clone)]
pub struct DeadFilter<'a> {
    pub owner: Option<&'a str>,
    pub topic: Option<&'a str>,
    pub lane: Option<Lane>,
    /// Times of death in Unix microseconds, both included. Letters come in the order from the first to the second.
    pub span: (i64, i64),
}

pub struct DeadPage {
    pub letters: Vec<DeadLetter>,
    /// What is left of the span, if any letter is in that.
    pub rest: Option<(i64, i64)>,
    /// How many the owner has, whatever the other filters.
    pub total: u64,
    /// How many letters, of all users, the byte budget has pushed out.
    pub dropped: u64,
}

impl DeadPage {
    /// A page ends early once it holds this much.
    pub const MOST_BYTES: usize = 2 << 20;
}

type Letter = (i64, String, Vec<u8>, Vec<u8>);

impl DeadLetter {
    pub(super) fn read((died, held, outcome, preview): Letter) -> Result<Self, CorruptRecord> {
        let outcome = record::decode(&outcome).unwrap_or_else(|corrupt| Outcome::failure(corrupt.to_string()));
        Ok(Self { died, ticket: held.parse()?, outcome, job: record::decode_job_preview(preview.into()).ok() })
    }
}

impl Store {
    /// A page may be short and still not the last, since each call looks at a bounded number of letters.
    pub async fn dead_letters(&self, filter: &DeadFilter<'_>, limit: usize) -> Result<DeadPage, StoreError> {
        const MOST_CALLS: usize = 50;
        let mut page = DeadPage { letters: Vec::new(), rest: Some(filter.span), total: 0, dropped: 0 };
        let mut bytes = 0;
        for _ in 0..MOST_CALLS {
            let Some((from, to)) = page.rest.filter(|_| page.letters.len() < limit && bytes < DeadPage::MOST_BYTES)
            else {
                break;
            };
            let arguments = |command: &mut Cmd| {
                command.arg(
                    [filter.owner, filter.topic, filter.lane.as_ref().map(Lane::as_str)]
                        .map(Option::unwrap_or_default)
                        .as_slice(),
                );
                command
                    .arg(from)
                    .arg(to)
                    .arg(limit - page.letters.len())
                    .arg(DeadPage::MOST_BYTES - bytes)
                    .arg(PREVIEW_BYTES);
            };
            let (letters, reached, total, dropped): (Vec<Letter>, Option<i64>, _, _) =
                self.link.run(&script::DEAD_LIST, arguments).await?;
            (page.rest, page.total, page.dropped) =
                (reached.map(|reached| (reached + (to - from).signum(), to)), total, dropped);
            for letter in letters {
                bytes += letter.3.len();
                page.letters.push(DeadLetter::read(letter)?);
            }
        }
        Ok(page)
    }

    /// Returns how many were still there to queue. One whose record is corrupt cannot be.
    pub async fn replay(&self, letters: Vec<DeadLetter>) -> Result<usize, StoreError> {
        let jobs: Vec<_> = letters
            .into_iter()
            .filter_map(|letter| Some(NewJob::new(letter.ticket.id, letter.ticket.lane, letter.job?)))
            .collect();
        let arguments = |command: &mut Cmd| {
            command.arg(&*PENDING);
            jobs.iter().for_each(|job| job.write_with(b"", command));
        };
        self.link.run(&script::DEAD_REPLAY, arguments).await
    }

    /// Returns how many were still there to delete.
    pub async fn purge(&self, ids: &[Id]) -> Result<usize, StoreError> {
        self.link.run(&script::DEAD_PURGE, |command| ids.iter().for_each(|id| _ = command.arg(id.to_string()))).await
    }

    /// Removes expired dead letters, and the oldest beyond `budget`. Returns how many the budget pushed out.
    pub async fn trim_dead_letters(&self, ttl: Millis, budget: Size) -> Result<u64, StoreError> {
        let mut all_dropped = 0;
        loop {
            let (dropped, has_more): (u64, bool) =
                self.link.run(&script::DEAD_TRIM, |command| _ = command.arg(ttl.0).arg(budget.0)).await?;
            all_dropped += dropped;
            if !has_more {
                return Ok(all_dropped);
            }
        }
    }
}
