//! Serves Relayer's own API with warp, and describes it in OpenAPI.
//!
//! Each resource's module declares its endpoints once, in a function `endpoints`. `filters.rs` makes the warp filters
//! from those declarations, and `openapi.rs` makes the description. A new resource is added to the list below.

mod filters;
mod openapi;
mod path;

pub use self::filters::{NO_ENDPOINT, answer, path_filter, serve};
use super::{admin, dashboard, endpoint::Endpoint, inbound, pubsub, relay};

/// warp tries paths in this order, so the busiest come first.
fn all_endpoints() -> Vec<Endpoint> {
    let resources = [
        pubsub::publish::endpoints,
        relay::results::endpoints,
        relay::batch::endpoints,
        inbound::receive::endpoints,
        pubsub::poll::endpoints,
        pubsub::channels::endpoints,
        pubsub::channel_list::endpoints,
        pubsub::channel_actions::endpoints,
        pubsub::stream::endpoints,
        pubsub::topics::endpoints,
        pubsub::resources::endpoints,
        pubsub::websocket::endpoints,
        inbound::addresses::endpoints,
        admin::job_search::endpoints,
        admin::jobs::endpoints,
        admin::dead::endpoints,
        admin::schedules::endpoints,
        admin::cron::endpoints,
        admin::lanes::endpoints,
        admin::history::endpoints,
        admin::handlers::endpoints,
        admin::users::endpoints,
        admin::erase::endpoints,
        admin::status::endpoints,
        admin::activity::endpoints,
        admin::usage::endpoints,
        admin::metrics::endpoints,
        admin::health::endpoints,
        dashboard::endpoints,
        openapi::endpoints,
    ];
    resources.into_iter().flat_map(|endpoints| endpoints()).collect()
}
