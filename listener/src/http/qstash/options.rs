//! Turns a message's `Upstash-*` headers into ordinary policies, and finds every error in them.
//!
//! A callback takes the same options as a message, under a prefix such as `Upstash-Callback-`, and prefixes may nest.

use http::{HeaderMap, HeaderName, HeaderValue, header::CONTENT_TYPE};
use relayer_shared::{
    codec::{
        suggest::likely_meant,
        units::{Millis, list_items},
    },
    model::{
        cron::Cron,
        headers::{HOP_BY_HOP, Headers, RELAYER_PREFIX},
        name::{self, NameKind},
        policy::{CallbackOptions, Extras, LaneLimits, Policy},
        qstash::{FLOW_LANE, MessageFields},
        redaction::Redaction,
        statuses::Statuses,
        target,
        window::Window,
    },
};

use super::{retry_delay, values};
use crate::{Settings, http::relay::policy_headers::values as policy_values};

pub const PREFIX: &str = "upstash-";

const DEFAULT_RETRIES: u32 = 3;
const DEFAULT_TIMEOUT: Millis = Millis::seconds(15 * 60);
const MAX_CALLBACK_DEPTH: usize = 3;
const MAX_LABELS: usize = 16;
const MAX_LABEL_LEN: usize = 128;

/// What the headers of a message or a schedule ask for.
pub struct Options {
    pub method: String,
    pub headers: Headers,
    pub policy: Policy,
    pub delay: Option<Millis>,
    pub not_before: Option<i64>,
    pub deduplication_id: Option<String>,
    pub deduplicates_by_content: bool,
    pub redacts_body: bool,
    pub queue: Option<String>,
    pub cron: Option<Cron>,
    pub schedule_id: Option<String>,
}

/// The options of one message or callback. Each is taken out as it is read, so what is left at the end is unknown.
struct Reader<'a> {
    /// The names lack the prefix.
    given: Vec<(&'a str, &'a HeaderValue)>,
    prefix: String,
    depth: usize,
    asked: Vec<&'static str>,
    errors: Vec<String>,
}

/// A callback has its message's retries, unless it sets its own.
#[derive(Clone, Default)]
struct Retries {
    count: Option<u32>,
    delay: Option<String>,
}

/// `received` must no longer have the caller's token.
pub fn read(received: &HeaderMap, settings: &Settings) -> Result<Options, Vec<String>> {
    let given = received.iter().filter_map(|(name, value)| Some((name.as_str().strip_prefix(PREFIX)?, value)));
    let mut reader = Reader::new(given.collect(), PREFIX.to_owned(), 0);
    if reader.given.iter().any(|(name, _)| name.starts_with("workflow-")) {
        return Err(vec![values::NO_WORKFLOW.to_owned()]);
    }
    let mut headers = reader.forwarded_headers();
    let forwards_all = reader.read("header-forward", policy_values::parse_bool("header-forward")) == Some(true);
    let is_passed_on = |name: &HeaderName| name == CONTENT_TYPE || forwards_all && !name.as_str().starts_with(PREFIX);
    let plain: Vec<_> =
        received.iter().filter(|(name, _)| is_passed_on(name) && !headers.contains_key(*name)).collect();
    headers.extend(plain.into_iter().map(|(name, value)| (name.clone(), value.clone())));

    let CallbackOptions { method, policy, delay, .. } = reader.delivery(&Retries::default(), settings);
    let mut policy = policy.unwrap_or_default();
    let extras = policy.extras_mut();
    extras.qstash.get_or_insert_default().labels = reader.read("label", labels).unwrap_or_default();
    let (redaction, redacts_body) = reader.read("redact-fields", redaction).unzip();
    extras.redaction = redaction;
    let options = Options {
        method: method.unwrap_or_else(|| "POST".to_owned()),
        headers: deliverable(&headers),
        policy,
        delay,
        not_before: reader.read("not-before", policy_values::not_before),
        deduplication_id: reader.read("deduplication-id", policy_values::label("a deduplication id")),
        deduplicates_by_content: reader.read("content-based-deduplication", policy_values::parse_bool("deduplication"))
            == Some(true),
        redacts_body: redacts_body == Some(true),
        queue: reader.read("queue-name", |text| values::name("queue", text)),
        cron: reader
            .read("cron", Cron::check_line)
            .map(|(pattern, zone)| Cron { pattern, timezone: zone.unwrap_or_else(|| "UTC".to_owned()) }),
        schedule_id: reader.read("schedule-id", |text| name::check(text, NameKind::Schedule)),
    };
    // Other names are let through, since SDKs add telemetry, and apps pass on the headers of a delivery that they got.
    for (name, _) in reader.given.iter().filter(|(name, _)| *name != "retried" && !name.starts_with("telemetry-")) {
        let near = likely_meant(name, reader.asked.iter().copied());
        reader.errors.extend(near.map(|near| format!("unknown header {PREFIX}{name}; did you mean {PREFIX}{near}?")));
    }
    if reader.errors.is_empty() { Ok(options) } else { Err(reader.errors) }
}

