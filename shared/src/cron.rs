//! When a schedule ticks.

use croner::parser::{CronParser, FixedTimeRule};
use jiff::{Timestamp, tz::TimeZone};
use serde::{Deserialize, Serialize};

const LONGEST_PATTERN: usize = 256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cron {
    pub pattern: String,
    pub timezone: String,
}

impl Cron {
    pub fn check_pattern(text: &str) -> Result<String, String> {
        let pattern = text.split_whitespace().collect::<Vec<_>>().join(" ").replace(" ,", ",").replace(", ", ",");
        if pattern.len() > LONGEST_PATTERN {
            return Err(format!("a cron pattern has at most {LONGEST_PATTERN} bytes"));
        }
        parse(&pattern).map(|_| pattern).map_err(|fault| format!("invalid cron value {text}: {fault}"))
    }

    pub fn check_timezone(text: &str) -> Result<String, String> {
        let zone = TimeZone::get(text)
            .map_err(|_| format!("invalid timezone {text}: expected a name such as Europe/Berlin"))?;
        Ok(zone.iana_name().unwrap_or(text).to_owned())
    }

    /// The first tick after this time, in Unix milliseconds. `None` if there is none.
    pub fn next_after(&self, unix_millis: i64) -> Option<i64> {
        let after = Timestamp::from_second(unix_millis.div_euclid(1000)).ok()?.in_tz(&self.timezone).ok()?;
        let next = parse(&self.pattern).ok()?.find_next_occurrence(&after, false).ok()?;
        Some(next.timestamp().as_millisecond())
    }
}

/// Fixed times, lists and ranges of them too, run once when the clocks change, as in the usual cron.
fn parse(pattern: &str) -> Result<croner::Cron, croner::errors::CronError> {
    CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(pattern)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view;

    fn ticks(pattern: &str, timezone: &str, after: &str) -> [String; 3] {
        let cron =
            Cron { pattern: Cron::check_pattern(pattern).unwrap(), timezone: Cron::check_timezone(timezone).unwrap() };
        let mut time = after.parse::<Timestamp>().unwrap().as_millisecond();
        [(); 3].map(|()| {
            time = cron.next_after(time).unwrap();
            view::date(time)[5..16].to_owned()
        })
    }

    #[test]
    fn ticks_are_right_when_the_clocks_change() {
        let berlin = |pattern, after| ticks(pattern, "europe/berlin", after);
        assert_eq!(
            berlin("0  9 * * mon, tue-FRI", "2027-03-25T08:00:00.500Z"),
            ["03-26T08:00", "03-29T07:00", "03-30T07:00"]
        );
        // In spring 02:30 does not exist, and in autumn it comes twice.
        assert_eq!(berlin("30 2 * * *", "2027-03-27T00:00Z"), ["03-27T01:30", "03-28T01:00", "03-29T00:30"]);
        assert_eq!(berlin("30 2,14 * * *", "2027-10-31T00:00Z"), ["10-31T00:30", "10-31T13:30", "11-01T01:30"]);
        assert_eq!(berlin("0 * * * *", "2027-10-30T23:30Z"), ["10-31T00:00", "10-31T01:00", "10-31T02:00"]);
    }

    #[test]
    fn what_never_ticks_is_known() {
        assert!(Cron::check_pattern("61 * * * *").is_err() && Cron::check_timezone("Mars/Olympus").is_err());
        assert_eq!(
            Cron { pattern: "0 0 30 2 *".to_owned(), timezone: "UTC".to_owned() }.next_after(1_798_718_400_000),
            None
        );
    }
}
