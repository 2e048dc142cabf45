//! The HTTP endpoints for publishing and subscribing, one module for each resource. The `_body` modules parse request
//! bodies, and `channel_view.rs` formats channels for answers.

pub mod channel_actions;
mod channel_body;
pub mod channel_list;
mod channel_rules;
mod channel_view;
pub mod channels;
mod kept_secrets;
mod outlet_body;
mod paths;
pub mod poll;
pub mod publish;
mod publish_body;
pub mod resources;
pub mod stream;
pub mod topics;
pub mod websocket;
