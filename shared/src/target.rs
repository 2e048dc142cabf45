//! The URLs that jobs are sent to.

use url::{ParseError, Url};

use crate::mask::Mask;

const EMPTY_HOST: &str = "Hostname expected. Empty host after protocol";
const LONGEST_HOST: usize = 254;
/// The HTTP client takes no longer URL.
const LONGEST_URL: usize = 65_000;

/// Reads a target or callback URL. Clients match on the first two messages.
pub fn parse(text: &str) -> Result<Url, String> {
    let shown = || Mask::default().url(text).into_owned();
    let is_http = |scheme: &str| scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https");
    let Some((_, rest)) = text.split_once("://").filter(|(scheme, _)| is_http(scheme)) else {
        return Err(format!("Invalid protocol {}", shown()));
    };
    // The URL parser would take the `a` of `http:///a` for the host.
    if rest.starts_with(['/', '\\']) {
        return Err(EMPTY_HOST.to_owned());
    }
    let mut url = Url::parse(text).map_err(|fault| match fault {
        ParseError::EmptyHost => EMPTY_HOST.to_owned(),
        fault => format!("invalid URL {}: {fault}", shown()),
    })?;
    if url.host_str().is_some_and(|host| host.len() > LONGEST_HOST) {
        return Err(format!("invalid URL: a host name has at most {LONGEST_HOST} characters"));
    }
    url.set_fragment(None);
    sendable(url)
}

/// Reads `host:port`, or a URL with no path.
pub fn proxy(text: &str) -> Result<Url, String> {
    let url = if text.contains("://") { parse(text) } else { parse(&format!("http://{text}")) };
    let url = url.ok().filter(|url| url.path() == "/" && url.query().is_none());
    url.ok_or_else(|| "invalid proxy: expected host:port, or http://user:password@host:port".to_owned())
}

/// Adds the path and query that a relay was sent to.
pub fn extend(mut url: Url, path: &str, query: &str) -> Result<Url, String> {
    let has_path = path.len() > 1 && path.starts_with('/');
    if !has_path && query.is_empty() {
        return Ok(url);
    }
    if has_path {
        // Set alone first, so that its `..` cannot climb out of the URL's own path.
        let base = url.path().to_owned();
        url.set_path(path);
        url.set_path(&format!("{}{}", base.strip_suffix('/').unwrap_or(&base), url.path()));
    }
    match url.query() {
        _ if query.is_empty() => {}
        None | Some("") => url.set_query(Some(query)),
        Some(own) => url.set_query(Some(&format!("{own}&{query}"))),
    }
    sendable(url)
}

fn sendable(url: Url) -> Result<Url, String> {
    if url.as_str().len() > LONGEST_URL {
        return Err(format!("invalid URL: longer than {LONGEST_URL} bytes"));
    }
    match url.as_str().parse::<http::Uri>() {
        Ok(_) => Ok(url),
        Err(fault) => Err(format!("invalid URL {}: {fault}", Mask::default().url(url.as_str()))),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn faults_have_the_words_that_clients_match() {
        for text in ["localhost:8000", "ftp://host", "host/a?next=http://b", "http:host"] {
            assert_eq!(parse(text), Err(format!("Invalid protocol {text}")));
        }
        for text in ["http://", "https://:80", "http:///path", "http://?a", "http://user@"] {
            assert_eq!(parse(text), Err(EMPTY_HOST.to_owned()), "{text}");
        }
        assert_eq!(parse("ftp://ann:hunter2@host"), Err("Invalid protocol ftp://***@host".to_owned()));
    }

    #[test]
    fn paths_and_queries_are_appended() {
        for (url, path, query, expected) in [
            ("http://h/orders", "/", "", "http://h/orders"),
            ("http://h/orders/", "/", "", "http://h/orders/"),
            ("http://h", "/a/b", "", "http://h/a/b"),
            ("http://h/a/", "/b/", "", "http://h/a/b/"),
            ("http://h/a?x=1#part", "/b%2Fc//d", "y=2+3&x=0", "http://h/a/b%2Fc//d?x=1&y=2+3&x=0"),
            ("http://h/a", "/", "y", "http://h/a?y"),
            ("http://h/a/b", "/../../c", "", "http://h/a/b/c"),
            ("http://h/a", "*", "", "http://h/a"),
        ] {
            assert_eq!(extend(parse(url).unwrap(), path, query).unwrap().as_str(), expected);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn no_path_or_query_changes_the_origin(path in "/[ -~]{0,20}", query in "[ -~]{0,20}") {
            let url = parse("http://host.test:81").unwrap();
            if let Ok(extended) = extend(url.clone(), &path, &query) {
                prop_assert_eq!(extended.origin(), url.origin());
            }
        }

        #[test]
        fn what_parses_is_http_with_a_host(text in "(http|HTTPS|ftp)?:?/{0,3}[ -~]{0,12}") {
            if let Ok(url) = parse(&text) {
                prop_assert!(url.scheme().starts_with("http") && url.host().is_some());
            }
        }
    }
}
