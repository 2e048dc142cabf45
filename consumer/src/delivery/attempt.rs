//! Makes one attempt: signs the job's request, sends it, and reads as much of the response as is needed.

use std::time::{Duration, SystemTime};

use http::header::RETRY_AFTER;
use relayer_shared::{
    codec::{record::RecordError, units::Millis},
    model::{
        job::{Job, Mode, PREVIEW_BYTES, Source},
        outcome::Response,
        qstash::signing::Signer,
        signing::SigningKey,
    },
    runtime::throttle::Throttle,
    store::Ticket,
};
use tokio::time::{Instant, timeout_at};

use super::{
    REPORT_INTERVAL, Worker, qstash,
    request::{self, Target},
};
use crate::{
    client::{failure::Failure, is_proxy_error},
    metrics::METRICS,
};

static SHORTAGE_REPORTS: Throttle = Throttle::new(REPORT_INTERVAL);

/// Which parts of a response to keep, for the result, a callback or job events.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub headers: bool,
    /// The most bytes of the body to keep, or `None` to keep no body.
    pub body: Option<usize>,
}

impl Wanted {
    /// The part of a response that job events show.
    pub const PREVIEW: Self = Self { headers: true, body: Some(PREVIEW_BYTES) };
    pub const STATUS_ONLY: Self = Self { headers: false, body: None };
}

pub struct AttemptResponse {
    pub response: Response,
    pub retry_after: Option<Millis>,
}

impl Worker {
    /// Makes one attempt. A relay is signed only if it asks to be. Any other job is signed whenever there are keys,
    /// with its channel's keys or else with its owner's.
    pub(super) async fn attempt(
        &self,
        ticket: &Ticket,
        job: &mut Job,
        channel_keys: &[SigningKey],
        wanted: Wanted,
    ) -> Result<AttemptResponse, Failure> {
        // Only admins may use the server's keys or override `--proxy`, and the owner may have ceased to be an admin
        // since the job was accepted.
        job.signer.is_admin =
            job.signer.is_admin && (job.mode == Mode::Local || self.store.directory().is_admin(&job.owner, job.mode));
        let is_signed = job.policy.extras().is_signed || !matches!(job.source, Source::Relay { .. });
        let keys = match channel_keys {
            [] if is_signed => self.keys_of_owner(job),
            keys => keys.to_vec(),
        };
        if is_signed && job.signer.has_keys && keys.is_empty() {
            let owner = &job.owner;
            return Err(Failure::Transport(format!(
                "not sent: this consumer lacks the signing secret for user {owner}"
            )));
        }
        let signer = match job.policy.extras().qstash {
            Some(_) => Some(
                Box::pin(self.store.qstash_signer(&job.owner))
                    .await
                    .map_err(|error| Failure::Shortage(error.to_string()))?,
            ),
            None => None,
        };
        let (began, _in_flight) = (Instant::now(), METRICS.begin_attempt());
        let answer = self.send(ticket, job, (&keys, signer.as_deref()), wanted).await;
        if let Err(Failure::Shortage(cause)) = &answer {
            if SHORTAGE_REPORTS.allows() {
                self.store.report(format!("jobs wait, since this consumer cannot open a connection: {cause}")).await;
            }
            return answer;
        }
        METRICS.note_answer(answer.as_ref().ok().map(|answer| answer.response.status), began.elapsed());
        answer
    }

    fn keys_of_owner(&self, job: &Job) -> Vec<SigningKey> {
        let of_account =
            self.store.directory().account(&job.owner).map(|named| named.account.profile.signing_keys.clone());
        of_account
            .filter(|keys| !keys.is_empty())
            .unwrap_or_else(|| self.keyring.keys_of(&job.owner, job.signer.is_admin))
    }

    async fn send(
        &self,
        ticket: &Ticket,
        job: &Job,
        (keys, qstash_signer): (&[SigningKey], Option<&Signer>),
        wanted: Wanted,
    ) -> Result<AttemptResponse, Failure> {
        let deadline = Instant::now() + job.policy.timeout.duration();
        let target = Target::of(&job.url).ok_or(RecordError::Corrupt)?;
        let send = async {
            let upstream = self.client.resolver().resolve(job, target.origin()).await?;
            let proxy = upstream.forwarding_proxy();
            let build = || {
                let mut request = request::build(ticket.id, job, &target, keys, proxy).ok_or(RecordError::Corrupt)?;
                if let Some(signer) = qstash_signer {
                    qstash::add_headers(request.headers_mut(), ticket, job, signer).ok_or(RecordError::Corrupt)?;
                }
                Ok(request)
            };
            match self.client.send(&upstream, build).await? {
                (reply, _) if proxy.is_some() && is_proxy_error(&reply) => Err(Failure::proxy_refusal()),
                answered => Ok(answered),
            }
        };
        let (reply, exchange) = timeout_at(deadline, send).await.map_err(|_| Failure::timeout("request"))??;

        let (http::response::Parts { status, mut headers, .. }, body) = reply.into_parts();
        let (body, truncated) =
            self.bodies.read(&ticket.lane, &mut headers, body, wanted.body.unwrap_or(0), deadline).await?;
        // We finish the upload only after a 2xx, since a target that refuses is unlikely to read the rest. The response
        // counts whether or not the upload finishes.
        if status.is_success() {
            let _ = timeout_at(deadline, exchange.finish_upload()).await;
        }
        let response = Response {
            status: status.as_u16(),
            // A redirect's headers are kept for its `Location`.
            headers: (wanted.headers || status.is_redirection()).then(|| headers.iter().collect()),
            body: wanted.body.map(|_| body),
            truncated,
            wants_base64: job.policy.extras().wants_base64,
        };
        Ok(AttemptResponse {
            response,
            retry_after: headers.get(RETRY_AFTER).and_then(|value| retry_after(value.to_str().ok()?)),
        })
    }
}

/// Parses a `Retry-After` header, which holds either seconds or an HTTP date.
pub fn retry_after(text: &str) -> Option<Millis> {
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
