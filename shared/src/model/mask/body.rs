//! Hides the secret fields of JSON, form and multipart bodies, and leaves the other fields as they are.
//!
//! We detect the format from the content, since callers often send the wrong `Content-Type`. A body may have been cut
//! off at any point, so we scan it rather than parse it.

use std::{borrow::Cow, cmp::Reverse, ops::Range};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use memchr::{memchr, memchr2, memchr3, memmem};
use serde::de::IgnoredAny;
use url::form_urlencoded;

use super::{MASKED, MAX_NESTING, Mask};
use crate::model::headers::Headers;

/// Text before a `=` is not taken for a field's name if it is longer than this.
const MAX_NAME_BYTES: usize = 256;

/// Which bytes to replace, in order, and with what.
type Edits = Vec<(Range<usize>, Vec<u8>)>;

/// What has been seen of a JSON object that may be a pair such as `{"name":"Authorization","value":"..."}`. Lists of
/// headers and variables are often written so, with the fields in any order.
#[derive(Default)]
struct Pair {
    has_secret_name: bool,
    value_start: Option<usize>,
}

/// Returns the edited text, or `None` if there are no edits. An edit that overlaps an earlier one joins it.
fn apply(text: &[u8], edits: Edits) -> Option<Vec<u8>> {
    let (mut edited, mut copied) = (Vec::new(), 0);
    let has_edits = !edits.is_empty();
    for (range, replacement) in edits {
        if range.start >= copied {
            edited.extend_from_slice(&text[copied..range.start]);
            edited.extend(replacement);
        }
        copied = copied.max(range.end);
    }
    has_edits.then(|| [&edited, &text[copied..]].concat())
}

impl Mask {
    /// Returns the body with its secrets masked. A compressed body cannot be searched, so all of it is hidden.
    pub fn body(&self, headers: Option<&Headers>, body: &Bytes) -> Bytes {
        let encoding = headers.and_then(|headers| headers.get("content-encoding")).map(<[u8]>::trim_ascii);
        if !body.is_empty() && encoding.is_some_and(|name| !name.is_empty() && !name.eq_ignore_ascii_case(b"identity"))
        {
            return MASKED.into();
        }
        self.text(body, 0).map_or_else(|| body.clone(), Bytes::from)
    }

    /// Returns the masked text, or `None` if the text has nothing to hide.
    pub(super) fn text(&self, text: &[u8], depth: u8) -> Option<Vec<u8>> {
        // Every pattern that we look for includes one of these characters, so text without them needs no scan.
        memchr3(b'"', b'=', b'/', text)?;
        if depth > MAX_NESTING {
            return Some(MASKED.into());
        }
        if is_json(text) {
            return self.json(text, depth);
        }
        let masked = self.multipart(text, depth);
        let masked = self.form(masked.as_deref().unwrap_or(text), depth).or(masked);
        let masked = self.json(masked.as_deref().unwrap_or(text), depth).or(masked);
        let masked = self.assignments(masked.as_deref().unwrap_or(text)).or(masked);
        self.urls(masked.as_deref().unwrap_or(text)).or(masked)
    }

    fn urls(&self, text: &[u8]) -> Option<Vec<u8>> {
        let (mut edits, mut start) = (Edits::new(), 0);
        for chunk in text.utf8_chunks() {
            for word in chunk.valid().split_inclusive(char::is_whitespace) {
                let url = word.trim_end();
                if url.contains('/')
                    && let Cow::Owned(masked) = self.url(url)
                {
                    edits.push((start..start + url.len(), masked.into_bytes()));
                }
                start += word.len();
            }
            start += chunk.invalid().len();
        }
        apply(text, edits)
    }

