//! The benchmarks, one module for each section of the report. `main.rs` names them.

pub mod backlog;
pub mod baseline;
pub mod controls;
pub mod crowd;
pub mod customers;
pub mod frames;
pub mod fronts;
pub mod growth;
pub mod history;
pub mod idle;
pub mod large;
pub mod neighbours;
pub mod overflow;
pub mod relay;
pub mod scaling;
pub mod topics;
pub mod webhooks;
pub mod websocket;
