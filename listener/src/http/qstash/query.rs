//! Reads the token and the filters from a call's query. A filter may be repeated, and then matches any of its values.

use std::{borrow::Cow, num::NonZeroUsize, str::FromStr};

use percent_encoding::percent_decode_str;
use relayer_shared::model::{
    id::Id,
    job::Mode,
    qstash::filter::{Filter, TAG_NAMES, tag},
};

use crate::{
    http::{call::Call, error::ApiError, relay::policy_headers::TOKEN, reply::Answer},
    json_fields::{self, Entries},
};

const TOKEN_PARAMETER: &str = "qstash_token";
const MAX_VALUES: usize = 10_000;

/// Whether one `name=value` of a query is the token.
fn is_token(parameter: &str) -> bool {
    let name = parameter.split('=').next().unwrap_or_default();
    percent_decode_str(name).decode_utf8_lossy().trim().eq_ignore_ascii_case(TOKEN_PARAMETER)
}

/// The query's parameters as they were written, without the token. Someone who adds `?qstash_token=` to a URL that
/// already has a query gets a second `?`, so the token may be on either side of one.
pub fn parameters(call: &Call) -> impl Iterator<Item = String> {
    let parameters = call.uri.query().into_iter().flat_map(|query| query.split('&'));
    let parts = parameters.map(|parameter| Vec::from_iter(parameter.split('?').filter(|part| !is_token(part))));
    parts.filter(|parts| !parts.is_empty()).map(|parts| parts.join("?"))
}

/// The same parameters as decoded names and values.
pub fn pairs(call: &Call) -> impl Iterator<Item = (String, String)> {
    parameters(call).filter_map(|parameter| url::form_urlencoded::parse(parameter.as_bytes()).into_owned().next())
}

/// The token from the query, if it has one. A `+` stays as it is, since tokens are often base64 and pasted unencoded.
pub fn token_in_query(call: &Call) -> Option<Cow<'_, [u8]>> {
    let (_, value) = call.query().split(['&', '?']).find(|parameter| is_token(parameter))?.split_once('=')?;
    Some(percent_decode_str(value).into())
}

/// The query comes first, because with a token there, `Authorization` may be a webhook sender's own.
pub fn token(call: &Call) -> Option<Cow<'_, [u8]>> {
    token_in_query(call).or_else(|| call.header(TOKEN).or_else(|| call.bearer_token()).map(Cow::Borrowed))
}

/// The caller's token, unless the listener is in local mode, where any text will do and none is a secret.
pub fn secret_token(call: &Call) -> Option<Cow<'_, [u8]>> {
    token(call).filter(|_| call.app.access.users.mode() == Mode::Shared)
}

/// Whatever is not asked for is an error, so that a filter which we do not understand never widens an action.
pub struct Query {
    pairs: Vec<(String, String)>,
    asked: Vec<&'static str>,
    errors: Vec<String>,
    /// The filters that the body gave as an empty list. With any of those, nothing matches.
    empty_lists: Vec<String>,
}

impl Query {
    /// For a listing, where a blank value counts as absent.
    pub fn of(call: &Call) -> Self {
        let mut query = Self::with_blanks(call);
        query.pairs.retain(|(_, value)| !value.is_empty());
        query
    }

