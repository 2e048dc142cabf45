use std::sync::{Arc, Mutex};

use http::{HeaderMap, Method, Version, header::AUTHORIZATION};
use relayer_shared::job::Mode;
use warp::path::FullPath;

use super::{ApiError, body::Chunks, policy_headers::TOKEN, same_site};
use crate::{App, users::User};

/// One HTTP request, with its body not yet read.
pub struct Call {
    pub app: Arc<App>,
    pub method: Method,
    pub path: FullPath,
    pub query: String,
    pub version: Version,
    pub headers: HeaderMap,
    pub upgrade: Option<hyper::upgrade::OnUpgrade>,
    /// Behind a lock only so that a `&Call` may cross threads.
    pub body: Mutex<Option<Chunks>>,
}

impl Call {
    /// The first value that is not blank.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.get_all(name).iter().map(|value| value.as_bytes().trim_ascii()).find(|value| !value.is_empty())
    }

    pub fn head_bytes(&self) -> usize {
        let headers: usize = self.headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 4).sum();
        self.path.as_str().len() + self.query.len() + headers
    }

    /// The caller of anything but a relay.
    pub fn user(&self) -> Result<Arc<User>, ApiError> {
        let bearer = || {
            let (scheme, token) = self.header(AUTHORIZATION.as_str())?.split_at_checked("bearer ".len())?;
            scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii())
        };
        self.identify(self.header(TOKEN).or_else(bearer))
    }

    pub fn admin(&self) -> Result<Arc<User>, ApiError> {
        Some(self.user()?)
            .filter(|user| user.is_admin)
            .ok_or_else(|| ApiError::Forbidden("this is for admins".to_owned()))
    }

    /// A relay's `Authorization` is meant for its target.
    pub fn relay_user(&self) -> Result<Arc<User>, ApiError> {
        self.identify(self.header(TOKEN))
    }

    fn identify(&self, token: Option<&[u8]>) -> Result<Arc<User>, ApiError> {
        if self.app.access.users.mode() == Mode::Local {
            same_site::check(&self.headers, &[]).map_err(ApiError::Forbidden)?;
        }
        self.app.access.users.identify(token).map_err(ApiError::Unauthorized)
    }
}
