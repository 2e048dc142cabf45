//! `/v2/dlq`: the dead letters of messages. A letter's `dlqId` is its message's id, which a retry keeps.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use relayer_shared::{
    model::{
        id::Id,
        job::WHOLE_BODY,
        mask::Mask,
        qstash::{filter::Filter, summary::header_lists},
    },
    store::{DeadFilter, DeadLetter, DeadPage, Found},
};
use serde_json::{Value, json};

use super::{
    message_view::{add_body, message, shown_bytes},
    messages::{CONCURRENT_IDS, is_callers},
    query::Query,
    values::{NamePath, done, json},
};
use crate::http::{
    body::wait_for_memory,
    call::Call,
    endpoint::{Endpoint, Nothing},
    error::ApiError,
    reply::{Answer, Json, Response},
};

pub const RETRY_MANY: &str = "/v2/dlq/retry";
const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 1000;
/// One listing reads at most this many pages of dead letters in search of those that match.
const MAX_PAGES_SEARCHED: usize = 50;

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::get("/v2/dlq", list),
        Endpoint::delete("/v2/dlq", delete_many),
        Endpoint::post(RETRY_MANY, retry_many),
        Endpoint::post("/v2/dlq/retry/{name}", retry),
        Endpoint::get("/v2/dlq/{name}", show),
        Endpoint::delete("/v2/dlq/{name}", delete),
    ]
}

/// Goes through the caller's letters that match a query, newest first. So a message that is retried and fails again is
/// not met a second time.
struct Search<'a> {
    call: &'a Call,
    /// The ids that are still to be read, if the query names any.
    ids: Option<Vec<Id>>,
    filter: Filter,
    statuses: Vec<u16>,
    /// The times of death that are still to be searched, in microseconds, from the latest to the earliest.
    span: Option<(i64, i64)>,
    count: Option<usize>,
}

impl<'a> Search<'a> {
    fn new(call: &'a Call, mut query: Query) -> Answer<Self> {
        let (ids, mut filter) =
            (query.ids(&["dlqIds", "dlqId", "messageIds", "messageId"]), query.filter(str::to_owned));
        let (statuses, count) = (query.numbers("responseStatus"), query.count());
        let cursor = query.one("cursor", |text| {
            text.parse::<i64>().map_err(|_| "invalid cursor: pass the one that the call before gave".to_owned())
        });
        query.finish()?;
        let (earliest, until) = DeadFilter::micros_between(filter.since.take(), filter.until.take());
        let latest = until.into_iter().chain(cursor).fold(DeadFilter::END_OF_TIME, i64::min);
        let span = (latest >= earliest).then_some((latest, earliest));
        Ok(Self { call, ids, filter, statuses, span, count })
    }

    fn is_over(&self) -> bool {
        self.span.is_none() || self.ids.as_ref().is_some_and(Vec::is_empty)
    }

    fn cursor(&self) -> Option<String> {
        self.span.filter(|_| self.ids.is_none()).map(|(latest, _)| latest.to_string())
    }

    fn matches(&self, letter: &DeadLetter) -> bool {
        let status = letter.outcome.response.as_ref().map_or(0, |response| response.status);
        letter.job.as_ref().is_some_and(|job| is_callers(self.call, job) && self.filter.matches(job))
            && (self.statuses.is_empty() || self.statuses.contains(&status))
            && self.span.is_some_and(|(latest, earliest)| (earliest..=latest).contains(&letter.died))
    }

    /// Returns up to `limit` letters. There may be none although more follow.
    async fn next(&mut self, limit: usize) -> Answer<Vec<DeadLetter>> {
        let (call, Some(span)) = (self.call, self.span) else { return Ok(Vec::new()) };
        if let Some(ids) = &mut self.ids {
            let ids: Vec<_> = ids.drain(..ids.len().min(limit).min(CONCURRENT_IDS)).collect();
            let found: Vec<_> =
                stream::iter(ids).map(|id| find(call, id)).buffered(CONCURRENT_IDS).try_collect().await?;
            return Ok(found.into_iter().flatten().filter(|letter| self.matches(letter)).collect());
        }
        let user = call.user()?;
        let filter = DeadFilter { owner: Some(&user.name), span, ..DeadFilter::default() };
        let mut page = call.app.store.dead_letters(&filter, MAX_PAGE_SIZE.min(limit.max(DEFAULT_PAGE_SIZE))).await?;
        page.overflow_error.map_or(Ok(()), Err)?;
        page.letters.retain(|letter| self.matches(letter));
        self.span = page.letters.get(limit).map(|next| (next.died, span.1)).or(page.rest);
        page.letters.truncate(limit);
        Ok(page.letters)
    }
}

fn unknown() -> ApiError {
    ApiError::NotFound("message not found in the dead-letter queue".to_owned())
}

async fn find(call: &Call, id: Id) -> Answer<Option<DeadLetter>> {
    Ok(match call.app.store.job(id).await? {
        Some(Found::Dead(letter)) if letter.job.as_ref().is_some_and(|job| is_callers(call, job)) => Some(letter),
        _ => None,
    })
}

async fn find_named(call: &Call, path: &NamePath) -> Answer<DeadLetter> {
    find(call, path.name.parse().map_err(|_| unknown())?).await?.ok_or_else(unknown)
}

