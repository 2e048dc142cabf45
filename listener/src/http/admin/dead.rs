//! `/dead`: listing, replaying and purging dead letters.

use std::sync::Arc;

use relayer_shared::{
    model::{
        id::Id,
        job::Job,
        lane::Lane,
        name::NameKind,
        outcome::{self, State},
        view,
    },
    store::{Cause, DeadFilter, DeadLetter, DeadPage, Found},
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    job_filters::{Filters, NON_FILTER_PARAMETERS, check_no_body, query_with_filters},
    job_view::JobView,
    lane_view::LaneChannel,
};
use crate::{
    app::App,
    auth::user::User,
    http::{
        body::wait_for_memory,
        call::Call,
        endpoint::{
            Endpoint, Nothing,
            values::{Limit, Switch, parameter},
        },
        error::ApiError,
        id_or_name::{IdOrName, OwnerQuery},
        reply::{self, Answer, Done, Json},
    },
};

/// One bulk call handles this many dead letters, unless its `limit` is lower.
const MAX_STEP_SIZE: usize = 1000;

pub fn endpoints() -> Vec<Endpoint> {
    const GROUP: &str = "Dead letters";
    let replay_many = |call, Nothing, query| act_on_many(call, query, Action::Replay);
    let purge_many = |call, Nothing, query| act_on_many(call, query, Action::Purge);
    vec![
        Endpoint::get("/dead", list).named(GROUP, "listDead", "List dead letters, newest first"),
        Endpoint::get("/dead/causes", causes).named(GROUP, "listCauses", "Count dead letters by error and lane"),
        Endpoint::post("/dead/replay", replay_many).bulk_action(NON_FILTER_PARAMETERS).named(
            GROUP,
            "replayDead",
            "Queue up to 1,000 again",
        ),
        Endpoint::post("/dead/purge", purge_many).bulk_action(NON_FILTER_PARAMETERS).named(
            GROUP,
            "purgeDead",
            "Delete up to 1,000",
        ),
        Endpoint::delete("/dead", purge_many).bulk_action(NON_FILTER_PARAMETERS).named(
            GROUP,
            "deleteDead",
            "The same as POST /dead/purge",
        ),
        Endpoint::post("/dead/{id}/replay", |call, path, query| act_on_one(call, path, query, Action::Replay)).named(
            GROUP,
            "replayOne",
            "Queue one dead letter again",
        ),
        Endpoint::delete("/dead/{id}", |call, path, query| act_on_one(call, path, query, Action::Purge)).named(
            GROUP,
            "purgeOne",
            "Delete one dead letter",
        ),
    ]
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Replay,
    Purge,
}

query_with_filters! {
    struct DeadQuery {
        /// Exactly this error.
        error: Option<String>,
        /// `error` for jobs that failed, or `completed` for those that were rejected.
        #[param(value_type = Option<String>)]
        state: Option<FinalState>,
        #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
        limit: Option<Limit>,
        /// The `cursor` from the previous call's answer.
        #[param(value_type = Option<String>)]
        cursor: Option<Span>,
        /// Must be true to purge with no filter. Other calls ignore it.
        #[param(value_type = Option<bool>)]
        all: Option<Switch>,
        /// Only count the dead letters that the call would act on.
        #[param(value_type = Option<bool>)]
        dry_run: Option<Switch>,
    }
}

#[derive(Clone, Copy)]
struct FinalState(State);
parameter!(FinalState, |text: &str| match &*text.to_ascii_lowercase() {
    "error" => Ok(FinalState(State::Error)),
    "completed" => Ok(FinalState(State::Completed)),
    _ => Err("a dead letter's state is error or, if it was rejected, completed"),
});

/// A cursor: the range of times of death that is still to be scanned, from the first time to the second.
#[derive(Clone, Copy)]
struct Span((i64, i64));
parameter!(Span, |text| Span::parse(text).ok_or("pass the one that the step before gave"));

impl Span {
    fn parse(text: &str) -> Option<Self> {
        let time = |text: &str| Some(text.parse::<u64>().ok()?.min(DeadFilter::END_OF_TIME as u64) as i64);
        let (from, to) = text.split_once('-')?;
        Some(Self((time(from)?, time(to)?)))
    }

