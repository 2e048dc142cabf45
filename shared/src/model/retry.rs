//! Parses retry policies, and works out how long a job waits before its next attempt.

use serde::{Deserialize, Serialize};

use crate::codec::units::{Millis, list_items};

/// The longest wait that a caller may ask for between two attempts.
pub const MAX_WAIT: Millis = Millis::hours(30 * 24);
/// The longest wait that a target may ask for with `Retry-After`.
pub const MAX_RETRY_AFTER: Millis = Millis::hours(1);

/// The waits between a job's attempts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Retry {
    Waits(Vec<Millis>),
    Doubling {
        #[serde(rename = "1")]
        first: Millis,
        #[serde(rename = "2")]
        cap: Millis,
        #[serde(rename = "3")]
        count: u32,
    },
    /// Like `Doubling`, but each wait is cut by up to half at random, so that jobs which failed together spread out.
    Jittered {
        #[serde(rename = "1")]
        first: Millis,
        #[serde(rename = "2")]
        cap: Millis,
        #[serde(rename = "3")]
        count: u32,
    },
}

impl Retry {
    /// About three days in all, which is how long the senders of webhooks commonly keep trying.
    pub const FOR_THREE_DAYS: Self = Self::Jittered { first: Millis::seconds(5), cap: Millis::hours(1), count: 105 };

    /// Reads a list of waits, or `exponential` and its options.
    pub fn parse(text: &str) -> Option<Self> {
        match text.trim().to_lowercase().strip_prefix("exponential") {
            Some(options) => Self::parse_exponential(options),
            None => Self::parse_waits(text).map(Self::Waits),
        }
    }

    /// Reads options such as `count=5,base=1s,cap=1m`. Each is optional, and values without names are taken in that
    /// order.
    fn parse_exponential(options: &str) -> Option<Self> {
        let options = options.split('=').map(str::trim).collect::<Vec<_>>().join("=");
        // Spaces separate options, but a space may also come before a unit, as in `1 s`. Those spaces are removed
        // first.
        let is_unit = |word: &str| {
            word.starts_with(char::is_alphabetic)
                && word.split([',', ';']).next().is_some_and(|word| !word.contains('='))
        };
        let options: String =
            options.split(' ').flat_map(|word| [if is_unit(word) { "" } else { " " }, word]).collect();
        let (mut count, mut first, mut cap) = (None, None, None);
        for (option, by_position) in options
            .split([',', ';', ' ', '(', ')', ':'])
            .filter(|option| !option.is_empty())
            .zip(["count", "base", "cap", ""])
        {
            let is_new = match option.split_once('=').unwrap_or((by_position, option)) {
                ("count", value) => count.replace(value.parse().ok()?).is_none(),
                ("base", value) => first.replace(*Self::parse_waits(value)?.first()?).is_none(),
                ("cap", value) => cap.replace(*Self::parse_waits(value)?.first()?).is_none(),
                _ => false,
            };
            is_new.then_some(())?;
        }
        let first = first.unwrap_or(Millis::seconds(1));
        Some(Self::Jittered { first, cap: cap.unwrap_or(first.max(Millis::hours(1))), count: count.unwrap_or(10) })
    }

    pub fn count(&self) -> u32 {
        match self {
            Self::Waits(waits) => waits.len() as u32,
            Self::Doubling { count, .. } | Self::Jittered { count, .. } => *count,
        }
    }

    pub fn longest_wait(&self) -> Millis {
        match self {
            Self::Waits(waits) => waits.iter().copied().max().unwrap_or_default(),
            Self::Doubling { cap, .. } | Self::Jittered { cap, .. } => *cap,
        }
    }

    /// Reads `1,2,1000` or `5s,1m`. A bare number is milliseconds.
    fn parse_waits(text: &str) -> Option<Vec<Millis>> {
        // `1s 2s` is refused, because it could mean one wait or two.
        let is_one =
            |item: &str| !item.split_whitespace().skip(1).any(|word| word.starts_with(|c: char| c.is_ascii_digit()));
        let wait = |item: &str| item.parse().map(Millis).ok().or_else(|| item.parse().ok()).filter(|_| is_one(item));
        list_items(text).map(wait).collect::<Option<Vec<_>>>().filter(|waits| !waits.is_empty())
    }

