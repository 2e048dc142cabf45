//! Routes a call under `/v2` to its endpoint, and authenticates it.

use std::sync::{Arc, LazyLock};

use http::Method;
use serde::Serialize;
use warp::{Filter, filters::BoxedFilter};

use super::{dlq, flow_control, keys, logs, messages, publish, query, queues, schedules, url_groups, values};
use crate::http::{
    api::{self, NO_ENDPOINT},
    call::Call,
    endpoint::Endpoint,
    error::{ApiError, ErrorBody},
    relay::policy_headers,
    reply::{Answer, Response, respond_and_count_with},
};

/// The paths under `/v2/` that only Upstash Workflow uses.
const WORKFLOW_PATHS: [&str; 5] = ["workflows", "notify", "wait", "trigger", "batch/trigger"];

/// warp tries the endpoints in this order. One whose path ends in a destination must follow those that it would hide.
static ROUTES: LazyLock<BoxedFilter<(Response,)>> = LazyLock::new(|| {
    let resources = [
        publish::endpoints,
        messages::endpoints,
        logs::endpoints,
        dlq::endpoints,
        schedules::endpoints,
        queues::endpoints,
        flow_control::endpoints,
        url_groups::endpoints,
        keys::endpoints,
    ];
    let unknown = warp::ext::get().map(|call: Arc<Call>| respond(NO_ENDPOINT, Err(unknown_path(&call)))).boxed();
    let endpoints = resources.into_iter().flat_map(|endpoints| endpoints());
    endpoints.rev().fold(unknown, |later, endpoint| filter_of(endpoint).or(later).unify().boxed())
});

/// The SDKs read `error`, and Relayer's own commands read the rest.
#[derive(Serialize)]
struct Error {
    error: String,
    #[serde(flatten)]
    usual: ErrorBody,
}

/// A call with a relay's policies is a relay that lacks its `X-Relayer-Host`, and is told so elsewhere.
pub fn serves(call: &Call) -> bool {
    ["/v2/", "/llm/v1/"].iter().any(|start| call.path().starts_with(start))
        && !policy_headers::has_policy(&call.headers)
}

pub async fn answer(call: Arc<Call>) -> Response {
    let uri = call.uri.clone();
    api::serve(&ROUTES, call, uri).await
}

fn filter_of(endpoint: Endpoint) -> BoxedFilter<(Response,)> {
    let (methods, endpoint) = (endpoint.methods.clone(), Arc::new(endpoint));
    let has_method =
        move |method: Method| std::future::ready(methods.contains(&method).then_some(()).ok_or_else(warp::reject));
    let path = api::path_filter(endpoint.path);
    let answer = move |segments, call| {
        let endpoint = endpoint.clone();
        async move { respond(endpoint.path, run(&endpoint, call, segments).await) }
    };
    path.and(warp::method().and_then(has_method).untuple_one()).and(warp::ext::get()).then(answer).boxed()
}

async fn run(endpoint: &Endpoint, call: Arc<Call>, segments: Vec<String>) -> Answer<Response> {
    call.learn_token(query::token_in_query(&call).as_deref()).await?;
    call.user_with(query::token(&call).as_deref())?.check_relay().map_err(ApiError::Forbidden)?;
    // With an empty id, a call for one message would otherwise act on all of them.
    if call.path().ends_with('/') && (call.method == Method::DELETE || endpoint.path == dlq::RETRY_MANY) {
        return Err(ApiError::invalid("the path ends in a slash; is an id or a name missing?"));
    }
    // Handlers read the query themselves, since it may repeat a filter or belong to a destination.
    endpoint.answer(call, segments, "").await
}

fn unknown_path(call: &Call) -> ApiError {
    match call.path().strip_prefix("/v2/") {
        Some(rest) if WORKFLOW_PATHS.iter().any(|start| rest.starts_with(start)) => {
            ApiError::invalid(values::NO_WORKFLOW)
        }
        Some(_) => ApiError::NotFound(format!("QStash's API has no {} on this path", call.method)),
        None => ApiError::invalid(values::NO_LLM),
    }
}

fn respond(route: &'static str, answer: Answer<Response>) -> Response {
    respond_and_count_with(route, answer, |error| {
        let usual = error.body();
        Error { error: usual.errors.join("; "), usual }
    })
}
