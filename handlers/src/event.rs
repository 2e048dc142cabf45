//! An event as handlers get it: joined with its job, and with credentials masked.

use std::sync::Arc;

use bytes::Bytes;
use relayer_shared::model::{
    event::EventKind,
    headers::Headers,
    id::Id,
    job::{Job, PREVIEW_BYTES, Source},
    lane::Lane,
    mask::Mask,
    outcome::{Outcome, Response},
    qstash::summary::Summary,
    view::{self, Body, HeaderObject},
};
use serde::{Serialize, Serializer, ser::SerializeMap};

/// A job event. It serializes to the shape that `docs/reference/events.md` describes.
#[derive(Clone, Debug)]
pub struct Event {
    /// A number that rises with each event. It orders one job's events, and lets a handler recognise a repeat.
    pub seq: i64,
    /// Unix milliseconds.
    pub date: i64,
    pub state: EventKind,
    /// The job's id. A callback's events have the id of the job that it reports on, and a system error may have no id.
    pub id: Option<Id>,
    pub topic: String,
    pub task: Option<Arc<Task>>,
    /// Where the callback goes, if the event is about one.
    pub callback_url: Option<String>,
    /// The number of the attempt, counting from 1. It is 0 before the first attempt.
    pub attempt: u32,
    pub consumer: Option<Arc<str>>,
    pub outcome: Outcome,
    /// When a retry is due, in Unix milliseconds.
    pub next_attempt: Option<i64>,
}

/// The request of an event's job.
#[derive(Clone, Debug)]
pub struct Task {
    pub id: Id,
    pub owner: String,
    pub lane: Option<Lane>,
    pub topic: Option<String>,
    pub trace_id: Option<String>,
    pub name: Option<String>,
    /// For a channel's job: the channel's name, and the id that was answered when its event was published.
    pub channel: Option<String>,
    pub event: Option<Id>,
    /// Present if the job came through QStash's API.
    pub qstash: Option<Summary>,
    pub method: String,
    pub http_version: String,
    /// The path and query that the listener was sent.
    pub url: String,
    /// The URL that the job is delivered to.
    pub target: String,
    pub headers: Headers,
    pub body: Option<Bytes>,
    pub is_truncated: bool,
    /// Whether the job delivers an event that the `topic` handler published. That handler skips the events of such
    /// jobs, which would otherwise loop for ever.
    pub(crate) began_as_event: bool,
}

impl Event {
    /// Writes the event's fields into an object, to which the caller may add others. `date` converts Unix milliseconds
    /// to the output format's own kind of date.
    pub fn write<M: SerializeMap, D: Serialize>(
        &self,
        object: &mut M,
        date: impl Fn(i64) -> D,
    ) -> Result<(), M::Error> {
        object.serialize_entry("id", &self.id.map(|id| id.to_string()))?;
        object.serialize_entry("topic", &self.topic)?;
        object.serialize_entry("state", self.state.name())?;
        object.serialize_entry("date", &date(self.date))?;
        object.serialize_entry("seq", &self.seq)?;
        if let Some(task) = &self.task {
            object.serialize_entry("owner", &task.owner)?;
            if let Some(lane) = &task.lane {
                object.serialize_entry("lane", lane.as_str())?;
            }
            if let Some(trace_id) = &task.trace_id {
                object.serialize_entry("traceID", trace_id)?;
            }
            if let Some(name) = &task.name {
                object.serialize_entry("name", name)?;
            }
            if let Some(channel) = &task.channel {
                object.serialize_entry("channel", channel)?;
            }
            if let Some(event) = task.event {
                object.serialize_entry("event", &event.to_string())?;
            }
            if self.state.is_state() {
                object.serialize_entry("task", &task.view())?;
                if let Some(summary) = &task.qstash {
                    object.serialize_entry("qstash", summary)?;
                }
            }
        }
        if self.attempt > 0 {
            object.serialize_entry("attempt", &i32::try_from(self.attempt).unwrap_or(i32::MAX))?;
        }
        if let Some(consumer) = &self.consumer {
            object.serialize_entry("idConsumer", &**consumer)?;
        }
        if let Some(next) = self.next_attempt {
            object.serialize_entry("nextAttempt", &date(next))?;
        }
        if let Some(url) = &self.callback_url {
            object.serialize_entry("callback", url)?;
        }
        self.write_outcome(object)
    }