    fn json(&self, text: &[u8], depth: u8) -> Option<Vec<u8>> {
        let (mut edits, mut at) = (Edits::new(), 0);
        let (mut pair, mut outer_pairs) = (Pair::default(), Vec::new());
        // In JSON the next mark is only a few bytes away, and a plain scan finds it sooner than `memchr` would.
        while let Some(offset) = text[at..].iter().position(|byte| matches!(byte, b'"' | b'{' | b'}')) {
            at += offset + 1;
            let string = match text[at - 1] {
                b'"' => at - 1..string_end(text, at - 1),
                b'{' => {
                    outer_pairs.push(std::mem::take(&mut pair));
                    continue;
                }
                _ => {
                    pair = outer_pairs.pop().unwrap_or_default();
                    continue;
                }
            };
            at = string.end;
            edits.extend(self.json_string(&text[string.clone()], depth).map(|masked| (string.clone(), masked)));
            let Some(after_colon) = text[at..].trim_ascii_start().strip_prefix(b":").map(<[u8]>::trim_ascii_start)
            else {
                continue;
            };
            let (name, start) = (unquoted(&text[string]), text.len() - after_colon.len());
            if name.eq_ignore_ascii_case("value") {
                pair.value_start = Some(start);
            } else if ["name", "key"].iter().any(|label| name.eq_ignore_ascii_case(label)) {
                pair.has_secret_name |=
                    after_colon.starts_with(b"\"") && self.is_secret(&unquoted(&text[start..string_end(text, start)]));
            }
            let pair_value = pair.value_start.take_if(|_| pair.has_secret_name);
            for start in pair_value.into_iter().chain(self.is_secret(&name).then_some(start)) {
                let value = start..value_end(text, start);
                at = at.max(value.end);
                let is_count =
                    name.to_ascii_lowercase().ends_with("tokens") && text[value.clone()].iter().all(u8::is_ascii_digit);
                if !is_count && !matches!(&text[value.clone()], b"" | b"null" | b"true" | b"false") {
                    edits.push((value, format!("\"{MASKED}\"").into_bytes()));
                }
            }
        }
        // A pair's value may be found only after edits inside or behind it have been made.
        edits.sort_by_key(|(range, replacement)| (range.start, Reverse(range.end), replacement.len()));
        apply(text, edits)
    }

    /// A string may hold a URL, a header's value, or a whole body of its own.
    fn json_string(&self, quoted: &[u8], depth: u8) -> Option<Vec<u8>> {
        let masked = match memchr3(b'\\', b'=', b'/', quoted) {
            _ if is_authorization(quoted[1..].strip_suffix(b"\"").unwrap_or(&quoted[1..])) => MASKED.into(),
            Some(_) => self.text(unquoted(quoted).as_bytes(), depth + 1)?,
            None => return None,
        };
        serde_json::to_vec(&String::from_utf8_lossy(&masked)).ok()
    }

    fn form(&self, text: &[u8], depth: u8) -> Option<Vec<u8>> {
        let (mut edits, mut start) = (Edits::new(), 0);
        for field in text.split(|byte| matches!(byte, b'&' | b'\n' | b'\r')) {
            let is_name = |length: &usize| {
                *length <= MAX_NAME_BYTES && !field[..*length].trim_ascii().iter().any(|byte| b" /".contains(byte))
            };
            if let Some(equals) = memchr(b'=', field).filter(is_name)
                && let Some((name, value)) = form_urlencoded::parse(field).next()
            {
                let masked = if self.is_secret_parameter(name.trim()) {
                    Some(MASKED.into())
                } else if value.len() < field.len() - equals - 1 {
                    // Only an encoded value needs to be searched here. The later scans can read any other value as it
                    // is.
                    let masked = self.text(value.as_bytes(), depth + 1);
                    masked.map(|masked| form_urlencoded::byte_serialize(&masked).collect::<String>().into_bytes())
                } else {
                    None
                };
                edits.extend(masked.map(|masked| (start + equals + 1..start + field.len(), masked)));
            }
            start += field.len() + 1;
        }
        apply(text, edits)
    }

