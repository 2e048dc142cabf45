//! Builds the job for a relay, or for an item of a batch.

use bytes::Bytes;
use http::{HeaderMap, Method, Uri, Version};
use relayer_shared::model::{
    id::Id,
    idempotency::IdempotencyKey,
    job::{Job, Source},
    lane::Lane,
    new_job::NewJob,
    view,
};

use super::{forwarded, policy_headers::RelayOptions, token_leak};
use crate::{auth::user::User, http::call::Call};

/// What a caller wants delivered.
pub struct Request<'a> {
    pub method: &'a Method,
    /// The path and query to add to the target's URL.
    pub uri: &'a Uri,
    pub headers: &'a HeaderMap,
    pub options: RelayOptions,
}

impl Request<'_> {
    /// The checks that need no body.
    pub fn check(&self, user: &User) -> Result<(), String> {
        if self.method == Method::CONNECT {
            return Err("CONNECT asks for a tunnel, which cannot be queued".to_owned());
        }
        if self.options.policy.extras().is_signed && !user.signer.has_keys {
            return Err(format!("user {} has no signing secret", user.name));
        }
        Ok(())
    }

    pub fn into_job(self, call: &Call, user: &User, body: Bytes) -> Result<NewJob, String> {
        let Self { method, uri, headers, options } = self;
        let url = options.target.extend(uri.path(), uri.query())?;
        let lane = Lane::for_relay(&user.name, options.policy.extras().lane.as_deref(), &url.origin);
        let job = Job {
            owner: user.name.clone(),
            signer: user.signer,
            mode: call.app.access.users.mode(),
            topic: options.topic,
            method: method.to_string(),
            url: url.into(),
            headers: forwarded::headers(headers, &options.added_headers),
            policy: options.policy,
            source: source(uri, call.version),
            body_len: body.len(),
            body,
        };
        call.own_token().map_or(Ok(()), |token| token_leak::check(&job, token, "X-Relayer-Token"))?;
        // Only these fields and the body decide whether a request is a repeat. Other headers, the trace id and the start
        // time may all differ when a client sends a request again.
        let idempotency_key = options.idempotency_key.map(|key| {
            let extras = job.policy.extras();
            let meaning = view::to_json(&(&job.method, &job.url, &job.topic, &extras.cron, lane.as_str()));
            let parts = [&meaning[..], &job.body].into_iter().chain(extras.name.as_ref().map(String::as_bytes));
            IdempotencyKey::new(&user.name, &key, call.app.settings.idempotency_window, parts)
        });
        let id = Id::new(call.app.store.partitions().of_lane(&lane));
        Ok(NewJob { id, lane, job, start: options.start, idempotency_key })
    }
}

fn source(uri: &Uri, version: Version) -> Source {
    let mut path = uri.path().to_owned();
    if let Some(query) = uri.query().filter(|query| !query.is_empty()) {
        path.extend(["?", query]);
    }
    Source::Relay { path, http_version: if version == Version::HTTP_10 { "1.0" } else { "1.1" }.to_owned() }
}
