//! A job as the API shows it, with its secrets masked.

use relayer_shared::{
    model::{
        id::Id,
        job::{Job, PREVIEW_BYTES},
        lane::Lane,
        mask::Mask,
        outcome::{Response, State},
        view::{self, Body, HeaderObject, NO_TOPIC},
    },
    store::{DeadLetter, Progress, Ticket},
};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

/// An unfinished job, or a dead letter.
#[derive(Serialize, ToSchema)]
#[schema(as = Job)]
pub struct JobView {
    id: Id,
    state: State,
    /// If the job is suspended, the permission that its owner has lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    suspended: Option<String>,
    /// The job was cancelled in flight, and gets no further attempt.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    cancelling: bool,
    attempts: u32,
    /// The error of the last attempt of a job that is being retried.
    #[serde(skip_serializing_if = "Option::is_none")]
    last_error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_attempt: Option<String>,
    /// Why a dead letter was not delivered.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(rename = "statusCode", skip_serializing_if = "Option::is_none")]
    status: Option<String>,
    /// Where a redirect pointed.
    #[serde(skip_serializing_if = "Option::is_none")]
    location: Option<String>,
    /// When the job became a dead letter.
    #[serde(skip_serializing_if = "Option::is_none")]
    date: Option<String>,
    #[serde(flatten)]
    details: JobDetails,
}

/// The fields that jobs and schedules have in common. Most are absent if the job's record cannot be read.
#[derive(Default, Serialize, ToSchema)]
pub struct JobDetails {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    topic: String,
    owner: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    lane: Option<String>,
    #[serde(rename = "traceID", skip_serializing_if = "Option::is_none")]
    trace_id: Option<String>,
    /// The schedule that made the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    schedule: Option<Id>,
    /// For a callback: the job that it reports on.
    #[serde(skip_serializing_if = "Option::is_none")]
    callback_of: Option<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    channel: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Request>)]
    request: Option<Value>,
}

#[derive(Serialize, ToSchema)]
struct Request<'a> {
    method: &'a str,
    url: &'a str,
    headers: HeaderObject<'a>,
    body_bytes: usize,
    #[serde(flatten)]
    #[schema(value_type = Body)]
    body: Option<Body<'a>>,
}

impl JobDetails {
    /// Uses what the ticket knows if the job's record cannot be read.
    pub fn of_stored(ticket: &Ticket, job: Option<Job>, mask: &Mask) -> Self {
        let from_ticket = || Self {
            topic: NO_TOPIC.to_owned(),
            owner: ticket.lane.owner().to_owned(),
            lane: Some(ticket.lane.to_string()),
            ..Self::default()
        };
        job.map_or_else(from_ticket, |job| Self::new(job, mask))
    }

    pub fn new(job: Job, mask: &Mask) -> Self {
        let job = job.masked(mask);
        let body = job.shown_body(mask);
        let request = json!(Request {
            method: &job.method,
            url: &job.url,
            headers: HeaderObject::new(&job.headers),
            body_bytes: job.body_len,
            // A callback's body is not shown, because it holds the target's response headers, including any cookies.
            body: job.parent().is_none().then(|| Body::new(&body, job.body_len > PREVIEW_BYTES)),
        });
        Self {
            topic: job.topic.as_deref().unwrap_or(NO_TOPIC).to_owned(),
            owner: job.owner.clone(),
            lane: Lane::of(&job).map(|lane| lane.to_string()),
            trace_id: job.policy.extras().trace_id.clone(),
            name: job.policy.extras().name.clone(),
            schedule: job.policy.extras().schedule,
            callback_of: job.parent().map(|parent| parent.id),
            channel: job.delivery().map(|delivery| delivery.key.name.clone()),
            request: Some(request),
        }
    }
}

impl JobView {
    pub fn of_unfinished(id: Id, details: JobDetails, progress: Progress, suspended: Option<String>) -> Self {
        Self {
            id,
            state: progress.state,
            suspended,
            cancelling: progress.is_cancelling,
            attempts: progress.attempts,
            last_error: progress.last_error,
            next_attempt: progress.due.map(view::date),
            error: None,
            status: None,
            location: None,
            date: None,
            details,
        }
    }

    pub fn of_dead_letter(DeadLetter { died, ticket, outcome, job }: DeadLetter, mask: &Mask) -> Self {
        let response = outcome.response.as_ref();
        Self {
            id: ticket.id,
            state: outcome.final_state(),
            suspended: None,
            cancelling: false,
            attempts: ticket.attempts,
            last_error: None,
            next_attempt: None,
            error: outcome.cause(),
            status: response.map(|response| response.status.to_string()),
            location: response.and_then(Response::location).map(|location| mask.url(&location).into_owned()),
            date: Some(view::date(died / 1000)),
            details: JobDetails::of_stored(&ticket, job, mask),
        }
    }
}
