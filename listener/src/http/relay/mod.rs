//! Accepts a relay: reads its `X-Relayer-*` headers, builds the job, queues it, and answers with its id.
//! `batch.rs` accepts many in one call, and `results.rs` serves the result of a relay afterwards.

pub mod batch;
mod batch_item;
pub mod forwarded;
mod new_job;
pub mod policy_headers;
pub mod results;
pub mod submit;
pub mod token_leak;

use futures_util::future::OptionFuture;
use http::header::LOCATION;
use relayer_shared::{model::view::Report, store::Submission};
use serde::Serialize;
use utoipa::{
    ToSchema,
    openapi::{KnownFormat, ObjectBuilder, Required, SchemaFormat, Type},
};

use self::{new_job::Request, submit::submit};
use super::{
    call::Call,
    endpoint::description::Description,
    error::ApiError,
    reply::{self, Answer, Json, Response},
};

#[derive(Serialize, ToSchema)]
struct Accepted<'a> {
    /// The job's id. With `X-Relayer-Wait`, the rest of its result is here too if the job has ended.
    #[serde(flatten)]
    result: Report<'a>,
    ok: bool,
    /// Whether an earlier request had the same idempotency key. If so, `id` is that request's id.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    duplicate: bool,
    /// Whether this has replaced an unfinished job, or a schedule, of the same name.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    replaced: bool,
}

pub fn description() -> Description {
    let mut description = Description::new();
    description.name("Relays", "relay", "Queue a request. It may have any method, path and content type");
    // Bearer tokens are not offered, because a relay's `Authorization` is meant for its target.
    description.allow_tokens(&["token"]);
    for (name, text) in policy_headers::DESCRIPTIONS.iter().filter(|(name, _)| *name != policy_headers::TOKEN) {
        description.add_header(name, text, *name == policy_headers::HOST);
    }
    let bytes =
        ObjectBuilder::new().schema_type(Type::String).format(Some(SchemaFormat::KnownFormat(KnownFormat::Binary)));
    description.add_body("application/octet-stream", bytes.into(), Required::False);
    description.add_json_response::<Accepted<'_>>("200", "Redis has the request");
    description
}

pub async fn answer(call: &Call) -> Response {
    reply::respond_and_count("relay", accept(call).await)
}

async fn accept(call: &Call) -> Answer<Response> {
    let (app, user) = (&call.app, call.relay_user()?);
    user.check_relay().map_err(ApiError::Forbidden)?;
    let options = policy_headers::read(&call.headers, &app.settings).map_err(ApiError::Invalid)?;
    let (wait, request) =
        (options.wait, Request { method: &call.method, uri: &call.uri, headers: &call.headers, options });
    request.check(&user).map_err(ApiError::invalid)?;
    let _permit = call.permit_to_wait(&user, wait.unwrap_or_default().duration())?;
    let job = request.into_job(call, &user, call.read_body().await?).map_err(ApiError::invalid)?;

    let (is_schedule, mut submission) = (job.is_schedule(), Submission::new([job]));
    submit(call, &user, &mut submission).await?;
    let accepted = submission.accepted[0].ok_or_else(|| ApiError::Internal("the job got no answer".to_owned()))?;
    let (id, duplicate, replaced) = (accepted.id, accepted.is_duplicate, accepted.has_replaced);
    // The body must not stay in memory while the call waits.
    drop(submission);

    tracing::debug!(%id, traceparent = call.header("traceparent").and_then(|text| str::from_utf8(text.get(..55)?).ok()), duplicate, "accepted");

    // The job is accepted by now, so nothing that goes wrong with the wait may turn the answer into an error.
    let waited =
        OptionFuture::from(wait.map(|wait| Box::pin(results::wait_for_end(call, &user, id, wait.duration())))).await;
    let (result, reservation) = waited.and_then(Result::ok).filter(|(result, _)| result.state.is_final()).unzip();
    let result = result.as_ref().map_or_else(|| Report::only_id(id), |result| results::report(id, result));
    let mut response =
        Json::reserved(&Accepted { result, ok: true, duplicate, replaced }, reservation.flatten()).response;
    let base = call.app.settings.public_url.as_ref().map_or("", |url| url.as_str());
    let location = format!("{base}/{}/{id}", if is_schedule { "schedules" } else { "response" });
    response.headers_mut().extend(location.try_into().map(|location| (LOCATION, location)));
    Ok(response)
}
