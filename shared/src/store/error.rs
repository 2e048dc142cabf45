use std::fmt;

use super::CorruptRecord;
use crate::units::Size;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// Worth trying again. The call may have run all the same.
    #[error("Redis is unavailable: {0}")]
    Away(String),
    #[error("Redis is full: {0}")]
    Full(Usage),
    /// Needs an operator.
    #[error("cannot use this Redis: {0}")]
    Unfit(String),
    #[error(transparent)]
    Corrupt(#[from] CorruptRecord),
}

impl From<redis::RedisError> for StoreError {
    fn from(error: redis::RedisError) -> Self {
        let is_refusal = error.kind() == redis::ErrorKind::AuthenticationFailed
            || matches!(error.code(), Some("NOAUTH" | "WRONGPASS" | "NOPERM"));
        if is_refusal {
            Self::Unfit(format!("it refused the user or password of --redis-url ({error})"))
        } else if error.kind() == redis::ErrorKind::Parse {
            Self::Away("what answers at --redis-url does not speak Redis's protocol".to_owned())
        } else {
            Self::Away(error.to_string())
        }
    }
}

/// What fills Redis, in bytes.
#[derive(Clone, Debug)]
pub struct Usage {
    pub used: usize,
    pub limit: usize,
    pub jobs: usize,
    pub dead_letters: usize,
    /// The handler that is furthest behind, and by how many events.
    pub handler: String,
    pub backlog: u64,
}

impl fmt::Display for Usage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rest = self.used.saturating_sub(self.jobs + self.dead_letters);
        let [used, limit, jobs, dead, rest] = [self.used, self.limit, self.jobs, self.dead_letters, rest].map(Size);
        write!(
            formatter,
            "{used} of {limit} is in use, and the last quarter is kept for accepted work. Unfinished jobs take {jobs}, \
             dead letters {dead}, kept results and everything else {rest}"
        )?;
        match self.backlog {
            0 => Ok(()),
            events => write!(
                formatter,
                ". That includes {events} events, and their jobs, that wait for handler {}",
                self.handler
            ),
        }
    }
}
