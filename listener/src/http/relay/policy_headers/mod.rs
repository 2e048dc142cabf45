//! Parses the `X-Relayer-*` headers of a relay, and finds every error in them. This file declares the headers and the
//! rules that involve several of them. `reader.rs` collects their text, and `values.rs` parses each value.

mod reader;
pub mod values;

use crate::{Settings, http::endpoint::values::MAX_WAIT};
use http::{HeaderMap, HeaderName, HeaderValue};
use reader::Reader;
use relayer_shared::{
    codec::{moment, units::Millis},
    model::{
        cron::Cron,
        headers::RELAYER_PREFIX,
        name::{self, NameKind},
        new_job::Start,
        policy::{CallbackOptions, Extras, LaneLimits, Persistence, Policy},
        target::{self, TargetUrl},
    },
};

/// Declares each header once: a constant with its name, and its text for the OpenAPI description.
macro_rules! headers {
    ($(#[doc = $text:literal] $constant:ident = $name:literal,)*) => {
        $(#[doc = $text] pub const $constant: &str = concat!("x-relayer-", $name);)*
        const KNOWN: &[&str] = &[$($constant),*];
        pub const DESCRIPTIONS: &[(&str, &str)] = &[$(($constant, $text)),*];
    };
}

headers! {
    /// The URL to deliver the request to.
    HOST = "host",
    /// The caller's token.
    TOKEN = "token",
    /// How much of the response to keep: STATUS, HEADER or BODY.
    PERSISTENCE = "persistence",
    /// The waits between attempts, such as `100,1s,1m`, or `exponential`.
    RETRY = "retry",
    /// The statuses that count as failures, or `none`. The default is `5xx,408,429`.
    RETRY_ON = "retry-on",
    /// How long one attempt may take.
    TIMEOUT = "timeout",
    /// A URL that is sent the outcome.
    CALLBACK = "httpcallback",
    /// A URL that is sent the outcome only if the job fails.
    ERROR_CALLBACK = "httpcallback-error",
    /// Headers for the callback, as percent-encoded `name:value`.
    CALLBACK_HEADER = "httpcallback-header",
    /// Headers for the error callback, as percent-encoded `name:value`.
    ERROR_CALLBACK_HEADER = "httpcallback-error-header",
    /// A label to find the job by.
    TOPIC = "topic",
    /// Answer with the result if it comes within this time.
    WAIT = "wait",
    /// Start no sooner than this long from now.
    DELAY = "delay",
    /// Start no sooner than this time, in RFC 3339 or Unix seconds.
    NOT_BEFORE = "not-before",
    /// Make a schedule with this pattern, which may follow `CRON_TZ=<timezone>`.
    CRON = "cron",
    /// The timezone of the schedule.
    TIMEZONE = "timezone",
    /// Replaces your waiting job or schedule of this name, and can be used in place of the id.
    NAME = "name",
    /// A repeat with the same key within --idempotency-window gets the first id, and does nothing.
    IDEMPOTENCY_KEY = "idempotency-key",
    /// The name of a lane of your own to queue the job in.
    LANE = "lane",
    /// How often the lane may start a job, such as `10/s`.
    RATE = "rate",
    /// How many jobs the lane may have in flight.
    CONCURRENCY = "concurrency",
    /// `true` delivers the lane's jobs one at a time, in order.
    ORDERED = "ordered",
    /// `true` signs each attempt.
    SIGN = "sign",
    /// `http` or `https`, for a host that has no scheme.
    PROTOCOL = "protocol",
    /// An id of your own, shown in results, events and logs.
    TRACE_ID = "traceid",
    /// `base64` keeps the response's body in that form.
    ENCODING = "encoding",
    /// Further headers for the target, as percent-encoded `name:value`.
    HEADER = "header",
    /// An HTTP proxy to deliver through.
    PROXY = "proxy",
    /// A PEM certificate to trust for this target, in base64.
    SERVER_CERT = "server-cert",
}

/// The headers that hold lists. If one of them is repeated, its values are joined, as is usual in HTTP.
const LISTS: &[&str] = &[RETRY, RETRY_ON, HEADER, CALLBACK_HEADER, ERROR_CALLBACK_HEADER];

/// What the headers of a relay ask for.
pub struct RelayOptions {
    pub target: TargetUrl,
    pub topic: Option<String>,
    pub policy: Policy,
    pub start: Start,
    pub idempotency_key: Option<String>,
    pub added_headers: Vec<(HeaderName, HeaderValue)>,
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

/// Reads the headers of a call that is not a relay, and returns its idempotency key if it takes one. Any other policy
/// header is an error, since it would silently do nothing.
pub fn read_api_headers(headers: &HeaderMap, allows_idempotency_key: bool) -> Result<Option<String>, Vec<String>> {
    let mut reader = Reader::new(headers);
    let key = allows_idempotency_key.then(|| reader.read(IDEMPOTENCY_KEY, values::label(IDEMPOTENCY_KEY))).flatten();
    let others =
        given(headers).filter(|(name, _)| *name != TOKEN && !(allows_idempotency_key && *name == IDEMPOTENCY_KEY));
    reader.errors.extend(others.map(|(name, _)| format!("{name} does not apply to this call")));
    if reader.errors.is_empty() { Ok(key) } else { Err(reader.errors) }
}

pub fn read(headers: &HeaderMap, settings: &Settings) -> Result<RelayOptions, Vec<String>> {
    let mut reader = Reader::new(headers);
    if !given(headers).any(|(name, _)| name == HOST) {
        reader.errors.insert(0, format!("{HOST} is missing"));
    }
    let protocol = reader.read(PROTOCOL, values::protocol);
    let target = reader.read(HOST, |text| values::target(text, protocol));
    let wait = reader.read(WAIT, |text| values::duration("wait", text, Millis(0)..=MAX_WAIT));
    let callback_url = |text: &str| target::parse(text).map(String::from);
    let defaults = Policy::default();
    let policy = Policy {
        persistence: reader.read(PERSISTENCE, str::parse).or(wait.map(|_| Persistence::Body)),
        retry: reader.read(RETRY, |text| values::retry(text, settings.max_retries)).unwrap_or(defaults.retry),
        retry_on: reader.read(RETRY_ON, values::parsed("retry-on")).unwrap_or_else(|| settings.retry_on.clone()),
        timeout: reader.read(TIMEOUT, values::timeout).unwrap_or(defaults.timeout),
        callback: reader.read(CALLBACK, callback_url),
        error_callback: reader.read(ERROR_CALLBACK, callback_url),
        extras: Some(extras(&mut reader)).filter(|extras| *extras != Extras::default()).map(Box::new),
    };
    let start = start(&mut reader, &policy);
    let topic = reader.read(TOPIC, values::label(TOPIC));
    let idempotency_key = reader.read(IDEMPOTENCY_KEY, values::label(IDEMPOTENCY_KEY));
    let added_headers = reader.read(HEADER, |text| values::added_headers(HEADER, text)).unwrap_or_default();
    if policy.extras().cron.is_some() {
        if wait.is_some() {
            reader.errors.push(format!("a schedule has no result for {WAIT} to wait for"));
        }
        if headers.contains_key("webhook-id") || added_headers.iter().any(|(name, _)| name == "webhook-id") {
            reader
                .errors
                .push("a schedule cannot set Webhook-Id: receivers would drop its ticks as repeats".to_owned());
        }
    }
    match target {
        Some(target) if reader.errors.is_empty() => {
            Ok(RelayOptions { target, topic, policy, start, idempotency_key, added_headers, wait })
        }
        _ => Err(reader.errors),
    }
}

fn extras(reader: &mut Reader<'_>) -> Extras {
    let lane_limits = LaneLimits {
        concurrency: reader.read(CONCURRENCY, values::concurrency),
        rate: reader.read(RATE, values::parsed("rate")),
        is_ordered: reader.read(ORDERED, values::parse_bool("ordered")),
        ..LaneLimits::default()
    };
    if lane_limits.is_ordered == Some(true) && lane_limits.concurrency.is_some_and(|count| count > 1) {
        reader.errors.push(format!("an ordered lane runs one job at a time, so {CONCURRENCY} cannot be above 1"));
    }
    let (pattern, own_timezone) = reader.read(CRON, Cron::check_line).unzip();
    let timezone = Cron::one_timezone(own_timezone.flatten(), reader.read(TIMEZONE, Cron::check_timezone));
    let timezone = timezone.map_err(|error| reader.errors.push(error)).ok().flatten();
    if reader.has(TIMEZONE) && !reader.has(CRON) {
        reader.errors.push(format!("{TIMEZONE} applies only to {CRON}"));
    }
    let kind = if reader.has(CRON) { NameKind::Schedule } else { NameKind::Job };
    Extras {
        lane: reader.read(LANE, relayer_shared::model::lane::check_name),
        lane_limits,
        cron: pattern.map(|pattern| Cron { pattern, timezone: timezone.unwrap_or_else(|| "UTC".to_owned()) }),
        is_signed: reader.read(SIGN, values::parse_bool("sign")).unwrap_or(false),
        trace_id: reader.read(TRACE_ID, values::label(TRACE_ID)),
        wants_base64: reader.read(ENCODING, values::is_base64).unwrap_or(false),
        proxy: reader.read(PROXY, |text| target::proxy(text).map(String::from)),
        server_cert: reader.read(SERVER_CERT, values::certificate),
        name: reader.read(NAME, |text| name::check(text, kind)),
        callback_options: callback_options(reader, CALLBACK_HEADER, CALLBACK),
        error_callback_options: callback_options(reader, ERROR_CALLBACK_HEADER, ERROR_CALLBACK),
        ..Extras::default()
    }
}

fn callback_options(reader: &mut Reader<'_>, name: &str, callback: &str) -> Option<Box<CallbackOptions>> {
    let headers = reader.read(name, |text| values::added_headers(name, text))?;
    if !reader.has(callback) {
        reader.errors.push(format!("{name} applies only to {callback}"));
    }
    let headers = headers.iter().map(|(name, value)| (name, value)).collect();
    Some(Box::new(CallbackOptions { headers, ..CallbackOptions::default() }))
}

/// Works out when the job starts. A schedule with a delay has its first tick after the delay.
fn start(reader: &mut Reader<'_>, policy: &Policy) -> Start {
    let delay = reader.read(DELAY, |text| values::duration("delay", text, Millis(0)..=values::MAX_DELAY));
    let not_before = reader.read(NOT_BEFORE, values::not_before);
    if reader.has(DELAY) && reader.has(NOT_BEFORE) {
        reader.errors.push(format!("give {DELAY} or {NOT_BEFORE}, not both"));
    }
    let Some(cron) = &policy.extras().cron else {
        return delay
            .filter(|delay| delay.0 > 0)
            .map(Start::After)
            .or(not_before.map(Start::NotBefore))
            .unwrap_or_default();
    };
    let now = moment::now();
    let after = not_before.map_or(now + delay.map_or(0, |delay| delay.0 as i64), |time| now.max(time - 1));
    let given_start = not_before.or(delay.map(|delay| delay.0 as i64)).unwrap_or(0);
    cron.next_after(after).map(|first_tick| Start::Schedule { first_tick, given_start }).unwrap_or_else(|| {
        reader.errors.push(format!("invalid cron value {}: it never ticks", cron.pattern));
        Start::Now
    })
}
