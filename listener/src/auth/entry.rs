//! A user as the config file gives one.

use std::num::NonZeroU32;

use relayer_shared::{
    codec::units::{Size, from_text, one_or_many},
    model::{
        rate::Rate,
        signing::SigningKey,
        user::{permissions::parse_pattern, profile::Profile},
    },
    runtime::secret::Secret,
};
use serde::Deserialize;

/// One `[[users]]` table of the config file.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UserEntry {
    pub(super) name: String,
    pub(super) token: Secret,
    #[serde(default)]
    admin: bool,
    #[serde(default)]
    relay: bool,
    #[serde(default)]
    metrics: bool,
    #[serde(default, deserialize_with = "one_or_many")]
    read: Vec<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    write: Vec<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    create: Vec<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    delete: Vec<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    signing_secret: Vec<SigningKey>,
    #[serde(default, deserialize_with = "from_text")]
    max_bytes: Option<Size>,
    #[serde(default, deserialize_with = "from_text")]
    max_rate: Option<Rate>,
    #[serde(default, deserialize_with = "from_text")]
    max_in_flight: Option<NonZeroU32>,
    #[serde(default, deserialize_with = "from_text")]
    max_channels: Option<usize>,
}

impl UserEntry {
    pub fn signing_keys(&self) -> (&str, &[SigningKey]) {
        (self.name.trim(), &self.signing_secret)
    }

    pub(super) fn profile(&self, name: &str) -> Result<Profile, String> {
        let filters =
            |patterns: &[String]| patterns.iter().map(|pattern| parse_pattern(pattern, name)).collect::<Result<_, _>>();
        Ok(Profile {
            is_admin: self.admin,
            may_relay: self.relay,
            may_scrape: self.metrics,
            read: filters(&self.read)?,
            write: filters(&self.write)?,
            create: filters(&self.create)?,
            delete: filters(&self.delete)?,
            max_bytes: self.max_bytes.map(|size| size.0),
            max_rate: self.max_rate,
            max_in_flight: self.max_in_flight.map(NonZeroU32::get),
            max_channels: self.max_channels,
            signing_keys: Vec::new(),
        })
    }
}
