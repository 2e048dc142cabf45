//! Writing for a person at a terminal.

use std::io::Write;

/// Unlike `println!`, it does not end the process when the reader has gone.
pub fn print(text: &str) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

/// Users' text on one line, with nothing in it that a terminal would obey.
pub fn escaped(text: &str) -> String {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut safe = String::with_capacity(text.len());
    text.chars().for_each(|c| if is_unsafe(c) { safe.extend(c.escape_default()) } else { safe.push(c) });
    safe
}

/// One word of a shell command.
pub fn quoted(word: &str) -> String {
    if word.chars().all(|c| c.is_ascii_alphanumeric() || "/:+.,_-@%".contains(c)) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
