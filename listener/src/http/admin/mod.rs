//! The endpoints for inspecting and operating a deployment, one module for each resource.
//! Most are open to every user, who then sees only their own work.

pub mod dead;
pub mod erase;
pub mod handlers;
pub mod health;
pub mod history;
pub mod job_search;
mod job_view;
pub mod jobs;
mod lane_view;
pub mod lanes;
pub mod metrics;
pub mod owner;
pub mod schedules;
pub mod status;
pub mod usage;
mod user_body;
mod user_view;
pub mod users;
