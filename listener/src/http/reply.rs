//! The responses that the API's handlers return, and their conversion to HTTP.

use std::marker::PhantomData;

use bytes::Bytes;
use http::{
    HeaderValue, StatusCode,
    header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS},
};
use relayer_shared::{
    model::{id::Id, view},
    runtime::budget::Reservation,
};
use serde::Serialize;
use utoipa::ToSchema;
pub use warp::reply::Response;

use super::{endpoint::description::Description, error::ApiError};
use crate::metrics::METRICS;

pub type Answer<R> = Result<R, ApiError>;

/// What a handler may answer with.
pub trait Reply: 'static {
    fn into_response(self) -> Response;
    fn describe(description: &mut Description);
}

/// An endpoint that answers with a plain response describes it with `Endpoint::responds`.
impl Reply for Response {
    fn into_response(self) -> Response {
        self
    }

    fn describe(_: &mut Description) {}
}

/// A response whose body is a `T` in JSON.
pub struct Json<T> {
    pub response: Response,
    shape: PhantomData<fn() -> T>,
}

impl<T: Serialize> Json<T> {
    pub fn new(value: &T) -> Self {
        Self::reserved(value, None)
    }

    /// Like [`Self::new`], but holds a memory reservation until the response has been sent.
    pub fn reserved(value: &T, reservation: Option<Reservation>) -> Self {
        Self::from_text(view::to_json(value), reservation)
    }
}

impl<T> Json<T> {
    pub fn created_if(mut self, is_new: bool) -> Self {
        if is_new {
            *self.response.status_mut() = StatusCode::CREATED;
        }
        self
    }

    /// Wraps some other response, such as a WebSocket upgrade, for an endpoint that usually answers with a `T`.
    pub fn from_raw_response(response: Response) -> Self {
        Self { response, shape: PhantomData }
    }

    /// For JSON that is already text, such as a stored event.
    pub fn from_text(text: Vec<u8>, reservation: Option<Reservation>) -> Self {
        let body = match reservation {
            Some(reservation) => reservation.attach(text),
            None => text.into(),
        };
        Self { response: bytes("application/json", body), shape: PhantomData }
    }
}

impl<T: ToSchema + 'static> Reply for Json<T> {
    fn into_response(self) -> Response {
        self.response
    }

    fn describe(description: &mut Description) {
        description.add_json_response::<T>("200", "Done");
    }
}

/// The answer of a call that only reports success.
#[derive(Serialize, ToSchema)]
pub struct Done {
    ok: bool,
    /// The job that the call acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<Id>,
}

pub fn done(id: Option<Id>) -> Json<Done> {
    Json::new(&Done { ok: true, id })
}

pub fn empty(status: StatusCode) -> Response {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

pub fn bytes(content_type: &'static str, body: Bytes) -> Response {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// Turns an error into its response, and counts the request in metrics under `route`.
pub fn respond_and_count(route: &'static str, answer: Answer<Response>) -> Response {
    respond_and_count_with(route, answer, ApiError::body)
}

/// Like [`respond_and_count`], for an API whose errors have another `shape`.
pub fn respond_and_count_with<B: Serialize>(
    route: &'static str,
    answer: Answer<Response>,
    shape: fn(ApiError) -> B,
) -> Response {
    let response = answer.unwrap_or_else(|error| {
        let (status, header) = (error.status(), error.header());
        let mut response = Json::new(&shape(error)).response;
        *response.status_mut() = status;
        response.headers_mut().extend(header);
        response
    });
    METRICS.note_request(route, response.status());
    response
}
