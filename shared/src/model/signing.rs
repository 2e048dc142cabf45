//! Signs deliveries as the Standard Webhooks specification describes, and keeps the signing keys.

use std::{
    collections::HashMap,
    fmt,
    str::FromStr,
    sync::{Arc, PoisonError, RwLock},
};

use anyhow::anyhow;
use aws_lc_rs::hmac;
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD},
};
use serde::{Deserialize, Serialize};

use crate::runtime::secret::Secret;

const MIN_KEY_LEN: usize = 16;
const MAX_KEY_LEN: usize = 256;
pub const MAX_KEYS: usize = 8;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SigningKey(bytes::Bytes);

/// 256 bits from the system's secure generator, for a new secret.
pub fn random_bytes() -> [u8; 32] {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

impl SigningKey {
    pub fn random() -> Self {
        Self(random_bytes().to_vec().into())
    }

    /// The key as its receiver is given it.
    pub fn expose(&self) -> String {
        format!("whsec_{}", BASE64_STANDARD.encode(&self.0))
    }
}

impl FromStr for SigningKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let key = BASE64_STANDARD_NO_PAD.decode(text.strip_prefix("whsec_").unwrap_or(text).trim_end_matches('=')).ok();
        key.filter(|key| (MIN_KEY_LEN..=MAX_KEY_LEN).contains(&key.len())).map(|key| Self(key.into())).ok_or_else(|| {
            format!("a signing secret is whsec_ and {MIN_KEY_LEN} to {MAX_KEY_LEN} bytes in base64, as from `openssl rand -base64 32`")
        })
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("***")
    }
}

/// The value of `Webhook-Signature`. It has one signature for each key, so that receivers can switch to a new key at
/// their own pace.
pub fn signature(keys: &[SigningKey], id: &[u8], timestamp: &str, body: &[u8]) -> String {
    let sign = |SigningKey(key): &SigningKey| {
        let mut context = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, key));
        [id, b".", timestamp.as_bytes(), b".", body].into_iter().for_each(|part| context.update(part));
        format!("v1,{}", BASE64_STANDARD.encode(context.sign()))
    };
    keys.iter().map(sign).collect::<Vec<_>>().join(" ")
}

/// What a job knows about its owner's signing keys. A job does not store the keys themselves, so rotating them also
/// affects jobs that are already waiting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Signer {
    #[serde(rename = "1")]
    pub is_admin: bool,
    /// The listener had keys for this user. A consumer that has none must then not send the job unsigned.
    #[serde(rename = "2")]
    pub has_keys: bool,
}

/// The signing keys from this process's settings. Clones share the keys, so replacing them affects every clone.
#[derive(Clone, Default)]
pub struct Keyring(Arc<RwLock<Keys>>);

#[derive(Clone, Default)]
struct Keys {
    server: Vec<SigningKey>,
    by_user: HashMap<String, Vec<SigningKey>>,
}

impl Keyring {
    pub fn new<'a>(
        server: &[Secret],
        users: impl Iterator<Item = (&'a str, &'a [SigningKey])>,
    ) -> anyhow::Result<Self> {
        let server =
            server.iter().map(|secret| secret.expose().parse().map_err(|error| anyhow!("--signing-secret: {error}")));
        let by_user = users.filter(|(_, keys)| !keys.is_empty()).map(|(name, keys)| (name.to_owned(), keys.to_vec()));
        let keys = Keys { server: server.collect::<Result<_, _>>()?, by_user: by_user.collect() };
        Ok(Self(Arc::new(RwLock::new(keys))))
    }

    pub fn replace(&self, new: &Self) {
        let keys = new.0.read().unwrap_or_else(PoisonError::into_inner).clone();
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = keys;
    }

    /// Returns the user's own keys. An admin who has none gets the server's keys. Other users never do, because a
    /// signature with those keys speaks for the operator.
    pub fn keys_of(&self, user: &str, is_admin: bool) -> Vec<SigningKey> {
        let keys = self.0.read().unwrap_or_else(PoisonError::into_inner);
        keys.by_user.get(user).or(is_admin.then_some(&keys.server)).cloned().unwrap_or_default()
    }

    pub fn signer(&self, user: &str, is_admin: bool) -> Signer {
        Signer { is_admin, has_keys: !self.keys_of(user, is_admin).is_empty() }
    }
}
