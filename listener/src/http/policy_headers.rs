//! Reads the `X-Relayer-*` headers of a relay, and finds every fault in them.

use std::{borrow::Cow, ops::RangeInclusive};

use http::HeaderMap;
use relayer_shared::{
    headers::RELAYER_PREFIX,
    policy::{Persistence, Policy},
    retry::{LONGEST_WAIT, Retry},
    suggest::nearest,
    target,
    units::Millis,
};
use url::Url;

use super::query;
use crate::Settings;

pub const HOST: &str = "x-relayer-host";
pub const TOKEN: &str = "x-relayer-token";
const PERSISTENCE: &str = "x-relayer-persistence";
const RETRY: &str = "x-relayer-retry";
const RETRY_ON: &str = "x-relayer-retry-on";
const TIMEOUT: &str = "x-relayer-timeout";
const CALLBACK: &str = "x-relayer-httpcallback";
const ERROR_CALLBACK: &str = "x-relayer-httpcallback-error";
const TOPIC: &str = "x-relayer-topic";
const WAIT: &str = "x-relayer-wait";
const KNOWN: &[&str] = &[HOST, TOKEN, PERSISTENCE, RETRY, RETRY_ON, TIMEOUT, CALLBACK, ERROR_CALLBACK, TOPIC, WAIT];
/// Repeats of these add up, as HTTP has it for lists.
const LISTS: &[&str] = &[RETRY, RETRY_ON];

const LONGEST_TIMEOUT: Millis = Millis::hours(1);
const LONGEST_TOPIC: usize = 512;

/// What the headers of a relay ask for.
#[derive(Debug, PartialEq)]
pub struct Stamp {
    pub target: Url,
    pub topic: Option<String>,
    pub policy: Policy,
    /// How long the caller will wait for the result.
    pub wait: Option<Millis>,
}

/// The `X-Relayer-*` headers that are not blank.
fn given(headers: &HeaderMap) -> impl Iterator<Item = (&str, &[u8])> {
    let all = headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes().trim_ascii()));
    all.filter(|(name, value)| name.starts_with(RELAYER_PREFIX) && !value.is_empty())
}

pub fn has_policy(headers: &HeaderMap) -> bool {
    given(headers).any(|(name, _)| name != TOKEN)
}

pub fn has_unknown(headers: &HeaderMap) -> bool {
    given(headers).any(|(name, _)| !KNOWN.contains(&name))
}

pub fn read(headers: &HeaderMap, settings: &Settings) -> Result<Stamp, Vec<String>> {
    let mut reader = Reader::new(headers);
    let target = reader.read(HOST, target::parse);
    let callback_url = |text: &str| target::parse(text).map(String::from);
    let defaults = Policy::default();
    let wait = reader.read(WAIT, |text| duration("wait", text, Millis(0)..=query::LONGEST_WAIT));
    let policy = Policy {
        persistence: reader.read(PERSISTENCE, str::parse).or(wait.map(|_| Persistence::Body)),
        retry: reader.read(RETRY, |text| retry(text, settings.max_retries)).unwrap_or(defaults.retry),
        retry_on: reader
            .read(RETRY_ON, |text| text.parse().map_err(|fault| format!("invalid retry-on value {text}: {fault}")))
            .unwrap_or_else(|| settings.retry_on.clone()),
        timeout: reader.read(TIMEOUT, timeout).unwrap_or(defaults.timeout),
        callback: reader.read(CALLBACK, callback_url),
        error_callback: reader.read(ERROR_CALLBACK, callback_url),
    };
    let topic = reader.read(TOPIC, topic);
    match target {
        Some(target) if reader.faults.is_empty() => Ok(Stamp { target, topic, policy, wait }),
        _ => Err(reader.faults),
    }
}

struct Reader<'a> {
    values: Vec<(&'a str, Cow<'a, str>)>,
    faults: Vec<String>,
}

impl<'a> Reader<'a> {
    fn new(headers: &'a HeaderMap) -> Self {
        let mut reader = Self { values: Vec::new(), faults: Vec::new() };
        if !given(headers).any(|(name, _)| name == HOST) {
            reader.faults.push(format!("{HOST} is missing"));
        }
        for (name, value) in given(headers).filter(|(name, _)| *name != TOKEN) {
            if let Err(fault) = reader.add(name, value) {
                reader.faults.push(fault);
            }
        }
        reader.faults.dedup();
        reader
    }

    fn add(&mut self, name: &'a str, value: &'a [u8]) -> Result<(), String> {
        if !KNOWN.contains(&name) {
            let near = nearest(name, KNOWN.iter().copied()).unwrap_or(HOST);
            return Err(format!("unknown header {name}; did you mean {near}?"));
        }
        let value = str::from_utf8(value).map_err(|_| format!("{name} is not UTF-8"))?;
        match self.values.iter_mut().find(|(earlier, _)| *earlier == name) {
            None => self.values.push((name, value.into())),
            Some((_, list)) if LISTS.contains(&name) => list.to_mut().extend([",", value]),
            Some((_, earlier)) if earlier == value => {}
            Some(_) => return Err(format!("{name} is given twice, with different values")),
        }
        Ok(())
    }

    fn read<T>(&mut self, name: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        let (_, value) = self.values.iter().find(|(given, _)| *given == name)?;
        parse(value).map_err(|fault| self.faults.push(fault)).ok()
    }
}

pub fn retry(text: &str, most: usize) -> Result<Retry, String> {
    let waits = Retry::parse_waits(text).ok_or_else(|| format!("invalid retry value: {text}"))?;
    if waits.len() > most {
        return Err(format!("the retry list has {} waits, and the limit is {most} (--max-retries)", waits.len()));
    }
    if waits.iter().any(|wait| *wait > LONGEST_WAIT) {
        return Err(format!("the retry list has a wait longer than the limit of {LONGEST_WAIT}"));
    }
    Ok(Retry::Waits(waits))
}

pub fn timeout(text: &str) -> Result<Millis, String> {
    duration("timeout", text, Millis(1)..=LONGEST_TIMEOUT)
}

fn duration(name: &str, text: &str, allowed: RangeInclusive<Millis>) -> Result<Millis, String> {
    match text.parse() {
        Ok(duration) if allowed.contains(&duration) => Ok(duration),
        Ok(_) => Err(format!("invalid {name} value {text}: must be {} to {}", allowed.start(), allowed.end())),
        Err(fault) => Err(format!("invalid {name} value {text}: {fault}")),
    }
}

fn topic(text: &str) -> Result<String, String> {
    if text.len() > LONGEST_TOPIC {
        return Err(format!("{TOPIC} is longer than {LONGEST_TOPIC} bytes"));
    }
    Ok(text.to_owned())
}
