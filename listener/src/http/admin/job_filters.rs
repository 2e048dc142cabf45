//! The filters that `/jobs`, `/dead` and `/history` have in common.

use relayer_shared::model::{lane::Lane, pubsub::ChannelKey, search::Search, statuses::Statuses};

use super::{lanes::lane_named, owner::owner_named};
use crate::http::{
    call::Call,
    endpoint::values::{self, Zone, parameter},
    error::ApiError,
    pubsub::channels,
    reply::Answer,
};

/// A shorter start of an id would match too many jobs for the history to sort.
const MIN_ID_PREFIX: usize = 4;
const MAX_URL_PART_BYTES: usize = 2048;

/// The parameters of a bulk action that may be blank.
pub const NON_FILTER_PARAMETERS: &[&str] = &["limit", "cursor", "all", "tz"];

/// Declares a query that has the common filters before its own parameters, and a method `filters` that returns them.
/// serde's `flatten` cannot do this, because it
/// hides the names that are needed to refuse an unknown parameter.
macro_rules! query_with_filters {
    (struct $name:ident { $($own:tt)* }) => {
        #[derive(serde::Deserialize, utoipa::IntoParams)]
        struct $name {
            /// A part of the target's URL, in any letter case.
            #[param(value_type = Option<String>)]
            url: Option<$crate::http::admin::job_filters::UrlPart>,
            /// The status that the target answered, such as `500`, `5xx` or `404,410`.
            #[param(value_type = Option<String>)]
            status: Option<$crate::http::admin::job_filters::AnsweredStatuses>,
            lane: Option<String>,
            /// Only an admin may name another user.
            owner: Option<String>,
            #[serde(rename = "traceID")]
            trace_id: Option<String>,
            topic: Option<String>,
            /// A channel's name. `topic` is then the channel's topic or filter.
            channel: Option<String>,
            /// The name from `X-Relayer-Name`.
            name: Option<String>,
            /// An id, or at least its first four characters.
            #[param(value_type = Option<String>)]
            id: Option<$crate::http::admin::job_filters::IdPrefix>,
            /// A time in RFC 3339, `now`, `2h` for two hours ago, or a date or a local time in `tz`.
            since: Option<String>,
            until: Option<String>,
            /// The zone of dates and local times, such as `Europe/Berlin`. Without it, a date is in UTC.
            #[param(value_type = Option<String>)]
            tz: Option<$crate::http::endpoint::values::Zone>,
            $($own)*
        }

        impl $name {
            fn filters(&self) -> $crate::http::admin::job_filters::GivenFilters<'_> {
                $crate::http::admin::job_filters::GivenFilters {
                    url: self.url.as_ref(),
                    status: self.status.as_ref(),
                    lane: self.lane.as_deref(),
                    owner: self.owner.as_deref(),
                    trace_id: self.trace_id.as_deref(),
                    topic: self.topic.as_deref(),
                    channel: self.channel.as_deref(),
                    name: self.name.as_deref(),
                    id: self.id.as_ref(),
                    since: self.since.as_deref(),
                    until: self.until.as_deref(),
                    zone: self.tz.as_ref(),
                }
            }
        }
    };
}
pub(super) use query_with_filters;

pub struct UrlPart(String);
parameter!(UrlPart, |text: &str| match text.len() {
    0..=MAX_URL_PART_BYTES => Ok(UrlPart(Search::url_part(text))),
    _ => Err(format!("it may have {MAX_URL_PART_BYTES} bytes")),
});

pub struct AnsweredStatuses(Statuses);
parameter!(AnsweredStatuses, |text: &str| {
    let statuses = text.parse::<Statuses>().ok().filter(|statuses| !statuses.ranges().is_empty());
    statuses.map(AnsweredStatuses).ok_or("expected statuses such as 500, 5xx or 404,410")
});

pub struct IdPrefix(String);
parameter!(IdPrefix, |text: &str| {
    let is_fit = (MIN_ID_PREFIX..=36).contains(&text.len()) && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    is_fit.then(|| IdPrefix(text.to_ascii_lowercase())).ok_or("give an id, or at least its first four characters")
});

pub struct GivenFilters<'a> {
    pub url: Option<&'a UrlPart>,
    pub status: Option<&'a AnsweredStatuses>,
    pub lane: Option<&'a str>,
    pub owner: Option<&'a str>,
    pub trace_id: Option<&'a str>,
    pub topic: Option<&'a str>,
    pub channel: Option<&'a str>,
    pub name: Option<&'a str>,
    pub id: Option<&'a IdPrefix>,
    pub since: Option<&'a str>,
    pub until: Option<&'a str>,
    pub zone: Option<&'a Zone>,
}

/// The filters, narrowed to what the caller may see.
pub struct Filters {
    pub owner: Option<String>,
    pub lane: Option<Lane>,
    pub topic: Option<String>,
    pub search: Search,
    /// In Unix milliseconds, both included.
    pub since: Option<i64>,
    pub until: Option<i64>,
    /// Whether the caller gave any filter.
    pub has_any: bool,
}

impl GivenFilters<'_> {
    pub async fn resolve(self, call: &Call) -> Answer<Filters> {
        let (user, (since, until)) = (call.user()?, values::span(self.since, self.until, self.zone)?);
        let owner = owner_named(&user, self.owner)?;
        let (lane, topic) = match (self.channel, self.topic, self.lane) {
            (None, topic, lane) => {
                (lane.map(|name| lane_named(owner.as_ref().unwrap_or(&user.name), name)).transpose()?, topic)
            }
            (Some(name), Some(topic), None) => {
                let topic = topic.parse().map_err(|error| ApiError::invalid(format!("invalid topic: {error}")))?;
                let key = ChannelKey { topic, name: name.to_owned() };
                (Some(channels::find(&call.app.store, &user, &key, true).await?.lane()), None)
            }
            _ => {
                return Err(ApiError::invalid(
                    "with channel, give the channel's topic or filter in topic, and no lane",
                ));
            }
        };
        let search = Search {
            url: self.url.map(|part| part.0.clone()),
            statuses: self.status.map(|statuses| statuses.0.clone()),
            trace_id: self.trace_id.map(str::to_owned),
            name: self.name.map(str::to_owned),
            id_prefix: self.id.map(|prefix| prefix.0.clone()),
            mask: Clone::clone(&call.app.mask),
        };
        let has_any = !search.is_empty()
            || [self.lane, self.owner, self.topic, self.since, self.until].iter().any(Option::is_some);
        Ok(Filters { owner, lane, topic: topic.map(str::to_owned), search, since, until, has_any })
    }
}

/// Refuses a bulk action whose caller has put filters in the body, where they would be ignored.
pub async fn check_no_body(call: &Call) -> Answer<()> {
    match call.read_body().await?.trim_ascii() {
        b"" | b"{}" => Ok(()),
        _ => Err(ApiError::invalid("put the filters in the query, not in the body")),
    }
}
