//! Names lanes, the queues that jobs wait in, and decides which lane a job belongs to.

use std::{fmt, sync::Arc};

use url::{Position, Url};

use super::{
    id::Id,
    job::{Job, Source},
};

const MAX_NAME_LEN: usize = 128;

/// The queue that a job waits in. Its name is `<user>/` followed by `<origin>`, `lanes/<name>`, `callbacks/<origin>`,
/// `callbacks/lanes/<name>`, `channels/<id>` or `channels/<id>/answers`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Lane(Arc<str>);

/// Checks the name that a caller gives a lane.
pub fn check_name(name: &str) -> Result<String, String> {
    let is_fit = (1..=MAX_NAME_LEN).contains(&name.len()) && !name.contains(|c: char| c == '/' || c.is_control());
    is_fit
        .then(|| name.to_owned())
        .ok_or_else(|| format!("a lane's name has 1 to {MAX_NAME_LEN} bytes, and no / or control character"))
}

impl Lane {
    /// The lane that a job belongs to, or `None` if the job's URL is corrupt.
    pub fn of(job: &Job) -> Option<Self> {
        Some(match &job.source {
            Source::Relay { .. } => {
                Self::for_relay(&job.owner, job.policy.extras().lane.as_deref(), &job.url.parse().ok()?)
            }
            Source::Callback(parent) if parent.has_same_lane => {
                Self::named(&job.owner, parent.job.policy.extras().lane.as_ref()?)
            }
            Source::Callback(_) => {
                Self::for_callback(&job.owner, job.policy.extras().lane.as_deref(), &job.url.parse().ok()?)
            }
            Source::Channel(delivery) if delivery.is_test => Self::for_relay(&job.owner, None, &job.url.parse().ok()?),
            Source::Channel(delivery) => Self::for_channel(&job.owner, delivery.channel, delivery.answer_to.is_some()),
        })
    }

    pub fn named(owner: &str, name: &str) -> Self {
        Self::from(format!("{owner}/lanes/{name}").as_str())
    }

    pub fn for_relay(owner: &str, name: Option<&str>, target: &Url) -> Self {
        let by_origin = || Self::from(format!("{owner}/{}://{}", target.scheme(), host_and_port(target)).as_str());
        name.map_or_else(by_origin, |name| Self::named(owner, name))
    }

    /// Callbacks have lanes of their own. Delivering a callback frees memory in Redis, so a callback must never wait
    /// behind a job that is held up because Redis is short of memory.
    pub fn for_callback(owner: &str, name: Option<&str>, target: &Url) -> Self {
        Self::for_relay(&format!("{owner}/callbacks"), name, target)
    }

    /// Lua scripts read the channel's id from this name, so its form must match `channel_of` in `ticket.lua`.
    pub fn for_channel(owner: &str, channel: Id, is_for_answers: bool) -> Self {
        Self::from(format!("{owner}/channels/{channel}{}", if is_for_answers { "/answers" } else { "" }).as_str())
    }

    /// The default lane of the origin that `job` goes to, unless this is that lane or the job goes to no origin.
    pub fn origin_of(&self, job: &Job) -> Option<Self> {
        let url = (!self.is_default()).then(|| job.url.parse().ok().filter(Url::has_host))??;
        Some(Self::for_relay(&job.owner, None, &url))
    }

    /// Whether this is the lane of an origin's relays that name no lane.
    fn is_default(&self) -> bool {
        self.0.split('/').nth(1).is_some_and(|part| part.ends_with(':'))
    }

    /// Whether someone chose to put this lane's jobs together, so that what a target asks of one job holds for all.
    pub fn is_named_or_of_channel(&self) -> bool {
        !self.is_default() && !self.is_for_callbacks()
    }

    pub fn owner(&self) -> &str {
        self.0.split('/').next().unwrap_or_default()
    }

    pub fn is_of_channel(&self) -> bool {
        self.0.split('/').nth(1) == Some("channels")
    }

    pub fn channel(&self) -> Option<Id> {
        self.0.split('/').nth(2).filter(|_| self.is_of_channel())?.parse().ok()
    }

    pub fn is_for_callbacks(&self) -> bool {
        self.0.split('/').nth(1) == Some("callbacks")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn host_and_port(url: &Url) -> &str {
    &url[Position::BeforeHost..Position::AfterPort]
}

impl From<&str> for Lane {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

impl fmt::Display for Lane {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lane_names_the_origin_and_no_credentials() {
        let url = "HTTPS://ann:secret@Example.test:8443/a?token=1".parse().unwrap();
        assert_eq!(Lane::for_relay("shop", None, &url).as_str(), "shop/https://example.test:8443");
        assert_eq!(Lane::for_callback("shop", None, &url).owner(), "shop");
    }
}
