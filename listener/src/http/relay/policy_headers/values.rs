//! Parses the values of policy headers. Some of these parsers also read the settings of channels and lanes.

use std::{fmt::Display, ops::RangeInclusive, str::FromStr};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method};
use percent_encoding::percent_decode_str;
use relayer_shared::{
    codec::{
        moment::{self, Moment},
        units::{self, Millis, list_items},
    },
    model::{
        headers::{HOP_BY_HOP, RELAYER_PREFIX},
        retry::{MAX_WAIT, Retry},
        target::{self, TargetUrl},
    },
    runtime::tls,
};

use super::{PROTOCOL, SERVER_CERT};

pub const MAX_DELAY: Millis = Millis::hours(366 * 24);
const MAX_CONCURRENCY: u32 = 10_000;
pub const MAX_TIMEOUT: Millis = Millis::hours(1);
const MAX_LABEL_LEN: usize = 512;
const MAX_ADDED_HEADERS: usize = 100;

pub fn parsed<T: FromStr<Err: Display>>(name: &str) -> impl Fn(&str) -> Result<T, String> {
    move |text| text.parse().map_err(|error| format!("invalid {name} value {text}: {error}"))
}

pub fn parse_bool(name: &str) -> impl Fn(&str) -> Result<bool, String> {
    move |text| units::parse_bool(text).ok_or_else(|| format!("invalid {name} value {text}: expected true or false"))
}

pub fn label(name: &str) -> impl Fn(&str) -> Result<String, String> {
    move |text| {
        (text.len() <= MAX_LABEL_LEN)
            .then(|| text.to_owned())
            .ok_or_else(|| format!("{name} is longer than {MAX_LABEL_LEN} bytes"))
    }
}

pub fn duration(name: &str, text: &str, allowed: RangeInclusive<Millis>) -> Result<Millis, String> {
    Some(parsed(name)(text)?)
        .filter(|duration| allowed.contains(duration))
        .ok_or_else(|| format!("invalid {name} value {text}: must be {} to {}", allowed.start(), allowed.end()))
}

pub fn timeout(text: &str) -> Result<Millis, String> {
    duration("timeout", text, Millis(1)..=MAX_TIMEOUT)
}

pub fn concurrency(text: &str) -> Result<u32, String> {
    // In JSON, 4.0 is the same number as 4.
    let whole = text.trim().strip_suffix(".0").unwrap_or(text.trim());
    let count = whole.parse().ok().filter(|count| (1..=MAX_CONCURRENCY).contains(count));
    count
        .ok_or_else(|| format!("invalid concurrency value {text}: expected a whole number from 1 to {MAX_CONCURRENCY}"))
}

pub fn retry(text: &str, most: usize) -> Result<Retry, String> {
    let retry = Retry::parse(text).ok_or_else(|| format!("invalid retry value: {text}"))?;
    if retry.count() as usize > most {
        return Err(format!("that is {} retries, and the limit is {most} (--max-retries)", retry.count()));
    }
    if retry.longest_wait() > MAX_WAIT {
        return Err(format!("a wait before a retry is longer than the limit of {MAX_WAIT}"));
    }
    Ok(retry)
}

/// Parses `X-Relayer-Not-Before` into Unix milliseconds.
pub fn not_before(text: &str) -> Result<i64, String> {
    let error = |cause: &str| format!("invalid not-before value {text}: {cause}");
    let time = match text.parse::<f64>() {
        // Any smaller number is more likely a date or a duration with no unit.
        Ok(seconds) if seconds >= 1e9 => (seconds * 1000.0).ceil() as i64,
        _ => Moment::instant(text)
            .ok_or_else(|| error("expected RFC 3339 with its zone, such as 2026-12-31T09:00:00Z, or Unix seconds"))?,
    };
    if time.saturating_sub(moment::now()) > MAX_DELAY.0 as i64 {
        return Err(error("it is more than a year away (a number is Unix seconds, not milliseconds)"));
    }
    Ok(time)
}

pub fn method(text: &str) -> Result<Method, String> {
    text.trim().to_uppercase().parse().map_err(|_| format!("invalid method {text:.32}: expected one such as POST"))
}

pub fn protocol(text: &str) -> Result<&'static str, String> {
    ["http", "https"]
        .into_iter()
        .find(|known| known.eq_ignore_ascii_case(text))
        .ok_or_else(|| format!("Invalid protocol {text}"))
}

pub fn target(text: &str, protocol: Option<&str>) -> Result<TargetUrl, String> {
    let has_scheme = text.split_once("://").is_some_and(|(scheme, _)| scheme.chars().all(char::is_alphanumeric));
    let url = match protocol {
        Some(protocol) if !has_scheme => target::parse(&format!("{protocol}://{text}"))?,
        _ => target::parse(text)?,
    };
    if protocol.is_some_and(|protocol| protocol != url.origin.scheme()) {
        return Err(format!("{PROTOCOL} contradicts the scheme of the URL"));
    }
    Ok(url)
}

pub fn is_base64(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "base64" => Ok(true),
        "utf8" | "utf-8" => Ok(false),
        _ => Err(format!("invalid encoding value {text}: expected base64 or utf8")),
    }
}

/// Parses `X-Relayer-Header`, or another `list` of its form. The errors never quote a value, which may be a credential.
pub fn added_headers(list: &str, text: &str) -> Result<Vec<(HeaderName, HeaderValue)>, String> {
    let header = |item: &str| {
        let line: Vec<u8> = percent_decode_str(item).collect();
        let malformed = || format!("{list} takes a list of percent-encoded name:value, with no line breaks");
        let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':').ok_or_else(malformed)?);
        if line.iter().any(|byte| matches!(byte, b'\r' | b'\n')) {
            return Err(malformed());
        }
        let name = HeaderName::from_bytes(name.trim_ascii()).map_err(|_| malformed())?;
        if name.as_str().starts_with(RELAYER_PREFIX) || HOP_BY_HOP.contains(&name.as_str()) {
            return Err(format!("{list} cannot add {name}"));
        }
        Ok((name, HeaderValue::from_bytes(value[1..].trim_ascii()).map_err(|_| malformed())?))
    };
    if list_items(text).count() > MAX_ADDED_HEADERS {
        return Err(format!("{list} may add at most {MAX_ADDED_HEADERS} headers"));
    }
    list_items(text).map(header).collect()
}

/// Decodes `X-Relayer-Server-Cert`, and returns the PEM text.
pub fn certificate(text: &str) -> Result<Bytes, String> {
    let encoded: String = text.chars().filter(|c| !c.is_whitespace() && *c != '=').collect();
    let pem = BASE64_STANDARD_NO_PAD.decode(encoded).ok().and_then(|pem| tls::only_certificates(&pem));
    pem.map(Bytes::from).ok_or_else(|| format!("{SERVER_CERT} must be a PEM certificate, in base64"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(relayer_shared::seeded!())]

        #[test]
        fn no_added_header_smuggles_anything(text in "(a|:|%3A|%0d|%0A|,|%2C| |%00|host|Content-Length|X-Relayer-Host){0,8}") {
            for (name, value) in added_headers("x-relayer-header", &text).unwrap_or_default() {
                prop_assert!(name != "host" && name != "content-length" && !name.as_str().starts_with("x-relayer-"));
                prop_assert!(value.as_bytes().iter().all(|byte| *byte >= b' '));
            }
        }
    }
}
