//! The types of path and query parameters that several resources use.

use std::{fmt::Display, ops::RangeInclusive, str::FromStr, time::Duration};

use relayer_shared::codec::{
    moment::{self, Moment, TimeZone},
    units::{Millis, parse_bool},
};
use serde::{Deserialize, Deserializer, de};
use utoipa::IntoParams;

use crate::http::error::ApiError;

pub const MAX_WAIT: Millis = Millis::seconds(300);
const DEFAULT_LIMIT: usize = 100;

/// Implements `Deserialize` for a parameter's type, with a function from its text to a `Result`.
macro_rules! parameter {
    ($type:ty, $parse:expr) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $parse(<String as serde::Deserialize>::deserialize(deserializer)?.as_str())
                    .map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use parameter;

pub fn within<T: FromStr<Err: Display> + PartialOrd + Display>(
    text: &str,
    range: RangeInclusive<T>,
) -> Result<T, String> {
    let value = text.parse::<T>().map_err(|error| error.to_string())?;
    if range.contains(&value) { Ok(value) } else { Err(format!("must be {} to {}", range.start(), range.end())) }
}

/// Any type that parses from text, such as a topic.
pub struct Parsed<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(de::Error::custom)
    }
}

/// The size of a page.
#[derive(Clone, Copy)]
pub struct Limit(pub usize);
parameter!(Limit, |text| within(text, 1..=1000).map(Limit));

impl Limit {
    pub fn or_default(limit: Option<Self>) -> usize {
        limit.map_or(DEFAULT_LIMIT, |limit| limit.0)
    }
}

/// A cursor that holds the number of items on the earlier pages.
#[derive(Clone, Copy, Default)]
pub struct Offset(pub usize);
parameter!(Offset, |text: &str| {
    text.parse::<u32>().map(|count| Offset(count as usize)).map_err(|_| "pass the one that the page before gave")
});

#[derive(Clone, Copy, Default)]
pub struct Switch(pub bool);
parameter!(Switch, |text| parse_bool(text).map(Switch).ok_or("expected true or false"));

#[derive(Clone, Copy, Default)]
pub struct Wait(pub Duration);
parameter!(Wait, |text| within(text, Millis(0)..=MAX_WAIT).map(|wait| Wait(wait.duration())));

/// A part of a name, in any letter case.
pub struct SearchText(String);
parameter!(SearchText, |text: &str| Ok::<_, String>(SearchText(text.to_lowercase())));

impl SearchText {
    pub fn is_in(&self, text: &str) -> bool {
        text.to_lowercase().contains(&self.0)
    }
}

pub struct Zone(TimeZone);
parameter!(Zone, |text| moment::zone(text).map(Zone));

/// Returns `since` and `until` in Unix milliseconds, both included.
pub fn span(
    since: Option<&str>,
    until: Option<&str>,
    zone: Option<&Zone>,
) -> Result<(Option<i64>, Option<i64>), ApiError> {
    let now = moment::now();
    let read = |name: &str, text: Option<&str>| {
        let parse = |text| {
            Moment::parse(text, now, zone.map(|zone| &zone.0))
                .map_err(|error| format!("invalid {name} {text}: {error}"))
        };
        text.map(parse).transpose().map_err(ApiError::invalid)
    };
    match (read("since", since)?.map(|since| since.first), read("until", until)?.map(|until| until.last)) {
        (Some(since), Some(until)) if since > until => Err(ApiError::invalid("since is later than until")),
        span => Ok(span),
    }
}

#[derive(Deserialize, IntoParams)]
pub struct PageQuery {
    /// The most items in the page. The default is 100.
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    pub limit: Option<Limit>,
    /// The `cursor` from the previous page.
    #[param(value_type = Option<String>)]
    pub cursor: Option<Offset>,
}

impl PageQuery {
    pub fn skipped_and_limit(&self) -> (usize, usize) {
        (self.cursor.unwrap_or_default().0, Limit::or_default(self.limit))
    }
}

#[derive(Deserialize, IntoParams)]
pub struct WaitQuery {
    /// How long the call may wait, such as `10s`. The most is `5m`.
    #[param(value_type = Option<String>)]
    pub wait: Option<Wait>,
}
