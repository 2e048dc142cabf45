//! One HTTP request as handlers see it, and the authentication of its caller.

use std::{
    net::IpAddr,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use http::{HeaderMap, Method, Request, Uri, Version, header::AUTHORIZATION};
use hyper::body::Incoming;
use relayer_shared::model::{job::Mode, user::account::TOKEN_PREFIX};

use super::{ApiError, relay::policy_headers::TOKEN, same_site};
use crate::{
    app::App,
    auth::{user::User, waits::WaitPermit},
    net::half_close::HalfClose,
};

/// One HTTP request, with its body not yet read.
pub struct Call {
    pub app: Arc<App>,
    pub connection: Arc<HalfClose>,
    pub peer_ip: Option<IpAddr>,
    pub method: Method,
    pub uri: Uri,
    pub version: Version,
    pub headers: HeaderMap,
    pub upgrade: Option<hyper::upgrade::OnUpgrade>,
    /// The body is in a mutex only so that a `&Call` can be shared between threads.
    pub body: Mutex<Option<Incoming>>,
    user: OnceLock<Arc<User>>,
}

impl Call {
    pub fn new(app: Arc<App>, connection: Arc<HalfClose>, peer_ip: Option<IpAddr>, request: Request<Incoming>) -> Self {
        let (http::request::Parts { method, uri, version, headers, mut extensions, .. }, body) = request.into_parts();
        Self {
            app,
            connection,
            peer_ip,
            method,
            uri,
            version,
            headers,
            upgrade: extensions.remove(),
            body: Mutex::new(Some(body)),
            user: OnceLock::new(),
        }
    }

    pub fn path(&self) -> &str {
        self.uri.path()
    }

    pub fn query(&self) -> &str {
        self.uri.query().unwrap_or_default()
    }

    /// Returns the header's first value that is not blank.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.get_all(name).iter().map(|value| value.as_bytes().trim_ascii()).find(|value| !value.is_empty())
    }

    pub fn head_bytes(&self) -> usize {
        let headers: usize = self.headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 4).sum();
        self.path().len() + self.query().len() + headers
    }

    pub fn bearer_token(&self) -> Option<&[u8]> {
        let (scheme, token) = self.header(AUTHORIZATION.as_str())?.split_at_checked("bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii())
    }

    /// Authenticates the caller from `X-Relayer-Token` or a bearer token. Relays use [`Self::relay_user`] instead.
    pub fn user(&self) -> Result<Arc<User>, ApiError> {
        self.user_with(self.header(TOKEN).or_else(|| self.bearer_token()))
    }

    /// Authenticates the caller from a token that was given in some other way. [`Self::user`] then returns this user.
    pub fn user_with(&self, token: Option<&[u8]>) -> Result<Arc<User>, ApiError> {
        if let Some(user) = self.user.get() {
            return Ok(user.clone());
        }
        let user = self.identify(token)?;
        Ok(self.user.get_or_init(|| user).clone())
    }

    /// The caller's Relayer token, for the check that a relay does not leak it. A valid token in `Authorization` counts
    /// too, since with `--allow-anonymous` such a relay would be accepted and the token sent on to the target.
    pub fn own_token(&self) -> Option<&[u8]> {
        let users = &self.app.access.users;
        let belongs_to_a_user = |token: &&[u8]| users.mode() == Mode::Shared && users.identify(Some(token)).is_ok();
        self.header(TOKEN).or_else(|| self.bearer_token().filter(belongs_to_a_user))
    }

    /// A token that another listener has just made may be unknown here, so Redis is asked before it is refused.
    pub async fn learn_new_token(&self) -> Result<(), ApiError> {
        self.learn_token(self.header(TOKEN).or_else(|| self.bearer_token())).await
    }

    pub async fn learn_token(&self, token: Option<&[u8]>) -> Result<(), ApiError> {
        let of_account = token.filter(|token| token.starts_with(TOKEN_PREFIX.as_bytes()));
        if of_account.is_some() && self.app.access.users.identify(of_account).is_err() {
            Box::pin(self.app.store.refresh_directory()).await?;
        }
        Ok(())
    }

    pub fn admin(&self) -> Result<Arc<User>, ApiError> {
        Some(self.user()?)
            .filter(|user| user.is_admin)
            .ok_or_else(|| ApiError::Forbidden("this is for admins".to_owned()))
    }

    /// Authenticates the caller of a relay. `Authorization` is ignored, since on a relay it is meant for the target.
    pub fn relay_user(&self) -> Result<Arc<User>, ApiError> {
        self.identify(self.header(TOKEN))
    }

    fn identify(&self, token: Option<&[u8]>) -> Result<Arc<User>, ApiError> {
        if self.app.access.users.mode() == Mode::Local {
            same_site::check(&self.headers, &[]).map_err(ApiError::Forbidden)?;
        }
        let user = self.app.access.users.identify(token).map_err(ApiError::Unauthorized)?;
        user.count_request().map_err(|(cause, wait)| ApiError::TooFast(cause, wait))?;
        Ok(user)
    }

    /// Counts this call toward the user's share of connections, unless it does not wait.
    pub fn permit_to_wait(&self, user: &User, wait: Duration) -> Result<Option<WaitPermit>, ApiError> {
        (!wait.is_zero()).then(|| self.app.waits.permit(&user.name)).transpose().map_err(ApiError::TooManyWaits)
    }
}
