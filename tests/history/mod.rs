//! Event handlers, and the history in MongoDB.

mod faults;
mod handlers;
mod queries;
mod recording;
mod searching;
