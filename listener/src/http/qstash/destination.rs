//! Parses where a message goes: a URL, or the name of a URL group.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use relayer_shared::model::target::{self, TargetUrl};

use super::{options::PREFIX, query, values};
use crate::http::call::Call;

pub enum Destination {
    /// The URL, and how the caller spelled it.
    Url(TargetUrl, String),
    Group(String),
}

impl Destination {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text.trim() {
            "" => Err("the destination is missing".to_owned()),
            "api/llm" => Err(values::NO_LLM.to_owned()),
            url if url.contains([':', '/']) => {
                let needs_scheme = |error| {
                    if url.contains("://") {
                        error
                    } else {
                        "a destination's URL starts with http:// or https://".to_owned()
                    }
                };
                Ok(Self::Url(target::parse(url).map_err(needs_scheme)?, url.to_owned()))
            }
            name => values::name("URL group", name).map(Self::Group),
        }
    }

    /// Reads what follows the first `segments` of the call's path. The query belongs to the destination, except for the
    /// token and any options.
    pub fn in_path(call: &Call, segments: usize) -> Result<Self, String> {
        let tail = call.path().splitn(segments + 2, '/').nth(segments + 1).unwrap_or_default();
        let mut text = if tail.contains('/') { tail.into() } else { percent_decode_str(tail).decode_utf8_lossy() };
        // Proxies such as nginx merge the two slashes of a URL inside a path.
        if let Some((scheme, rest)) =
            text.split_once(":/").filter(|(scheme, rest)| !scheme.contains('/') && !rest.starts_with('/'))
        {
            text = Cow::Owned(format!("{scheme}://{rest}"));
        }
        let own: Vec<_> = query::parameters(call).filter(|parameter| !is_option(parameter)).collect();
        if !own.is_empty() && text.contains('/') {
            text = Cow::Owned(format!("{text}{}{}", if text.contains('?') { '&' } else { '?' }, own.join("&")));
        }
        Self::parse(&text)
    }
}

fn is_option(parameter: &str) -> bool {
    parameter.get(..PREFIX.len()).is_some_and(|start| start.eq_ignore_ascii_case(PREFIX))
}
