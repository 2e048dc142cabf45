//! Authentication and permissions: the users and their tokens, reloading them while the listener runs, and telling
//! consumers what each user may do.

pub mod access;
mod account_users;
pub mod announcer;
pub mod entry;
pub mod rate_limiter;
pub mod user;
pub mod users;
pub mod waits;
