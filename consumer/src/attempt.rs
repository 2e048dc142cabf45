//! One try at delivering a job.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use http::header::RETRY_AFTER;
use relayer_shared::{
    budget::{Budget, Buffer},
    job::{Job, PREVIEW_BYTES},
    lane::Lane,
    outcome::Response,
    signing::SigningKey,
    store::Ticket,
    units::Millis,
};
use tokio::time::{Instant, timeout_at};

use crate::{clients::Clients, failure::Failure, outgoing};

pub struct Courier {
    clients: Clients,
    /// For response bodies.
    budget: Budget,
    max_response: usize,
    /// When that memory is short, a lane waits for it with one response at a time, so that it cannot crowd out others.
    turns: Mutex<HashMap<Lane, Weak<Turn>>>,
}

type Turn = tokio::sync::Mutex<()>;

/// The parts of a response that anyone will read.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub headers: bool,
    /// The most bytes of the body.
    pub body: Option<usize>,
}

impl Wanted {
    /// What events show.
    pub const PREVIEW: Self = Self { headers: true, body: Some(PREVIEW_BYTES) };
}

pub struct Answer {
    pub response: Response,
    pub retry_after: Option<Millis>,
}

impl Courier {
    pub fn new(clients: Clients, budget: Budget, max_response: usize) -> Self {
        Self { clients, budget, max_response, turns: Mutex::default() }
    }

    pub async fn attempt(
        &self,
        ticket: &Ticket,
        job: &Job,
        keys: &[SigningKey],
        wanted: Wanted,
    ) -> Result<Answer, Failure> {
        let deadline = Instant::now() + job.policy.timeout.duration();
        let request = outgoing::request(ticket.id, job, keys).map_err(|corrupt| Failure::Final(corrupt.to_string()))?;
        let send = async {
            let client = self.clients.for_job(job, request.url()).await?;
            Ok::<_, Failure>(client.execute(request).await?)
        };
        let mut reply = timeout_at(deadline, send).await.map_err(|_| Failure::timeout("request"))??;

        let status = reply.status().as_u16();
        let retry_after = reply.headers().get(RETRY_AFTER).and_then(|value| retry_after(value.to_str().ok()?));
        let headers = wanted.headers.then(|| reply.headers().iter().collect());
        let (body, truncated) = self.read_body(&ticket.lane, &mut reply, wanted.body.unwrap_or(0), deadline).await?;
        let response = Response {
            status,
            headers,
            body: wanted.body.map(|_| body),
            truncated,
            wants_base64: job.policy.extras().wants_base64,
        };
        Ok(Answer { response, retry_after })
    }

    /// Reads to the end even when little is kept, so that the outcome does not depend on what is kept.
    async fn read_body(
        &self,
        lane: &Lane,
        reply: &mut reqwest::Response,
        keep: usize,
        mut deadline: Instant,
    ) -> Result<(Bytes, bool), Failure> {
        let announced = reply.content_length().and_then(|length| length.try_into().ok()).unwrap_or(usize::MAX);
        let mut buffer = Buffer::new(&self.budget, keep.min(announced).min(self.max_response));
        let (mut read, mut is_whole) = (0, true);
        let mut _turn = None;
        while read <= self.max_response
            && let Some(chunk) = timeout_at(deadline, reply.chunk()).await.map_err(|_| Failure::timeout("read"))??
        {
            if !buffer.make_room(&chunk) {
                // Our own lack of memory does not count against the target.
                let asked = Instant::now();
                _turn = Some(self.turn_of(lane).lock_owned().await);
                buffer.wait_for_room().await;
                deadline += asked.elapsed();
            }
            is_whole &= buffer.push(&chunk);
            read += chunk.len();
        }
        Ok((buffer.finish(), !is_whole))
    }

    fn turn_of(&self, lane: &Lane) -> Arc<Turn> {
        let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(lane).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(lane.clone(), Arc::downgrade(&turn));
        turn
    }
}

/// Seconds, or an HTTP date.
fn retry_after(text: &str) -> Option<Millis> {
    let wait = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds.clamp(-1.0, 1e9)).ok()?,
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok()?,
    };
    Some(wait.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        assert_eq!(retry_after(" 2 "), Some(Millis(2000)));
        assert_eq!(retry_after("0.5"), Some(Millis(500)));
        let in_a_day = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(86_400));
        assert!((Millis::hours(23)..=Millis::hours(24)).contains(&retry_after(&in_a_day).unwrap()));
        for ignored in ["-1", "NaN", "soon", "Sun, 06 Nov 1994 08:49:37 GMT"] {
            assert_eq!(retry_after(ignored), None, "{ignored}");
        }
    }
}
