//! The request that a job's target gets.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{
    HeaderMap, HeaderName, HeaderValue, Method,
    header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH},
};
use percent_encoding::percent_decode_str;
use relayer_shared::{
    headers::RELAYER_PREFIX,
    id::Id,
    job::Job,
    moment,
    signing::{self, SigningKey},
    store::CorruptRecord,
};
use url::Url;

const WEBHOOK_ID: HeaderName = HeaderName::from_static("webhook-id");

/// The listener checked all that is parsed here, so only a damaged record fails.
pub fn request(id: Id, job: &Job, keys: &[SigningKey]) -> Result<reqwest::Request, CorruptRecord> {
    build(id, job, keys).ok_or(CorruptRecord)
}

fn build(id: Id, job: &Job, keys: &[SigningKey]) -> Option<reqwest::Request> {
    let method: Method = job.method.parse().ok()?;
    let mut url: Url = job.url.parse().ok()?;
    let mut headers = HeaderMap::with_capacity(12);
    for (name, value) in job.headers.iter().filter(|(name, _)| !name.starts_with(RELAYER_PREFIX)) {
        headers.append(name.parse::<HeaderName>().ok()?, value.try_into().ok()?);
    }

    if headers.get(WEBHOOK_ID).is_none_or(HeaderValue::is_empty) {
        headers.insert(WEBHOOK_ID, id.to_string().try_into().ok()?);
    }
    if !keys.is_empty() {
        let timestamp = (moment::now() / 1000).to_string();
        let signature = signing::signature(keys, headers.get(WEBHOOK_ID)?.as_bytes(), &timestamp, &job.body);
        headers.insert("webhook-signature", signature.try_into().ok()?);
        headers.insert("webhook-timestamp", timestamp.try_into().ok()?);
    }
    if headers.contains_key(ACCEPT_ENCODING) {
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
    // Many servers refuse a POST with no length, and the client gives an empty one none.
    if job.body.is_empty() && [Method::POST, Method::PUT, Method::PATCH].contains(&method) {
        headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
    }
    if let Some(basic) = take_credentials(&mut url) {
        headers.entry(AUTHORIZATION).or_insert(basic.try_into().ok()?);
    }

    let mut request = reqwest::Request::new(method, url);
    *request.headers_mut() = headers;
    *request.body_mut() = Some(job.body.clone().into());
    Some(request)
}

fn take_credentials(url: &mut Url) -> Option<String> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let pair: Vec<u8> = percent_decode_str(&format!("{}:{}", url.username(), url.password().unwrap_or(""))).collect();
    url.set_password(None).and(url.set_username("")).ok()?;
    Some(format!("Basic {}", BASE64_STANDARD.encode(pair)))
}
