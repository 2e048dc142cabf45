//! The fields that QStash's messages, dead letters, schedules and log entries have in common.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{FLOW_LANE, MessageFields, QUEUE_LANE};
use crate::model::{headers::Headers, job::Job, policy::CallbackOptions};

pub type HeaderLists = BTreeMap<String, Vec<String>>;

/// An absent field is left out, because the Python SDK takes a null for a value.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub url: String,
    pub method: String,
    pub max_retries: u32,
    pub not_before: i64,
    pub created_at: i64,
    /// In milliseconds.
    timeout: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    callback: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    failure_callback: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    callback_header: HeaderLists,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    failure_callback_header: HeaderLists,
    #[serde(rename = "callerIP", skip_serializing_if = "Option::is_none")]
    pub caller_ip: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    label: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flow_control_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parallelism: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rate: Option<u32>,
    /// In seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    period: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_delay_expression: Option<String>,
}

impl Summary {
    /// Returns `None` for a job that did not come through QStash's API. Mask the job first if this is to be shown.
    pub fn of(job: &Job) -> Option<Self> {
        let (fields, extras) = (MessageFields::of(job)?, job.policy.extras());
        // A callback that runs in its message's queue belongs to that queue.
        let lane =
            &job.parent().filter(|parent| parent.has_same_lane).map_or(job, |parent| &parent.job).policy.extras().lane;
        let lane_after = |prefix| Some(lane.as_ref()?.strip_prefix(prefix)?.to_owned());
        let [(callback, callback_header), (failure_callback, failure_callback_header)] =
            job.policy.callbacks().map(|callback| callback.map(describe_callback).unwrap_or_default());
        Some(Self {
            url: fields.spelling_of(&job.url).to_owned(),
            method: job.method.clone(),
            max_retries: job.policy.retry.count(),
            not_before: fields.not_before,
            created_at: fields.created_at,
            timeout: job.policy.timeout.0 as i64,
            topic_name: fields.url_group.clone(),
            endpoint_name: fields.endpoint.clone(),
            queue_name: lane_after(QUEUE_LANE),
            schedule_id: fields.schedule_id.clone(),
            callback,
            failure_callback,
            callback_header,
            failure_callback_header,
            caller_ip: fields.caller_ip.clone(),
            label: fields.labels.first().cloned(),
            labels: fields.labels.clone(),
            flow_control_key: lane_after(FLOW_LANE),
            parallelism: extras.lane_limits.concurrency,
            rate: extras.lane_limits.window.map(|window| window.max_starts),
            period: extras.lane_limits.window.map(|window| window.period.0.div_ceil(1000) as i64),
            retry_delay_expression: fields.retry_delay.clone(),
        })
    }
}

fn describe_callback((url, options): (&str, Option<&CallbackOptions>)) -> (Option<String>, HeaderLists) {
    let fields = options.and_then(|options| options.policy.as_ref()?.extras().qstash.as_deref());
    let url = fields.map_or(url, |fields| fields.spelling_of(url));
    (Some(url.to_owned()), options.map(|options| header_lists(&options.headers)).unwrap_or_default())
}

/// Headers as QStash shows them: names in Title-Case, each with a list of values.
pub fn header_lists(headers: &Headers) -> HeaderLists {
    let mut lists = HeaderLists::new();
    for (name, value) in headers.iter() {
        lists.entry(title_case(name)).or_default().push(String::from_utf8_lossy(value).into_owned());
    }
    lists
}

pub fn title_case(name: &str) -> String {
    let before = ['-'].into_iter().chain(name.chars());
    name.chars().zip(before).map(|(c, before)| if before == '-' { c.to_ascii_uppercase() } else { c }).collect()
}
