//! Parses HTTP headers that are given as a JSON object, within the limits that real headers have.

use http::{HeaderMap, HeaderName, HeaderValue};
use relayer_shared::codec::units::Size;
use serde_json::value::RawValue;

use super::MAX_HEADERS;
use crate::json_fields::{self, Entries};

/// A value is a string, a number, a boolean, a list of those, or null for none. The errors never quote a value, which
/// may be a credential.
pub fn read(object: &RawValue, max_bytes: Size) -> Result<HeaderMap, String> {
    let malformed = || format!("expected an object of at most {MAX_HEADERS} headers");
    let (mut headers, mut bytes) = (HeaderMap::new(), 0);
    for (name, values) in Entries::read(object, MAX_HEADERS).ok_or_else(malformed)? {
        let name: HeaderName = name.trim().parse().map_err(|_| format!("{name:.64} is not a header's name"))?;
        let invalid = || format!("the value of {name} must be text on one line");
        let texts = if values.get() == "null" {
            Ok(Vec::new())
        } else {
            json_fields::list(values, MAX_HEADERS, json_fields::scalar)
        };
        for text in texts.map_err(|_| invalid())? {
            bytes += name.as_str().len() + text.len();
            headers.append(&name, HeaderValue::from_bytes(text.trim().as_bytes()).map_err(|_| invalid())?);
        }
        if headers.len() > MAX_HEADERS {
            return Err(malformed());
        }
    }
    if bytes > max_bytes.0 { Err(format!("they are over {max_bytes} (--max-header)")) } else { Ok(headers) }
}
