//! Parses the parameters of a path or a query into a struct. Query names may be in any letter case, and a blank query
//! value counts as absent.
//!
//! warp's own query filter is not used, since its errors do not say which parameter is wrong, or why.

use serde::{
    Deserializer,
    de::{
        self, DeserializeOwned, DeserializeSeed, MapAccess, Visitor,
        value::{Error, StrDeserializer},
    },
    forward_to_deserialize_any,
};
use utoipa::{
    IntoParams,
    openapi::path::{Parameter, ParameterIn},
};

use crate::http::error::ApiError;

/// The parameters of a path or a query: a struct that derives `Deserialize` and `IntoParams`.
pub trait Parameters: DeserializeOwned + IntoParams + Send + 'static {}

impl<T: DeserializeOwned + IntoParams + Send + 'static> Parameters for T {}

/// For a path with no parameters, or an endpoint that does not look at its query.
#[derive(serde::Deserialize)]
pub struct Nothing;

impl IntoParams for Nothing {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        Vec::new()
    }
}

#[derive(Clone, Copy)]
pub enum QueryRules {
    /// An unknown parameter is refused, since a mistyped filter would silently give a wrong list.
    Strict,
    Lenient,
    /// As `Strict`, and a blank filter is refused too. An unset variable in a script must not widen an action.
    BulkAction {
        others: &'static [&'static str],
    },
}

pub fn from_path<T: Parameters>(template: &str, segments: Vec<String>) -> Result<T, ApiError> {
    let names = template.split('/').filter_map(|part| Some(part.strip_prefix('{')?.strip_suffix('}')?.to_owned()));
    read(names.zip(segments).collect(), None)
}

pub fn from_query<T: Parameters>(query: &str, rules: QueryRules) -> Result<T, ApiError> {
    let pairs = url::form_urlencoded::parse(query.as_bytes());
    read(pairs.map(|(name, value)| (name.trim().to_lowercase(), value.trim().to_owned())).collect(), Some(rules))
}

fn read<T: Parameters>(pairs: Vec<(String, String)>, rules: Option<QueryRules>) -> Result<T, ApiError> {
    let mut reader = Reader { pairs, rules, next: 0, refusals: Vec::new() };
    let parsed = T::deserialize(&mut reader);
    match parsed {
        _ if !reader.refusals.is_empty() => Err(ApiError::Invalid(reader.refusals)),
        parsed => parsed.map_err(|error| ApiError::invalid(error.to_string())),
    }
}

struct Reader {
    pairs: Vec<(String, String)>,
    /// This is `None` when a path is being read.
    rules: Option<QueryRules>,
    next: usize,
    refusals: Vec<String>,
}

impl Reader {
    /// Checks the query against `rules`. Afterwards `pairs` has only the `known` names that have a value, in the order
    /// of `known`.
    fn check(&mut self, rules: QueryRules, known: &[&str]) {
        for (name, _) in &mut self.pairs {
            // This also finds `traceID` for `trace_id`.
            let spelled =
                known.iter().find(|known| known.replace('_', "").eq_ignore_ascii_case(&name.replace('_', "")));
            *name = spelled.map_or(std::mem::take(name), |known| (*known).to_owned());
        }
        if let QueryRules::BulkAction { others } = rules {
            let blank = self
                .pairs
                .iter()
                .filter(|(name, value)| value.is_empty() && name != "_" && !others.contains(&name.as_str()));
            self.refusals
                .extend(blank.map(|(name, _)| format!("the filter {name} is blank; give it a value, or leave it out")));
        }
        self.pairs.retain(|(_, value)| !value.is_empty());
        if self.refusals.is_empty() && !matches!(rules, QueryRules::Lenient) {
            // `_` is a common cache buster.
            let unknown = self.pairs.iter().filter(|(name, _)| name != "_" && !known.contains(&name.as_str()));
            let takes = || known.join(", ");
            self.refusals
                .extend(unknown.map(|(name, _)| format!("unknown parameter {name}; this path takes {}", takes())));
        }
        self.pairs.retain(|(name, _)| known.contains(&name.as_str()));
        self.pairs.sort_by_key(|(name, _)| known.iter().position(|other| other == name));
        self.pairs.dedup();
        if let Some([(name, _), _]) = self.pairs.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            self.refusals.push(format!("{name} is given twice, with different values"));
        }
    }
}

impl<'de> Deserializer<'de> for &mut Reader {
    type Error = Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if let Some(rules) = self.rules {
            self.check(rules, known);
        }
        visitor.visit_map(self)
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct newtype_struct
        seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de> MapAccess<'de> for Reader {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        self.pairs.get(self.next).map(|(name, _)| seed.deserialize(StrDeserializer::new(name))).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let (name, value) = &self.pairs[self.next];
        self.next += 1;
        seed.deserialize(Text(value)).map_err(|error| match self.rules {
            Some(_) => de::Error::custom(format!("invalid {name} {value}: {error}")),
            None => de::Error::custom(format!("invalid {name}: {error}")),
        })
    }
}

/// A deserializer for the text of one parameter, which the types in `values.rs` then parse.
struct Text<'a>(&'a str);

impl<'de> Deserializer<'de> for Text<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.0)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct newtype_struct seq
        tuple tuple_struct map struct enum identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::http::endpoint::values::PageQuery;

    fn page(query: &str) -> Result<(usize, usize), ApiError> {
        from_query::<PageQuery>(query, QueryRules::Strict).map(|page| page.skipped_and_limit())
    }

    #[test]
    fn an_error_names_the_parameter_and_the_cause() {
        for (query, error) in [
            ("limit=0", "invalid limit 0: must be 1 to 1000"),
            ("limit=1&limit=2", "limit is given twice, with different values"),
            ("limt=1", "unknown parameter limt; this path takes limit, cursor"),
        ] {
            assert_eq!(page(query), Err(ApiError::invalid(error)));
        }
    }

    proptest! {
        #![proptest_config(relayer_shared::seeded!())]

        #[test]
        fn spelling_order_and_repeats_change_nothing(
            limit in 1..=1000usize,
            name in "[lL]imi[tT]",
            space in "(|%20|\\+)",
            extra in "(|&_=17|&cursor=|&other=)",
            repeats in 1..3usize,
        ) {
            let pair = format!("&{name}={space}{limit}{space}");
            prop_assert_eq!(page(&format!("cursor=7{}{extra}", pair.repeat(repeats))), Ok((7, limit)));
        }
    }
}
