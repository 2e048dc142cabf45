//! Chooses which of a caller's headers are stored with the job.

use http::{HeaderMap, HeaderName, HeaderValue, header::CONNECTION};
use relayer_shared::{
    codec::units::list_items,
    model::headers::{HOP_BY_HOP, Headers},
};

use super::policy_headers::{CALLBACK_HEADER, ERROR_CALLBACK_HEADER, HEADER, SERVER_CERT, TOKEN};

/// Policy headers that are not stored, because they are large or hold credentials that masking would not find. The
/// other policy headers are stored for people who inspect the job, but are not sent to the target.
const NOT_KEPT: &[&str] = &[TOKEN, HEADER, CALLBACK_HEADER, ERROR_CALLBACK_HEADER, SERVER_CERT];

/// Returns the headers to store. A header in `added` replaces any received header of the same name.
pub fn headers(received: &HeaderMap, added: &[(HeaderName, HeaderValue)]) -> Headers {
    let named_by_connection = |name: &HeaderName| {
        let values = received.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
        values.flat_map(list_items).any(|listed| listed.eq_ignore_ascii_case(name.as_str()))
    };
    let is_dropped = |name: &HeaderName| {
        HOP_BY_HOP.contains(&name.as_str())
            || NOT_KEPT.contains(&name.as_str())
            || named_by_connection(name)
            || added.iter().any(|(other, _)| other == name)
    };
    received
        .iter()
        .filter(|(name, _)| !is_dropped(name))
        .chain(added.iter().map(|(name, value)| (name, value)))
        .collect()
}
