//! What users may do: the permissions of a caller, and those of the owner of background work.

pub mod account;
pub mod directory;
pub mod permissions;
pub mod profile;

/// The user of `--token`, and of every caller in local mode.
pub const ADMIN: &str = "admin";