impl<'a> Reader<'a> {
    fn new(given: Vec<(&'a str, &'a HeaderValue)>, prefix: String, depth: usize) -> Self {
        Self { given, prefix, depth, asked: Vec::with_capacity(24), errors: Vec::new() }
    }

    fn read<T>(&mut self, name: &'static str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        self.asked.push(name);
        let given =
            self.given.extract_if(.., |(given, _)| *given == name).map(|(_, value)| value.as_bytes().trim_ascii());
        let mut given: Vec<_> = given.filter(|value| !value.is_empty()).collect();
        given.dedup();
        let parsed = match given[..] {
            [] => return None,
            [value] => str::from_utf8(value).map_err(|_| "it is not UTF-8".to_owned()).and_then(parse),
            _ => Err("it is given twice, with different values".to_owned()),
        };
        parsed.map_err(|error| self.errors.push(format!("{}{name}: {error}", self.prefix))).ok()
    }

    fn take_all_under(&mut self, prefix: &str) -> Vec<(&'a str, &'a HeaderValue)> {
        let taken = self.given.extract_if(.., |(name, _)| name.starts_with(prefix));
        taken.map(|(name, value)| (&name[prefix.len()..], value)).collect()
    }

    fn forwarded_headers(&mut self) -> HeaderMap {
        as_headers(self.take_all_under("forward-"))
    }

    /// Reads the options that messages and callbacks share, except for their headers.
    fn delivery(&mut self, inherited: &Retries, settings: &Settings) -> CallbackOptions {
        let retries = Retries {
            count: self.read("retries", |text| retry_count(text, settings.max_retries)).or(inherited.count),
            delay: self.read("retry-delay", |text| Ok(text.to_owned())).or_else(|| inherited.delay.clone()),
        };
        let count = retries.count.unwrap_or(DEFAULT_RETRIES.min(settings.max_retries as u32));
        let retry = retry_delay::waits(retries.delay.as_deref(), count).map_err(|error| self.errors.push(error));
        let (callback, callback_options) = self.callback("callback", &retries, settings).unzip();
        let (error_callback, error_callback_options) = self.callback("failure-callback", &retries, settings).unzip();
        let lane =
            self.read("flow-control-key", |key| Ok(format!("{FLOW_LANE}{}", values::name("flow-control key", key)?)));
        let limits = self.read("flow-control-value", |text| {
            lane.as_ref().map_or(Err("it needs a key".to_owned()), |_| lane_limits(text))
        });
        let extras = Extras {
            lane,
            lane_limits: limits.unwrap_or_default(),
            callback_options,
            error_callback_options,
            calls_back_each_attempt: true,
            target_steers_retries: true,
            keeps_failed_response: true,
            qstash: Some(Box::new(MessageFields { retry_delay: retries.delay, ..MessageFields::default() })),
            ..Extras::default()
        };
        let policy = Policy {
            persistence: None,
            retry: retry.unwrap_or(Policy::default().retry),
            retry_on: Statuses::all_but_success(),
            timeout: self
                .read("timeout", |text| values::duration("timeout", text, Millis(1)..=policy_values::MAX_TIMEOUT))
                .unwrap_or(DEFAULT_TIMEOUT),
            callback,
            error_callback,
            extras: Some(Box::new(extras)),
        };
        CallbackOptions {
            headers: Headers::default(),
            method: self.read("method", method),
            policy: Some(policy),
            delay: self
                .read("delay", |text| values::duration("delay", text, Millis(0)..=policy_values::MAX_DELAY))
                .filter(|delay| delay.0 > 0),
        }
    }

