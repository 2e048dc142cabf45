//! Finds the secrets in a URL's path. Chat and automation services put tokens there, where no name marks them.

use std::{borrow::Cow, ops::Range};

use percent_encoding::percent_decode_str;
use uuid::Uuid;

use super::MASKED;

/// Known services, each as the end of its host name and the path segments after which the rest is secret. An empty host
/// matches any host. Among the segments, `*` stands for any segment, `#` for a number, `##` for a number of 17 digits
/// or more, and `ID` for one of Slack's ids.
const SERVICES: &[(&str, &[&str])] = &[
    ("", &["services", "ID", "ID"]),              // Slack
    ("hooks.slack.com", &["services", "*", "*"]), // Slack
    ("hooks.slack.com", &["workflows", "*", "*"]),
    ("hooks.slack.com", &["triggers", "*"]),
    ("", &["webhooks", "##"]),                 // Discord
    ("discord.com", &["webhooks", "#"]),       // Discord
    ("", &["IncomingWebhook"]),                // Microsoft Teams
    ("", &["open-apis", "bot", "v2", "hook"]), // Lark
    ("webexapis.com", &["webhooks", "incoming"]),
    ("", &["hooks", "catch", "#"]), // Zapier
    ("", &["hooks", "standard", "#"]),
    ("", &["with", "key"]),  // IFTTT
    ("", &["build_hooks"]),  // Netlify
    ("", &["deploy_hooks"]), // Cloudflare Pages
    ("api.vercel.com", &["integrations", "deploy", "*"]),
    (".n8n.cloud", &["webhook"]),
    (".n8n.cloud", &["webhook-test"]),
    (".nabu.casa", &["api", "webhook"]), // Home Assistant
    ("hc-ping.com", &[]),
    ("webhook.site", &[]),
];

/// A 128-bit secret takes this many characters in base64. Common short ids have up to 21.
const MIN_RANDOM_CHARS: usize = 22;
/// Hexadecimal text that is shorter than this is taken for an id, such as one of MongoDB's.
const MIN_HEX_CHARS: usize = 32;
/// A prefix such as `cus_` usually marks an id, but these prefixes mark a secret.
const SECRET_PREFIXES: &[&str] =
    &["sk", "rk", "ak", "key", "tok", "token", "pat", "sec", "secret", "whsec", "api", "auth", "live", "test"];

/// Returns the byte ranges of the secrets in `text`, in order. The text may contain whole URLs, or be a path.
pub fn secrets(text: &str) -> Vec<Range<usize>> {
    let ends_path = |c: char| c.is_whitespace() || "?#<>\"".contains(c);
    let first = text.split(['/', ' ']).next().unwrap_or_default();
    let starts_as_url = text[first.len()..].starts_with('/')
        && !first.ends_with(':')
        && (first.is_empty() || first.contains(['.', ':']));
    let starts = starts_as_url.then_some(0).into_iter().chain(text.match_indices("://").map(|(at, _)| at + 3));
    let (mut found, mut searched) = (Vec::new(), 0);
    for start in starts {
        // A URL inside the path of another URL has already been searched as part of that path.
        if start >= searched {
            searched = text[start..].find(ends_path).map_or(text.len(), |length| start + length);
            let shift = |range: Range<usize>| start + range.start..start + range.end;
            found.extend(secrets_after_host(&text[start..searched]).into_iter().map(shift));
        }
    }
    found
}

pub fn without<'a>(text: &'a str, secrets: &[Range<usize>]) -> Cow<'a, str> {
    if secrets.is_empty() {
        return text.into();
    }
    let (mut masked, mut copied) = (String::with_capacity(text.len()), 0);
    for secret in secrets {
        masked.extend([&text[copied..secret.start], MASKED]);
        copied = secret.end;
    }
    (masked + &text[copied..]).into()
}

fn secrets_after_host(host_and_path: &str) -> Vec<Range<usize>> {
    let Some((authority, path)) = host_and_path.split_once('/') else { return Vec::new() };
    let host = authority.rsplit('@').next().and_then(|host| host.split(':').next()).unwrap_or_default().to_lowercase();
    let segments: Vec<&str> = path.split('/').collect();
    let end_of_markers = |(host_end, markers): &(&str, &[&str])| {
        let is_marked = |at: &usize| markers.iter().zip(&segments[*at..]).all(|(marker, text)| fits(marker, text));
        let mut places = 0..segments.len().saturating_sub(markers.len());
        // The host is compared last, since few paths have a service's markers.
        places.find(is_marked).filter(|_| host.ends_with(host_end)).map(|at| at + markers.len())
    };
    let first_secret = SERVICES.iter().filter_map(end_of_markers).min().unwrap_or(usize::MAX);

    let (mut found, mut start) = (Vec::new(), authority.len() + 1);
    for (index, segment) in segments.iter().enumerate() {
        let is_secret = index >= first_secret && !segment.is_empty() || looks_random(segment);
        let kept = telegram_bot(segment).or(is_secret.then_some(0));
        found.extend(kept.map(|kept| start + kept..start + segment.len()));
        start += segment.len() + 1;
    }
    found
}

