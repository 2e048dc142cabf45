//! Finds messages by QStash's filters. A message has a tag such as `queueName=mail` for each filter value that it
//! matches. The history stores the same tags, so a filter means the same in every listing.

use url::{Position, Url};

use super::summary::Summary;
use crate::model::job::Job;

/// The names of the filters that tags answer.
pub const TAG_NAMES: [&str; 10] = [
    "url",
    "host",
    "path",
    "topicName",
    "endpointName",
    "queueName",
    "scheduleId",
    "label",
    "flowControlKey",
    "callerIp",
];
/// Every message has this tag.
pub const ANY: &str = "";

#[derive(Clone, Default)]
pub struct Filter {
    /// A message must have one tag of each list.
    pub tags: Vec<Vec<String>>,
    /// The earliest and the latest time of creation, in Unix milliseconds.
    pub since: Option<i64>,
    pub until: Option<i64>,
}

pub fn tag(name: &str, value: &str) -> String {
    format!("{name}={value}")
}

pub fn tags_of(message: &Summary) -> Vec<String> {
    let mut tags = vec![ANY.to_owned(), tag("url", &message.url)];
    if let Ok(url) = message.url.parse::<Url>() {
        tags.extend([tag("host", url.host_str().unwrap_or_default()), tag("path", url.path())]);
        tags.extend(url.port().map(|_| tag("host", &url[Position::BeforeHost..Position::AfterPort])));
    }
    let named = [
        ("topicName", &message.topic_name),
        ("endpointName", &message.endpoint_name),
        ("queueName", &message.queue_name),
        ("scheduleId", &message.schedule_id),
        ("flowControlKey", &message.flow_control_key),
        ("callerIp", &message.caller_ip),
    ];
    tags.extend(named.into_iter().filter_map(|(name, value)| Some(tag(name, value.as_ref()?))));
    tags.extend(message.labels.iter().map(|label| tag("label", label)));
    tags
}

impl Filter {
    /// A job that did not come through QStash's API matches no filter.
    pub fn matches(&self, job: &Job) -> bool {
        let Some(message) = Summary::of(job) else { return false };
        let tags = tags_of(&message);
        (self.since.unwrap_or(i64::MIN)..=self.until.unwrap_or(i64::MAX)).contains(&message.created_at)
            && self.tags.iter().all(|wanted| wanted.iter().any(|tag| tags.contains(tag)))
    }
}
