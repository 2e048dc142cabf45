use std::{fmt, sync::Arc};

use url::{Position, Url};

use crate::id::Id;

/// The queue that a job waits in, named `<user>/<origin>`, `<user>/callbacks/<origin>` or `<user>/channels/<id>`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lane(Arc<str>);

impl Lane {
    pub fn for_relay(owner: &str, target: &Url) -> Self {
        Self::from(format!("{owner}/{}://{}", target.scheme(), host_and_port(target)).as_str())
    }

    /// Callbacks free Redis's memory, so they must never wait behind a job that is paused for lack of it.
    pub fn for_callback(owner: &str, target: &Url) -> Self {
        Self::for_relay(&format!("{owner}/callbacks"), target)
    }

    /// Scripts read the channel's id from this name.
    pub fn for_channel(owner: &str, channel: Id, suffix: &str) -> Self {
        Self::from(format!("{owner}/channels/{channel}{suffix}").as_str())
    }

    pub fn owner(&self) -> &str {
        self.0.split('/').next().unwrap_or_default()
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
        assert_eq!(Lane::for_relay("shop", &url).as_str(), "shop/https://example.test:8443");
        assert_eq!(Lane::for_callback("shop", &url).owner(), "shop");
    }
}
