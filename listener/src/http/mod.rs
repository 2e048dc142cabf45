//! The HTTP port. A request with `X-Relayer-Host` is a relay, whatever its method and path, and goes straight to
//! `relay`. `qstash` serves the paths under `/v2`. Any other request is for Relayer's own API, which `api` routes to a
//! module in `pubsub`, `inbound`, `admin` or `dashboard`.

mod admin;
mod api;
mod body;
mod call;
mod dashboard;
mod endpoint;
mod error;
mod id_or_name;
mod inbound;
mod json_headers;
mod masked_headers;
mod pubsub;
mod qstash;
mod relay;
mod reply;
mod same_site;
mod signing_secret;

use std::{convert::Infallible, pin::pin, sync::Arc};

use futures_util::FutureExt;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use relayer_shared::model::view;

use self::{call::Call, error::ApiError, relay::policy_headers, reply::Response};
pub use self::{inbound::rates::InboundRates, same_site::is_loopback_url};
use crate::{
    app::App,
    net::{half_close::HalfClose, socket::Socket},
};

const MAX_HEADERS: usize = 256;
/// hyper's parser accepts this many times `--max-header`, so that a request that is somewhat too large reaches us and
/// gets an error in JSON.
const HEADER_SLACK: usize = 4;

pub async fn serve(mut socket: Socket, app: Arc<App>) {
    let (serving, half_close) = (app.clone(), Arc::new(HalfClose::new(&app.stopping)));
    socket.half_close = Some(half_close.clone());
    let peer_ip = socket.peer_ip();
    let service = service_fn(move |request| {
        half_close.defer_end();
        let (call, half_close) = (Call::new(serving.clone(), half_close.clone(), peer_ip, request), half_close.clone());
        answer(call).inspect(move |_| half_close.stop_deferring_end()).map(Ok::<_, Infallible>).boxed()
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(app.settings.header_timeout.duration())
        .max_headers(MAX_HEADERS)
        .max_buf_size((app.settings.max_header.0 * HEADER_SLACK).max(64 * 1024))
        .serve_connection(TokioIo::new(socket), service)
        .with_upgrades();
    let mut connection = pin!(connection);
    let stopping = app.stopping.child_token();
    let ended = match stopping.run_until_cancelled(&mut connection).await {
        Some(ended) => ended,
        None => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = ended {
        tracing::debug!(%error, "a connection ended badly");
    }
}

async fn answer(mut call: Call) -> Response {
    if inbound::receive::may_be_webhook(&call) {
        Box::pin(inbound::receive::drop_policy_headers(&mut call)).await;
    }
    let call = Arc::new(call);
    let mut response = route(&call).await;
    if !call.discard_body().await && response.status() != http::StatusCode::SWITCHING_PROTOCOLS {
        response.headers_mut().insert(http::header::CONNECTION, http::HeaderValue::from_static("close"));
    }
    response
}

async fn route(call: &Arc<Call>) -> Response {
    let limit = call.app.settings.max_header;
    if call.head_bytes() > limit.0 {
        let error = ApiError::HeadTooLarge(format!("the path and headers are over {limit} (--max-header)"));
        return reply::respond_and_count(api::NO_ENDPOINT, Err(error));
    }
    if let Err(error) = call.learn_new_token().await {
        return reply::respond_and_count(api::NO_ENDPOINT, Err(error));
    }
    // A mistyped `X-Relayer-Host` must not turn a relay into a call of our own API.
    if call.header(policy_headers::HOST).is_some() || policy_headers::has_unknown(&call.headers) {
        relay::answer(call).await
    } else if qstash::serves(call) {
        Box::pin(qstash::answer(call.clone())).await
    } else {
        Box::pin(api::answer(call.clone())).await
    }
}

/// Builds a complete HTTP error response as bytes, for a connection that is refused without being handed to hyper.
pub fn refusal(status: http::StatusCode, reason: &str) -> Vec<u8> {
    let body = view::to_json(&ApiError::invalid(reason).body());
    let retry = if status.is_server_error() { "retry-after: 1\r\n" } else { "" };
    let head = format!("HTTP/1.1 {status}\r\n{retry}connection: close\r\ncontent-type: application/json");
    [format!("{head}\r\ncontent-length: {}\r\n\r\n", body.len()).into_bytes(), body].concat()
}
