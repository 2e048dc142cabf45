//! Picks the route. A request with `X-Relayer-Host` is a relay, whatever its method and path.

mod dead;
mod health;
mod relay;
mod response;

use std::borrow::Cow;

use http::Method;
use percent_encoding::percent_decode_str;
use warp::reply::Response;

use super::{ApiError, Call, policy_headers};

type Answer = Result<Response, ApiError>;

pub async fn answer(call: Call) -> Response {
    route(&call).await.unwrap_or_else(ApiError::into_response)
}

async fn route(call: &Call) -> Answer {
    let limit = call.app.settings.max_header;
    if call.head_bytes() > limit.0 {
        return Err(ApiError::HeadTooLarge(format!("the path and headers are over {limit} (--max-header)")));
    }
    // A mistyped `X-Relayer-Host` must not turn a relay into a call of our own API.
    if call.header(policy_headers::HOST).is_some() || policy_headers::has_unknown(&call.headers) {
        return relay::accept(call).await;
    }
    // Boxed, so that a relay's future does not carry the size of every other route's.
    Box::pin(own_route(call)).await
}

async fn own_route(call: &Call) -> Answer {
    let decoded = segments(call.path.as_str())?;
    let segments: Vec<&str> = decoded.iter().map(AsRef::as_ref).collect();
    let is_read = call.method == Method::GET || call.method == Method::HEAD;
    match segments[..] {
        ["healthz"] if is_read => health::live(),
        ["readyz"] if is_read => health::ready(call).await,
        ["response", id] if is_read => response::read(call, id).await,
        ["dead"] if is_read => dead::list(call).await,
        // It was meant as a relay, and is told what it lacks.
        _ if segments.is_empty() || policy_headers::has_policy(&call.headers) => relay::accept(call).await,
        ["healthz" | "readyz" | "dead"] | ["response", _] => Err(ApiError::WrongMethod("GET, HEAD".to_owned())),
        _ => Err(ApiError::NotFound("no such path; a relay needs the header X-Relayer-Host".to_owned())),
    }
}

fn segments(path: &str) -> Result<Vec<Cow<'_, str>>, ApiError> {
    let decoded =
        path.split('/').filter(|segment| !segment.is_empty()).map(|segment| percent_decode_str(segment).decode_utf8());
    decoded.collect::<Result<_, _>>().map_err(|_| ApiError::invalid("the path is not UTF-8"))
}
