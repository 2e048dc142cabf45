//! The endpoints for inspecting and operating a deployment, one module for each resource.
//! Most are open to every user, who then sees only their own work.

pub mod activity;
pub mod cron;
pub mod dead;
pub mod erase;
pub mod handlers;
pub mod health;
pub mod history;
mod job_filters;
pub mod job_search;
mod job_view;
pub mod jobs;
mod lane_list;
mod lane_view;
pub mod lanes;
pub mod metrics;
pub mod owner;
mod schedule_edit;
pub mod schedules;
pub mod status;
pub mod usage;
mod user_body;
mod user_link;
mod user_view;
pub mod users;
