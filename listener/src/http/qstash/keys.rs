//! `/v2/keys`: the caller's signing keys.

use std::sync::Arc;

use http::{HeaderValue, header::CACHE_CONTROL};
use relayer_shared::model::qstash::signing::SigningKeys;
use serde_json::json;

use super::values::json;
use crate::http::{
    call::Call,
    endpoint::{Endpoint, Nothing},
    reply::{Answer, Response},
};

pub fn endpoints() -> Vec<Endpoint> {
    vec![Endpoint::get("/v2/keys", show), Endpoint::post("/v2/keys/rotate", rotate)]
}

async fn show(call: Arc<Call>, _: Nothing, _: Nothing) -> Answer<Response> {
    answer(call.app.store.signing_keys(&call.user()?.name).await?)
}

async fn rotate(call: Arc<Call>, _: Nothing, _: Nothing) -> Answer<Response> {
    answer(call.app.store.rotate_signing_keys(&call.user()?.name).await?)
}

fn answer(SigningKeys { current, next }: SigningKeys) -> Answer<Response> {
    let mut response = json(&json!({"current": current, "next": next}))?;
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}
