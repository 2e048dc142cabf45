//! Which of a caller's headers travel with the job.

use http::{HeaderMap, HeaderName, header::CONNECTION};
use relayer_shared::{headers::Headers, units::list_items};

use super::policy_headers::TOKEN;

/// These describe the hop to the listener. The consumer sets its own.
const THIS_HOP: &[&str] = &[
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "host",
    "content-length",
    "expect",
    TOKEN,
];

/// Policy headers stay, for those who read a job later; the consumer does not send them.
pub fn headers(received: &HeaderMap) -> Headers {
    let named_by_connection = |name: &HeaderName| {
        let values = received.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
        values.flat_map(list_items).any(|listed| listed.eq_ignore_ascii_case(name.as_str()))
    };
    received.iter().filter(|(name, _)| !THIS_HOP.contains(&name.as_str()) && !named_by_connection(name)).collect()
}
