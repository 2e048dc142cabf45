//! Posts an alert to the operator's URL, as an attempt of a job that is stored nowhere.

use http::{HeaderValue, header::CONTENT_TYPE};
use relayer_shared::{
    codec::units::Millis,
    model::{
        id::Id,
        job::{Job, Mode, Source},
        lane::Lane,
        outcome::readable_error,
        policy::Policy,
        signing::Signer,
    },
    store::{JobKind, Ticket},
};

use super::{Worker, attempt::Wanted, decide};

const OWNER: &str = "$alerts";
const TIMEOUT: Millis = Millis::seconds(10);

impl Worker {
    pub async fn post_alert(&self, url: &str, id: Id, json: String) -> Result<(), String> {
        let mut policy = Policy { timeout: TIMEOUT, ..Policy::default() };
        policy.extras_mut().is_signed = true;
        let mut job = Job {
            owner: OWNER.to_owned(),
            // The operator chose the URL, so it may be a private one, and the server's keys sign for them.
            signer: Signer { is_admin: true, has_keys: false },
            mode: Mode::Local,
            topic: None,
            method: "POST".to_owned(),
            url: url.to_owned(),
            headers: [(&CONTENT_TYPE, &HeaderValue::from_static("application/json"))].into_iter().collect(),
            policy,
            source: Source::Relay { path: "/".to_owned(), http_version: "1.1".to_owned() },
            body_len: json.len(),
            body: json.into(),
        };
        let (kind, lane) = (JobKind::OneWay, Lane::named(OWNER, "url"));
        let ticket = Ticket {
            id,
            bytes: job.body_len,
            attempts: 0,
            crashes: 0,
            refusals: 0,
            max_attempts: 1,
            since: 0,
            kind,
            lane,
        };
        let outcome =
            decide::after_only_attempt(self.attempt(&ticket, &mut job, &[], Wanted::STATUS_ONLY).await).outcome;
        match outcome.response {
            Some(response) if response.is_success() => Ok(()),
            _ => Err(readable_error(outcome.error.as_deref().unwrap_or("no connection could be opened")).into_owned()),
        }
    }
}
