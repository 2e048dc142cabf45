//! The JSON of an alert.

use relayer_shared::{
    codec::moment,
    model::{id::Id, view},
};
use serde_json::{Value, json};

const MAX_QUOTED_CHARS: usize = 200;

pub struct Alert {
    /// The last level of the alert's topic, such as `lane_failing`.
    pub kind: &'static str,
    pub text: String,
    /// An object with the exact names and numbers that the text mentions.
    pub details: Value,
}

impl Alert {
    pub fn new(kind: &'static str, text: String, details: Value) -> Self {
        Self { kind, text, details }
    }

    pub fn into_json(self, id: Id) -> String {
        let Self { kind, text, details } = self;
        json!({"id": id.to_string(), "type": kind, "date": view::date(moment::now()), "text": format!("Relayer: {text}"), "details": details}).to_string()
    }
}

/// Puts a user's text in a code span, so that a chat does not take it for a link or a mention. Characters that could
/// end the span, or that Slack reads even inside one, are replaced.
pub fn quoted(text: &str) -> String {
    let safe = |c: char| if c.is_control() || "`<>&".contains(c) { '?' } else { c };
    format!("`{}`", text.chars().take(MAX_QUOTED_CHARS).map(safe).collect::<String>())
}
