use bytes::Bytes;
use http::{
    HeaderValue,
    header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS},
};
use relayer_shared::{budget::Reservation, view};
use serde::Serialize;
use warp::reply::Response;

pub fn json(value: &impl Serialize) -> Response {
    json_within(None, value)
}

/// The reservation lasts until the client has read the answer.
pub fn json_within(reservation: Option<Reservation>, value: &impl Serialize) -> Response {
    let text = view::to_json(value);
    let body: Bytes = match reservation {
        Some(reservation) => reservation.attach(text),
        None => text.into(),
    };
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
