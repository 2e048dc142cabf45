//! Detects a relay that contains the caller's own Relayer token, since delivering it would leak the token to the
//! target.

use base64::{Engine, prelude::BASE64_STANDARD};
use memchr::memmem;
use percent_encoding::percent_decode;
use relayer_shared::model::{
    headers::RELAYER_PREFIX,
    job::Job,
    policy::{CallbackOptions, Policy},
};

/// A token of at least this length is searched for anywhere. A shorter one could be part of ordinary text, so it counts
/// only as a whole word in a header or as a whole query value.
const MIN_DISTINCT_BYTES: usize = 16;

pub fn is_anywhere_in(text: &[u8], token: &[u8]) -> bool {
    token.len() >= MIN_DISTINCT_BYTES && memmem::find(text, token).is_some()
}

/// Fails if the job would send the token anywhere, with a message that says where the token is and where it belongs.
pub fn check(job: &Job, token: &[u8], right_place: &str) -> Result<(), String> {
    let is_inside = |text: &[u8]| is_anywhere_in(text, token);
    let is_a_word_of = |text: &[u8]| text.split(|byte| b" ,;=:\"".contains(byte)).any(|word| word == token);
    let is_in_header = |value: &[u8]| {
        let basic = value.get(..6).filter(|scheme| scheme.eq_ignore_ascii_case(b"basic "));
        let login = basic.and_then(|_| BASE64_STANDARD.decode(value[6..].trim_ascii()).ok()).unwrap_or_default();
        [value, &login]
            .into_iter()
            .any(|text| text.ends_with(token) && token.contains(&b' ') || is_inside(text) || is_a_word_of(text))
    };
    let is_in_url = |url: &str| {
        let url: Vec<u8> = percent_decode(url.as_bytes()).collect();
        is_inside(&url)
            || url
                .split(|byte| *byte == b'=')
                .skip(1)
                .any(|rest| rest.split(|byte| *byte == b'&').next() == Some(token))
    };

    let callbacks = all_callbacks(&job.policy);
    let mut sent_headers = job.headers.iter().filter(|(name, _)| !name.starts_with(RELAYER_PREFIX));
    let place = if let Some((name, _)) = sent_headers.find(|(_, value)| is_in_header(value)) {
        format!("the header {name}")
    } else if is_in_url(&job.url) {
        "the target's URL".to_owned()
    } else if callbacks.iter().any(|(url, _)| is_in_url(url)) {
        "a callback's URL".to_owned()
    } else if callbacks
        .iter()
        .filter_map(|(_, options)| *options)
        .flat_map(|options| options.headers.iter())
        .any(|(_, value)| is_in_header(value))
    {
        "a callback's header".to_owned()
    } else if is_inside(&job.body) {
        "the body".to_owned()
    } else {
        return Ok(());
    };
    Err(format!(
        "your Relayer token is in {place}, and would be sent on with this relay; give it only in {right_place}"
    ))
}

/// A policy's callbacks, and those that they have in turn.
fn all_callbacks(policy: &Policy) -> Vec<(&str, Option<&CallbackOptions>)> {
    let own = policy.callbacks().into_iter().flatten();
    own.clone().chain(own.filter_map(|(_, options)| options?.policy.as_ref()).flat_map(all_callbacks)).collect()
}
