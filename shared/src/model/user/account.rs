//! Accounts, which are the users that were made through the API, and their tokens.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Bound,
    sync::Arc,
};

use aws_lc_rs::digest;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};

use super::profile::Profile;
use crate::model::{id::random_token, signing::random_bytes};

/// How every token that Relayer makes starts, so that scanners for leaked secrets can recognize one.
pub const TOKEN_PREFIX: &str = "rly_";

/// This type is stored in Redis; `codec/record.rs` says how to change it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Account {
    #[serde(rename = "1")]
    pub profile: Profile,
    #[serde(rename = "2")]
    pub tokens: Vec<Token>,
}

/// What is kept of a token. Times are in Unix milliseconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Token {
    #[serde(rename = "1")]
    pub id: String,
    #[serde(rename = "2")]
    pub hash: TokenHash,
    #[serde(rename = "3")]
    pub created: i64,
    #[serde(rename = "4")]
    pub expires: Option<i64>,
    /// The token is part of a link to the customers' page.
    #[serde(rename = "5", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_for_link: bool,
}

impl Token {
    /// Makes a token, and returns it with its text, which is kept nowhere.
    pub fn new(created: i64, expires: Option<i64>) -> (Self, String) {
        let text = TOKEN_PREFIX.to_owned() + &BASE64_URL_SAFE_NO_PAD.encode(random_bytes());
        (Self { id: random_token(), hash: TokenHash::of(text.as_bytes()), created, expires, is_for_link: false }, text)
    }

    pub fn is_valid_at(&self, time: i64) -> bool {
        self.expires.is_none_or(|expires| time < expires)
    }
}

/// A token's SHA-256. Looking a token up by its hash takes a time that tells a caller nothing about other tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TokenHash([u8; 32]);

impl TokenHash {
    pub fn of(token: &[u8]) -> Self {
        let mut hash = [0; 32];
        hash.copy_from_slice(digest::digest(&digest::SHA256, token).as_ref());
        Self(hash)
    }
}

pub struct NamedAccount {
    pub name: Arc<str>,
    pub account: Account,
}

/// A process's copy of all accounts.
#[derive(Default)]
pub struct Accounts {
    by_name: BTreeMap<Arc<str>, Arc<NamedAccount>>,
    by_token: HashMap<TokenHash, Arc<NamedAccount>>,
    with_byte_limit: usize,
}

impl Accounts {
    pub fn set(&mut self, name: &str, account: Option<Account>) {
        if let Some(old) = self.by_name.remove(name) {
            self.with_byte_limit -= usize::from(old.account.profile.max_bytes.is_some());
            for token in &old.account.tokens {
                self.by_token.remove(&token.hash);
            }
        }
        if let Some(account) = account {
            let new = Arc::new(NamedAccount { name: name.into(), account });
            self.with_byte_limit += usize::from(new.account.profile.max_bytes.is_some());
            self.by_token.extend(new.account.tokens.iter().map(|token| (token.hash, new.clone())));
            self.by_name.insert(new.name.clone(), new);
        }
    }

    pub fn named(&self, name: &str) -> Option<&Arc<NamedAccount>> {
        self.by_name.get(name)
    }

    /// The account that has this token, unless the token has expired by `time`.
    pub fn with_token(&self, hash: &TokenHash, time: i64) -> Option<&Arc<NamedAccount>> {
        let is_valid = |token: &Token| token.hash == *hash && token.is_valid_at(time);
        self.by_token.get(hash).filter(|named| named.account.tokens.iter().any(is_valid))
    }

    /// The accounts whose names come after `name`, in order.
    pub fn after(&self, name: &str) -> impl Iterator<Item = &Arc<NamedAccount>> {
        self.by_name.range::<str, _>((Bound::Excluded(name), Bound::Unbounded)).map(|(_, named)| named)
    }

    pub fn has_byte_limits(&self) -> bool {
        self.with_byte_limit > 0
    }
}
