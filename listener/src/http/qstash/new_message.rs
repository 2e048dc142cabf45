//! Builds the jobs for one message or schedule, from its destination, headers and body.

use std::collections::HashMap;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, header::AUTHORIZATION};
use relayer_shared::{
    codec::units::Millis,
    model::{
        id::Id,
        idempotency::{IdempotencyKey, hash},
        job::{Job, Source},
        lane::Lane,
        new_job::{NewJob, Start},
        qstash::{
            MessageFields, QUEUE_LANE,
            url_group::{self, UrlGroup},
        },
        redaction::redacted,
    },
};

use super::{
    destination::Destination,
    options::{self, Options, PREFIX},
    query,
};
use crate::{
    auth::user::User,
    http::{
        call::Call,
        relay::{policy_headers::TOKEN, token_leak},
        reply::Answer,
    },
};

const DEDUPLICATION_WINDOW: Millis = Millis::seconds(600);

pub struct Message {
    pub destination: Destination,
    pub queue: Option<String>,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// The URL groups that a call's messages name, of those that exist.
pub struct Groups(HashMap<String, UrlGroup>);

/// A message as one job, which for a URL group has yet to be copied for each endpoint.
pub struct Prepared<'a> {
    pub job: Job,
    pub lane: Lane,
    pub group: Option<&'a UrlGroup>,
    pub queue: Option<String>,
    pub timing: Timing,
    /// What makes two messages the same, if duplicates are to be dropped.
    identity: Option<String>,
}

pub struct Timing {
    pub delay: Option<Millis>,
    pub not_before: Option<i64>,
}

impl Groups {
    pub async fn named_in(call: &Call, user: &User, messages: &[Message]) -> Answer<Self> {
        let mut groups = HashMap::new();
        for message in messages {
            if let Destination::Group(name) = &message.destination
                && !groups.contains_key(name)
            {
                groups.extend(call.app.store.record(&user.name, name).await?.map(|group| (name.clone(), group)));
            }
        }
        Ok(Self(groups))
    }

    /// The position of the first message whose group does not exist, and its error.
    pub fn missing(&self, messages: &[Message]) -> Option<(usize, String)> {
        messages.iter().enumerate().find_map(|(index, message)| match &message.destination {
            Destination::Group(name) if !self.0.contains_key(name) => {
                Some((index, format!("there is no URL group named {name}; a URL starts with http:// or https://")))
            }
            _ => None,
        })
    }
}

/// The call's headers without its token, and with the options that its query has.
pub fn headers_of(call: &Call) -> Result<HeaderMap, String> {
    let mut headers = call.headers.clone();
    if query::token_in_query(call).is_none() && call.header(TOKEN).is_none() && call.bearer_token().is_some() {
        headers.remove(AUTHORIZATION);
    }
    for (name, value) in query::pairs(call) {
        if let Some(name) = name.parse::<HeaderName>().ok().filter(|name| name.as_str().starts_with(PREFIX)) {
            let value =
                HeaderValue::from_bytes(value.as_bytes()).map_err(|_| format!("{name} has a control character"))?;
            headers.insert(name, value);
        }
    }
    Ok(headers)
}

