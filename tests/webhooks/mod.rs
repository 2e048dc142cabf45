//! Webhooks from providers and to customers, erasing a customer's data, and alerts.

mod alerts;
mod customers;
mod erasing;
mod inbound;
mod isolation;
mod providers;
