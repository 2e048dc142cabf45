//! Receiving other services' webhooks: `/inbound` manages the addresses, and `/in/<name>` is where webhooks arrive.

mod address_body;
mod address_view;
pub mod addresses;
mod intake;
pub mod rates;
pub mod receive;
mod verify_body;