    fn write_outcome<M: SerializeMap>(&self, object: &mut M) -> Result<(), M::Error> {
        let failure = self.outcome.error.as_deref().map(|error| Failure { result_ok: false, error });
        match self.state {
            EventKind::Pending | EventKind::Processing => Ok(()),
            EventKind::Cancelled | EventKind::AttemptError | EventKind::SystemError => {
                object.serialize_entry("err", &failure)
            }
            EventKind::CallbackState => {
                object.serialize_entry("err", &failure)?;
                object.serialize_entry("result", &CallbackResult::new(&self.outcome))
            }
            EventKind::Retrying | EventKind::Completed | EventKind::Error | EventKind::PersistenceState => {
                // A `PersistenceState` event says that the result was stored. That step succeeded even if the job
                // failed, so the event has no `err`.
                object.serialize_entry("err", &failure.filter(|_| self.state != EventKind::PersistenceState))?;
                let result = self.id.map(|id| view::Report::of_outcome(id, Some(&self.topic), &self.outcome));
                object.serialize_entry("result", &result)
            }
        }
    }
}

impl Serialize for Event {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        self.write(&mut object, view::date)?;
        object.end()
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Failure<'a> {
    result_ok: bool,
    error: &'a str,
}

#[derive(Serialize)]
#[serde(untagged)]
enum CallbackResult<'a> {
    Answered { callback_status: u16 },
    Failed { callback_err: Option<&'a str> },
}

impl<'a> CallbackResult<'a> {
    fn new(outcome: &'a Outcome) -> Self {
        match outcome.response {
            Some(Response { status, .. }) => Self::Answered { callback_status: status },
            None => Self::Failed { callback_err: outcome.error.as_deref() },
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TaskView<'a> {
    id: String,
    method: &'a str,
    http_version: &'a str,
    url: &'a str,
    target: &'a str,
    headers: HeaderObject<'a>,
    #[serde(flatten)]
    body: Option<Body<'a>>,
}

impl Task {
    pub(crate) fn new(id: Id, job: Job, mask: &Mask, with_body: bool) -> Self {
        let (id, job) = match job.source {
            Source::Callback(parent) => (parent.id, Job { body: parent.body, ..parent.job }),
            _ => (id, job),
        };
        let began_as_event = job.delivery().is_some_and(|delivery| delivery.trail.began_as_event);
        let channel = job.delivery().map(|delivery| delivery.key.name.clone());
        let event = job.delivery().and_then(|delivery| delivery.trail.first_event);
        // The body is copied, because a task may be kept for a while and must not keep the unmasked record alive.
        let body = with_body.then(|| Bytes::copy_from_slice(&job.shown_body(mask)));
        let lane = Lane::of(&job);
        let job = job.masked(mask);
        let qstash = Summary::of(&job);
        let (url, http_version) = match job.source {
            Source::Relay { path, http_version } => (path, http_version),
            _ => ("/".to_owned(), "1.1".to_owned()),
        };
        Self {
            id,
            trace_id: job.policy.extras().trace_id.clone(),
            name: job.policy.extras().name.clone(),
            channel,
            event,
            qstash,
            owner: job.owner,
            lane,
            topic: job.topic,
            method: job.method,
            http_version,
            url,
            target: job.url,
            headers: job.headers,
            body,
            is_truncated: job.body_len > PREVIEW_BYTES,
            began_as_event,
        }
    }

    fn view(&self) -> TaskView<'_> {
        TaskView {
            id: self.id.to_string(),
            method: &self.method,
            http_version: &self.http_version,
            url: &self.url,
            target: &self.target,
            headers: HeaderObject::new(&self.headers),
            body: self.body.as_ref().map(|body| Body::new(body, self.is_truncated)),
        }
    }
}
