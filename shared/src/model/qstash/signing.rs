//! A user's signing keys, and the JSON Web Token that goes in `Upstash-Signature`.

use aws_lc_rs::{digest, hmac};
use base64::{
    Engine,
    prelude::{BASE64_URL_SAFE, BASE64_URL_SAFE_NO_PAD},
};
use serde::{Deserialize, Serialize};

use crate::model::{id::random_token, view};

/// `{"alg":"HS256","typ":"JWT"}`, encoded.
const HEADER: &str = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9";
const LIFETIME_S: i64 = 300;
/// The SDKs refuse a token from the future, so it is dated back in case the receiver's clock is behind ours.
const CLOCK_SLACK_S: i64 = 30;

/// Deliveries are signed with the current key. Receivers accept both, so they keep working after one rotation.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SigningKeys {
    #[serde(rename = "1")]
    pub current: String,
    #[serde(rename = "2")]
    pub next: String,
}

#[derive(Serialize)]
struct Claims<'a> {
    iss: &'static str,
    sub: &'a str,
    iat: i64,
    nbf: i64,
    exp: i64,
    jti: String,
    body: String,
}

fn new_key() -> String {
    format!("sig_{}{}", random_token(), random_token())
}

impl SigningKeys {
    pub fn random() -> Self {
        Self { current: new_key(), next: new_key() }
    }

    pub fn rotated(self) -> Self {
        Self { current: self.next, next: new_key() }
    }

    pub fn signer(&self) -> Signer {
        Signer(hmac::Key::new(hmac::HMAC_SHA256, self.current.as_bytes()))
    }
}

pub struct Signer(hmac::Key);

impl Signer {
    pub fn signature(&self, url: &str, body: &[u8], unix_seconds: i64) -> String {
        let issued = unix_seconds - CLOCK_SLACK_S;
        let claims = Claims {
            iss: "Upstash",
            sub: url,
            iat: issued,
            nbf: issued,
            exp: unix_seconds + LIFETIME_S,
            jti: format!("jwt_{}", random_token()),
            body: BASE64_URL_SAFE.encode(digest::digest(&digest::SHA256, body)),
        };
        let mut token = format!("{HEADER}.");
        BASE64_URL_SAFE_NO_PAD.encode_string(view::to_json(&claims), &mut token);
        let tag = hmac::sign(&self.0, token.as_bytes());
        token.push('.');
        BASE64_URL_SAFE_NO_PAD.encode_string(tag, &mut token);
        token
    }
}