    /// The wait after the failure of attempt number `attempt` (from 1), or `None` when retries have run out.
    pub fn wait_after(&self, attempt: u32, retry_after: Option<Millis>) -> Option<Millis> {
        let index = attempt.checked_sub(1).filter(|index| *index < self.count())?;
        let doubled = |first: &Millis, cap: &Millis| first.0.saturating_mul(2u64.saturating_pow(index)).min(cap.0);
        let planned = match self {
            Self::Waits(waits) => waits[index as usize],
            Self::Doubling { first, cap, .. } => Millis(doubled(first, cap)),
            Self::Jittered { first, cap, .. } => {
                Millis(fastrand::u64(doubled(first, cap).div_ceil(2)..=doubled(first, cap)))
            }
        };
        Some(planned.max(retry_after.unwrap_or_default().min(MAX_RETRY_AFTER)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn waits_mix_bare_milliseconds_and_units() {
        assert_eq!(Retry::parse_waits("0, 5S ,1m,"), Some(vec![Millis(0), Millis(5000), Millis(60_000)]));
        for bad in ["soon", "-1", "1;2", "1 2", "1s 2s", ",", "1.5"] {
            assert_eq!(Retry::parse_waits(bad), None, "{bad}");
        }
    }

    #[test]
    fn retry_after_only_lengthens_a_wait_and_only_to_an_hour() {
        let retry = Retry::Waits(vec![Millis(500), Millis::hours(2)]);
        assert_eq!(retry.wait_after(1, Some(Millis(100))), Some(Millis(500)));
        assert_eq!(retry.wait_after(1, Some(Millis(900))), Some(Millis(900)));
        assert_eq!(retry.wait_after(1, Some(Millis::hours(9))), Some(Millis::hours(1)));
        assert_eq!(retry.wait_after(2, Some(Millis::hours(9))), Some(Millis::hours(2)));
        assert_eq!(retry.wait_after(3, Some(Millis(100))), None);
    }

    #[test]
    fn exponential_takes_its_options_by_name_or_in_order() {
        let jittered = |count, first, cap| Some(Retry::Jittered { first: Millis(first), cap: Millis(cap), count });
        assert_eq!(Retry::parse(" Exponential "), jittered(10, 1000, 3_600_000));
        for text in
            ["exponential,5,200ms,1m", "exponential; CAP = 1m; count=5; base=200", "exponential(5, cap=1m, base=200ms)"]
        {
            assert_eq!(Retry::parse(text), jittered(5, 200, 60_000), "{text}");
        }
        for bad in
            ["exponentially", "exponential,1s", "exponential,max=3", "exponential,3,count=4", "exponential,1,1,1,1"]
        {
            assert_eq!(Retry::parse(bad), None, "{bad}");
        }
        let waits: std::collections::BTreeSet<_> =
            (0..50).map(|_| jittered(9, 1000, 3000).unwrap().wait_after(3, None).unwrap().0).collect();
        assert!(waits.len() > 10 && waits.iter().all(|wait| (1500..=3000).contains(wait)));
    }

    #[test]
    fn doubling_stops_at_its_cap_and_count() {
        let retry = Retry::Doubling { first: Millis(1000), cap: Millis(5000), count: 99 };
        let waits = [1, 2, 3, 4, 99, 100].map(|attempt| retry.wait_after(attempt, None).map(|wait| wait.0));
        assert_eq!(waits, [Some(1000), Some(2000), Some(4000), Some(5000), Some(5000), None]);
    }

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn spacing_does_not_change_a_list(waits in prop::collection::vec(0..1u64 << 40, 1..9), gap in " {0,2},[ \t]{0,2}") {
            let text = waits.iter().map(u64::to_string).collect::<Vec<_>>().join(&gap);
            prop_assert_eq!(Retry::parse_waits(&text), Some(waits.into_iter().map(Millis).collect()));
        }

        #[test]
        fn a_list_is_read_whole_or_refused(text in "[0-9smhx,. -]{0,30}") {
            if let Some(waits) = Retry::parse_waits(&text) {
                prop_assert_eq!(waits.len(), text.split(',').filter(|item| !item.trim().is_empty()).count());
            }
        }
    }
}