    /// Masks `name=value` pairs that follow a space or a `;`, as in a log line or a database's connection string.
    fn assignments(&self, text: &[u8]) -> Option<Vec<u8>> {
        let (mut edits, mut start) = (Edits::new(), 0);
        for word in text.split(|byte| byte.is_ascii_whitespace() || *byte == b';') {
            if let Some(equals) = memchr(b'=', word).filter(|equals| start > 0 && equals + 1 < word.len())
                && word[..equals].iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(byte))
                && self.is_secret(&String::from_utf8_lossy(&word[..equals]))
            {
                let value = start + equals + 1;
                let end = match text[value] {
                    b'"' => string_end(text, value),
                    b'\'' => memchr2(b'\'', b'\n', &text[value + 1..]).map_or(text.len(), |length| value + length + 2),
                    _ => start + memchr(b'&', word).unwrap_or(word.len()),
                };
                edits.push((value..end, MASKED.into()));
            }
            start += word.len() + 1;
        }
        apply(text, edits)
    }

    fn multipart(&self, text: &[u8], depth: u8) -> Option<Vec<u8>> {
        let lines = || text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
        let starts_part = |line: &[u8]| line.get(..8).is_some_and(|start| start.eq_ignore_ascii_case(b"content-"));
        let (boundary, _) =
            lines().zip(lines().skip(1)).find(|(line, next)| line.starts_with(b"--") && starts_part(next))?;
        let mut starts: Vec<_> = memmem::find_iter(text, boundary).collect();
        starts.push(text.len());
        let edit = |ends: &[usize]| {
            let part = &text[ends[0]..ends[1]];
            let blank_lines = [&b"\n\r\n"[..], b"\n\n"].map(|blank| Some(memmem::find(part, blank)? + blank.len()));
            let (head, content) = part.split_at(blank_lines.into_iter().flatten().min()?);
            let (head, content) = (String::from_utf8_lossy(head), content.trim_ascii_end());
            let name = head.split([';', '\n']).find_map(|parameter| parameter.trim().strip_prefix("name="));
            let is_secret = name.is_some_and(|name| self.is_secret_parameter(name.trim_matches('"')));
            let masked = if is_secret { MASKED.into() } else { self.text(content, depth + 1)? };
            let end = ends[0] + part.trim_ascii_end().len();
            Some((end - content.len()..end, masked))
        };
        apply(text, starts.windows(2).filter_map(edit).collect())
    }
}

/// Whether the text is JSON or JSON Lines, possibly cut short. A log line such as `[ERROR] ...` only starts like it.
fn is_json(text: &[u8]) -> bool {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii_start();
    let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
    matches!(text, [b'{' | b'[', ..]) && values.find_map(Result::err).is_none_or(|error| error.is_eof())
}

/// Whether this is the value of an `Authorization` header, and not ordinary words such as "Basic plan".
fn is_authorization(text: &[u8]) -> bool {
    const MIN_TOKEN_LEN: usize = 16;
    let after = |scheme: &[u8]| {
        text.split_at_checked(scheme.len())
            .filter(|(start, _)| start.eq_ignore_ascii_case(scheme))
            .map(|(_, token)| token)
    };
    after(b"bearer ").is_some_and(|token| token.len() >= MIN_TOKEN_LEN && !token.contains(&b' '))
        || after(b"basic ").is_some_and(|token| STANDARD.decode(token).is_ok_and(|pair| pair.contains(&b':')))
}

/// Returns the position just past the JSON string that opens at `start`. A line break also ends the string, so a stray
/// quote affects only its own line.
fn string_end(text: &[u8], start: usize) -> usize {
    let mut at = start + 1;
    while let Some(offset) = text.get(at..).and_then(|rest| memchr3(b'"', b'\\', b'\n', rest)) {
        match text[at + offset] {
            b'\\' => at += offset + 2,
            b'"' => return at + offset + 1,
            _ => return at + offset,
        }
    }
    text.len()
}

