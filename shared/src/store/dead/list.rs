//! Lists dead letters in pages, merged over all partitions by their time of death.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::{
    codec::record::{self, RecordError},
    model::{
        job::{Job, PREVIEW_BYTES},
        lane::Lane,
        outcome::{Outcome, State},
        search::{ScriptSearch, Search},
    },
    store::{
        Store, StoreError, Ticket,
        overflow::documents::Extent,
        redis::script::{Payload, Payloads, script},
    },
};

/// One page runs the script at most this often in each partition.
const MAX_CALLS: usize = 50;

pub struct DeadLetter {
    /// The time of death in Unix microseconds. No two letters have the same time.
    pub died: i64,
    pub ticket: Ticket,
    pub outcome: Outcome,
    /// The job with a preview of its body, if its record can be read.
    pub job: Option<Job>,
}

#[derive(Clone, Default)]
pub struct DeadFilter<'a> {
    pub owner: Option<&'a str>,
    pub topic: Option<&'a str>,
    pub lane: Option<Lane>,
    pub error: Option<Cow<'a, str>>,
    pub search: Search,
    /// `Error` for jobs that failed, or `Completed` for those that were rejected.
    pub state: Option<State>,
    /// Two times of death, both included. Letters come in order from the first time to the second.
    pub span: (i64, i64),
}

impl DeadFilter<'_> {
    /// Later than any time of death, and still exact as a number in Lua.
    pub const END_OF_TIME: i64 = 1 << 52;

    /// The first and the last microsecond of a span that is given in Unix milliseconds, with both ends included.
    pub fn micros_between(since: Option<i64>, until: Option<i64>) -> (i64, Option<i64>) {
        let micros = |millis: i64| millis.saturating_mul(1000).clamp(0, Self::END_OF_TIME);
        (since.map_or(0, micros), until.map(|until| micros(until) + 999))
    }
}

pub struct DeadPage {
    pub letters: Vec<DeadLetter>,
    /// The part of the span that has not been searched yet, if it may hold more letters.
    pub rest: Option<(i64, i64)>,
    /// How many letters the owner has, ignoring the other filters.
    pub total: u64,
    /// How many letters, of all users, were dropped to keep within `--max-dead`.
    pub dropped: u64,
    /// Why the letters whose record has moved lack their job, if they do.
    pub overflow_error: Option<StoreError>,
}

impl DeadPage {
    /// A page ends early once its previews take this many bytes.
    pub const MAX_BYTES: usize = 2 << 20;
}

#[derive(Serialize)]
struct List<'a> {
    owner: Option<&'a str>,
    topic: Option<&'a str>,
    lane: Option<&'a Lane>,
    error: Option<&'a str>,
    search: Option<ScriptSearch<'a>>,
    from_us: i64,
    to_us: i64,
    max_letters: usize,
    max_bytes: usize,
    preview_bytes: usize,
}

#[derive(Deserialize)]
struct ListReply {
    letters: Vec<StoredLetter>,
    /// The time of death of the last letter that was examined, if there are more to examine.
    reached_us: Option<i64>,
    total: u64,
    dropped: u64,
}

/// A dead letter as scripts return it.
#[derive(Deserialize)]
pub struct StoredLetter {
    died_us: i64,
    ticket: String,
    outcome: Payload,
    preview: Payload,
}

script!("dead/list.lua": List<'_> => ListReply);

impl StoredLetter {
    pub fn decode(&self, payloads: &Payloads) -> Result<DeadLetter, RecordError> {
        let outcome = record::decode(&payloads.get(self.outcome));
        Ok(DeadLetter {
            died: self.died_us,
            ticket: self.ticket.parse()?,
            outcome: outcome.unwrap_or_else(|error| Outcome::failure(error.to_string())),
            job: record::decode_job_preview(payloads.get(self.preview)).ok(),
        })
    }
}

impl Store {
    /// A page may be short and still not the last, since each call looks at a bounded number of letters.
    pub async fn dead_letters(&self, filter: &DeadFilter<'_>, limit: usize) -> Result<DeadPage, StoreError> {
        let mut page =
            DeadPage { letters: Vec::new(), rest: Some(filter.span), total: 0, dropped: 0, overflow_error: None };
        let mut bytes = 0;
        for _ in 0..MAX_CALLS {
            let Some((from, to)) = page.rest.filter(|_| page.letters.len() < limit && bytes < DeadPage::MAX_BYTES)
            else {
                break;
            };
            let request = List {
                owner: filter.owner,
                topic: filter.topic,
                lane: filter.lane.as_ref(),
                error: filter.error.as_deref(),
                search: filter.search.for_script(),
                from_us: from,
                to_us: to,
                max_letters: limit - page.letters.len(),
                max_bytes: (DeadPage::MAX_BYTES - bytes).div_ceil(self.0.clients.len()),
                preview_bytes: PREVIEW_BYTES,
            };
            let mut parts = self.on_each(|client| client.run_with(&request, Payloads::NONE)).await?;
            for (_, payloads) in &mut parts {
                if page.overflow_error.is_none() {
                    page.overflow_error = self.fetch_moved(payloads, Extent::Preview).await.err();
                }
            }
            page.total = parts.iter().map(|(part, _)| part.total).sum();
            page.dropped = parts.iter().map(|(part, _)| part.dropped).sum();
            let (letters, reached) = merge(&parts, from, request.max_letters);
            page.rest = reached.map(|reached| (reached + (to - from).signum(), to));
            for (letter, payloads) in letters {
                let decoded = letter.decode(payloads)?;
                if filter.search.matches_record(decoded.job.as_ref())
                    && filter.state.is_none_or(|state| state == decoded.outcome.final_state())
                {
                    bytes += payloads.get(letter.preview).len();
                    page.letters.push(decoded);
                }
            }
        }
        Ok(page)
    }
}

/// Merges the partitions' replies. Returns the letters nearest to `from`, but only up to the time that every partition
/// has searched to. Also returns the time that was reached, if there may be letters beyond it.
fn merge(parts: &[(ListReply, Payloads)], from: i64, max: usize) -> (Vec<(&StoredLetter, &Payloads)>, Option<i64>) {
    let distance = |time: i64| time.abs_diff(from);
    let mut reached = parts.iter().filter_map(|(part, _)| part.reached_us).min_by_key(|time| distance(*time));
    let mut letters: Vec<_> =
        parts.iter().flat_map(|(part, payloads)| part.letters.iter().map(move |letter| (letter, payloads))).collect();
    letters.retain(|(letter, _)| reached.is_none_or(|reached| distance(letter.died_us) <= distance(reached)));
    letters.sort_by_key(|(letter, _)| distance(letter.died_us));
    if letters.len() > max {
        letters.truncate(max);
        reached = letters.last().map(|(letter, _)| letter.died_us);
    }
    (letters, reached)
}