fn view(DeadLetter { ticket, outcome, job, .. }: DeadLetter, mask: &Mask) -> Option<Value> {
    let mut letter = message(ticket.id, job?, WHOLE_BODY, mask)?;
    letter["dlqId"] = json!(ticket.id);
    // The Python SDK needs a status even when there was no response.
    letter["responseStatus"] = json!(outcome.response.as_ref().map_or(0, |response| response.status));
    match outcome.response {
        Some(response) => {
            let headers = mask.headers(&response.headers.unwrap_or_default());
            let body = mask.body(Some(&headers), &response.body.unwrap_or_default());
            letter["responseHeader"] = json!(header_lists(&headers));
            add_body(&mut letter, "responseBody", &body, response.truncated);
        }
        None => letter["error"] = json!(outcome.error),
    }
    Some(letter)
}

fn with_cursor(mut answer: Value, search: &Search<'_>) -> Value {
    if let Some(cursor) = search.cursor() {
        answer["cursor"] = json!(cursor);
    }
    answer
}

async fn list(call: Arc<Call>, _: Nothing, _: Nothing) -> Answer<Response> {
    let (app, mut search) = (&call.app, Search::new(&call, Query::of(&call))?);
    let limit = search.count.unwrap_or(search.ids.as_ref().map_or(DEFAULT_PAGE_SIZE, Vec::len)).min(MAX_PAGE_SIZE);
    let reservation = wait_for_memory(app.budget.reserve(6 * DeadPage::MAX_BYTES)).await?;
    let (mut messages, mut bytes, mut pages, mut further_reservations) = (Vec::new(), 0, 0, Vec::new());
    while !search.is_over()
        && messages.len() < limit
        && (search.ids.is_some() || bytes < DeadPage::MAX_BYTES && pages < MAX_PAGES_SEARCHED)
    {
        let letters = search.next(limit - messages.len()).await?;
        let added: usize =
            letters.iter().map(|letter| letter.outcome.byte_len() + letter.job.as_ref().map_or(0, shown_bytes)).sum();
        bytes += added;
        // An answer by ids has no cursor, and so cannot end early.
        if bytes > 2 * DeadPage::MAX_BYTES {
            further_reservations.push(wait_for_memory(app.budget.reserve(3 * added)).await?);
        }
        messages.extend(letters.into_iter().filter_map(|letter| view(letter, &app.mask)));
        pages += 1;
    }
    Ok(Json::reserved(&with_cursor(json!({"messages": messages}), &search), Some(reservation)).response)
}

async fn show(call: Arc<Call>, path: NamePath, _: Nothing) -> Answer<Response> {
    let (app, mut letter) = (&call.app, find_named(&call, &path).await?);
    let reservation = wait_for_memory(app.budget.reserve(4 * letter.ticket.bytes)).await?;
    if let Some(Found::Dead(whole)) = app.store.whole_job(letter.ticket.id).await? {
        letter = whole;
    }
    Ok(Json::reserved(&view(letter, &app.mask), Some(reservation)).response)
}

async fn delete(call: Arc<Call>, path: NamePath, _: Nothing) -> Answer<Response> {
    let id = find_named(&call, &path).await?.ticket.id;
    if call.app.store.purge(&[id]).await? == 1 { done() } else { Err(unknown()) }
}

async fn retry(call: Arc<Call>, path: NamePath, _: Nothing) -> Answer<Response> {
    let letter = find_named(&call, &path).await?;
    let id = letter.ticket.id;
    if call.app.store.replay(vec![letter]).await? == 1 { created(&json!({"messageId": id})) } else { Err(unknown()) }
}

async fn delete_many(call: Arc<Call>, _: Nothing, _: Nothing) -> Answer<Response> {
    let (mut search, mut deleted) = (Search::new(&call, Query::of_bulk_action(&call).await?)?, 0);
    let _reservation = wait_for_memory(call.app.budget.reserve(2 * DeadPage::MAX_BYTES)).await?;
    let limit = search.count.unwrap_or(usize::MAX);
    while !search.is_over() && deleted < limit {
        let ids: Vec<_> = search.next(limit - deleted).await?.iter().map(|letter| letter.ticket.id).collect();
        deleted += call.app.store.purge(&ids).await?;
    }
    json(&with_cursor(json!({"deleted": deleted}), &search))
}

async fn retry_many(call: Arc<Call>, _: Nothing, _: Nothing) -> Answer<Response> {
    let (mut search, mut responses) = (Search::new(&call, Query::of_bulk_action(&call).await?)?, Vec::new());
    let _reservation = wait_for_memory(call.app.budget.reserve(2 * DeadPage::MAX_BYTES)).await?;
    let limit = search.count.unwrap_or(search.ids.as_ref().map_or(MAX_PAGE_SIZE, Vec::len));
    while !search.is_over() && responses.len() < limit {
        let mut letters = search.next(limit - responses.len()).await?;
        responses.extend(letters.iter().map(|letter| json!({"messageId": letter.ticket.id})));
        letters.sort_by_key(|letter| letter.died);
        call.app.store.replay(letters).await?;
    }
    created(&with_cursor(json!({"responses": responses}), &search))
}

fn created(answer: &Value) -> Answer<Response> {
    let mut response = json(answer)?;
    *response.status_mut() = StatusCode::CREATED;
    Ok(response)
}
