//! A ticket holds the few facts about a job that scripts need. `include/ticket.lua` reads and writes the same text.

use std::str::FromStr;

use crate::{
    codec::{moment, record::RecordError},
    model::{id::Id, job::Job, lane::Lane},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Ticket {
    pub id: Id,
    /// The size of the job's record.
    pub bytes: usize,
    /// How many attempts have ended with an outcome.
    pub attempts: u32,
    /// How many of the job's leases have run out since its last outcome. Each counts as a crash of the consumer.
    pub crashes: u32,
    /// How many attempts a push channel's webhook answered with a status that waiting is unlikely to change.
    pub refusals: u32,
    /// How many attempts the job's policy allows. The circuit breaker holds back only jobs that have retries left.
    pub max_attempts: u32,
    /// When the job began to wait, in Unix seconds.
    pub since: i64,
    pub kind: JobKind,
    pub lane: Lane,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum JobKind {
    /// The caller asked for neither a result nor a callback.
    OneWay = b'o',
    /// The job keeps a result.
    WithResult = b'k',
    /// The job keeps no result, but a callback will carry its response.
    WithCallback = b'r',
    Callback = b'c',
    /// A push channel's event.
    Push = b'p',
    /// A webhook channel's event.
    Webhook = b'w',
    /// A channel's event for another topic.
    Forward = b'f',
}

impl JobKind {
    pub fn of(job: &Job) -> Self {
        match job.delivery() {
            Some(delivery) if delivery.is_forward => Self::Forward,
            Some(delivery) if delivery.is_test => Self::WithResult,
            Some(delivery) if delivery.is_of_webhook => Self::Webhook,
            Some(_) => Self::Push,
            _ if job.parent().is_some() => Self::Callback,
            _ if job.policy.persistence.is_some() => Self::WithResult,
            _ if job.policy.calls_back() => Self::WithCallback,
            _ => Self::OneWay,
        }
    }
}

impl Ticket {
    /// A job that has been in this many crashes is taken to be their cause, and fails. During the last two of them it
    /// was the only suspect that its consumer was running; see `suspicion` in `claim.lua`.
    pub const FATAL_CRASHES: u32 = 7;

    /// The text of a new job's ticket, as it is stored in its lane.
    pub(crate) fn first_text(id: Id, bytes: usize, job: &Job) -> String {
        format!(
            "{id} {bytes} 0 0 0 {} {} {}",
            job.policy.retry.count() + 1,
            moment::now() / 1000,
            JobKind::of(job) as u8 as char
        )
    }

    /// A new job's ticket followed by its lane, for a script that must search for the job.
    pub(crate) fn first_text_with_lane(id: Id, job: &Job) -> Result<String, RecordError> {
        Ok(format!("{} {}", Self::first_text(id, 0, job), Lane::of(job).ok_or(RecordError::Corrupt)?))
    }
}

impl FromStr for Ticket {
    type Err = RecordError;

    fn from_str(held: &str) -> Result<Self, RecordError> {
        fn next<'a, T: FromStr>(fields: &mut impl Iterator<Item = &'a str>) -> Result<T, RecordError> {
            fields.next().and_then(|field| field.parse().ok()).ok_or(RecordError::Corrupt)
        }
        let fields = &mut held.splitn(9, ' ');
        Ok(Self {
            id: next(fields)?,
            bytes: next(fields)?,
            attempts: next(fields)?,
            crashes: next(fields)?,
            refusals: next(fields)?,
            max_attempts: next(fields)?,
            since: next(fields)?,
            kind: match next(fields)? {
                'k' => JobKind::WithResult,
                'r' => JobKind::WithCallback,
                'c' => JobKind::Callback,
                'p' => JobKind::Push,
                'w' => JobKind::Webhook,
                'f' => JobKind::Forward,
                _ => JobKind::OneWay,
            },
            lane: fields.next().ok_or(RecordError::Corrupt)?.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::id::Partition;

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn a_ticket_is_read_whole_or_not_at_all(counts: [u32; 6], lane in "[ -~]{1,30}", cut: prop::sample::Index) {
            let (id, [bytes, attempts, crashes, refusals, max_attempts, since]) = (Id::new(Partition(3)), counts);
            let ticket = format!("{id} {bytes} {attempts} {crashes} {refusals} {max_attempts} {since} k");
            prop_assert!(ticket[..cut.index(ticket.len())].parse::<Ticket>().is_err());
            let (bytes, since, lane) = (bytes as usize, since.into(), Lane::from(lane.as_str()));
            prop_assert_eq!(format!("{ticket} {lane}").parse(), Ok(Ticket { id, bytes, attempts, crashes, refusals, max_attempts, since, kind: JobKind::WithResult, lane }));
        }
    }
}
