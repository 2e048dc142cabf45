//! The parts of a request that its caller wants hidden wherever it is shown, beyond the credentials that are always masked.

use aws_lc_rs::digest;
use serde::{Deserialize, Serialize};

use super::{headers::Headers, mask::MASKED};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Redaction {
    /// What is shown for the body. It is worked out when the job is accepted, since listings read only a body's start.
    #[serde(rename = "1")]
    pub shown_body: Option<String>,
    #[serde(rename = "2")]
    pub covers_all_headers: bool,
    /// Names in lower case.
    #[serde(rename = "3")]
    pub headers: Vec<String>,
}

/// The text that stands for a value. Its hash lets someone who knows the value recognise it.
pub fn redacted(value: &[u8]) -> String {
    let hash = digest::digest(&digest::SHA256, value);
    format!("REDACTED:{}", hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<String>())
}

impl Redaction {
    /// `masked` must have been masked already, because even a hash would let someone test guesses of a credential. The
    /// redaction then forgets its headers, so that masking a job twice does not hash them twice.
    pub(super) fn apply_to(&mut self, masked: &Headers) -> Headers {
        let (covers_all, names) = (std::mem::take(&mut self.covers_all_headers), std::mem::take(&mut self.headers));
        masked.map_values(|name, value| {
            // The content type says how to find the secrets in a body that is shown.
            let is_covered = covers_all && name != "content-type" || names.iter().any(|named| named == name);
            if is_covered && value != MASKED { redacted(value.as_bytes()) } else { value.to_owned() }
        })
    }
}
