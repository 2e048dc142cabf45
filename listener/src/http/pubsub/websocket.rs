//! Upgrades a connection to a WebSocket. Beacon's credentials come later, inside its messages.

use std::{future::ready, sync::Arc};

use http::{
    HeaderValue, StatusCode,
    header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, UPGRADE},
};
use hyper_util::rt::TokioIo;
use relayer_shared::model::job::Mode;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use crate::{
    http::{
        call::Call,
        endpoint::{Endpoint, Nothing},
        error::ApiError,
        reply::{self, Answer, Response},
        same_site,
    },
    live::beacon,
    net::socket::Socket,
};

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::get("/websocket", |call: Arc<Call>, Nothing, Nothing| ready(upgrade(&call)))
            .public()
            .responds(StatusCode::SWITCHING_PROTOCOLS, None, "The connection now speaks Beacon")
            .named("Topics", "openBeacon", "Upgrade to Beacon's WebSocket"),
    ]
}

pub fn is_wanted(call: &Call) -> bool {
    call.header(UPGRADE.as_str()).is_some_and(|protocol| protocol.eq_ignore_ascii_case(b"websocket"))
}

pub fn upgrade(call: &Call) -> Answer<Response> {
    let app = call.app.clone();
    if app.access.users.mode() == Mode::Local {
        same_site::check(&call.headers, &app.settings.allow_origin)
            .map_err(|refusal| ApiError::Forbidden(format!("{refusal}, or --allow-origin")))?;
    }
    accept(call, |socket, early| beacon::serve_websocket(socket, early, app))
}

/// Answers the handshake. `serve` then gets the socket, and the bytes that have already been read from it.
pub fn accept<F: Future<Output = ()> + Send>(
    call: &Call,
    serve: impl FnOnce(Socket, Vec<u8>) -> F + Send + 'static,
) -> Answer<Response> {
    if is_wanted(call) && call.header("sec-websocket-version") != Some(b"13") {
        return Err(ApiError::WrongWebSocketVersion);
    }
    let (true, Some(key), Some(upgrading)) = (is_wanted(call), call.header("sec-websocket-key"), call.upgrade.clone())
    else {
        return Err(ApiError::invalid(
            "this path takes a WebSocket handshake; a proxy must use HTTP/1.1, and pass on Upgrade and Connection",
        ));
    };
    call.app.connections.spawn(async move {
        // We take the socket back from hyper, which frees its HTTP buffers.
        if let Ok(Ok(parts)) = upgrading.await.map(hyper::upgrade::Upgraded::downcast::<TokioIo<Socket>>) {
            let early = Vec::from(&parts.read_buf[..]);
            drop(parts.read_buf);
            serve(parts.io.into_inner(), early).await;
        }
    });
    let mut response = reply::empty(StatusCode::SWITCHING_PROTOCOLS);
    response
        .headers_mut()
        .extend([(CONNECTION, HeaderValue::from_static("upgrade")), (UPGRADE, HeaderValue::from_static("websocket"))]);
    response.headers_mut().extend(derive_accept_key(key).try_into().map(|accept| (SEC_WEBSOCKET_ACCEPT, accept)));
    Ok(response)
}
