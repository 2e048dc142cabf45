//! Users, permissions, TLS and the masking of secrets.

mod accounts;
mod channel_permissions;
mod reloading;
mod secrets;
mod security;
mod suspending;
