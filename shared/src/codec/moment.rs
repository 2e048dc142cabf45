//! Points in time as people type them in a filter.

pub use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};

use super::units::Millis;

static UTC: TimeZone = TimeZone::UTC;

/// A span of Unix milliseconds, both ends included. A date covers its whole day, and a local time its whole minute
/// or second. Any other time is one instant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moment {
    pub first: i64,
    pub last: i64,
}

impl Moment {
    /// Reads RFC 3339, and rounds up to a millisecond.
    pub fn instant(text: &str) -> Option<i64> {
        // In a URL, the `+` of an offset that was not encoded has become a space.
        let with_plus = text
            .rsplit_once(' ')
            .map(|(time, offset)| format!("{time}{}{offset}", if offset.starts_with(['+', '-']) { "" } else { "+" }));
        let instant: Timestamp = text.parse().ok().or_else(|| with_plus?.parse().ok())?;
        Some(instant.as_millisecond() + i64::from(instant.subsec_nanosecond() % 1_000_000 > 0))
    }

    /// Reads RFC 3339, `now`, a duration before `now`, or a day, a time of day or both in `zone`. With no zone, a day is
    /// in UTC and a time of day is refused.
    pub fn parse(text: &str, now: i64, zone: Option<&TimeZone>) -> Result<Self, String> {
        let at = |millis| Self { first: millis, last: millis };
        let text = text.trim().to_uppercase();
        if let Some(instant) = Self::instant(&text).or((text == "NOW").then_some(now)) {
            return Ok(at(instant));
        }
        let local_zone = zone.unwrap_or(&UTC);
        let millis = |time| local_zone.to_timestamp(time).unwrap_or(Timestamp::MAX).as_millisecond();
        let today = local_zone.to_datetime(Timestamp::from_millisecond(now).unwrap_or_default()).date();
        if let Some(day) = day(&text, today) {
            let next = day.tomorrow().map_or(i64::MAX, |next| millis(next.into()));
            return Ok(Self { first: millis(day.into()), last: next - 1 });
        }
        if let Ok(Millis(ago)) = text.trim_start_matches('-').trim_end_matches("AGO").parse() {
            return Ok(at(now - ago as i64));
        }
        match (day_and_time(&text, today), zone) {
            (Some(time), Some(_)) => {
                let length = if text.matches(':').count() == 1 { 60_000 } else { 1000 };
                Ok(Self { first: millis(time), last: millis(time) + length - 1 })
            }
            (Some(_), None) => {
                Err("a time of day needs its zone: add Z for UTC or an offset such as +01:00, or give tz".to_owned())
            }
            (None, _) => {
                Err("expected a time (2026-12-31 09:00, yesterday 22:00, now), a date (2026-12-31), or a duration \
                              for that long ago (2h)"
                    .to_owned())
            }
        }
    }
}

/// The year must come first, because `01/02/2026` could be in January or February.
fn day(text: &str, today: civil::Date) -> Option<civil::Date> {
    match text.split(['-', '/', '.']).collect::<Vec<_>>()[..] {
        ["TODAY"] => Some(today),
        ["YESTERDAY"] => today.yesterday().ok(),
        [year, month, day] if year.len() == 4 => {
            civil::Date::new(year.parse().ok()?, month.parse().ok()?, day.parse().ok()?).ok()
        }
        _ => None,
    }
}

/// Reads a time of day such as `9:05` or `9:05 PM`, which is of today unless a day comes before it.
fn day_and_time(text: &str, today: civil::Date) -> Option<civil::DateTime> {
    let hour_starts = text[..text.find(':')?].trim_end_matches(|c: char| c.is_ascii_digit()).len();
    let (day_text, time) = text.split_at(hour_starts);
    let day = match day_text.trim_end_matches([' ', ',', 'T']) {
        "" => today,
        text => day(text, today)?,
    };
    if let Some((clock, half)) =
        ["AM", "PM"].into_iter().find_map(|half| Some((time.strip_suffix(half)?.trim_end(), half)))
    {
        let format = if clock.matches(':').count() == 1 { "%I:%M %p" } else { "%I:%M:%S %p" };
        return Some(day.to_datetime(civil::Time::strptime(format, format!("{clock} {half}")).ok()?));
    }
    let padding = if time.find(':') == Some(1) { "0" } else { "" };
    // The parser would skip an offset, which would give a wrong time.
    let is_plain = time.chars().all(|c| c.is_ascii_digit() || ":.".contains(c));
    Some(day.to_datetime(format!("{padding}{time}").parse().ok().filter(|_| is_plain)?))
}

pub fn zone(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(name.trim()).map_err(|_| "expected a name such as Europe/Berlin".to_owned())
}

/// This machine's clock, in Unix milliseconds.
pub fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const DAY: i64 = 86_400_000;
    const NOON: i64 = 1_798_718_400_000;

    #[test]
    fn spellings_of_one_instant_agree() {
        let times =
            ["2026-12-31T12:00:00Z", " 2026-12-31 12:00z", "2026-12-31T13:00:00+01:00", "2026-12-31T13:00:00 01:00"];
        for text in times.into_iter().chain(["2026-12-31 07:00:00 -05:00", "2h", "2H ago", "-120m"]) {
            assert_eq!(Moment::parse(text, NOON + 7_200_000, None), Ok(Moment { first: NOON, last: NOON }), "{text}");
        }
    }

    #[test]
    fn a_date_is_its_whole_day_and_the_ambiguous_is_refused() {
        for text in ["2026-12-31", "2026/12/31"] {
            assert_eq!(Moment::parse(text, 0, None), Ok(Moment { first: NOON - DAY / 2, last: NOON + DAY / 2 - 1 }));
        }
        assert!(Moment::parse("2026-12-31 12:00", 0, None).unwrap_err().contains("zone"));
        for text in ["01/02/2026", "01-02-03", "2026-02-30", "2026", "last night"] {
            assert!(Moment::parse(text, 0, None).is_err(), "{text}");
        }
    }

    #[test]
    fn local_times_are_read_in_the_given_zone() {
        let zone = zone("europe/berlin").unwrap();
        let parse = |text| Moment::parse(text, NOON, Some(&zone)).map(|moment| (moment.first, moment.last));
        for text in [
            "now",
            "13:00",
            "1:00 pm",
            "Today 1:00:00PM",
            "today 13:00:00",
            "2026-12-31T13:00",
            "2026/12/31, 13:00",
            "2026-12-31T12:00Z",
        ] {
            assert_eq!(parse(text).unwrap().0, NOON, "{text}");
        }
        assert_eq!((parse("13:00").unwrap().1, parse("13:00:00").unwrap().1), (NOON + 59_999, NOON + 999));
        assert_eq!(parse("Yesterday 1:00").unwrap().0, NOON - 3 * DAY / 2);
        let (first, last) = parse("2026-10-25").unwrap();
        assert_eq!(last + 1 - first, DAY + 3_600_000);
        assert!(parse("13:00+05:00").is_err() && parse("31.12.2026 13:00").is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn a_printed_date_reads_back(millis in 0..4_000_000_000_000i64) {
            prop_assert_eq!(Moment::parse(&crate::model::view::date(millis), 0, None), Ok(Moment { first: millis, last: millis }));
        }
    }
}
