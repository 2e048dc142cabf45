//! Every way an HTTP call can fail, with its status and its message.

use std::time::Duration;

use http::{
    HeaderName, HeaderValue, StatusCode,
    header::{ALLOW, CONNECTION, RETRY_AFTER, SEC_WEBSOCKET_VERSION, WWW_AUTHENTICATE},
};
use relayer_shared::{model::id::Id, runtime::throttle::Throttle, store::StoreError};
use serde::Serialize;

use crate::auth::users::AuthError;

static OVERFLOW_WARNINGS: Throttle = Throttle::new(Duration::from_secs(10));

#[derive(Debug, PartialEq)]
pub enum ApiError {
    Invalid(Vec<String>),
    Unauthorized(AuthError),
    /// A webhook's signature is missing, wrong or stale.
    Unverified(String),
    Forbidden(String),
    NotFound(String),
    /// The path does not take this method. The string lists the methods that it does take.
    WrongMethod(String),
    WrongWebSocketVersion,
    TooSlow(String),
    Conflict(String),
    /// A channel has no room, or a lane or user is over its share.
    Full(String),
    /// The user is over their rate, and must wait this long.
    TooFast(String, Duration),
    /// The user is over their share of connections, so this one is closed too.
    TooManyWaits(String),
    NoReply(String),
    BodyTooLarge(String),
    HeadTooLarge(String),
    Internal(String),
    Unavailable(String),
    /// Some of a batch's jobs were accepted, and the others met this error. The list has the id of each that was accepted.
    Partly(Box<Self>, Vec<Option<Id>>),
}

#[derive(Serialize, utoipa::ToSchema)]
#[schema(as = Error)]
pub struct ErrorBody {
    ok: bool,
    pub errors: Vec<String>,
    /// Present if part of a batch was accepted all the same: each item's id, or null if it was not accepted.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<Option<String>>>)]
    ids: Option<Vec<Option<Id>>>,
}

impl ApiError {
    pub fn invalid(error: impl Into<String>) -> Self {
        Self::Invalid(vec![error.into()])
    }

    pub fn key_reused() -> Self {
        Self::Conflict("this idempotency key was used for a different request within --idempotency-window".to_owned())
    }

    pub fn status(&self) -> StatusCode {
        match self {
            Self::Invalid(_) | Self::WrongWebSocketVersion => StatusCode::BAD_REQUEST,
            Self::Unauthorized(_) | Self::Unverified(_) => StatusCode::UNAUTHORIZED,
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::WrongMethod(_) => StatusCode::METHOD_NOT_ALLOWED,
            Self::TooSlow(_) => StatusCode::REQUEST_TIMEOUT,
            Self::Conflict(_) => StatusCode::CONFLICT,
            Self::Full(_) | Self::TooFast(..) | Self::TooManyWaits(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::NoReply(_) => StatusCode::GATEWAY_TIMEOUT,
            Self::BodyTooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::HeadTooLarge(_) => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            Self::Internal(_) => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Partly(error, _) => error.status(),
        }
    }

    pub fn body(self) -> ErrorBody {
        let errors = match self {
            Self::Invalid(errors) => errors,
            Self::Partly(error, ids) => {
                let mut body = error.body();
                body.errors
                    .push("the items that have an id in `ids` were accepted; send only the others again".to_owned());
                return ErrorBody { ids: Some(ids), ..body };
            }
            Self::Unauthorized(unknown) => vec![unknown.to_string()],
            Self::WrongMethod(allowed) => vec![format!("this path takes only {allowed}")],
            Self::WrongWebSocketVersion => vec!["Sec-WebSocket-Version must be 13".to_owned()],
            Self::Unverified(cause)
            | Self::Forbidden(cause)
            | Self::NotFound(cause)
            | Self::TooSlow(cause)
            | Self::Conflict(cause)
            | Self::Full(cause)
            | Self::TooFast(cause, _)
            | Self::TooManyWaits(cause)
            | Self::NoReply(cause)
            | Self::BodyTooLarge(cause)
            | Self::HeadTooLarge(cause)
            | Self::Internal(cause)
            | Self::Unavailable(cause) => vec![cause],
        };
        ErrorBody { ok: false, errors, ids: None }
    }

    /// The response header that goes with this error's status, if there is one.
    pub fn header(&self) -> Option<(HeaderName, HeaderValue)> {
        match self {
            Self::Unauthorized(_) => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            Self::WrongMethod(allowed) => allowed.parse().ok().map(|allowed| (ALLOW, allowed)),
            Self::WrongWebSocketVersion => Some((SEC_WEBSOCKET_VERSION, HeaderValue::from_static("13"))),
            Self::Unavailable(_) | Self::Full(_) => Some((RETRY_AFTER, HeaderValue::from_static("1"))),
            Self::TooFast(_, wait) => Some((RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).into())),
            Self::TooManyWaits(_) => Some((CONNECTION, HeaderValue::from_static("close"))),
            Self::Partly(error, _) => error.header(),
            _ => None,
        }
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        // The store logs the outages of Redis, but these failures are known only to its caller.
        match error {
            StoreError::Script(_) => tracing::error!(%error, "a call failed"),
            StoreError::Overflow(_) if OVERFLOW_WARNINGS.allows() => tracing::warn!(%error, "a call failed"),
            _ => {}
        }
        match error {
            StoreError::Record(_) => Self::Internal(error.for_callers()),
            _ => Self::Unavailable(error.for_callers()),
        }
    }
}
