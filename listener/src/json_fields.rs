//! Reads a JSON object's fields by name, in any letter case, and gathers every error in them.

use std::{borrow::Cow, fmt};

use relayer_shared::codec::{
    suggest::likely_meant,
    units::{Size, parse_bool},
};
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

/// A bound on the work of parsing. No valid object has nearly this many fields.
const MAX_FIELDS: usize = 64;

pub struct Fields<'a> {
    /// The prefix that error messages put before a field's name, such as `event.`.
    path: &'static str,
    given: Vec<Entry<'a>>,
    asked: Vec<&'static str>,
    pub errors: Vec<String>,
}

/// Parses the body as one JSON value. A byte-order mark is skipped, since editors on Windows add one.
pub fn document(body: &[u8]) -> Result<&RawValue, String> {
    serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body))
        .map_err(|error| format!("this is not JSON: {error}"))
}

impl<'a> Fields<'a> {
    /// The fields of a body that holds settings, and so is small. An empty body has no fields.
    pub fn of_settings(body: &'a [u8]) -> Result<Self, Vec<String>> {
        const MAX_SIZE: Size = Size::kib(32);
        if body.len() > MAX_SIZE.0 {
            return Err(vec![format!("these settings may take at most {MAX_SIZE}")]);
        }
        let body = if body.trim_ascii().is_empty() { b"{}" } else { body };
        Self::of_body(body).map_err(|error| vec![error])
    }

    pub fn of_body(body: &'a [u8]) -> Result<Self, String> {
        Self::of(document(body)?, "")
    }

    pub fn of(object: &'a RawValue, path: &'static str) -> Result<Self, String> {
        let what = if path.is_empty() { "the body" } else { path.trim_end_matches('.') };
        let given = Entries::read(object, MAX_FIELDS)
            .ok_or_else(|| format!("{what} must be an object (of at most {MAX_FIELDS} fields)"))?;
        Ok(Self { path, given, asked: Vec::with_capacity(8), errors: Vec::new() })
    }

    /// The field's text, even if that is `null`.
    pub fn raw(&mut self, name: &'static str) -> Option<&'a RawValue> {
        self.asked.push(name);
        let mut found = self.given.iter().filter(|(given, _)| is_named(given, name)).map(|(_, value)| *value);
        let first = found.next();
        if found.next().is_some() {
            self.errors.push(format!("{}{name} is given twice", self.path));
        }
        first
    }

    /// Parses a field with `read`, and records any error. `null` and a blank string count as absent.
    pub fn optional<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&'a RawValue) -> Result<T, String>,
    ) -> Option<T> {
        let value = self.raw(name).filter(|value| !is_blank(value))?;
        let named = |error: String| {
            if error.starts_with(&format!("invalid {name}")) {
                error
            } else {
                format!("invalid {}{name}: {error}", self.path)
            }
        };
        read(value).map_err(named).map_err(|error| self.errors.push(error)).ok()
    }

    pub fn required<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&'a RawValue) -> Result<T, String>,
    ) -> Option<T> {
        if !self.has(name) {
            self.errors.push(format!("{}{name} is missing", self.path));
        }
        self.optional(name, read)
    }

    pub fn into_entries(self) -> Vec<Entry<'a>> {
        self.given
    }

    pub fn has(&self, name: &str) -> bool {
        self.given.iter().any(|(given, value)| is_named(given, name) && !is_blank(value))
    }

    /// Returns what was read, unless [`Self::finish`] finds errors.
    pub fn finish_with<T>(self, value: T) -> Result<T, Vec<String>> {
        Some(self.finish()).filter(|errors| !errors.is_empty()).map_or(Ok(value), Err)
    }

    /// Returns all the errors. Any field that was never read is an error too, since a mistyped name would otherwise be
    /// silently ignored.
    pub fn finish(mut self) -> Vec<String> {
        for (name, _) in self.given.iter().filter(|(given, _)| !self.asked.iter().any(|name| is_named(given, name))) {
            let near = likely_meant(&format!("{:.64}", name.to_lowercase()), self.asked.iter().copied())
                .map(|near| format!("; did you mean {near}?"));
            self.errors.push(format!("unknown field {}{name:.64}{}", self.path, near.unwrap_or_default()));
        }
        self.errors
    }
}

fn is_named(given: &str, name: &str) -> bool {
    given.trim().eq_ignore_ascii_case(name)
}

fn is_blank(value: &RawValue) -> bool {
    let text = value.get();
    text == "null" || text.strip_prefix('"').is_some_and(|rest| rest.trim_start() == "\"")
}

pub fn text(value: &RawValue) -> Result<String, String> {
    serde_json::from_str(value.get()).map_err(|_| "expected a string".to_owned())
}

/// Parses a JSON string as a `T`. A number or a boolean is parsed from its text.
pub fn parsed<T: std::str::FromStr<Err: fmt::Display>>(value: &RawValue) -> Result<T, String> {
    scalar(value)?.trim().parse().map_err(|error: T::Err| error.to_string())
}

pub fn scalar(value: &RawValue) -> Result<String, String> {
    if value.get().starts_with(['"', '[', '{']) { text(value) } else { Ok(value.get().to_owned()) }
}

/// Parses one of a few words, in any letter case and with `-` or a space for `_`.
pub fn keyword(value: &RawValue, known: &[&'static str]) -> Result<&'static str, String> {
    let given = scalar(value)?.trim().to_lowercase().replace(['-', ' '], "_");
    known.iter().find(|word| **word == given).copied().ok_or_else(|| format!("expected {}", known.join(" or ")))
}

pub fn boolean(value: &RawValue) -> Result<bool, String> {
    parse_bool(&scalar(value)?).ok_or_else(|| "expected true or false".to_owned())
}

/// Parses a list. A value that is not a list is treated as a list of one item.
pub fn list<'a, T>(
    value: &'a RawValue,
    most: usize,
    read: impl Fn(&'a RawValue) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    let items: Vec<&RawValue> = serde_json::from_str(value.get()).unwrap_or_else(|_| vec![value]);
    if items.len() > most {
        return Err(format!("it has {} items, and the limit is {most}", items.len()));
    }
    items.into_iter().map(read).collect()
}

pub type Entry<'a> = (Cow<'a, str>, &'a RawValue);

pub struct Entries<'a> {
    found: Vec<Entry<'a>>,
    most: usize,
}

impl<'a> Entries<'a> {
    /// Returns an object's entries in order, or `None` if it is not an object or has more than `most` entries.
    pub fn read(object: &'a RawValue, most: usize) -> Option<Vec<Entry<'a>>> {
        serde_json::Deserializer::from_str(object.get())
            .deserialize_map(Self { found: Vec::with_capacity(4), most })
            .ok()
    }
}

impl<'a> Visitor<'a> for Entries<'a> {
    type Value = Vec<Entry<'a>>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self::Value, A::Error> {
        #[derive(Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);
        while let Some((Name(name), value)) = map.next_entry()? {
            if self.found.len() == self.most {
                return Err(serde::de::Error::custom("too many fields"));
            }
            self.found.push((name, value));
        }
        Ok(self.found)
    }
}
