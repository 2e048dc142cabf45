//! Hides credentials in headers, URLs and bodies. `docs/reference/security.md` states the rules.

mod body;
mod path;

use std::{borrow::Cow, collections::HashSet, sync::LazyLock};

use aho_corasick::AhoCorasick;
use percent_encoding::percent_decode_str;

use super::headers::Headers;

pub const MASKED: &str = "***";

/// A name is secret if it contains one of these parts, ignoring case and punctuation.
const SECRET_PARTS: &[&str] = &[
    "authorization",
    "authentication",
    "cookie",
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "apikey",
    "accesskey",
    "authkey",
    "privatekey",
    "credential",
    "signature",
    "session",
    "jwt",
];
/// Looks for all parts in one pass, which matters because every field's name of every body is checked.
static SECRET_PART_FINDER: LazyLock<AhoCorasick> =
    LazyLock::new(|| AhoCorasick::new(SECRET_PARTS).expect("a few short words are within every limit"));
/// A name is also secret if it has one of these as a whole word. They are too short to look for inside other words.
const SECRET_WORDS: &[&str] = &["auth", "key", "sig", "pw", "pwd", "pass", "otp", "hmac", "bearer"];
/// The parameter that carries OAuth's authorization code, and the key of some serverless function hosts.
const SECRET_PARAMETER: &str = "code";
/// A name with this ending is not secret, although it ends in "key". An idempotency key is not a credential, and
/// operators search the history by it.
const PUBLIC_ENDING: &str = "idempotencykey";
/// How many levels of text nested inside a parameter or a string are searched. Anything deeper is hidden.
const MAX_NESTING: u8 = 3;

#[derive(Clone, Debug, Default)]
pub struct Mask {
    extra_names: Vec<String>,
}

impl Mask {
    pub fn new(extra_names: &[String]) -> Self {
        Self {
            extra_names: extra_names
                .iter()
                .map(|name| normalised_name(name).into_owned())
                .filter(|name| !name.is_empty())
                .collect(),
        }
    }

    pub fn headers(&self, headers: &Headers) -> Headers {
        headers.map_values(|name, value| self.header(name, value).into_owned())
    }

    fn header<'a>(&self, name: &str, value: &'a str) -> Cow<'a, str> {
        let has_scheme = value
            .split_once(' ')
            .is_some_and(|(word, _)| ["bearer", "basic"].iter().any(|scheme| word.eq_ignore_ascii_case(scheme)));
        let starts_as_parameter =
            value.split_once('=').is_some_and(|(name, _)| !name.contains(['/', '?', ' ']) && self.is_secret(name));
        if self.is_secret(name) || has_scheme || starts_as_parameter {
            return MASKED.into();
        }
        // A header may also hold JSON, or a list such as `a=1, token=x`.
        let masked = self.url(value);
        match masked.contains(['"', '=']).then(|| self.text(masked.as_bytes(), 0)).flatten() {
            Some(text) => String::from_utf8_lossy(&text).into_owned().into(),
            None => masked,
        }
    }

    /// Masks any text that may hold URLs, whole or relative, valid or not. Borrows when there is nothing to hide.
    pub fn url<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.nested_url(text, 0)
    }

    fn nested_url<'a>(&self, text: &'a str, depth: u8) -> Cow<'a, str> {
        let masked = path::without(text, &path::secrets(text));
        if !masked.contains(['@', '=']) {
            return masked;
        }
        let masked = self.without_secret_parameters(&without_userinfo(&masked), depth);
        if masked == text { text.into() } else { masked.into() }
    }

    /// Masks the path and query that were appended to make `whole_url`. We need the whole URL because the path alone
    /// may not show which service it is for, and so which of its segments are secret.
    pub fn appended_path<'a>(&self, path: &'a str, whole_url: &str) -> Cow<'a, str> {
        let secrets: HashSet<&str> = path::secrets(whole_url).into_iter().map(|range| &whole_url[range]).collect();
        let masked = self.url(path);
        let (segments, query) = masked.split_at(masked.find('?').unwrap_or(masked.len()));
        if !segments.split('/').any(|segment| secrets.contains(segment)) {
            return masked;
        }
        let segments = segments.split('/').map(|segment| if secrets.contains(segment) { MASKED } else { segment });
        (segments.collect::<Vec<_>>().join("/") + query).into()
    }

    fn without_secret_parameters(&self, text: &str, depth: u8) -> String {
        let mut masked = String::with_capacity(text.len());
        let mut rest = text;
        while let Some(mark) = rest.find(['?', '&', '#', ';']) {
            masked.push_str(&rest[..=mark]);
            rest = &rest[mark + 1..];
            let Some(equals) = rest.find(['=', '?', '&', '#', ';']).filter(|at| rest[*at..].starts_with('=')) else {
                continue;
            };
            let (name, after) = (&rest[..equals], &rest[equals + 1..]);
            let end_of = |ends: &[char]| after.find(ends).unwrap_or(after.len());
            // A secret value may contain `?` and `;`. After any other value, those characters start a new parameter.
            let plain_value = &after[..end_of(&['&', '#', '>', '?', ';'])];
            if self.is_secret_parameter(name) || self.holds_secret_url(plain_value, depth) {
                masked.extend([name, "=", MASKED]);
                rest = &after[end_of(&['&', '#', '>'])..];
            }
        }
        masked + rest
    }

    fn is_secret_parameter(&self, name: &str) -> bool {
        let name = percent_decode_str(name).decode_utf8_lossy();
        name.eq_ignore_ascii_case(SECRET_PARAMETER) || self.is_secret(&name)
    }

    fn holds_secret_url(&self, value: &str, depth: u8) -> bool {
        let decoded = percent_decode_str(value).decode_utf8_lossy();
        decoded != value && (depth == MAX_NESTING || matches!(self.nested_url(&decoded, depth + 1), Cow::Owned(_)))
    }

    fn is_secret(&self, name: &str) -> bool {
        let joined = normalised_name(name);
        let is_secret_word =
            |word: &[u8]| SECRET_WORDS.iter().any(|secret| word.eq_ignore_ascii_case(secret.as_bytes()));
        self.extra_names.iter().any(|extra| *extra == joined)
            || SECRET_PART_FINDER.is_match(&*joined)
            || (joined.ends_with("key") || words(name).any(is_secret_word)) && !joined.ends_with(PUBLIC_ENDING)
    }
}

