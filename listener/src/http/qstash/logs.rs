//! `/v2/events` and `/v2/logs`: the history of messages, in QStash's states.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use relayer_handlers::mongo::TagFilter;
use relayer_shared::{
    codec::moment::Moment,
    model::{event::EventKind, outcome::readable_error, qstash::summary::title_case},
};
use serde_json::{Value, json};

use super::{message_view::add_alias, query::Query};
use crate::http::{
    admin::history::{history, reserve_page},
    call::Call,
    endpoint::{Endpoint, Nothing},
    error::ApiError,
    reply::{Answer, Json, Response},
};

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 1000;

/// The entries that each of our events stands for, newest first.
const ENTRIES: [(EventKind, &[&str]); 6] = [
    (EventKind::Pending, &["CREATED"]),
    (EventKind::Processing, &["ACTIVE"]),
    (EventKind::Retrying, &["RETRY", "ERROR"]),
    (EventKind::Completed, &["DELIVERED"]),
    (EventKind::Error, &["FAILED", "ERROR"]),
    (EventKind::Cancelled, &["CANCELED", "CANCEL_REQUESTED"]),
];

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::get("/v2/events", |call, Nothing, Nothing| list(call, "events")),
        Endpoint::get("/v2/logs", |call, Nothing, Nothing| list(call, "logs")),
    ]
}

fn states_named(text: &str) -> Result<Vec<&'static str>, String> {
    let mut known = ENTRIES.iter().flat_map(|(_, states)| *states);
    match &*text.to_uppercase().replace("CANCELLED", "CANCELED") {
        "IN_PROGRESS" => Ok(vec!["ACTIVE", "RETRY", "ERROR"]),
        wanted => known
            .find(|state| **state == wanted)
            .map(|state| vec![*state])
            .ok_or_else(|| format!("unknown state {text:.64}")),
    }
}

/// A cursor has the position of the event to go on from, and how many of that event's entries were already given.
fn parse_cursor(text: &str) -> Result<(String, usize), String> {
    let parsed = text
        .split_once('-')
        .and_then(|(position, given)| Some((position.to_owned(), given.parse::<u8>().ok()?.into())));
    parsed.ok_or_else(|| "invalid cursor: pass the one that the page before gave".to_owned())
}

async fn list(call: Arc<Call>, field: &'static str) -> Answer<Response> {
    let (user, mut query) = (call.user()?, Query::of(&call));
    let (ids, filter) =
        (query.ids(&["messageIds", "messageId"]), query.filter(|url| call.app.mask.url(url).into_owned()));
    let (states, cursor) = (query.all("state", states_named).concat(), query.one("cursor", parse_cursor));
    let limit = query.count().unwrap_or(DEFAULT_PAGE_SIZE).min(MAX_PAGE_SIZE);
    query.finish()?;
    let (history, reservation) = (history(&call).map_err(needs_history)?, reserve_page(&call).await?);
    if ids.as_ref().is_some_and(Vec::is_empty) {
        return Ok(Json::new(&json!({field: []})).response);
    }

    let is_wanted = |state: &&&str| states.is_empty() || states.contains(state);
    let kinds: Vec<_> =
        ENTRIES.iter().filter(|(_, own)| own.iter().any(|state| is_wanted(&state))).map(|(kind, _)| *kind).collect();
    let wanted =
        TagFilter { owner: &user.name, ids: ids.as_deref().unwrap_or_default(), states: &kinds, filter: &filter };
    let page = history.search_tags(&wanted, cursor.as_ref().map(|(position, _)| &**position), limit + 2).await?;
    let mut entries = page.events.iter().zip(&page.positions).flat_map(|(event, position)| {
        let own = ENTRIES.iter().find(|(kind, _)| event["state"] == kind.name()).map_or(&[][..], |(_, own)| own);
        let given = cursor.as_ref().filter(|(first, _)| first == position).map_or(0, |(_, given)| *given);
        own.iter().filter(is_wanted).enumerate().skip(given).map(move |(index, state)| (event, *state, position, index))
    });
    let listed: Vec<_> = entries.by_ref().take(limit).filter_map(|(event, state, ..)| entry(event, state)).collect();
    let mut answer = json!({field: listed});
    // No event has more than two entries, so 2 means that all of the last event's entries were given.
    let next =
        entries.next().map(|(_, _, position, index)| (position, index)).or(page.cursor.as_ref().map(|last| (last, 2)));
    if let Some((position, given)) = next {
        answer["cursor"] = json!(format!("{position}-{given}"));
    }
    Ok(Json::reserved(&answer, Some(reservation)).response)
}

fn needs_history(_: ApiError) -> ApiError {
    ApiError::NotFound(
        "the logs are read from the history, and this listener has none: start it with --mongo-url".to_owned(),
    )
}

fn entry(event: &Value, state: &str) -> Option<Value> {
    let mut entry = Value::Object(event["qstash"].as_object()?.clone());
    let millis = |date: &Value| date.as_str().and_then(Moment::instant);
    entry["time"] = json!(millis(&event["date"])?);
    (entry["messageId"], entry["state"]) = (event["id"].clone(), json!(state));
    entry["header"] = header_lists(&event["task"]["headers"]);
    add_base64(&mut entry, "body", &event["task"]);
    let next_time = if state == "CREATED" { entry["notBefore"].as_i64() } else { millis(&event["nextAttempt"]) };
    if let Some(time) = next_time {
        entry["nextDeliveryTime"] = json!(time);
    }
    if let Some(error) = event["err"]["error"].as_str().filter(|_| !state.starts_with("CANCEL")) {
        entry["error"] = json!(readable_error(error));
    }
    if let Some(status) = event["result"]["statusCode"].as_u64() {
        (entry["responseStatus"], entry["responseHeader"]) = (json!(status), header_lists(&event["result"]["headers"]));
        add_base64(&mut entry, "responseBody", &event["result"]);
    }
    for (name, alias) in [
        ("callerIP", "callerIp"),
        ("retryDelayExpression", "retryDelayExpr"),
        ("responseHeader", "responseHeaders"),
        ("callbackHeader", "callbackHeaders"),
        ("failureCallbackHeader", "failureCallbackHeaders"),
    ] {
        add_alias(&mut entry, name, alias);
    }
    Some(entry)
}

fn header_lists(headers: &Value) -> Value {
    let as_list = |value: &Value| if value.is_array() { value.clone() } else { json!([value]) };
    Value::Object(
        headers.as_object().into_iter().flatten().map(|(name, value)| (title_case(name), as_list(value))).collect(),
    )
}

/// `holder` has a body as the history keeps it: as text, or in base64 with an `encoding`.
fn add_base64(entry: &mut Value, name: &str, holder: &Value) {
    let Some(body) = holder["body"].as_str().filter(|body| !body.is_empty()) else { return };
    entry[name] = if holder["encoding"].is_null() { json!(BASE64_STANDARD.encode(body)) } else { json!(body) };
    if holder["truncated"] == true {
        entry[format!("{name}Truncated")] = json!(true);
    }
}
