use bytes::Bytes;
use http::{HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

/// Headers with this prefix speak to Relayer and never go out.
pub const RELAYER_PREFIX: &str = "x-relayer-";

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

    pub fn byte_len(&self) -> usize {
        self.0.len()
    }
}

impl<'a> FromIterator<(&'a HeaderName, &'a HeaderValue)> for Headers {
    fn from_iter<I: IntoIterator<Item = (&'a HeaderName, &'a HeaderValue)>>(headers: I) -> Self {
        let mut packed = Vec::with_capacity(256);
        for (name, value) in headers {
            packed.extend_from_slice(name.as_ref());
            packed.push(b':');
            packed.extend_from_slice(value.as_bytes());
            packed.push(b'\n');
        }
        Self(packed.into())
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