/// Returns the position just past the JSON value that begins at `start`.
fn value_end(text: &[u8], start: usize) -> usize {
    let (mut at, mut depth) = (start, 0usize);
    while let Some(byte) = text.get(at) {
        match byte {
            b'"' => at = string_end(text, at) - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth > 0 => depth -= 1,
            b'}' | b']' | b',' | b' ' | b'\t' | b'\r' | b'\n' if depth == 0 => break,
            _ => {}
        }
        at += 1;
    }
    at
}

/// The text of a JSON string, which may be cut short or hold an escape that is not valid.
fn unquoted(quoted: &[u8]) -> Cow<'_, str> {
    const MAX_ESCAPE_LEN: usize = r"\uD83D\uDE00".len();
    let inner = &quoted[1..];
    let as_it_is = || String::from_utf8_lossy(inner.strip_suffix(b"\"").unwrap_or(inner));
    if !inner.contains(&b'\\') {
        return as_it_is();
    }
    let closed =
        |cut: usize| serde_json::from_slice(&[quoted.get(..quoted.len().checked_sub(cut)?)?, b"\""].concat()).ok();
    let decoded = serde_json::from_slice(quoted).ok().or_else(|| (0..MAX_ESCAPE_LEN).find_map(closed));
    Cow::Owned(decoded.unwrap_or_else(|| as_it_is().replace("\\\"", "\"")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn masked(body: impl AsRef<[u8]>) -> String {
        let masked = Mask::new(&["pin".to_owned()]).body(None, &Bytes::copy_from_slice(body.as_ref()));
        String::from_utf8_lossy(&masked).into_owned()
    }

    #[test]
    fn json_fields_are_hidden_by_name_at_any_depth() {
        for (body, expected) in [
            (
                r#"{"user": "ann", "Password" : "a\"b", "n": 1e999}"#,
                r#"{"user": "ann", "Password" : "***", "n": 1e999}"#,
            ),
            (r#"[{"a":{"access_token":7,"PIN":1234}}]"#, r#"[{"a":{"access_token":"***","PIN":"***"}}]"#),
            (r#"{"credentials":{"a":["}"]},"code":404}"#, r#"{"credentials":"***","code":404}"#),
            (r#"{"pass\u0077ord":"x","token":null}"#, r#"{"pass\u0077ord":"***","token":null}"#),
            (r#"{"body":"{\"secret\":\"x\"}"}"#, r#"{"body":"{\"secret\":\"***\"}"}"#),
            (r#"{"next":"https:\/\/h\/?sig=x"}"#, r#"{"next":"https://h/?sig=***"}"#),
            (r#"["Basic dXNlcjpwdw==","Basic plan"]"#, r#"["***","Basic plan"]"#),
            (
                r#"{"path":"/bot1:x/send","to":"hooks.slack.com/services/T1/B2/x"}"#,
                r#"{"path":"/bot1:***/send","to":"hooks.slack.com/services/T1/B2/***"}"#,
            ),
            (
                r#"[{"name":"X-Api-Key","value":"x"},{"name":"Accept","value":"y"}]"#,
                r#"[{"name":"X-Api-Key","value":"***"},{"name":"Accept","value":"y"}]"#,
            ),
            (
                r#"[{"value":"https://h/?sig=x&y","a":{},"name":"Token"},{"name":"PIN","type":"t","value":[1]},{"value":2}]"#,
                r#"[{"value":"***","a":{},"name":"Token"},{"name":"PIN","type":"t","value":"***"},{"value":2}]"#,
            ),
            (r#"{"https://h/?token=x":1}"#, r#"{"https://h/?token=***":"***"}"#),
            (r#"{"log":"[db] https://ann:p@h/"}"#, r#"{"log":"[db] https://***@h/"}"#),
            (r#"{"db":"Server=x;User Id=a;Password=p;Port=1"}"#, r#"{"db":"Server=x;User Id=a;Password=***;Port=1"}"#),
            (r#"{"max_tokens":256,"tokens":["x"]}"#, r#"{"max_tokens":256,"tokens":"***"}"#),
            (r#"["Bearer abcdefghijklmnopqrstuvwxyz"]"#, r#"["***"]"#),
            ("\u{feff}{\r\n\t\"pwd\":\r\n\"x\"\r\n}", "\u{feff}{\r\n\t\"pwd\":\r\n\"***\"\r\n}"),
            ("5\" wide\ndata: {\"jwt\":\"x\"}\n", "5\" wide\ndata: {\"jwt\":\"***\"}\n"),
        ] {
            assert_eq!(masked(body), expected);
        }
    }

    #[test]
    fn form_and_multipart_fields_are_hidden_too() {
        assert_eq!(masked("a=1+2&user%5Bpassword%5D=p%26&code=c\r\n"), "a=1+2&user%5Bpassword%5D=***&code=***\r\n");
        assert_eq!(masked("payload=%7B%22token%22%3A%22x%22%7D"), "payload=%7B%22token%22%3A%22***%22%7D");
        assert_eq!(masked(r#"data={"token":"x"}&b=2"#), r#"data={"token":"***"}&b=2"#);
        let parts = |password: &str, token: &str| {
            let part =
                |name, value| format!("--b\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n");
            let json = format!(r#"{{"token":"{token}"}}"#);
            [part("user", "ann"), part("password", password), part("json", &json), "--b--\r\n".to_owned()].concat()
        };
        assert_eq!(masked(parts("two\r\nlines", "x")), parts(MASKED, MASKED));
        assert_eq!(
            masked(format!("A preamble\r\n{}", parts("p", "x"))),
            format!("A preamble\r\n{}", parts(MASKED, MASKED))
        );
    }

    #[test]
    fn secrets_in_plain_text_are_hidden_whatever_else_it_holds() {
        assert_eq!(masked("refused: password=p, error code=7"), "refused: password=*** error code=7");
        assert_eq!(masked("[ERROR] refused: password=p"), "[ERROR] refused: password=***");
        assert_eq!(masked(r#"[1] pwd="a b" secret='c d' n=1"#), "[1] pwd=*** secret=*** n=1");
        assert_eq!(masked(b"caf\xe9 https://ann:p@h/ caf\xe9"), "caf\u{fffd} https://***@h/ caf\u{fffd}");
    }

    #[test]
    fn other_text_is_unchanged() {
        for body in [
            "hello",
            "a = b",
            r#"["https://h/session/1?page=2"]"#,
            r#"{"note":"see 1/2, a=b","tags":["password"]}"#,
            "<a href=\"http://h/a?b=1\">c</a>",
        ] {
            assert_eq!(masked(body), body);
        }
    }

    #[test]
    fn a_compressed_body_is_hidden_whole() {
        let headers = Headers::only(&http::header::CONTENT_ENCODING, "gzip");
        assert_eq!(Mask::default().body(Some(&headers), &Bytes::from_static(b"\x1f\x8b")), MASKED);
    }

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn json_stays_json_and_no_cut_exposes_a_secret(noise in r#"[ -~é\n]{0,12}"#, nesting in 0..4usize, cut: prop::sample::Index) {
            let mut body = json!({"a": noise, "list": [{"Api-Key": format!("{noise}HIDDEN")}], "z": noise});
            for _ in 0..nesting {
                body = json!({"inner": body.to_string()});
            }
            let body = body.to_string();
            prop_assert!(serde_json::from_str::<Value>(&masked(&body)).is_ok());
            let after_secret = body.find("HIDDEN").unwrap() + "HIDDEN".len();
            let end = after_secret + cut.index(body.len() - after_secret + 1);
            prop_assert!(!masked(&body.as_bytes()[..end]).contains("HIDDEN"));
        }

        #[test]
        fn text_with_no_secret_name_is_unchanged(body in r#"(--b\n|Content-Disposition|[a\[\]{}":,=&\\ \n]){0,30}"#) {
            prop_assert_eq!(masked(&body), body);
        }
    }
}