    fn text((from, to): (i64, i64)) -> String {
        format!("{from}-{to}")
    }
}

impl DeadQuery {
    /// Builds the store's filter. With no cursor, `first_span` makes the range to scan from `since` and `until`, which
    /// it gets in microseconds.
    fn filter<'a>(
        &'a self,
        filters: &'a Filters,
        first_span: impl Fn(i64, Option<i64>) -> (i64, i64),
    ) -> DeadFilter<'a> {
        let (since, until) = DeadFilter::micros_between(filters.since, filters.until);
        DeadFilter {
            owner: filters.owner.as_deref(),
            topic: filters.topic.as_deref(),
            lane: filters.lane.clone(),
            error: self.error.as_deref().map(outcome::as_stored),
            search: filters.search.clone(),
            state: self.state.map(|state| state.0),
            span: self.cursor.map_or_else(|| first_span(since, until), |cursor| cursor.0),
        }
    }
}

#[derive(Serialize, ToSchema)]
struct DeadList {
    jobs: Vec<JobView>,
    /// How many dead letters the caller or the named owner has, whatever the other filters.
    total: u64,
    /// For admins: how many were dropped to keep within `--max-dead`.
    #[serde(skip_serializing_if = "Option::is_none")]
    dropped: Option<u64>,
    /// Present while more may follow.
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
}

async fn list(call: Arc<Call>, _: Nothing, query: DeadQuery) -> Answer<Json<DeadList>> {
    let (app, user, filters) = (&call.app, call.user()?, query.filters().resolve(&call).await?);
    let filter = query.filter(&filters, |since, until| (until.unwrap_or(DeadFilter::END_OF_TIME), since));
    let reservation = wait_for_memory(app.budget.reserve(2 * DeadPage::MAX_BYTES)).await?;
    let page = app.store.dead_letters(&filter, Limit::or_default(query.limit)).await?;
    if let Some(error) = page.overflow_error.filter(|_| filter.search.needs_record()) {
        return Err(error.into());
    }
    let list = DeadList {
        jobs: page.letters.into_iter().map(|letter| JobView::of_dead_letter(letter, &app.mask)).collect(),
        total: page.total,
        dropped: user.is_admin.then_some(page.dropped),
        cursor: page.rest.map(Span::text),
    };
    Ok(Json::reserved(&list, Some(reservation)))
}

#[derive(Serialize, ToSchema)]
struct CauseList {
    causes: Vec<CauseView>,
    /// Whether some dead letters or causes were left out, because there are too many.
    more: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Cause)]
struct CauseView {
    error: String,
    lane: String,
    /// The channel that the lane belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    channel: Option<LaneChannel>,
    count: u64,
    latest: String,
}

async fn causes(call: Arc<Call>, _: Nothing, _: Nothing) -> Answer<Json<CauseList>> {
    let (causes, more) = call.app.store.causes_of_death(call.user()?.owner_filter()).await?;
    call.app.store.refresh_catalog().await?;
    let view = |Cause { error, lane, count, latest }| {
        let channel = LaneChannel::of(&Lane::from(&*lane), &call.app);
        CauseView { error, lane, channel, count, latest: view::date(latest / 1000) }
    };
    Ok(Json::new(&CauseList { causes: causes.into_iter().map(view).collect(), more }))
}

fn unknown() -> ApiError {
    ApiError::NotFound("no dead letter has this id or name".to_owned())
}

async fn act_on_one(call: Arc<Call>, path: IdOrName, query: OwnerQuery, action: Action) -> Answer<Json<Done>> {
    path.act_on(&call, (NameKind::Job, &query), |id| act_on_id(&call, id, action)).await?.ok_or_else(unknown)
}

