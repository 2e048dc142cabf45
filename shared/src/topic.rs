//! Topics and their filters, by the rules of MQTT 3.1.1.

use std::{fmt, str::FromStr};

pub const LONGEST_NAME: usize = 512;
pub const MOST_LEVELS: usize = 32;

/// A topic, in which a level may be `+` (any one level) and the last may be `#` (any further levels, or none).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TopicFilter(String);

impl TopicFilter {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn matches(&self, topic: &str) -> bool {
        // A leading wildcard does not reach the system's own topics.
        if topic.starts_with('$') && self.0.starts_with(['+', '#']) {
            return false;
        }
        let mut levels = topic.split('/');
        for wanted in self.0.split('/') {
            match (wanted, levels.next()) {
                ("#", _) => return true,
                ("+", Some(_)) => {}
                (wanted, Some(level)) if wanted == level => {}
                _ => return false,
            }
        }
        levels.next().is_none()
    }
}

impl FromStr for TopicFilter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.is_empty() || text.len() > LONGEST_NAME || text.contains(char::is_control) {
            return Err(format!("a topic has 1 to {LONGEST_NAME} bytes, and no control characters"));
        }
        let count = text.split('/').count();
        if count > MOST_LEVELS {
            return Err(format!("a topic has at most {MOST_LEVELS} levels"));
        }
        let is_misplaced = |(index, level): (usize, &str)| {
            level.contains(['+', '#']) && level != "+" && (level != "#" || index + 1 < count)
        };
        if text.split('/').enumerate().any(is_misplaced) {
            return Err("+ must be a whole level, and # the whole last level".to_owned());
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for TopicFilter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const FILTER: &str = r"((a|b|\$s|\+|)/){0,3}(a|b|\$s|\+|#)";
    const TOPIC: &str = r"((a|b|\$s|)/){0,3}(a|b|\$s)/?";

    fn naive(filter: &[&str], topic: &[&str]) -> bool {
        match (filter, topic) {
            (["#"], _) | ([], []) => true,
            ([wanted, filter @ ..], [level, topic @ ..]) => (*wanted == "+" || wanted == level) && naive(filter, topic),
            _ => false,
        }
    }

    #[test]
    fn misplaced_wildcards_are_refused() {
        for text in ["", "a+", "a/#/b", "a#", "+a/b", "a\nb", &"a/".repeat(32), &"a".repeat(513)] {
            assert!(text.parse::<TopicFilter>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 4000, ..crate::seeded!() })]

        #[test]
        fn matching_agrees_with_a_naive_model(filter in FILTER, topic in TOPIC) {
            let is_hidden = topic.starts_with('$') && !filter.starts_with('$');
            let expected = !is_hidden && naive(&filter.split('/').collect::<Vec<_>>(), &topic.split('/').collect::<Vec<_>>());
            prop_assert_eq!(filter.parse::<TopicFilter>().unwrap().matches(&topic), expected);
        }
    }
}
