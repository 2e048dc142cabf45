//! The `owner` filter, which several listings take.

use relayer_shared::runtime::settings;

use crate::{
    auth::user::User,
    http::{error::ApiError, reply::Answer},
};

/// The user whose data a call is about, or `None` for everyone's. Only an admin may name another user.
pub fn owner_named(user: &User, name: Option<&str>) -> Answer<Option<String>> {
    // Relayer's own users, such as `$mqtt`, have a sign that no other name may have.
    let check = |name: &str| settings::name(name.trim_start_matches('$')).map(|_| name.trim().to_owned());
    match name.map(check).transpose().map_err(|error| ApiError::invalid(format!("invalid owner: {error}")))? {
        Some(name) if !user.may_see(&name) => {
            Err(ApiError::Forbidden("only an admin may name another owner".to_owned()))
        }
        name => Ok(name.or(user.owner_filter().map(str::to_owned))),
    }
}