async fn act_on_id(call: &Call, id: Id, action: Action) -> Answer<Json<Done>> {
    let (app, user) = (&call.app, permitted_user(call, action)?);
    let Some(Found::Dead(letter)) = app.store.job(id).await? else { return Err(unknown()) };
    if !user.may_see(letter.ticket.lane.owner()) {
        return Err(unknown());
    }
    match act(app, vec![letter], action).await? {
        (1, _) => Ok(reply::done(Some(id))),
        (_, 0) => Err(unknown()),
        _ => {
            Err(ApiError::Conflict("it cannot be sent again: its channel is deleted, or its record corrupt".to_owned()))
        }
    }
}

/// One step of a bulk action.
#[derive(Serialize, ToSchema)]
struct Step {
    ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    replayed: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    purged: Option<usize>,
    /// How many dead letters were skipped, because they cannot be sent again.
    skipped: usize,
    /// In a dry run: when the newest of these dead letters died. As `until`, it keeps later ones out of the real run.
    #[serde(skip_serializing_if = "Option::is_none")]
    latest: Option<String>,
    more: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
}

/// Does one step of a bulk replay or purge. The steps go from the oldest dead letter to the newest that existed at the
/// first step, so a job that is replayed and fails again is not replayed a second time.
async fn act_on_many(call: Arc<Call>, query: DeadQuery, action: Action) -> Answer<Json<Step>> {
    let (app, user) = (&call.app, permitted_user(&call, action)?);
    check_no_body(&call).await?;
    let filters = query.filters().resolve(&call).await?;
    if action == Action::Purge
        && !filters.has_any
        && query.error.is_none()
        && query.state.is_none()
        && !query.all.unwrap_or_default().0
    {
        return Err(ApiError::invalid("with no filter this would delete every dead letter; add ?all=true to do that"));
    }
    let _reservation = wait_for_memory(app.budget.reserve(2 * DeadPage::MAX_BYTES)).await?;
    let everything =
        DeadFilter { owner: user.owner_filter(), span: (DeadFilter::END_OF_TIME, 0), ..DeadFilter::default() };
    let latest = app.store.dead_letters(&everything, 1).await?.letters.pop().map_or(0, |letter| letter.died);
    let filter = query.filter(&filters, |since, until| (since, until.unwrap_or(latest).min(latest).max(since)));

    let page = app.store.dead_letters(&filter, query.limit.map_or(MAX_STEP_SIZE, |limit| limit.0)).await?;
    if let Some(error) = page.overflow_error.filter(|_| action == Action::Replay || filter.search.needs_record()) {
        return Err(error.into());
    }
    let (is_dry_run, newest) =
        (query.dry_run.unwrap_or_default().0, page.letters.last().map(|letter| view::date(letter.died / 1000)));
    let (done, skipped) = if is_dry_run { (page.letters.len(), 0) } else { act(app, page.letters, action).await? };
    Ok(Json::new(&Step {
        ok: true,
        replayed: (action == Action::Replay).then_some(done),
        purged: (action == Action::Purge).then_some(done),
        skipped,
        latest: newest.filter(|_| is_dry_run),
        more: page.rest.is_some(),
        cursor: page.rest.map(Span::text),
    }))
}

fn permitted_user(call: &Call, action: Action) -> Answer<Arc<User>> {
    let user = call.user()?;
    if action == Action::Replay {
        user.check_relay().map_err(ApiError::Forbidden)?;
    }
    Ok(user)
}

/// Returns how many dead letters were replayed or purged, and how many had to be skipped.
async fn act(app: &App, mut letters: Vec<DeadLetter>, action: Action) -> Answer<(usize, usize)> {
    if action == Action::Purge {
        return Ok((app.store.purge(&letters.iter().map(|letter| letter.ticket.id).collect::<Vec<_>>()).await?, 0));
    }
    app.store.refresh_catalog().await?;
    let count = letters.len();
    // We skip jobs whose channel has been deleted, since a consumer would cancel them and they would be lost.
    let has_somewhere_to_go =
        |job: &Job| job.delivery().is_none_or(|delivery| app.store.catalog().by_id(delivery.channel).is_some());
    letters.retain(|letter| letter.job.as_ref().is_some_and(has_somewhere_to_go));
    let skipped = count - letters.len();
    Ok((app.store.replay(letters).await?, skipped))
}