    /// For an action on all that matches. The Python SDK sends its filters as a JSON body.
    pub async fn of_bulk_action(call: &Call) -> Answer<Self> {
        let (mut query, body) = (Self::with_blanks(call), call.read_body().await?);
        if !body.trim_ascii().is_empty() {
            let object = json_fields::document(&body).map_err(ApiError::invalid)?;
            let fields = Entries::read(object, TAG_NAMES.len() + 8);
            for (name, values) in fields.ok_or_else(|| ApiError::invalid("the body must be an object of filters"))? {
                let values = if values.get() == "null" {
                    Ok(vec![String::new()])
                } else {
                    json_fields::list(values, MAX_VALUES, json_fields::scalar)
                };
                let values = values.map_err(|error| ApiError::invalid(format!("invalid {name:.64}: {error}")))?;
                query.empty_lists.extend(values.is_empty().then(|| name.trim().to_owned()));
                query.pairs.extend(values.into_iter().map(|value| (name.trim().to_owned(), value.trim().to_owned())));
            }
        }
        query.pairs.retain(|(name, value)| !(value.is_empty() && name == "cursor"));
        let blank = query.pairs.iter().find(|(_, value)| value.is_empty());
        blank.map_or(Ok(()), |(name, _)| Err(ApiError::invalid(format!("the filter {name:.64} is blank"))))?;
        Ok(query)
    }

    fn with_blanks(call: &Call) -> Self {
        let pairs = pairs(call).map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned())).collect();
        Self { pairs, asked: Vec::new(), errors: Vec::new(), empty_lists: Vec::new() }
    }

    pub fn all<T>(&mut self, name: &'static str, parse: impl Fn(&str) -> Result<T, String>) -> Vec<T> {
        self.asked.push(name);
        let given = self.pairs.extract_if(.., |(given, _)| given.eq_ignore_ascii_case(name));
        given.filter_map(|(_, value)| parse(&value).map_err(|error| self.errors.push(error)).ok()).collect()
    }

    pub fn one<T>(&mut self, name: &'static str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let mut all = self.all(name, parse);
        if all.len() > 1 {
            self.errors.push(format!("{name} is given twice"));
        }
        all.pop()
    }

    pub fn numbers<T: FromStr>(&mut self, name: &'static str) -> Vec<T> {
        self.all(name, |text| number(name, text))
    }

    /// The most items to list or to act on.
    pub fn count(&mut self) -> Option<usize> {
        let positive = |text: &str| {
            text.parse()
                .map(NonZeroUsize::get)
                .map_err(|_| format!("invalid count value {text:.64}: expected a whole number from 1"))
        };
        self.one("count", positive)
    }

    /// The ids under any of these names, or `None` if none is given. Text that is not an id matches nothing.
    pub fn ids(&mut self, names: &[&'static str]) -> Option<Vec<Id>> {
        let given: Vec<_> = names.iter().flat_map(|name| self.all(name, |text| Ok(text.parse().ok()))).collect();
        let mut seen = std::collections::HashSet::new();
        (!given.is_empty() || !self.empty_lists.is_empty())
            .then(|| given.into_iter().flatten().filter(|id| seen.insert(*id)).collect())
    }

    /// `spell` gives the form of a URL that the tags to be searched have.
    pub fn filter(&mut self, spell: impl Fn(&str) -> String) -> Filter {
        let mut tags_for = |name| {
            self.all(name, |value| {
                Ok(tag(
                    name,
                    &if name == "host" {
                        value.to_lowercase()
                    } else if name == "url" {
                        spell(value)
                    } else {
                        value.to_owned()
                    },
                ))
            })
        };
        let tags = TAG_NAMES.into_iter().map(&mut tags_for).filter(|tags| !tags.is_empty()).collect();
        let [since, until] = ["fromDate", "toDate"].map(|name| self.one(name, |text| number(name, text)));
        Filter { tags, since, until }
    }

    pub fn finish(mut self) -> Answer<()> {
        self.empty_lists.retain(|given| !self.asked.iter().any(|name| given.eq_ignore_ascii_case(name)));
        if let Some(name) = self.pairs.first().map(|(name, _)| name).or(self.empty_lists.first()) {
            self.errors.push(format!("unknown parameter {name:.64}; this call takes {}", self.asked.join(", ")));
        }
        if self.errors.is_empty() { Ok(()) } else { Err(ApiError::Invalid(self.errors)) }
    }
}

fn number<T: FromStr>(name: &str, text: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("invalid {name} value {text:.64}: expected a whole number"))
}
