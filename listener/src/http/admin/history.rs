//! `/history`: the events that MongoDB has recorded.

use std::{collections::HashMap, sync::Arc};

use relayer_handlers::mongo::{Database, Filter, HistoryError, Page};
use relayer_shared::{
    codec::units::list_items,
    model::{event::EventKind, id::Id, lane::Lane, view},
};
use serde::Deserialize;
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::job_filters::{Filters, query_with_filters};
use crate::http::{
    body::wait_for_memory,
    call::Call,
    endpoint::{
        Endpoint, Nothing,
        values::{Limit, Switch, parameter},
    },
    error::ApiError,
    id_or_name::IdOrName,
    reply::{Answer, Json},
};

/// A page of one job's history has this many events unless its `limit` is lower.
const MAX_EVENTS_PER_JOB: usize = 1000;

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::get("/history", search).named(
            "History",
            "searchHistory",
            "List the events of all jobs, newest first",
        ),
        Endpoint::get("/history/{id}", of_job).named("History", "getHistory", "List one job's events, oldest first"),
    ]
}

query_with_filters! {
    struct SearchQuery {
        /// The id that `/pub` answered. Only the deliveries of that event are listed.
        #[param(value_type = Option<String>)]
        event: Option<EventId>,
        /// One state, or several with commas between them.
        #[param(value_type = Option<String>)]
        state: Option<States>,
        /// Only events that are their job's present state.
        #[param(value_type = Option<bool>)]
        latest: Option<Switch>,
        #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
        limit: Option<Limit>,
        /// The `cursor` from the previous page.
        cursor: Option<String>,
    }
}

struct EventId(Id);
parameter!(EventId, |text: &str| text.parse().map(EventId).map_err(|_| "give the id that /pub answered"));

#[derive(Default)]
struct States(Vec<EventKind>);
parameter!(States, |text| {
    list_items(text)
        .map(|state| EventKind::among(state, EventKind::STATES.iter()))
        .collect::<Result<_, _>>()
        .map(States)
});

#[derive(Deserialize, IntoParams)]
struct JobQuery {
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    limit: Option<Limit>,
    /// The `cursor` from the previous page.
    cursor: Option<String>,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "the documents are passed on as MongoDB has them, and this only describes them")]
struct HistoryPage {
    events: Vec<JobEvent>,
    /// Present while more may follow.
    cursor: Option<String>,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "the documents are passed on as MongoDB has them, and this only describes them")]
struct JobEvent {
    id: Option<Id>,
    topic: String,
    state: String,
    date: String,
    seq: i64,
    owner: Option<String>,
    lane: Option<String>,
    #[schema(rename = "traceID")]
    trace_id: Option<String>,
    name: Option<String>,
    channel: Option<String>,
    event: Option<Id>,
    qstash: Option<HashMap<String, Value>>,
    task: Option<HashMap<String, Value>>,
    attempt: Option<u32>,
    #[schema(rename = "idConsumer")]
    consumer: Option<String>,
    #[schema(rename = "nextAttempt")]
    next_attempt: Option<String>,
    callback: Option<String>,
    err: Option<HashMap<String, Value>>,
    result: Option<HashMap<String, Value>>,
}

async fn of_job(call: Arc<Call>, path: IdOrName, query: JobQuery) -> Answer<Json<HistoryPage>> {
    let (user, cursor) = (call.user()?, query.cursor.as_deref());
    let limit = query.limit.map_or(MAX_EVENTS_PER_JOB, |limit| limit.0);
    let unknown =
        || ApiError::NotFound("no history has this id or name; a new job's may take a moment to arrive".to_owned());
    let (history, reservation) = (history(&call)?, reserve_page(&call).await?);
    let mut page = match path.text().parse() {
        Ok(id) => history.history_of(id, user.owner_filter(), cursor, limit).await?,
        Err(_) => Page::default(),
    };
    // The history outlasts a name's entry in Redis, so the name is looked up here.
    if page.events.is_empty()
        && let Some(id) = history.latest_named(&user.name, path.text()).await?
    {
        page = history.history_of(id, user.owner_filter(), cursor, limit).await?;
    }
    if page.events.is_empty() && cursor.is_none() {
        return Err(unknown());
    }
    Ok(Json::from_text(view::to_json(&page), Some(reservation)))
}

async fn search(call: Arc<Call>, _: Nothing, query: SearchQuery) -> Answer<Json<HistoryPage>> {
    let Filters { owner, lane, topic, search, since, until, .. } = query.filters().resolve(&call).await?;
    let filter = Filter {
        owner: owner.as_deref().or(lane.as_ref().map(Lane::owner)),
        topic: topic.as_deref(),
        lane: lane.as_ref(),
        search,
        event: query.event.map(|id| id.0),
        states: query.state.unwrap_or_default().0,
        only_latest: query.latest.unwrap_or_default().0,
        since,
        until,
    };
    let (history, reservation) = (history(&call)?, reserve_page(&call).await?);
    let page = history.search(&filter, query.cursor.as_deref(), Limit::or_default(query.limit)).await?;
    Ok(Json::from_text(view::to_json(&page), Some(reservation)))
}

pub fn history(call: &Call) -> Answer<&Database> {
    let no_history = || ApiError::NotFound("this listener has no history: start it with --mongo-url".to_owned());
    call.app.history.as_ref().ok_or_else(no_history)
}

/// Reserves memory for a page. It needs twice the page's size, since the page is copied when it is turned into JSON.
pub async fn reserve_page(call: &Call) -> Answer<relayer_shared::runtime::budget::Reservation> {
    wait_for_memory(call.app.budget.reserve(2 * Page::MAX_BYTES)).await
}

impl From<HistoryError> for ApiError {
    fn from(error: HistoryError) -> Self {
        match error {
            HistoryError::BadCursor => Self::invalid("invalid cursor: pass the one that the page before gave"),
            HistoryError::Unavailable(cause) => {
                tracing::warn!(cause, "cannot read the history");
                Self::Unavailable("MongoDB is unavailable; try again".to_owned())
            }
        }
    }
}