/// Splits a name into words. For example, `userPass2` has the words `user` and `Pass`.
fn words(name: &str) -> impl Iterator<Item = &[u8]> {
    let is_one_word = |left: &u8, right: &u8| {
        left.is_ascii_alphabetic()
            && (right.is_ascii_lowercase() || left.is_ascii_uppercase() && right.is_ascii_uppercase())
    };
    name.as_bytes().chunk_by(is_one_word)
}

fn normalised_name(name: &str) -> Cow<'_, str> {
    if name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit()) {
        return name.into();
    }
    let mut normalised = name.to_ascii_lowercase();
    normalised.retain(char::is_alphanumeric);
    normalised.into()
}

/// Masks the `user:password@` part of URLs. The user name is hidden too, because many services put their key there.
fn without_userinfo(text: &str) -> String {
    let mut masked = String::with_capacity(text.len());
    for (index, piece) in text.split("//").enumerate() {
        let authority = &piece[..piece.find(['/', '?', '#']).unwrap_or(piece.len())];
        let is_url = index > 0 || authority.split('@').next().is_some_and(|user| user.contains(':'));
        masked.push_str(if index > 0 { "//" } else { "" });
        match authority.rfind('@') {
            Some(at) if is_url => masked.extend([MASKED, &piece[at..]]),
            _ => masked.push_str(piece),
        }
    }
    masked
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn secrets_inside_a_headers_value_are_hidden() {
        let mask = Mask::default();
        assert_eq!(mask.header("x-meta", r#"{"token":"x"}"#), r#"{"token":"***"}"#);
        assert_eq!(mask.header("x-meta", "a=1, token=x"), "a=1, token=***");
        assert_eq!(mask.header("content-type", "text/plain; charset=utf-8"), "text/plain; charset=utf-8");
    }

    #[test]
    fn credential_headers_are_hidden_and_others_kept() {
        let mask = Mask::new(&["X-Shop_PIN".to_owned()]);
        let secret =
            ["authorization", "set-cookie", "x-api-key", "x-auth", "x-masterkey", "x-amz-security-token", "x-shop-pin"];
        for name in secret {
            assert_eq!(mask.header(name, "value"), MASKED, "{name}");
        }
        assert_eq!(["Bearer abc", "token=abc"].map(|value| mask.header("x-meta", value)), [MASKED; 2]);
        for name in ["content-type", "author", "idempotency-key", "x-keyboard", "x-country-code", "from"] {
            assert_eq!(mask.header(name, "ann@example.test; q=1"), "ann@example.test; q=1", "{name}");
        }
    }

    #[test]
    fn urls_lose_only_their_credentials() {
        for (url, expected) in [
            ("https://ann:p@ss@h/a@b?x=1", "https://***@h/a@b?x=1"),
            ("ann:pw@h:80/a", "***@h:80/a"),
            ("/a?page=2&API_KEY=k;k&b=#access_token=t", "/a?page=2&API_KEY=***&b=#access_token=***"),
            ("/a?%74oken=t&appKey=k&code=c&zipcode=1", "/a?%74oken=***&appKey=***&code=***&zipcode=1"),
            ("/a?userPass=p&PWD=p&key1=k&passenger=1", "/a?userPass=***&PWD=***&key1=***&passenger=1"),
            ("/a;jsessionid=s", "/a;jsessionid=***"),
            ("<http://h/?sig=s>; rel=next", "<http://h/?sig=***>; rel=next"),
            ("/a?next=http://h/?token=t", "/a?next=http://h/?token=***"),
            ("/a?next=http%3A%2F%2Fh%3Ftoken%3Dt&q=a%20b", "/a?next=***&q=a%20b"),
        ] {
            assert_eq!(Mask::default().url(url), expected);
        }
    }

    #[test]
    fn an_appended_path_loses_what_only_the_whole_url_shows_to_be_secret() {
        let masked = |base, path| Mask::default().appended_path(path, &[base, path].concat()).into_owned();
        assert_eq!(masked("https://hooks.slack.com/services/T1", "/B2/short?page=2"), "/B2/***?page=2");
        assert_eq!(masked("http://h/build_hooks", "/*/*/*"), "/***/***/***");
    }

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn no_surroundings_expose_a_secret(before in "[ -~é]{0,20}", after in "[ -~é]{0,20}") {
            let url = format!("{before} http://ann:HIDDEN@host/?{after}&token=HIDDEN&{before}");
            prop_assert!(!Mask::default().url(&url).contains("HIDDEN"));
        }
    }
}
