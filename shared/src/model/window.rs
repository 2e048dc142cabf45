//! A lane's limit on how many jobs start in a window of time. Unlike a rate, it lets them start all at once.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::codec::units::Millis;

/// A window opens with the first job that starts after the last window has closed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    #[serde(rename = "1")]
    pub max_starts: u32,
    #[serde(rename = "2")]
    pub period: Millis,
}

impl fmt::Display for Window {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.max_starts, self.period)
    }
}
