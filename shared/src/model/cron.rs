//! Parses cron patterns, and works out when a schedule next ticks.

use croner::parser::{CronParser, FixedTimeRule};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::codec::moment;

const MAX_PATTERN_LEN: usize = 256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cron {
    #[serde(rename = "1")]
    pub pattern: String,
    #[serde(rename = "2")]
    pub timezone: String,
}

impl Cron {
    /// Reads a pattern, and the timezone of a leading `CRON_TZ=` or `TZ=` if it has one.
    pub fn check_line(text: &str) -> Result<(String, Option<String>), String> {
        let (first, rest) = text.trim().split_once(char::is_whitespace).unwrap_or((text, ""));
        match first.split_once('=') {
            Some((name, zone)) if ["CRON_TZ", "TZ"].iter().any(|known| name.eq_ignore_ascii_case(known)) => {
                let zone = Self::check_timezone(zone.trim_matches(['"', '\'']))?;
                Ok((Self::check_pattern(rest)?, Some(zone)))
            }
            _ => Ok((Self::check_pattern(text)?, None)),
        }
    }

    fn check_pattern(text: &str) -> Result<String, String> {
        let pattern = text.split_whitespace().collect::<Vec<_>>().join(" ").replace(" ,", ",").replace(", ", ",");
        if pattern.len() > MAX_PATTERN_LEN {
            return Err(format!("a cron pattern has at most {MAX_PATTERN_LEN} bytes"));
        }
        parse(&pattern).map(|_| pattern).map_err(|error| format!("invalid cron value {text}: {error}"))
    }

    /// The timezone of a pattern's own `CRON_TZ=`, or the one that was given beside it. They must not differ.
    pub fn one_timezone(own: Option<String>, given: Option<String>) -> Result<Option<String>, String> {
        match (own, given) {
            (Some(own), Some(given)) if own != given => {
                Err(format!("the cron pattern names the timezone {own}, but the timezone is given as {given}"))
            }
            (own, given) => Ok(own.or(given)),
        }
    }

    pub fn check_timezone(text: &str) -> Result<String, String> {
        let zone = moment::zone(text).map_err(|error| format!("invalid timezone {text}: {error}"))?;
        Ok(zone.iana_name().unwrap_or(text).to_owned())
    }

    /// The first tick after this time, in Unix milliseconds. `None` if there is none.
    pub fn next_after(&self, unix_millis: i64) -> Option<i64> {
        let after = Timestamp::from_second(unix_millis.div_euclid(1000)).ok()?.in_tz(&self.timezone).ok()?;
        let next = parse(&self.pattern).ok()?.find_next_occurrence(&after, false).ok()?;
        Some(next.timestamp().as_millisecond())
    }
}

/// When daylight saving time starts or ends, a pattern with fixed times (or lists or ranges of them) still runs exactly
/// once for each time, as in the usual cron.
fn parse(pattern: &str) -> Result<croner::Cron, croner::errors::CronError> {
    let fields: Vec<_> = pattern.split(' ').collect();
    let day_of_month = if fields.len() == 5 { 2 } else { 3 };
    // In Vixie cron, a date must match both the day of the month and the day of the week if either field starts with
    // `*`. Otherwise it is enough to match one of them.
    let needs_both = fields.iter().skip(day_of_month).step_by(2).take(2).any(|field| field.starts_with('*'));
    let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).dom_and_dow(needs_both);
    // "Sloppy ranges" is the parser's name for steps that have only a start, such as `0/6`.
    parser.sloppy_ranges(true).build().parse(pattern)
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;
    use proptest::prelude::*;

    use super::*;
    use crate::model::view;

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
    fn a_step_may_have_only_a_start() {
        let utc = |pattern| ticks(pattern, "UTC", "2027-03-01T01:00Z");
        assert_eq!(utc("0 0/6 * * *"), ["03-01T06:00", "03-01T12:00", "03-01T18:00"]);
        assert_eq!(utc("0 5/20 * * * ?"), ["03-01T01:05", "03-01T01:25", "03-01T01:45"]);
    }

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn days_follow_vixie_cron(month_form in 0..5usize, week_form in 0..5usize, seconds in "(0 )?", start in 0..900i64) {
            type Field = (&'static str, fn(i8) -> bool);
            let of_month: [Field; 5] = [
                ("*", |_| true),
                ("*/2", |day| day % 2 == 1),
                ("1-31/2", |day| day % 2 == 1),
                ("*/10,4", |day| day % 10 == 1 || day == 4),
                ("13", |day| day == 13),
            ];
            let of_week: [Field; 5] = [
                ("*", |_| true),
                ("*/2", |day| day % 2 == 0),
                ("0-6/2", |day| day % 2 == 0),
                ("MON", |day| day == 1),
                ("0-6", |_| true),
            ];
            let ((month, in_month), (week, in_week)) = (of_month[month_form], of_week[week_form]);
            let fires = |time: &i64| {
                let date = Timestamp::from_millisecond(*time).unwrap().to_zoned_datetime(TimeZone::UTC);
                let (month_matches, week_matches) = (in_month(date.day()), in_week(date.weekday().to_sunday_zero_offset()));
                if month.starts_with('*') || week.starts_with('*') { month_matches && week_matches } else { month_matches || week_matches }
            };
            let midnight = |day: i64| (20_000 + day) * 86_400_000;
            let cron = Cron { pattern: format!("{seconds}0 0 {month} * {week}"), timezone: "UTC".to_owned() };
            prop_assert_eq!(cron.next_after(midnight(start)), (start + 1..).map(midnight).find(fires));
        }

        #[test]
        fn a_leading_timezone_is_split_off(name in "CRON_TZ|TZ|tz", gap in "[ \t]{1,3}", pattern in "[0-9*/ ]{0,14}|0 9 \\* \\* 1|@daily") {
            let expected = Cron::check_line(&pattern).ok().map(|(pattern, _)| (pattern, Some("Europe/Berlin".to_owned())));
            prop_assert_eq!(Cron::check_line(&format!("{name}=europe/berlin{gap}{pattern}")).ok(), expected);
        }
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
