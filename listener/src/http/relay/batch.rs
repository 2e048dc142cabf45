//! `POST /batch`: many relays in one call.

use std::sync::Arc;

use http::Uri;
use relayer_shared::{
    model::{id::Id, new_job::NewJob},
    store::{Accepted, Refusal, Submission},
};
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{
    batch_item::{BatchItem, Item},
    new_job::Request,
    policy_headers::{self, IDEMPOTENCY_KEY},
    submit::submit,
};
use crate::{
    auth::user::User,
    http::{
        call::Call,
        endpoint::{Endpoint, Nothing},
        error::ApiError,
        reply::{Answer, Json},
    },
    json_fields,
};

const MAX_ITEMS: usize = 1000;

pub fn endpoints() -> Vec<Endpoint> {
    let endpoint = Endpoint::post("/batch", accept).with_body::<Batch>();
    let endpoint = endpoint.with_header(IDEMPOTENCY_KEY, "Makes it safe to send this batch again.");
    vec![endpoint.named("Relays", "relayBatch", "Queue up to 1,000 requests")]
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "this only describes the body")]
struct Batch(Vec<BatchItem>);

#[derive(Serialize, ToSchema)]
struct AcceptedBatch {
    ok: bool,
    /// The id of each item, in order.
    ids: Vec<Id>,
    /// The positions, from 0, of the items that repeat an earlier request.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    duplicates: Vec<usize>,
    /// The positions of the items that have replaced a job or schedule of the same name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    replaced: Vec<usize>,
}

async fn accept(call: Arc<Call>, _: Nothing, _: Nothing) -> Answer<Json<AcceptedBatch>> {
    let user = call.user()?;
    user.check_relay().map_err(ApiError::Forbidden)?;
    let key = policy_headers::read_api_headers(&call.headers, true).map_err(ApiError::Invalid)?;
    let body = call.read_body().await?;
    let jobs = read_items(&body, |index, item| new_job(&call, &user, item, key.as_deref().map(|key| (key, index))))?;

    let mut submission = Submission::new(jobs);
    submit_all(&call, &user, &mut submission).await?;
    let accepted: Vec<_> = submission.accepted.into_iter().flatten().collect();
    let positions = |has: fn(&Accepted) -> bool| (0..accepted.len()).filter(|index| has(&accepted[*index])).collect();
    Ok(Json::new(&AcceptedBatch {
        ok: true,
        ids: accepted.iter().map(|job| job.id).collect(),
        duplicates: positions(|job| job.is_duplicate),
        replaced: positions(|job| job.has_replaced),
    }))
}

/// Parses a JSON array with `read`, and names the position of every item that is wrong.
pub fn read_items<T>(body: &[u8], mut read: impl FnMut(usize, &RawValue) -> Result<T, Vec<String>>) -> Answer<Vec<T>> {
    let array = json_fields::document(body).map_err(ApiError::invalid)?;
    let items: Vec<&RawValue> =
        serde_json::from_str(array.get()).map_err(|_| ApiError::invalid("the body must be a JSON array"))?;
    if items.len() > MAX_ITEMS {
        return Err(ApiError::invalid(format!("the batch has {} items, and the limit is {MAX_ITEMS}", items.len())));
    }
    let (mut all, mut errors) = (Vec::with_capacity(items.len()), Vec::new());
    for (index, item) in items.into_iter().enumerate() {
        match read(index, item) {
            Ok(item) => all.push(item),
            Err(found) => errors.extend(found.into_iter().map(|error| format!("item {index}: {error}"))),
        }
    }
    if errors.is_empty() { Ok(all) } else { Err(ApiError::Invalid(errors)) }
}

/// Like [`submit`], but the error says which of the jobs were accepted, if any were.
pub async fn submit_all(call: &Call, user: &User, submission: &mut Submission) -> Answer<()> {
    let error = match submit(call, user, submission).await {
        Ok(()) => return Ok(()),
        Err(Refusal::KeyReused(index)) => {
            ApiError::Conflict(format!("item {index}: its idempotency key was used for a different request"))
        }
        Err(refusal) => refusal.into(),
    };
    let ids: Vec<_> = submission.accepted.iter().map(|accepted| accepted.map(|job| job.id)).collect();
    Err(if ids.iter().any(Option::is_some) { ApiError::Partly(Box::new(error), ids) } else { error })
}

/// `batch_key` is the idempotency key of the whole call, with this item's position.
fn new_job(call: &Call, user: &User, item: &RawValue, batch_key: Option<(&str, usize)>) -> Result<NewJob, Vec<String>> {
    let Item { method, mut headers, body } = Item::read(item, &call.app.settings)?;
    if let Some(key) = batch_key.and_then(|(key, index)| format!("{key}/{index}").into_bytes().try_into().ok()) {
        headers.entry(IDEMPOTENCY_KEY).or_insert(key);
    }
    let options = policy_headers::read(&headers, &call.app.settings)?;
    let request = Request { method: &method, uri: &Uri::default(), headers: &headers, options };
    request.check(user).and_then(|()| request.into_job(call, user, body)).map_err(|error| vec![error])
}
