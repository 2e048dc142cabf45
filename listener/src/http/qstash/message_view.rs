//! A job as QStash's API shows a message, with its secrets masked.

use base64::{Engine, prelude::BASE64_STANDARD};
use relayer_shared::model::{
    id::Id,
    job::Job,
    mask::Mask,
    qstash::{
        summary::{Summary, header_lists},
        url_group::bytes_of_copy,
    },
};
use serde_json::{Value, json};

/// Returns `None` for a job that did not come through this API. Shows up to `body_bytes` of the body.
pub fn message(id: Id, job: Job, body_bytes: usize, mask: &Mask) -> Option<Value> {
    let (body, is_cut) = (job.shown_body_up_to(body_bytes, mask), job.body_len > job.body.len().min(body_bytes));
    let job = job.masked(mask);
    let mut message = json!(Summary::of(&job)?);
    message["messageId"] = json!(id);
    message["header"] = json!(header_lists(&job.headers));
    add_alias(&mut message, "callerIP", "callerIp");
    // A callback's body is not shown, because it holds the headers of the request and the response that it reports on.
    if job.parent().is_none() {
        add_body(&mut message, "body", &body, is_cut);
    }
    Some(message)
}

/// Estimates how much of an answer a job takes.
pub fn shown_bytes(job: &Job) -> usize {
    job.url.len() + bytes_of_copy(job) - job.body_len + job.body.len()
}

/// The SDKs do not agree on the names of some fields, so those are sent under both.
pub fn add_alias(object: &mut Value, name: &str, alias: &str) {
    if let Some(value) = object.get(name).cloned() {
        object[alias] = value;
    }
}

/// Adds a body as text, or under `<name>Base64` if it is not UTF-8.
pub fn add_body(object: &mut Value, name: &str, body: &[u8], is_cut: bool) {
    match str::from_utf8(body) {
        Ok("") => {}
        Ok(text) => object[name] = json!(text),
        // If the cut split the last character, we drop that character rather than treat the text as binary.
        Err(error) if is_cut && error.error_len().is_none() => {
            return add_body(object, name, &body[..error.valid_up_to()], true);
        }
        Err(_) => object[format!("{name}Base64")] = json!(BASE64_STANDARD.encode(body)),
    }
    if is_cut {
        object[format!("{name}Truncated")] = json!(true);
    }
}
