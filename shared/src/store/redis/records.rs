//! How a write ends that replaces a record only if it is still as the caller read it.

use serde::Deserialize;

use crate::store::{OverShare, StoreError};

#[derive(Debug)]
pub enum RecordRefusal {
    /// The change itself gave this error.
    Invalid(String),
    TooMany,
    OverShare(OverShare),
    Store(StoreError),
}

impl<E: Into<StoreError>> From<E> for RecordRefusal {
    fn from(error: E) -> Self {
        Self::Store(error.into())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WriteResult {
    Done,
    Changed,
    TooMany,
    Full,
}
