//! Sets of HTTP statuses, such as those that a job is retried on.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::codec::units::list_items;

/// A set of HTTP statuses, written `5xx,429` or `none`. Each pair is an inclusive range.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Statuses(Vec<(u16, u16)>);

impl Statuses {
    /// The statuses that report a temporary problem, so that a later attempt may succeed.
    pub fn temporary() -> Self {
        Self(vec![(408, 408), (429, 429), (500, 599)])
    }

    pub fn all_but_success() -> Self {
        Self(vec![(100, 199), (300, 999)])
    }

    pub fn ranges(&self) -> &[(u16, u16)] {
        &self.0
    }

    pub fn contains(&self, status: u16) -> bool {
        self.0.iter().any(|(low, high)| (*low..=*high).contains(&status))
    }
}

impl FromStr for Statuses {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_ascii_lowercase();
        if lower.trim() == "none" {
            return Ok(Self::default());
        }
        let ranges = list_items(&lower).map(range).collect::<Option<Vec<_>>>().filter(|ranges| !ranges.is_empty());
        ranges.map(Self).ok_or_else(|| "expected statuses such as 5xx,429, or none".to_owned())
    }
}

fn range(item: &str) -> Option<(u16, u16)> {
    let (low, width) = match item.strip_suffix("xx") {
        Some(class) => (class.parse::<u16>().ok()?.checked_mul(100)?, 99),
        None => (item.parse().ok()?, 0),
    };
    (100..600).contains(&low).then(|| (low, low + width))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_real_statuses_are_read() {
        assert_eq!(" None ".parse(), Ok(Statuses::default()));
        for bad in [",", "6xx", "99", "50x", "xx", "65535", "999xx", "500 502"] {
            assert!(bad.parse::<Statuses>().is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn a_set_holds_what_it_names(class in 1..6u16, exact in 100..600u16, probe in 100..600u16, xx in "[xX]{2}") {
            let statuses: Statuses = format!(" {class}{xx} , {exact},").parse().unwrap();
            prop_assert!(statuses.contains(exact));
            prop_assert_eq!(statuses.contains(probe), probe / 100 == class || probe == exact);
        }
    }
}
