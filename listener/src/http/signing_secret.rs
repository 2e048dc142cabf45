//! Parses the `signing_secret` of a channel or a user.

use relayer_shared::model::{
    mask::MASKED,
    signing::{MAX_KEYS, SigningKey},
};
use serde_json::value::RawValue;

use crate::json_fields::{list, parsed, text};

/// Returns `None` for the masked value that a listing shows, which stands for the keys that are stored.
pub fn read(value: &RawValue) -> Result<Option<Vec<SigningKey>>, String> {
    let is_masked = text(value).is_ok_and(|text| text == MASKED);
    (!is_masked).then(|| list(value, MAX_KEYS, parsed)).transpose()
}