    fn callback(
        &mut self,
        name: &'static str,
        inherited: &Retries,
        settings: &Settings,
    ) -> Option<(String, Box<CallbackOptions>)> {
        let urls = self.read(name, |text| Ok((String::from(target::parse(text)?), text.to_owned())));
        let (url, given_url) = urls?;
        let mut own =
            Self::new(self.take_all_under(&format!("{name}-")), format!("{}{name}-", self.prefix), self.depth + 1);
        if own.depth > MAX_CALLBACK_DEPTH {
            self.errors.push(format!("callbacks may have callbacks of their own only {MAX_CALLBACK_DEPTH} deep"));
            return None;
        }
        let (mut headers, mut options) = (own.forwarded_headers(), own.delivery(inherited, settings));
        // The Python SDK puts a callback's own headers straight under the prefix.
        own.given.retain(|(name, _)| !name.starts_with("callback-") && !name.starts_with("failure-callback-"));
        headers.extend(as_headers(own.given));
        options.headers = deliverable(&headers);
        if let Some(fields) = options.policy.as_mut().and_then(|policy| policy.extras_mut().qstash.as_mut()) {
            fields.given_url = (given_url != url).then_some(given_url);
        }
        self.errors.append(&mut own.errors);
        self.errors.dedup();
        Some((url, Box::new(options)))
    }
}

fn as_headers(given: Vec<(&str, &HeaderValue)>) -> HeaderMap {
    given.into_iter().filter_map(|(name, value)| Some((name.parse::<HeaderName>().ok()?, value.clone()))).collect()
}

/// Apps often forward all the headers of a request that they got, so those that cannot be sent are dropped quietly.
fn deliverable(headers: &HeaderMap) -> Headers {
    let is_sent = |name: &str| !HOP_BY_HOP.contains(&name) && !name.starts_with(RELAYER_PREFIX);
    headers.iter().filter(|(name, _)| is_sent(name.as_str())).collect()
}

fn method(text: &str) -> Result<String, String> {
    let method = policy_values::method(text)?;
    if method == http::Method::CONNECT { Err("CONNECT cannot be queued".to_owned()) } else { Ok(method.to_string()) }
}

fn retry_count(text: &str, most: usize) -> Result<u32, String> {
    let count = text.parse().ok().filter(|count| *count as usize <= most);
    count.ok_or_else(|| format!("expected a whole number from 0 to {most} (--max-retries)"))
}

/// Reads a list such as `parallelism=5, rate=10, period=60s`.
fn lane_limits(text: &str) -> Result<LaneLimits, String> {
    let (mut concurrency, mut rate, mut period) = (None, None, values::DEFAULT_PERIOD);
    for item in list_items(&text.to_lowercase()) {
        match item.split_once('=').map(|(name, value)| (name.trim(), value)) {
            Some(("parallelism", value)) => concurrency = Some(values::parallelism(value)?),
            Some(("rate", value)) => rate = Some(values::rate(value)?),
            Some(("period", value)) => period = values::period(value)?,
            _ => return Err(format!("expected a list such as parallelism=5, rate=10, period=60s, not {item}")),
        }
    }
    let window = rate.map(|max_starts| Window { max_starts, period });
    Ok(LaneLimits { concurrency, window, ..LaneLimits::default() })
}

fn labels(text: &str) -> Result<Vec<String>, String> {
    let labels: Vec<_> = list_items(text).map(str::to_owned).collect();
    let fits = labels.len() <= MAX_LABELS && labels.iter().all(|label| label.len() <= MAX_LABEL_LEN);
    if fits {
        Ok(labels)
    } else {
        Err(format!("a message has at most {MAX_LABELS} labels, of {MAX_LABEL_LEN} bytes each"))
    }
}

/// Also returns whether the body is to be redacted.
fn redaction(text: &str) -> Result<(Redaction, bool), String> {
    let (mut redaction, mut covers_body) = (Redaction::default(), false);
    for item in list_items(&text.to_lowercase()) {
        match item.trim_end_matches(']').split_once('[').unwrap_or((item, "")) {
            ("body", "") => covers_body = true,
            ("header" | "headers", "") => redaction.covers_all_headers = true,
            ("header" | "headers", name) => {
                redaction.headers.push(name.trim().trim_start_matches("upstash-forward-").to_owned());
            }
            _ => return Err(format!("expected body, headers or header[Name], not {item}")),
        }
    }
    Ok((redaction, covers_body))
}
