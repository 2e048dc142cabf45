//! Keeps the secrets in headers that were shown masked, and are then sent back in an edit.

use http::{HeaderMap, HeaderName, HeaderValue};
use relayer_shared::model::mask::MASKED;

/// Returns the `given` headers, with the `stored` values in place of those that are exactly as they were `shown`. The
/// error is the name of a header that is masked in any other way.
pub fn restore(given: &HeaderMap, stored: &HeaderMap, shown: &HeaderMap) -> Result<HeaderMap, HeaderName> {
    let is_masked = |value: &HeaderValue| value.to_str().is_ok_and(|text| text.contains(MASKED));
    let mut headers = HeaderMap::new();
    for name in given.keys() {
        // Repeats of a header are shown as one value, with commas between them.
        let joined =
            |all: &HeaderMap| all.get_all(name).iter().map(HeaderValue::as_bytes).collect::<Vec<_>>().join(&b", "[..]);
        let values = match given.get_all(name) {
            _ if shown.contains_key(name) && joined(given) == joined(shown) => stored.get_all(name),
            values if values.iter().any(is_masked) => return Err(name.clone()),
            values => values,
        };
        for value in values {
            headers.append(name, value.clone());
        }
    }
    Ok(headers)
}
