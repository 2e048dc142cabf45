//! Publishing, topics and channels over HTTP.

mod channel_faults;
mod channels;
mod patterns;
mod publishing;
mod push_channels;
mod webhook_channels;
