use redis::Cmd;

use super::{CorruptRecord, Store, StoreError, Ticket, record, script};
use crate::{
    job::{Job, PREVIEW_BYTES},
    outcome::Outcome,
    units::{Millis, Size},
};

/// A job that ended in error.
pub struct DeadLetter {
    /// Unix microseconds, and unique: a page goes on from here.
    pub died: i64,
    pub ticket: Ticket,
    pub outcome: Outcome,
    /// With a preview of its body.
    pub job: Option<Job>,
}

pub struct DeadPage {
    pub letters: Vec<DeadLetter>,
    pub has_more: bool,
    pub total: u64,
    /// How many letters, of all users, the byte budget has pushed out.
    pub dropped: u64,
}

impl DeadPage {
    /// A page ends early once it holds this much.
    pub const MOST_BYTES: usize = 2 << 20;
}

type Letter = (i64, String, Vec<u8>, Vec<u8>);

impl Store {
    /// The dead letters of `owner`, or of everyone, that died before `before`. Newest first.
    pub async fn dead_letters(
        &self,
        owner: Option<&str>,
        before: Option<i64>,
        limit: usize,
    ) -> Result<DeadPage, StoreError> {
        let before = before.map_or("+inf".to_owned(), |died| format!("({died}"));
        let arguments = |command: &mut Cmd| {
            command.arg(owner.unwrap_or("")).arg(&before).arg(limit).arg(DeadPage::MOST_BYTES).arg(PREVIEW_BYTES);
        };
        let (letters, has_more, total, dropped): (Vec<Letter>, _, _, _) =
            self.link.run(&script::DEAD_LIST, arguments).await?;
        let letters = letters.into_iter().map(|(died, held, outcome, preview)| {
            let job = record::decode_job_preview(preview.into()).ok();
            let outcome = record::decode(&outcome).unwrap_or_else(|corrupt| Outcome::failure(corrupt.to_string()));
            Ok(DeadLetter { died, ticket: held.parse()?, outcome, job })
        });
        Ok(DeadPage { letters: letters.collect::<Result<_, CorruptRecord>>()?, has_more, total, dropped })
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
