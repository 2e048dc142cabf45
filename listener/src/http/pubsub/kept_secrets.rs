//! Keeps a channel's secrets when it is registered again with the masked values that a listing shows.

use http::{HeaderMap, HeaderName, HeaderValue};
use relayer_shared::model::{
    headers::Headers,
    mask::{MASKED, Mask},
    pubsub::{Channel, Outlet, Push},
    signing::SigningKey,
};

use super::channel_body::ChannelBody;

/// Returns the new outlet. Secrets that the body leaves out, or gives in masked form, are taken from the `old` channel.
pub fn with_kept_secrets(body: &ChannelBody, old: Option<&Channel>, mask: &Mask) -> Result<Outlet, String> {
    let Outlet::Push(mut push) = body.outlet.clone() else { return Ok(body.outlet.clone()) };
    let none = Push::default();
    let old = old.and_then(|old| old.outlet.push()).unwrap_or(&none);
    if body.keeps_secret {
        (push.keys, push.old_keys) = (old.keys.clone(), old.old_keys.clone());
    }
    if push.is_webhook && push.keys.is_empty() {
        push.keys.push(SigningKey::random());
    }
    push.webhooks = unmasked_webhooks(&push.webhooks, &old.webhooks, mask)?;
    push.headers = unmasked_headers(&push.headers, &old.headers)?;
    Ok(Outlet::Push(push))
}

fn unmasked_webhooks(given: &[String], old: &[String], mask: &Mask) -> Result<Vec<String>, String> {
    let (mut webhooks, mut unused) = (given.to_vec(), old.to_vec());
    for webhook in webhooks.iter_mut().filter(|webhook| webhook.contains(MASKED)) {
        // Several webhooks may look the same when masked. Unless all of them are given, we cannot tell which are meant.
        let alike = old.iter().filter(|old| mask.url(old) == **webhook).count();
        let are_all_given = given.iter().filter(|given| *given == webhook).count() == alike;
        let place = unused.iter().position(|old| mask.url(old) == **webhook).filter(|_| are_all_given);
        *webhook = unused.remove(place.ok_or("a webhook has *** in place of its secret; give the whole URL")?);
    }
    Ok(webhooks)
}

fn unmasked_headers(given: &Headers, old: &Headers) -> Result<Headers, String> {
    let mut headers = HeaderMap::new();
    for (name, value) in given.iter() {
        let stored = old.iter().filter(|(other, _)| *other == name).map(|(_, value)| value);
        let values: Vec<_> = if value == MASKED.as_bytes() { stored.collect() } else { vec![value] };
        if values.is_empty() {
            return Err(format!("the header {name} has *** in place of its value; give the value"));
        }
        let pair = |value| name.parse::<HeaderName>().ok().zip(HeaderValue::from_bytes(value).ok());
        for (name, value) in values.into_iter().filter_map(pair) {
            headers.append(name, value);
        }
    }
    Ok(headers.iter().collect())
}
