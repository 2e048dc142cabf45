//! `/lanes`: one lane, and the limits and pauses of its owner and of admins. `lane_list.rs` lists them.

use std::sync::Arc;

use http::Method;
use relayer_shared::{
    model::lane::{self, Lane},
    store::{LaneChange, TooManyLanes},
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use super::{lane_list::list, lane_view::LaneView};
use crate::{
    app::App,
    http::{
        call::Call,
        endpoint::{Endpoint, Nothing, values::Switch},
        error::ApiError,
        relay::policy_headers::values,
        reply::{Answer, Json},
    },
    json_fields::{Fields, scalar},
};

const MAX_FULL_NAME_LEN: usize = 512;

pub fn endpoints() -> Vec<Endpoint> {
    let limiting = |method, name| {
        let endpoint = Endpoint::new(method, "/lanes/{lane}", set_limits).with_body::<NewLimits>();
        endpoint.named("Lanes", name, "Limit a lane, as its owner or as an admin")
    };
    vec![
        Endpoint::get("/lanes", list).named("Lanes", "listLanes", "List the lanes that have jobs or limits"),
        Endpoint::get("/lanes/{lane}", show).named("Lanes", "getLane", "Show one lane"),
        limiting(Method::PUT, "limitLane"),
        limiting(Method::PATCH, "limitLanePatch"),
        limiting(Method::POST, "limitLanePost"),
        Endpoint::post("/lanes/{lane}/pause", |call, path, query| set_paused(call, path, query, true)).named(
            "Lanes",
            "pauseLane",
            "Start no more jobs of a lane",
        ),
        Endpoint::post("/lanes/{lane}/resume", |call, path, query| set_paused(call, path, query, false)).named(
            "Lanes",
            "resumeLane",
            "End a lane's pause",
        ),
    ]
}

#[derive(Deserialize, IntoParams)]
struct LanePath {
    /// The lane's full name as `GET /lanes` lists it, percent-encoded, or a name that you gave in `X-Relayer-Lane`.
    lane: String,
}

async fn show(call: Arc<Call>, path: LanePath, _: Nothing) -> Answer<Json<LaneView>> {
    Ok(Json::new(&view(&call.app, permitted_lane(&call, &path)?).await?))
}

fn permitted_lane(call: &Call, path: &LanePath) -> Answer<Lane> {
    let user = call.user()?;
    let lane = Some(lane_named(&user.name, &path.lane)?).filter(|lane| user.may_see(lane.owner()));
    lane.ok_or_else(|| ApiError::Forbidden("this lane is another user's".to_owned()))
}

#[derive(Deserialize, IntoParams)]
struct ChangeQuery {
    /// For admins: change what the lane's owner has set, instead of the admin's settings.
    #[param(value_type = Option<bool>)]
    as_owner: Option<Switch>,
}

/// A field that is left out stays as it is, and null removes a limit.
#[derive(ToSchema)]
#[schema(as = LaneLimits)]
struct NewLimits {
    #[schema(value_type = Option<u32>, minimum = 1, maximum = 10000)]
    concurrency: Option<Option<u32>>,
    /// Such as `10/s`.
    #[schema(value_type = Option<String>)]
    rate: Option<Option<relayer_shared::model::rate::Rate>>,
    paused: Option<bool>,
}

impl NewLimits {
    fn read(body: &[u8]) -> Answer<Self> {
        fn given<T>(
            fields: &mut Fields<'_>,
            name: &'static str,
            read: impl Fn(&str) -> Result<T, String>,
        ) -> Option<Option<T>> {
            let is_given = fields.raw(name).is_some();
            Some(fields.optional(name, |value: &RawValue| read(&scalar(value)?))).filter(|_| is_given)
        }
        let mut fields = Fields::of_body(body).map_err(ApiError::invalid)?;
        let limits = Self {
            concurrency: given(&mut fields, "concurrency", values::concurrency),
            rate: given(&mut fields, "rate", values::parsed("rate")),
            paused: given(&mut fields, "paused", values::parse_bool("paused")).flatten(),
        };
        fields.finish_with(limits).map_err(ApiError::Invalid)
    }
}

#[derive(Serialize, ToSchema)]
struct ChangedLane {
    ok: bool,
    lane: LaneView,
}

async fn set_limits(call: Arc<Call>, path: LanePath, query: ChangeQuery) -> Answer<Json<ChangedLane>> {
    let NewLimits { concurrency, rate, paused } = NewLimits::read(&call.read_body().await?)?;
    change(&call, path, query, LaneChange { concurrency, rate, is_paused: paused, ..LaneChange::default() }).await
}

async fn set_paused(call: Arc<Call>, path: LanePath, query: ChangeQuery, is_paused: bool) -> Answer<Json<ChangedLane>> {
    change(&call, path, query, LaneChange { is_paused: Some(is_paused), ..LaneChange::default() }).await
}

async fn change(call: &Call, path: LanePath, query: ChangeQuery, change: LaneChange) -> Answer<Json<ChangedLane>> {
    let is_by_owner = !call.user()?.is_admin || query.as_owner.unwrap_or_default().0;
    let lane = permitted_lane(call, &path)?;
    call.app.store.change_lane(&lane, &LaneChange { is_by_owner, ..change }).await??;
    let lane = view(&call.app, lane).await?;
    if change.is_paused == Some(false) && lane.paused_by == Some("admin") {
        return Err(ApiError::Forbidden(
            "an admin has paused this lane, and only an admin can end that pause".to_owned(),
        ));
    }
    Ok(Json::new(&ChangedLane { ok: true, lane }))
}

impl From<TooManyLanes> for ApiError {
    fn from(error: TooManyLanes) -> Self {
        Self::Conflict(error.to_string())
    }
}

/// Parses a lane's name. It is either a full name as listings give it, or a short one that means a lane of `owner`: a name
/// from `X-Relayer-Lane`, or an origin.
pub fn lane_named(owner: &str, name: &str) -> Answer<Lane> {
    let name = name.trim();
    if !name.contains('/') {
        return Ok(Lane::named(owner, &lane::check_name(name).map_err(ApiError::invalid)?));
    }
    let is_origin = name.split_once("://").is_some_and(|(scheme, _)| !scheme.contains('/'));
    let name = &*if is_origin { format!("{owner}/{name}") } else { name.to_owned() };
    if name.split('/').count() < 3 || name.len() > MAX_FULL_NAME_LEN || name.contains(char::is_control) {
        return Err(ApiError::invalid("invalid lane: give its name as GET /lanes shows it, or as in X-Relayer-Lane"));
    }
    // The same origin can be written in several ways, so we normalise it to the spelling that lane names use.
    let by_origin = name
        .find("://")
        .and_then(|at| name[..at].rsplit_once('/'))
        .and_then(|(owner, _)| Some(Lane::for_relay(owner, None, &name[owner.len() + 1..].parse().ok()?)));
    Ok(by_origin.unwrap_or_else(|| name.into()))
}

pub(super) async fn views(app: &App, lanes: Vec<Lane>) -> Answer<Vec<LaneView>> {
    if lanes.iter().any(Lane::is_of_channel) {
        app.store.refresh_catalog().await?;
    }
    Ok(app.store.lanes(lanes).await?.into_iter().map(|status| LaneView::new(status, app)).collect())
}

async fn view(app: &App, lane: Lane) -> Answer<LaneView> {
    views(app, vec![lane]).await?.pop().ok_or_else(|| ApiError::Internal("no partition has this lane".to_owned()))
}