fn fits(marker: &str, segment: &str) -> bool {
    let is_id_char = |byte: u8| byte.is_ascii_uppercase() || byte.is_ascii_digit();
    match marker {
        "*" => true,
        "#" => is_number(segment),
        "##" => segment.len() >= 17 && is_number(segment),
        "ID" => segment.starts_with(['T', 'B']) && segment.len() >= 3 && segment.bytes().all(is_id_char),
        word => word == segment,
    }
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// For `bot123456:<token>`, the length of all that comes before the token.
fn telegram_bot(segment: &str) -> Option<usize> {
    let number = segment.strip_prefix("bot")?;
    let rest = number.trim_start_matches(|c: char| c.is_ascii_digit());
    let token = [":", "%3A", "%3a"].into_iter().find_map(|colon| rest.strip_prefix(colon))?;
    (rest.len() < number.len() && !token.is_empty()).then(|| segment.len() - token.len())
}

fn looks_random(segment: &str) -> bool {
    if segment.len() < MIN_RANDOM_CHARS {
        return false;
    }
    let text = without_uuids(&percent_decode_str(segment).decode_utf8_lossy());
    let words: Vec<&str> = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let is_hex = |word: &str| word.bytes().all(|byte| byte.is_ascii_hexdigit());
    if words.iter().any(|word| word.len() >= MIN_HEX_CHARS && is_hex(word) && !is_number(word)) {
        return true;
    }
    let is_prefix = |word: &str| word.len() <= 8 && is_word(word) && !SECRET_PREFIXES.contains(&word);
    if let Some((prefix, id)) = text.split_once('_')
        && (is_prefix(prefix) || prefix.len() <= 3 && !SECRET_PREFIXES.contains(&prefix))
        && prefix.bytes().all(|byte| byte.is_ascii_lowercase())
        && id.len() <= 27
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
    {
        return false;
    }
    let unreadable = words.iter().filter(|word| !(is_hex(word) || is_ulid(word) || is_readable(word)));
    let (unreadable, all) = (unreadable.map(|word| word.len()).sum::<usize>(), words.concat().len());
    // A separator can come up by chance in base64, and leave a few short pieces that pass for words.
    let is_two_thirds_unreadable = 3 * unreadable >= 2 * all.max(MIN_RANDOM_CHARS - 1);
    unreadable >= MIN_RANDOM_CHARS || text.len() >= MIN_RANDOM_CHARS && is_two_thirds_unreadable
}

fn without_uuids(text: &str) -> String {
    const LENGTH: usize = 36;
    let (mut kept, mut rest) = (String::new(), text);
    while let Some(first) = rest.chars().next() {
        let is_uuid = rest.get(..LENGTH).is_some_and(|start| Uuid::try_parse(start).is_ok());
        kept.push(if is_uuid { '-' } else { first });
        rest = &rest[if is_uuid { LENGTH } else { first.len_utf8() }..];
    }
    kept
}

/// A ULID starts with a timestamp, whose first character has been `0` ever since 1970.
fn is_ulid(word: &str) -> bool {
    word.len() == 26
        && word.starts_with('0')
        && word.bytes().all(|byte| b"0123456789ABCDEFGHJKMNPQRSTVWXYZ".contains(&byte.to_ascii_uppercase()))
        && (word == word.to_ascii_uppercase() || word.starts_with("01") && word == word.to_ascii_lowercase())
}

/// Whether `text` is made of words and numbers, as `getOrdersV2` and `INV20261231` are.
fn is_readable(text: &str) -> bool {
    let is_one_piece = |left: &u8, right: &u8| {
        left.is_ascii_digit() == right.is_ascii_digit() && !(left.is_ascii_lowercase() && right.is_ascii_uppercase())
    };
    let pieces: Vec<&str> =
        text.as_bytes().chunk_by(is_one_piece).filter_map(|piece| str::from_utf8(piece).ok()).collect();
    let is_plain = |piece: &&&str| if is_number(piece) { piece.len() >= 3 } else { is_word(piece) };
    let plain: usize = pieces.iter().filter(is_plain).map(|piece| piece.len()).sum();
    let (numbers, short_numbers) = (
        pieces.iter().filter(|piece| is_number(piece)),
        pieces.iter().filter(|piece| is_number(piece) && piece.len() < 4),
    );
    let has_few_numbers = numbers.count() <= 2 && short_numbers.count() <= 1;
    let is_mostly_plain = 4 * plain >= 3 * text.len();
    // In a readable name the pieces average about 3.5 characters or more. Random text switches between upper case,
    // lower case and digits far more often.
    let has_long_pieces = 7 * pieces.len() <= 2 * text.len() + 7;
    text.len() <= 4 || has_few_numbers && is_mostly_plain && has_long_pieces
}

/// Whether these letters are capitalised like a word, and could be pronounced.
fn is_word(letters: &str) -> bool {
    let is_vowel = |c: char| "aeiouyAEIOUY".contains(c);
    let longest_run = letters.split(is_vowel).map(str::len).max().unwrap_or(0);
    let is_one_case =
        letters.bytes().skip(1).all(|byte| byte.is_ascii_lowercase()) || letters == letters.to_uppercase();
    letters.len() >= 2 && is_one_case && 5 * letters.matches(is_vowel).count() >= letters.len() && longest_run <= 5
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn masked(text: &str) -> String {
        without(text, &secrets(text)).into_owned()
    }

    #[test]
    fn the_secrets_of_known_services_are_hidden() {
        let uuid = "0b8f6c1e-52a3-4d7e-9c41-7a2e5f3d8b60";
        for (before, secret, after) in [
            ("https://api.telegram.org/bot123456:", "short", "/sendMessage?chat_id=7"),
            ("/bot123456%3A", "AA-bb_cc", "/sendMessage"),
            ("http://127.0.0.1:81/services/T0123ABCD/B0456EFGH/", "short", ""),
            ("https://discord.com/api/v10/webhooks/1290123456789012345/", "short", "?wait=true"),
            ("hooks.zapier.com/hooks/catch/123456/", "b7x2k9q", "/"),
            ("https://maker.ifttt.com/trigger/door/json/with/key/", "short", ""),
            ("<https://HC-ping.com/", uuid, ">; rel=next"),
            ("https://ann.app.n8n.cloud/webhook/", uuid, ""),
        ] {
            assert_eq!(masked(&[before, secret, after].concat()), [before, MASKED, after].concat());
        }
    }

    #[test]
    fn ids_and_words_stay_readable() {
        for segment in [
            "123456789012345678901234567890123456",
            "0b8f6c1e-52a3-4d7e-9c41-7a2e5f3d8b60",
            "order-0B8F6C1E-52A3-4D7E-9C41-7A2E5F3D8B60.json",
            "507f1f77bcf86cd799439011",
            "01JGFJJZ000123456789ABCDEF",
            "01jgfjjz7qx3m9k2vw8zt5bnhr",
            "pi_3MtwBwLkdIwHu7ix28a3tqPa",
            "cus_NffrFeUfNV2Hib",
            "V1StGXR8_Z5jdHi6B-myT",
            "INV-2026-12-31-000123-EU",
            "ORD20261231000000012345",
            "how-to-strengthen-your-html-and-css-in-2026",
            "getCustomerOrdersByAccountIdV2",
            "Geschwindigkeitsbegrenzung",
            "quarterly_report_2026-12-31T09:00:00Z.pdf",
            "ann.example%40mail.example.test",
            "%E6%B3%A8%E6%96%87%E5%B1%A5%E6%AD%B4%E4%B8%80%E8%A6%A7",
        ] {
            let url = format!("https://shop.test/services/{segment}/items");
            assert_eq!(masked(&url), url);
        }
        assert_eq!(
            masked("application/vnd.openxmlformats-officedocument.wordprocessingml.document").matches('*').count(),
            0
        );
    }

    #[test]
    fn nearly_every_random_segment_is_hidden() {
        let (lower, upper, digits) = ("abcdefghijklmnopqrstuvwxyz", "ABCDEFGHIJKLMNOPQRSTUVWXYZ", "0123456789");
        let mut random = fastrand::Rng::with_seed(7);
        // The last figure is how many of 2,000 may pass for words.
        for (alphabet, length, most_missed) in [
            (format!("{digits}abcdef"), 32, 0),
            (format!("{lower}{upper}{digits}"), 24, 4),
            (format!("{lower}{upper}{digits}"), 32, 0),
            (format!("{lower}{upper}{digits}-_"), 43, 2),
            (format!("{lower}{digits}"), 26, 20),
            (format!("{lower}{digits}"), 32, 10),
        ] {
            let mut token =
                || (0..length).map(|_| random.choice(alphabet.as_bytes()).map_or(' ', |c| char::from(*c))).collect();
            let missed: Vec<String> =
                (0..2000).map(|_| token()).filter(|token: &String| !looks_random(token)).collect();
            assert!(missed.len() <= most_missed, "{} of {length}: {missed:?}", missed.len());
        }
        assert!(looks_random("sk_4eC39HqLyjWDarjtT1zdp7dc") && looks_random("XXXXXXXXXXXXXXXXXXXXXXXX"));
    }

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn no_surroundings_expose_a_bots_token(before in "[ -~é]{0,20}", after in "[ -~é]{0,20}") {
            let text = format!("{before} https://host/bot1:HIDDEN{after}");
            prop_assert!(!masked(&text).contains("HIDDEN"));
        }
    }
}
