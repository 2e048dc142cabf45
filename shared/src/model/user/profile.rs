//! A user's settings, whether they come from the config file or from the API.

use serde::{Deserialize, Serialize};

use super::{
    directory::Grant,
    permissions::{Permissions, Scope},
};
use crate::model::{pubsub::TopicFilter, rate::Rate, signing::SigningKey};

/// This type is stored in Redis; `codec/record.rs` says how to change it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    /// An admin has every permission, whatever the other fields say.
    #[serde(rename = "1")]
    pub is_admin: bool,
    #[serde(rename = "2")]
    pub may_relay: bool,
    #[serde(rename = "3")]
    pub may_scrape: bool,
    #[serde(rename = "4")]
    pub read: Vec<TopicFilter>,
    #[serde(rename = "5")]
    pub write: Vec<TopicFilter>,
    #[serde(rename = "6")]
    pub create: Vec<TopicFilter>,
    #[serde(rename = "7")]
    pub delete: Vec<TopicFilter>,
    #[serde(rename = "8")]
    pub max_bytes: Option<usize>,
    #[serde(rename = "9")]
    pub max_rate: Option<Rate>,
    #[serde(rename = "10")]
    pub max_in_flight: Option<u32>,
    #[serde(rename = "11")]
    pub max_channels: Option<usize>,
    /// Only an account has its keys here. Those from the config file are in the `Keyring`.
    #[serde(rename = "12")]
    pub signing_keys: Vec<SigningKey>,
}

impl Profile {
    fn scope(&self, filters: &[TopicFilter]) -> Scope {
        if self.is_admin { Scope::Everything } else { Scope::Filters(filters.to_vec()) }
    }

    pub fn permissions(&self) -> Permissions {
        let [read, write, create, delete] =
            [&self.read, &self.write, &self.create, &self.delete].map(|filters| self.scope(filters));
        Permissions { read, write, create, delete }
    }

    pub fn grant(&self, user: &str) -> Grant {
        Grant {
            user: user.to_owned(),
            is_admin: self.is_admin,
            may_relay: self.is_admin || self.may_relay,
            read: self.scope(&self.read),
            write: self.scope(&self.write),
            max_in_flight: self.max_in_flight,
            max_bytes: self.max_bytes,
        }
    }
}
