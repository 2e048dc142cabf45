//! An authenticated user, and what they may do.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use relayer_shared::model::{
    signing::{Keyring, Signer},
    user::{permissions::Permissions, profile::Profile},
};
use tokio_util::sync::CancellationToken;

use super::{rate_limiter::RateLimiter, users::AuthError};

/// The limit on channels of a user who is no admin, unless the user's settings have another.
const DEFAULT_MAX_CHANNELS: usize = 1000;

#[derive(Debug)]
pub struct User {
    pub name: String,
    pub is_admin: bool,
    pub profile: Profile,
    pub topics: Permissions,
    pub signer: Signer,
    /// All of a user's tokens share this.
    pub(super) rate_limiter: Arc<RateLimiter>,
    /// This is cancelled when the user is changed or removed, or their token is no longer valid. That ends the open
    /// streams and waits.
    pub revoked: CancellationToken,
}

impl User {
    pub(super) fn new(name: &str, profile: Profile, keyring: &Keyring) -> Self {
        let mut signer = keyring.signer(name, profile.is_admin);
        signer.has_keys |= !profile.signing_keys.is_empty();
        Self {
            name: name.to_owned(),
            is_admin: profile.is_admin,
            topics: profile.permissions(),
            profile,
            signer,
            rate_limiter: Arc::default(),
            revoked: CancellationToken::new(),
        }
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        (&self.name, &self.profile, self.signer) == (&other.name, &other.profile, other.signer)
    }

    /// The future holds the user, since only users that are held are watched for changes.
    pub fn until_revoked(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        let user = self.clone();
        async move { user.revoked.cancelled().await }
    }

    pub fn max_channels(&self) -> Option<usize> {
        self.profile.max_channels.or((!self.is_admin).then_some(DEFAULT_MAX_CHANNELS))
    }

    /// Counts a request against the user's `max_rate`. The error has the message, and how long the user must wait.
    pub fn count_request(&self) -> Result<(), (String, Duration)> {
        let Some(rate) = self.profile.max_rate else { return Ok(()) };
        let refusal = |wait| (format!("user {} is over their limit of {rate} requests (max_rate)", self.name), wait);
        self.rate_limiter.count(rate, Instant::now()).map_err(refusal)
    }

    pub fn check_metrics(&self) -> Result<(), String> {
        (self.is_admin || self.profile.may_scrape)
            .then_some(())
            .ok_or_else(|| format!("user {} lacks the permission `metrics`", self.name))
    }

    /// Fails if this user has been revoked. A call that has waited checks this before it answers.
    pub fn check_current(&self) -> Result<(), AuthError> {
        if self.revoked.is_cancelled() { Err(AuthError::Revoked) } else { Ok(()) }
    }

    pub fn check_relay(&self) -> Result<(), String> {
        (self.is_admin || self.profile.may_relay)
            .then_some(())
            .ok_or_else(|| format!("user {} lacks the permission `relay`", self.name))
    }

    pub fn may_see(&self, owner: &str) -> bool {
        self.is_admin || self.name == owner
    }

    /// The owner whose work this user's listings show, or `None` for an admin, who sees everyone's.
    pub fn owner_filter(&self) -> Option<&str> {
        (!self.is_admin).then_some(&self.name)
    }
}
