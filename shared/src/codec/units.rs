//! Parses and prints durations, sizes and lists as people write them.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

/// A duration in whole milliseconds, the store's unit. Written `250ms`, `5s` or `1h`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Millis(pub u64);

impl Millis {
    /// This limit keeps every deadline well within the integers that Lua and Redis represent exactly.
    const MAX: Self = Self::hours(100 * 365 * 24);

    pub const fn seconds(seconds: u64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    pub const fn hours(hours: u64) -> Self {
        Self::seconds(hours * 3600)
    }

    pub const fn duration(self) -> Duration {
        Duration::from_millis(self.0)
    }

    /// A parser that also checks the bounds, for settings.
    pub fn between(least: Self, most: Self) -> impl Fn(&str) -> Result<Self, String> + Clone {
        move |text| within(text.parse()?, least, most)
    }

    pub fn at_least(least: Self) -> impl Fn(&str) -> Result<Self, String> + Clone {
        move |text| within(text.parse()?, least, Self::MAX)
    }
}

impl From<Duration> for Millis {
    /// Rounds up, so that no wait ends early.
    fn from(duration: Duration) -> Self {
        Self(u64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX))
    }
}

impl FromStr for Millis {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The parser takes `M` for months. We lower the case first, so that `5M` means five minutes.
        let duration = humantime::parse_duration(&text.trim().to_lowercase())
            .map_err(|_| "expected a duration with its unit, such as 250ms, 5s or 1h".to_owned())?;
        within(duration.into(), Self(0), Self::MAX)
    }
}

impl fmt::Display for Millis {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
        let (size, unit) =
            units.into_iter().find(|(size, _)| self.0 >= *size && self.0.is_multiple_of(*size)).unwrap_or((1, "ms"));
        write!(formatter, "{}{unit}", self.0 / size)
    }
}

/// A number of bytes, written `512`, `64KiB` or `1GB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub usize);

impl Size {
    pub const fn kib(kib: usize) -> Self {
        Self(kib << 10)
    }

    pub const fn mib(mib: usize) -> Self {
        Self(mib << 20)
    }

    /// A parser that also checks the bounds, for settings.
    pub fn between(least: Self, most: Self) -> impl Fn(&str) -> Result<Self, String> + Clone {
        move |text| within(text.parse()?, least, most)
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size = text.trim().parse::<bytesize::ByteSize>().ok().and_then(|size| size.as_u64().try_into().ok());
        size.map(Self).ok_or_else(|| "expected a size such as 512, 64KiB or 1GiB".to_owned())
    }
}

impl fmt::Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        bytesize::ByteSize(self.0 as u64).fmt(formatter)
    }
}

fn within<T: Ord + fmt::Display>(value: T, least: T, most: T) -> Result<T, String> {
    if value < least {
        Err(format!("must be at least {least}"))
    } else if value > most {
        Err(format!("must be at most {most}"))
    } else {
        Ok(value)
    }
}

pub fn parse_bool(text: &str) -> Option<bool> {
    match text.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

/// The items of a comma-separated list, without spaces around them and without empty ones.
pub fn list_items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// Reads a list of strings as `T`, or one string in place of the list.
pub fn one_or_many<'a, D: serde::Deserializer<'a>, T: FromStr<Err: fmt::Display>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum Given {
        One(String),
        Many(Vec<String>),
    }
    let texts = match Given::deserialize(deserializer)? {
        Given::One(text) => vec![text],
        Given::Many(texts) => texts,
    };
    texts.iter().map(|text| text.parse().map_err(serde::de::Error::custom)).collect()
}

/// Reads an optional value of the config file, which may be written as a string or as a number. A blank one is absent.
pub fn from_text<'a, D: serde::Deserializer<'a>, T: FromStr<Err: fmt::Display>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let text = match <serde_json::Value as serde::Deserialize>::deserialize(deserializer)? {
        serde_json::Value::String(text) => text,
        other => other.to_string(),
    };
    Some(text.trim()).filter(|text| !text.is_empty()).map(str::parse).transpose().map_err(serde::de::Error::custom)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn durations_read_as_people_write_them() {
        for (text, millis) in [("250ms", 250), (" 5 S ", 5000), ("1.5s", 1500), ("5M", 300_000), ("0", 0), ("1us", 1)] {
            assert_eq!(text.parse(), Ok(Millis(millis)), "{text}");
        }
        assert!("10".parse::<Millis>().unwrap_err().contains("unit"));
    }

    #[test]
    fn sizes_read_as_people_write_them() {
        for (text, bytes) in [("512", 512), ("64kib", 65_536), (" 1 MiB", 1 << 20), ("2MB", 2_000_000)] {
            assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn a_printed_duration_reads_back(count in 0..9999u64, unit in prop::sample::select(&[1, 1000, 60_000, 3_600_000])) {
            prop_assert_eq!(Millis(count * unit).to_string().parse(), Ok(Millis(count * unit)));
        }
    }
}
