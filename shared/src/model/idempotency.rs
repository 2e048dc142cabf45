//! Idempotency keys, which let a caller repeat a request without its work being done twice.

use aws_lc_rs::digest;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};

use super::job::Job;
use crate::codec::units::Millis;

const HEADER: &str = "x-relayer-idempotency-key";

/// An idempotency key, and a fingerprint of its request. The fingerprint distinguishes a true repeat from a different
/// request that reuses the key.
#[derive(Clone, Debug, serde::Serialize)]
pub struct IdempotencyKey {
    pub(crate) key: String,
    pub(crate) fingerprint: String,
    pub(crate) owner: String,
    /// How long the key is remembered.
    window_ms: Millis,
}

/// An earlier request had the same key.
#[derive(Clone, Debug, PartialEq)]
pub enum Repeat {
    /// The earlier request was the same as this one. This holds the ids that it was answered with, separated by commas.
    Same(String),
    Different,
}

impl IdempotencyKey {
    pub fn new<'a>(user: &str, key: &str, window: Millis, request: impl IntoIterator<Item = &'a [u8]>) -> Self {
        Self {
            key: hash([user.as_bytes(), key.as_bytes()]),
            fingerprint: hash(request),
            owner: user.to_owned(),
            window_ms: window,
        }
    }

    /// The hashed key that a relay or schedule was accepted with. The key can be recovered because a job keeps the
    /// policy headers that its caller sent.
    pub(crate) fn key_of(job: &Job) -> Option<String> {
        let mut given = job.headers.iter().filter(|(name, _)| *name == HEADER).map(|(_, key)| key.trim_ascii());
        given.find(|key| !key.is_empty()).map(|key| hash([job.owner.as_bytes(), key]))
    }

    /// Compares this request with the first one that used the key. `first_use` is `<fingerprint> <answer>`, as
    /// `store/queue/include/idempotency.lua` returns it.
    pub(crate) fn compare(&self, first_use: &str) -> Repeat {
        match first_use.split_once(' ') {
            Some((fingerprint, answer)) if fingerprint == self.fingerprint => Repeat::Same(answer.to_owned()),
            _ => Repeat::Different,
        }
    }
}

pub fn hash<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut context = digest::Context::new(&digest::SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part);
    }
    BASE64_URL_SAFE_NO_PAD.encode(&context.finish().as_ref()[..18])
}
