//! Moves the bytes of whatever will wait long to MongoDB when Redis runs short, and reads them back.
//! `mover.rs` decides what moves, `moves.rs` has the steps of a move, and `include/references.lua` says what stays behind.

pub mod documents;
pub mod mover;
mod moves;
mod page_rewrite;
pub mod reading;
pub mod reference;
