//! Picks the route. A request with `X-Relayer-Host` is a relay, whatever its method and path.

mod channels;
mod dead;
mod handlers;
mod health;
mod history;
mod jobs;
mod lanes;
mod poll;
mod publish;
mod relay;
mod response;
mod schedules;
mod stream;
mod topics;
mod websocket;

use std::{borrow::Cow, str::FromStr};

use dead::Remedy;
use futures_util::{FutureExt, future::BoxFuture};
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
    own_route(call).await
}

async fn own_route(call: &Call) -> Answer {
    if call.path.as_str().starts_with("/topics/") && call.path.as_str().contains("//") {
        return Err(ApiError::invalid("a topic with an empty level must be percent-encoded"));
    }
    let decoded = segments(call.path.as_str())?;
    let segments: Vec<&str> = decoded.iter().map(AsRef::as_ref).collect();
    let method = if call.method == Method::HEAD { &Method::GET } else { &call.method };
    match handler(call, method, &segments) {
        Some(answering) => answering.await,
        // It was meant as a relay, and is told what it lacks.
        None if segments.is_empty() || policy_headers::has_policy(&call.headers) => relay::accept(call).await,
        None => {
            let methods = [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
            let allowed: Vec<_> = methods
                .iter()
                .filter(|method| handler(call, method, &segments).is_some())
                .map(Method::as_str)
                .collect();
            Err(match allowed[..] {
                [] if method == Method::GET => {
                    ApiError::NotFound("no such path; a relay needs the header X-Relayer-Host".to_owned())
                }
                [] => ApiError::Invalid(vec![
                    format!("{} is missing", policy_headers::HOST),
                    "and Relayer has no such path of its own".to_owned(),
                ]),
                _ => ApiError::WrongMethod(allowed.join(", ")),
            })
        }
    }
}

/// Does nothing until it is awaited.
fn handler<'a>(call: &'a Call, method: &Method, path: &'a [&'a str]) -> Option<BoxFuture<'a, Answer>> {
    Some(match (method.as_str(), path) {
        ("GET", ["healthz"]) => health::live().boxed(),
        ("GET", ["readyz"]) => health::ready(call).boxed(),
        ("GET", ["response", id]) => response::read(call, id).boxed(),
        ("GET", ["dead"]) => dead::list(call).boxed(),
        ("POST", ["dead", "replay"]) => dead::treat_many(call, Remedy::Replay).boxed(),
        ("POST", ["dead", "purge"]) | ("DELETE", ["dead"]) => dead::treat_many(call, Remedy::Purge).boxed(),
        ("POST", ["dead", id, "replay"]) => dead::treat_one(call, id, Remedy::Replay).boxed(),
        ("DELETE", ["dead", id]) => dead::treat_one(call, id, Remedy::Purge).boxed(),
        ("GET", ["jobs", id]) => jobs::show(call, id).boxed(),
        ("DELETE", ["jobs", id]) => jobs::cancel(call, id).boxed(),
        ("GET", ["schedules"]) => schedules::list(call).boxed(),
        ("GET", ["schedules", id]) => schedules::show(call, id).boxed(),
        ("DELETE", ["schedules", id]) => schedules::delete(call, id).boxed(),
        ("GET", ["lanes"]) => lanes::list(call).boxed(),
        ("GET", ["lanes", name]) => lanes::show(call, name).boxed(),
        ("PUT" | "PATCH" | "POST", ["lanes", name]) => lanes::set_limits(call, name).boxed(),
        ("POST", ["lanes", name, verb @ ("pause" | "resume")]) => {
            lanes::set_paused(call, name, *verb == "pause").boxed()
        }
        ("GET", ["history"]) => history::search(call).boxed(),
        ("GET", ["history", id]) => history::of_job(call, id).boxed(),
        ("GET", ["handlers"]) => handlers::list(call).boxed(),
        ("DELETE", ["handlers", name]) => handlers::remove(call, name).boxed(),
        ("GET", ["websocket"]) => websocket::upgrade(call).boxed(),
        ("GET", []) if websocket::is_wanted(call) => websocket::upgrade(call).boxed(),
        ("GET", []) if !policy_headers::has_policy(&call.headers) => topics::dump(call).boxed(),
        ("POST", ["pub"]) => publish::publish(call).boxed(),
        ("POST", ["request"]) => publish::request(call).boxed(),
        ("POST", ["channels"]) => channels::register(call).boxed(),
        ("GET", ["channels"]) => channels::list(call, &[]).boxed(),
        ("GET", ["topics"]) => topics::list(call).boxed(),
        (method, ["topics", below @ ..]) if !below.is_empty() => topic_handler(call, method, below)?,
        _ => return None,
    })
}

/// A topic's slashes may be left unencoded, so what follows it is known from the end of the path.
fn topic_handler<'a>(call: &'a Call, method: &str, path: &'a [&'a str]) -> Option<BoxFuture<'a, Answer>> {
    let (topic, ending) = match path {
        [_, .., "channels", _, "events", "ack"] => path.split_at(path.len() - 4),
        [_, .., "channels", _, "events" | "ack"] => path.split_at(path.len() - 3),
        [_, .., "channels", _] => path.split_at(path.len() - 2),
        [_, .., "channels" | "stream"] => path.split_at(path.len() - 1),
        _ => (path, &[][..]),
    };
    Some(match (method, ending) {
        // A HEAD would take events and show none.
        ("GET", [_, name] | [_, name, "events"]) if call.method != Method::HEAD => {
            poll::poll(call, topic, name).boxed()
        }
        ("POST", [_, name, "ack"] | [_, name, "events", "ack"]) => poll::acknowledge(call, topic, name).boxed(),
        ("DELETE", [_, name]) => channels::delete(call, topic, name).boxed(),
        ("GET", ["channels"]) => channels::list(call, topic).boxed(),
        ("GET", ["stream"]) => stream::stream(call, topic).boxed(),
        ("GET", []) => topics::last_event(call, topic).boxed(),
        ("DELETE", []) => topics::delete(call, topic).boxed(),
        _ => return None,
    })
}

fn key_reused() -> ApiError {
    ApiError::Conflict("this idempotency key was used for a different request in the last 24 hours".to_owned())
}

fn topic_in_path<T: FromStr<Err = String>>(segments: &[&str]) -> Result<T, ApiError> {
    segments.join("/").parse().map_err(|fault| ApiError::invalid(format!("invalid topic: {fault}")))
}

fn segments(path: &str) -> Result<Vec<Cow<'_, str>>, ApiError> {
    let decoded =
        path.split('/').filter(|segment| !segment.is_empty()).map(|segment| percent_decode_str(segment).decode_utf8());
    decoded.collect::<Result<_, _>>().map_err(|_| ApiError::invalid("the path is not UTF-8"))
}
