//! Verifies a webhook's signature, and signs it afresh for the app.

use http::{HeaderMap, HeaderName};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::scheme::{Format, STANDARD_FAMILIES, Scheme, header};
use crate::model::user::account::TokenHash;

/// How far a timestamp may be from our clock. Stripe, Slack and Standard Webhooks all recommend five minutes.
const TOLERANCE_SECONDS: u64 = 300;

/// This type is stored in Redis; `codec/record.rs` says how to change it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Verifier {
    #[serde(rename = "1")]
    pub scheme: Scheme,
    /// Any of them is accepted, so that a secret can be rotated.
    #[serde(rename = "2")]
    pub secrets: Vec<String>,
}

/// What a request's headers claim. This is checked before the body is read.
pub struct Claim<'a> {
    format: Format,
    timestamp: &'a str,
    signatures: Vec<&'a str>,
}

impl Verifier {
    /// `now` is in Unix seconds. Returns `None` if the request is already verified, by the secret in its URL.
    pub fn check_head<'a>(
        &self,
        headers: &'a HeaderMap,
        url_secret: Option<&str>,
        now: i64,
    ) -> Result<Option<Claim<'a>>, String> {
        let Some(format) = self.scheme.format(headers) else {
            let given = TokenHash::of(url_secret.ok_or("the URL lacks its secret")?.as_bytes());
            let is_right = self.secrets.iter().any(|secret| TokenHash::of(secret.as_bytes()) == given);
            return if is_right { Ok(None) } else { Err("the secret in the URL is wrong".to_owned()) };
        };
        let value =
            header(headers, &format.header).ok_or_else(|| format!("the header {} is missing", format.header))?;
        let parts: Vec<_> =
            self.scheme.separator().map_or(vec![value], |separator| value.split(separator).map(str::trim).collect());
        let signatures = parts.iter().filter_map(|part| part.strip_prefix(&format.prefix)).collect();
        let timestamp = match &format.timestamp_header {
            Some(name) => header(headers, name),
            None => parts.iter().find_map(|part| part.strip_prefix("t=")),
        };
        if self.scheme.has_timestamp() {
            let seconds: i64 = timestamp
                .and_then(|text| text.parse().ok())
                .ok_or("the signature lacks a timestamp in Unix seconds")?;
            if seconds.abs_diff(now) > TOLERANCE_SECONDS {
                return Err("the signature's timestamp is over five minutes from this server's time".to_owned());
            }
        }
        Ok(Some(Claim { timestamp: timestamp.unwrap_or_default(), signatures, format }))
    }

    pub fn check_body(&self, Claim { format, timestamp, signatures }: &Claim<'_>, body: &[u8]) -> Result<(), String> {
        let is_given = |expected: String| {
            let matches = |given: &str| bool::from(given.as_bytes().ct_eq(expected.as_bytes()));
            signatures
                .iter()
                .any(|given| if format.is_base64 { matches(given) } else { matches(&given.to_ascii_lowercase()) })
        };
        let is_right = self.signatures(format, timestamp, body).any(is_given);
        if is_right { Ok(()) } else { Err("the signature does not match the body and the secret".to_owned()) }
    }

    fn signatures(&self, format: &Format, timestamp: &str, body: &[u8]) -> impl Iterator<Item = String> {
        self.secrets.iter().filter_map(move |secret| Some(format.sign(&self.scheme.key(secret)?, timestamp, body)))
    }

    /// Replaces the timestamp and the signature. A header with room for only one signature gets that of the first secret.
    pub fn sign_afresh(&self, headers: &mut HeaderMap, body: &[u8], now: i64) -> Option<()> {
        let (format, timestamp) = (self.scheme.format(headers)?, now.to_string());
        let mut parts = Vec::from_iter(format.timestamp_header.is_none().then(|| format!("t={timestamp}")));
        parts.extend(self.signatures(&format, &timestamp, body).map(|signature| format.prefix.clone() + &signature));
        let signature =
            self.scheme.separator().map_or(parts.first().cloned(), |separator| Some(parts.join(separator)))?;

        let mut fresh = vec![(format.header, &signature)];
        fresh.extend(format.timestamp_header.map(|name| (name, &timestamp)));
        // A sender may use both sets of names, and the app may read either.
        for family in STANDARD_FAMILIES.iter().filter(|_| self.scheme == Scheme::StandardWebhooks) {
            if headers.contains_key(format!("{family}-signature")) {
                fresh
                    .extend([(format!("{family}-signature"), &signature), (format!("{family}-timestamp"), &timestamp)]);
            }
        }
        for (name, value) in fresh {
            headers.insert(name.parse::<HeaderName>().ok()?, value.parse().ok()?);
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    fn verify(verifier: &Verifier, headers: &HeaderMap, body: &[u8], now: i64) -> Result<(), String> {
        verifier.check_body(&verifier.check_head(headers, None, now)?.unwrap(), body)
    }

    #[test]
    fn the_examples_in_the_providers_docs_verify() {
        let github = Verifier { scheme: Scheme::Github, secrets: vec!["It's a Secret to Everybody".to_owned()] };
        let signed = headers(&[(
            "x-hub-signature-256",
            "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17",
        )]);
        assert_eq!(verify(&github, &signed, b"Hello, World!", 0), Ok(()));

        let standard = Verifier {
            scheme: Scheme::StandardWebhooks,
            secrets: vec!["whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw".to_owned()],
        };
        let signed = headers(&[
            ("svix-id", "msg_p5jXN8AQM9LWM0D4loKWxJek"),
            ("svix-timestamp", "1614265330"),
            ("svix-signature", "v2,x v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="),
        ]);
        let at = |now: i64| verify(&standard, &signed, br#"{"test": 2432232314}"#, 1_614_265_330 + now).is_ok();
        assert_eq!([-301, -300, 300, 301].map(at), [false, true, true, false]);
    }

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn what_is_signed_afresh_verifies_and_nothing_else_does(
            scheme in prop::sample::select(vec![Scheme::Stripe, Scheme::StandardWebhooks, Scheme::Slack]),
            body in prop::collection::vec(any::<u8>(), 0..40),
            forged in "[tv01=, a-f0-9]{0,20}",
        ) {
            let verifier = |secrets: &[&str]| Verifier { scheme: scheme.clone(), secrets: secrets.iter().map(|secret| secret.to_string()).collect() };
            let name = scheme.format(&HeaderMap::new()).unwrap().header;
            let mut headers = headers(&[(&name, &forged), ("webhook-id", "{timestamp}"), ("webhook-timestamp", "1"), ("x-slack-request-timestamp", "1")]);
            prop_assert!(verify(&verifier(&["abcd"]), &headers, &body, 1).is_err());
            verifier(&["abcd", "efgh"]).sign_afresh(&mut headers, &body, 9000).unwrap();
            prop_assert_eq!(verify(&verifier(&["ijkl", "abcd"]), &headers, &body, 9000), Ok(()));
            prop_assert!(verify(&verifier(&["ijkl"]), &headers, &body, 9000).is_err());
            prop_assert!(verify(&verifier(&["abcd"]), &headers, &[&body[..], b" "].concat(), 9000).is_err());
        }
    }
}
