//! The HTTP headers of a job or a response, in the compact form in which they are stored.

use bytes::Bytes;
use http::{HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

/// Headers with this prefix are instructions to Relayer, and are never sent to a target.
pub const RELAYER_PREFIX: &str = "x-relayer-";

/// Headers that apply only to the connection between the caller and the listener. The consumer sets its own.
pub const HOP_BY_HOP: &[&str] = &[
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
];

/// HTTP headers, repeats included, packed as `name:value\n` so that a job needs one allocation for them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Headers(Bytes);

impl Headers {
    /// Names are in lower case.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.split(|byte| *byte == b'\n').filter_map(|line| {
            let colon = line.iter().position(|byte| *byte == b':')?;
            Some((str::from_utf8(&line[..colon]).ok()?, &line[colon + 1..]))
        })
    }

    /// The first value of the header `name`, which must be given in lower case.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.iter().find(|(other, _)| *other == name).map(|(_, value)| value)
    }

    pub fn to_map(&self) -> http::HeaderMap {
        let pair = |(name, value): (&str, &[u8])| Some((name.parse::<HeaderName>().ok()?, value.try_into().ok()?));
        self.iter().filter_map(pair).collect()
    }

    /// Makes a list with a single header. `value` must have no line break.
    pub(crate) fn only(name: &HeaderName, value: &str) -> Self {
        Self::pack([(name.as_str(), value)].into_iter())
    }

    fn pack<'a>(headers: impl Iterator<Item = (&'a str, impl AsRef<[u8]>)>) -> Self {
        let mut packed = Vec::with_capacity(256);
        for (name, value) in headers {
            for part in [name.as_bytes(), b":", value.as_ref(), b"\n"] {
                packed.extend_from_slice(part);
            }
        }
        Self(packed.into())
    }

    /// These headers, followed by those of `defaults` whose names they lack.
    pub fn with_defaults(&self, defaults: &Self) -> Self {
        Self::pack(self.iter().chain(defaults.iter().filter(|(name, _)| self.get(name).is_none())))
    }

    /// Replaces each value with `change(name, value)`, which must add no line break.
    pub(crate) fn map_values(&self, change: impl Fn(&str, &str) -> String) -> Self {
        Self::pack(self.iter().map(|(name, value)| (name, change(name, &String::from_utf8_lossy(value)))))
    }

    /// The W3C `traceparent` header, unless it is missing or implausibly long.
    pub fn traceparent(&self) -> Option<&str> {
        let (_, value) = self.iter().find(|(name, value)| *name == "traceparent" && value.len() <= 128)?;
        str::from_utf8(value).ok()
    }

    pub fn byte_len(&self) -> usize {
        self.0.len()
    }
}

impl<'a> FromIterator<(&'a HeaderName, &'a HeaderValue)> for Headers {
    fn from_iter<I: IntoIterator<Item = (&'a HeaderName, &'a HeaderValue)>>(headers: I) -> Self {
        Self::pack(headers.into_iter().map(|(name, value)| (name.as_str(), value)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn packing_keeps_every_header(pairs in prop::collection::vec(("[a-z-]{1,9}", "[ -~é\t]{0,20}"), 0..8)) {
            let typed: Vec<(HeaderName, HeaderValue)> =
                pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.as_bytes().try_into().unwrap())).collect();
            let headers: Headers = typed.iter().map(|(name, value)| (name, value)).collect();
            let expected: Vec<_> = pairs.iter().map(|(name, value)| (name.as_str(), value.as_bytes())).collect();
            prop_assert_eq!(headers.iter().collect::<Vec<_>>(), expected);
        }
    }
}
