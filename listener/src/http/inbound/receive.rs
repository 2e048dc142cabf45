//! `POST /in/<name>`: verifies a webhook, and answers once it is stored.

use std::{sync::Arc, time::Duration};

use http::{Method, StatusCode};
use relayer_shared::{
    codec::{moment, units::Size},
    model::{
        headers::RELAYER_PREFIX,
        id::Id,
        inbound::{Inbound, scheme::Scheme},
        job::Mode,
    },
    runtime::{settings, throttle::Throttle},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::intake::{self, Verified};
use crate::http::{
    call::Call,
    endpoint::Endpoint,
    error::ApiError,
    relay::policy_headers::TOKEN,
    reply::{self, Answer, Json},
};

const PATH_PREFIX: &str = "/in/";
/// A wrong secret shows only in refusals, so they are logged. Anyone can cause one, so that happens only now and then.
static REFUSAL_REPORTS: Throttle = Throttle::new(Duration::from_secs(10));

pub fn endpoints() -> Vec<Endpoint> {
    let endpoint = Endpoint::post("/in/{name}", receive).public().skips_unknown_parameters();
    vec![endpoint.named("Inbound", "receiveWebhook", "Take a provider's webhook, which needs a signature and no token")]
}

#[derive(Deserialize, IntoParams)]
pub struct NamePath {
    pub name: String,
}

#[derive(Deserialize, IntoParams)]
struct SecretQuery {
    /// For the scheme `url-secret`.
    secret: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Received {
    pub ok: bool,
    /// The id of the job or of the event.
    pub id: Option<Id>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub duplicate: bool,
}

/// Whether this looks both like a webhook and like a relay, or like a call with policies.
pub fn may_be_webhook(call: &Call) -> bool {
    call.path().starts_with(PATH_PREFIX)
        && call.method == Method::POST
        && call.headers.keys().any(|name| name.as_str().starts_with(RELAYER_PREFIX))
}

/// A webhook's sender has no say in how it is handled. But a relay may have any path, so the request stays a relay if it
/// has a user's token, or if there is no such address.
pub async fn drop_policy_headers(call: &mut Call) {
    let users = &call.app.access.users;
    let is_of_user =
        users.mode() == Mode::Shared && call.header(TOKEN).is_some_and(|token| users.identify(Some(token)).is_ok());
    let name = percent_encoding::percent_decode_str(call.path()[PATH_PREFIX.len()..].trim_end_matches('/'))
        .decode_utf8_lossy();
    if is_of_user || matches!(find(call, &name).await, Err(ApiError::NotFound(_))) {
        return;
    }
    let names: Vec<_> = call.headers.keys().filter(|name| name.as_str().starts_with(RELAYER_PREFIX)).cloned().collect();
    for name in names {
        call.headers.remove(name);
    }
}

async fn find(call: &Call, name: &str) -> Answer<(String, Arc<Inbound>)> {
    let unknown = || ApiError::NotFound("there is no such inbound address".to_owned());
    let name = settings::name(name).map_err(|_| unknown())?;
    let is_seen = call.app.store.has_seen_inbound(&name);
    let _permit = if is_seen { None } else { call.app.inbound_rates.permit_to_look_up().await };
    let inbound = call.app.store.recent_inbound(&name).await?.ok_or_else(unknown)?;
    Ok((name, inbound))
}

async fn receive(call: Arc<Call>, path: NamePath, query: SecretQuery) -> Answer<Json<Received>> {
    let (app, (name, inbound)) = (&call.app, find(&call, &path.name).await?);
    let verifier = &inbound.verifier;
    let unverified = |cause: String| {
        if REFUSAL_REPORTS.allows() {
            tracing::warn!(address = name, cause, "refused a webhook");
        }
        ApiError::Unverified(cause)
    };
    let claim =
        verifier.check_head(&call.headers, query.secret.as_deref(), moment::now() / 1000).map_err(unverified)?;
    let own_limit =
        inbound.max_body.filter(|limit| *limit < app.settings.max_body.0).map(|limit| (Size(limit), "max_body"));
    let body = call
        .read_body_within(own_limit.unwrap_or((app.settings.max_body, "--max-body")), &app.unauthenticated_budget)
        .await?;
    claim.map_or(Ok(()), |claim| verifier.check_body(&claim, &body)).map_err(unverified)?;
    // Only verified requests count, so that a forger cannot use up the provider's rate.
    app.inbound_rates.count_webhook(&name, inbound.max_rate)?;

    if let Some(answer) = verifier.scheme.handshake(&body) {
        return Ok(Json::from_raw_response(reply::bytes("text/plain", answer.into())));
    }
    let received = intake::store(&call, Verified { name: &name, inbound: &inbound, body }).await?;
    // Slack shows the body of the answer to a slash command as a message.
    Ok(if verifier.scheme == Scheme::Slack {
        Json::from_raw_response(reply::empty(StatusCode::OK))
    } else {
        Json::new(&received)
    })
}
