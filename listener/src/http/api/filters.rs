//! Routes a request to its endpoint, with one warp filter for each path.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use http::{Method, Request, Uri};
use http_body_util::Empty;
use tower_service::Service;
use warp::{Filter, filters::BoxedFilter};

use super::{
    all_endpoints,
    path::{self, Segment},
};
use crate::http::{
    call::Call,
    endpoint::Endpoint,
    error::ApiError,
    relay::{self, policy_headers},
    reply::{Response, respond_and_count},
};

/// The `route` label in metrics of a request that reached no endpoint.
pub const NO_ENDPOINT: &str = "other";

static API: LazyLock<BoxedFilter<(Response,)>> = LazyLock::new(|| {
    let mut paths: Vec<Vec<Endpoint>> = Vec::new();
    for endpoint in all_endpoints() {
        match paths.iter_mut().find(|same| same[0].path == endpoint.path) {
            Some(same) => same.push(endpoint),
            None => paths.push(vec![endpoint]),
        }
    }
    let unknown_path = warp::ext::get().then(answer_unknown_path).boxed();
    paths.into_iter().rev().fold(unknown_path, |later, endpoints| filter_of(endpoints).or(later).unify().boxed())
});

/// Answers any request that is not a relay.
pub async fn answer(call: Arc<Call>) -> Response {
    match path::canonical(&call.uri) {
        Ok(uri) => serve(&API, call, uri).await,
        Err(error) => respond_and_count(NO_ENDPOINT, Err(error)),
    }
}

/// `routes` must answer every request.
pub async fn serve(routes: &BoxedFilter<(Response,)>, call: Arc<Call>, uri: Uri) -> Response {
    let mut request = Request::new(Empty::<Bytes>::new());
    *request.uri_mut() = uri;
    *request.method_mut() = call.method.clone();
    // warp sees only the method and the URI. The headers and the body stay in the `Call`, so that the body is read
    // within the same limits as a relay's.
    request.extensions_mut().insert(call);
    let Ok(response) = warp::service(routes.clone()).call(request).await;
    response
}

/// Builds the filter for one path. All of `endpoints` have that path, and differ in their method.
fn filter_of(endpoints: Vec<Endpoint>) -> BoxedFilter<(Response,)> {
    let (path, endpoints) = (path_filter(endpoints[0].path), Arc::new(endpoints));
    let query = warp::query::raw().or(warp::any().map(String::new)).unify();
    let answer =
        move |segments, method, query, call| answer_known_path(endpoints.clone(), segments, method, query, call);
    path.and(warp::method()).and(query).and(warp::ext::get()).then(answer).boxed()
}

/// Matches a template such as `/lanes/{lane}/pause`, and extracts the segments that stand for its parameters. A
/// template that ends in `*` matches any rest of a path.
pub fn path_filter(template: &'static str) -> BoxedFilter<(Vec<String>,)> {
    let push = |mut segments: Vec<String>, Segment(segment)| {
        segments.push(segment);
        segments
    };
    let add = |filter: BoxedFilter<_>, part: &'static str| {
        if part.starts_with('{') {
            filter.and(warp::path::param()).map(push).boxed()
        } else {
            filter.and(warp::path(part)).boxed()
        }
    };
    let parts = template.trim_end_matches('*').split('/').filter(|part| !part.is_empty());
    let filter = parts.fold(warp::any().map(Vec::new).boxed(), add);
    if template.ends_with('*') { filter } else { filter.and(warp::path::end()).boxed() }
}

async fn answer_known_path(
    endpoints: Arc<Vec<Endpoint>>,
    segments: Vec<String>,
    method: Method,
    query: String,
    call: Arc<Call>,
) -> Response {
    let is_root = endpoints[0].path == "/";
    let endpoint = endpoints.iter().find(|endpoint| endpoint.methods.contains(&method));
    // A request that looks like a relay goes to `relay`, which tells the caller that `X-Relayer-Host` is missing. An
    // idempotency key alone does not make a request look like a relay, since a publish takes one too.
    let is_meant_as_relay = match endpoint {
        Some(_) => is_root && policy_headers::has_policy(&call.headers),
        None => is_root || policy_headers::read_api_headers(&call.headers, true).is_err(),
    };
    match endpoint {
        _ if is_meant_as_relay => relay::answer(&call).await,
        Some(endpoint) if path::is_write_with_empty_segment(&method, call.path()) => respond_and_count(
            endpoint.path,
            Err(ApiError::invalid("the path has an empty segment; is a name or an id missing?")),
        ),
        Some(endpoint) => respond_and_count(endpoint.path, endpoint.answer(call, segments, &query).await),
        None => {
            let allowed: Vec<_> = endpoints.iter().flat_map(|endpoint| &endpoint.methods).map(Method::as_str).collect();
            respond_and_count(NO_ENDPOINT, Err(ApiError::WrongMethod(allowed.join(", "))))
        }
    }
}

async fn answer_unknown_path(call: Arc<Call>) -> Response {
    if policy_headers::has_policy(&call.headers) {
        return relay::answer(&call).await;
    }
    let error = if [Method::GET, Method::HEAD].contains(&call.method) {
        ApiError::NotFound("no such path; a relay needs the header X-Relayer-Host".to_owned())
    } else {
        let missing = format!("{} is missing", policy_headers::HOST);
        ApiError::Invalid(vec![missing, "and Relayer has no such path of its own".to_owned()])
    };
    respond_and_count(NO_ENDPOINT, Err(error))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `/dead/replay` must come before `/dead/{id}`, for example.
    #[test]
    fn no_path_is_hidden_by_an_earlier_one() {
        let paths: Vec<_> = all_endpoints().into_iter().map(|endpoint| endpoint.path).collect();
        let matches = |template: &str, path: &str| {
            let (ours, theirs) = (template.split('/'), path.split('/'));
            ours.clone().count() == theirs.clone().count()
                && ours.zip(theirs).all(|(a, b)| a == b || a.starts_with('{'))
        };
        for path in &paths {
            assert_eq!(paths.iter().find(|template| matches(template, path)), Some(path));
        }
    }
}