impl Message {
    /// `path` is what the history shows as the path that was called. It must not have the destination or the token.
    pub fn prepare<'a>(
        mut self,
        (call, user, path): (&Call, &User, &str),
        groups: &'a Groups,
    ) -> Result<Prepared<'a>, Vec<String>> {
        let group = if let Destination::Group(name) = &self.destination { groups.0.get(name) } else { None };
        for (name, value) in group.iter().flat_map(|group| group.headers.iter()) {
            if let (Ok(name), Ok(value)) = (name.parse::<HeaderName>(), HeaderValue::from_bytes(value)) {
                self.headers.entry(name).or_insert(value);
            }
        }
        let Options {
            method,
            headers,
            mut policy,
            delay,
            not_before,
            deduplication_id,
            deduplicates_by_content,
            redacts_body,
            queue,
            cron,
            schedule_id,
        } = options::read(&self.headers, &call.app.settings)?;
        let (extras, queue) = (policy.extras_mut(), self.queue.or(queue));
        if let Some(queue) = &queue {
            if extras.lane.replace(format!("{QUEUE_LANE}{queue}")).is_some() {
                return Err(vec!["a message can have a queue or a flow-control key, but not both".to_owned()]);
            }
            // A higher parallelism is pinned on the lane, and so takes the place of this.
            (extras.lane_limits.is_ordered, extras.calls_back_in_lane) = (Some(true), true);
        }
        if let Some(redaction) = extras.redaction.as_mut().filter(|_| redacts_body) {
            redaction.shown_body = Some(redacted(&self.body));
        }
        let schedule_id = schedule_id.filter(|_| cron.is_some());
        extras.cron = cron;
        let fields = extras.qstash.get_or_insert_default();
        fields.schedule_id = schedule_id;
        fields.caller_ip = call.peer_ip.map(|address| address.to_string());
        let topic = fields.labels.first().cloned();
        let (url, lane) = match self.destination {
            Destination::Url(url, given) => {
                let text = url.to_string();
                fields.given_url = (given != text).then_some(given);
                (text, Lane::for_relay(&user.name, extras.lane.as_deref(), &url.origin))
            }
            Destination::Group(name) => {
                let address = url_group::address_of(fields.url_group.insert(name));
                let lane = Lane::named(&user.name, extras.lane.as_ref().unwrap_or(&address));
                (address, lane)
            }
        };
        let job = Job {
            owner: user.name.clone(),
            signer: user.signer,
            mode: call.app.access.users.mode(),
            topic,
            method,
            url,
            headers,
            policy,
            source: Source::Relay { path: path.to_owned(), http_version: "1.1".to_owned() },
            body_len: self.body.len(),
            body: self.body,
        };
        if let Some(token) = query::secret_token(call) {
            token_leak::check(&job, &token, "Authorization or ?qstash_token=").map_err(|error| vec![error])?;
        }
        let identity = deduplication_id
            .map(|id| format!("id\n{id}"))
            .or_else(|| deduplicates_by_content.then(|| content_of(&job)));
        Ok(Prepared { job, lane, group, queue, timing: Timing { delay, not_before }, identity })
    }
}

fn content_of(job: &Job) -> String {
    let mut headers: Vec<_> = job.headers.iter().collect();
    headers.sort();
    let headers = headers.into_iter().flat_map(|(name, value)| [name.as_bytes(), value]);
    format!("content\n{}", hash([job.url.as_bytes(), &job.body].into_iter().chain(headers)))
}

impl Prepared<'_> {
    /// One job, or one for each endpoint of the group.
    pub fn into_jobs(self, call: &Call) -> Result<Vec<NewJob>, String> {
        let Self { job, lane, group, timing: Timing { delay, not_before }, identity, .. } = self;
        if job.policy.extras().cron.is_some() {
            return Err(format!("{PREFIX}cron applies only to /v2/schedules"));
        }
        let start = not_before.map(Start::NotBefore).or(delay.map(Start::After)).unwrap_or_default();
        let new_job = |job: Job, lane: Lane| {
            // Each endpoint of a group has its own key. The line breaks keep these keys apart from those in headers.
            let endpoint =
                MessageFields::of(&job).and_then(|fields| fields.url_group.as_ref()).map_or("", |_| &job.url);
            let key = |identity| {
                IdempotencyKey::new(&job.owner, &format!("{identity}\n{endpoint}"), DEDUPLICATION_WINDOW, [])
            };
            let (idempotency_key, id) =
                (identity.as_ref().map(key), Id::new(call.app.store.partitions().of_lane(&lane)));
            NewJob { idempotency_key, ..NewJob::new(id, lane, job).starting(start) }
        };
        let Some(group) = group else { return Ok(vec![new_job(job, lane)]) };
        let copies = group.copies_of(&job)?.into_iter();
        copies
            .map(|job| {
                Lane::of(&job).map(|lane| new_job(job, lane)).ok_or_else(|| "an endpoint's URL is corrupt".to_owned())
            })
            .collect()
    }
}
