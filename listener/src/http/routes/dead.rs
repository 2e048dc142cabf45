use relayer_shared::{
    id::Id,
    job::Job,
    outcome::State,
    store::{DeadLetter, DeadPage},
    view::{self, Body, HeaderObject, NO_TOPIC},
};
use serde::Serialize;

use super::Answer;
use crate::http::{Call, body::wait_for_memory, query::Query, reply};

pub async fn list(call: &Call) -> Answer {
    let app = &call.app;
    let user = call.user()?;
    let query = Query::only(&call.query, &["limit", "cursor"])?;
    let (limit, cursor) = (query.limit()?, query.parse("cursor")?);

    let reservation = wait_for_memory(app.budget.reserve(2 * DeadPage::MOST_BYTES)).await?;
    let mut page = app.store.dead_letters(user.scope(), cursor, limit).await?;
    for letter in &mut page.letters {
        letter.job = letter.job.take().map(|job| job.masked(&app.mask));
    }
    let listing = Listing {
        jobs: page.letters.iter().map(Letter::new).collect(),
        total: page.total,
        dropped: user.is_admin.then_some(page.dropped),
        cursor: page.letters.last().filter(|_| page.has_more).map(|last| last.died.to_string()),
    };
    Ok(reply::json_within(Some(reservation), &listing))
}

#[derive(Serialize)]
struct Listing<'a> {
    jobs: Vec<Letter<'a>>,
    total: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    dropped: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
}

#[derive(Serialize)]
struct Letter<'a> {
    id: Id,
    topic: &'a str,
    state: State,
    attempts: u32,
    error: Option<&'a str>,
    date: String,
    owner: &'a str,
    lane: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    callback_of: Option<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    channel: Option<&'a str>,
    request: Option<Request<'a>>,
}

#[derive(Serialize)]
struct Request<'a> {
    method: &'a str,
    url: &'a str,
    headers: HeaderObject<'a>,
    body_bytes: usize,
    #[serde(flatten)]
    body: Option<Body<'a>>,
}

impl<'a> Letter<'a> {
    fn new(DeadLetter { died, ticket, outcome, job }: &'a DeadLetter) -> Self {
        Self {
            id: ticket.id,
            topic: job.as_ref().and_then(|job| job.topic.as_deref()).unwrap_or(NO_TOPIC),
            state: State::Error,
            attempts: ticket.attempts,
            error: outcome.error.as_deref(),
            date: view::date(died / 1000),
            owner: ticket.lane.owner(),
            lane: ticket.lane.as_str(),
            callback_of: job.as_ref().and_then(Job::parent).map(|parent| parent.id),
            channel: job.as_ref().and_then(Job::delivery).map(|delivery| delivery.key.name.as_str()),
            request: job.as_ref().map(Request::new),
        }
    }
}

impl<'a> Request<'a> {
    fn new(job: &'a Job) -> Self {
        Self {
            method: &job.method,
            url: &job.url,
            headers: HeaderObject::new(&job.headers),
            body_bytes: job.body_len,
            // A callback's body holds the target's headers, cookies and all.
            body: job.parent().is_none().then(|| Body::new(&job.body, job.body.len() < job.body_len)),
        }
    }
}
