//! The body of a callback in QStash's form.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;

use super::summary::{HeaderLists, Summary, header_lists};
use crate::model::{callback::Attempt, id::Id, view};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    /// 0 if the target gave no response.
    status: u16,
    header: HeaderLists,
    body: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
    retried: u32,
    source_message_id: Id,
    source_header: HeaderLists,
    source_body: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    dlq_id: Option<Id>,
    url: String,
    method: String,
    max_retries: u32,
    not_before: i64,
    created_at: i64,
    #[serde(rename = "callerIP", skip_serializing_if = "Option::is_none")]
    caller_ip: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    topic_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    endpoint_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    schedule_id: Option<String>,
}

/// Returns `None` for a job that did not come through QStash's API.
pub fn body(Attempt { id, job, outcome, number, .. }: &Attempt<'_>, is_for_error: bool) -> Option<Vec<u8>> {
    let (message, response) = (Summary::of(job)?, outcome.response.as_ref());
    Some(view::to_json(&Report {
        status: response.map_or(0, |response| response.status),
        header: response.and_then(|response| response.headers.as_ref()).map(header_lists).unwrap_or_default(),
        body: BASE64_STANDARD.encode(response.and_then(|response| response.body.as_deref()).unwrap_or_default()),
        error: outcome.error.as_deref().filter(|_| response.is_none()),
        retried: number - 1,
        source_message_id: *id,
        source_header: header_lists(&job.headers),
        source_body: BASE64_STANDARD.encode(&job.body),
        dlq_id: is_for_error.then_some(*id),
        url: message.url,
        method: message.method,
        max_retries: message.max_retries,
        not_before: message.not_before,
        created_at: message.created_at,
        caller_ip: message.caller_ip,
        topic_name: message.topic_name,
        endpoint_name: message.endpoint_name,
        schedule_id: message.schedule_id,
    }))
}
