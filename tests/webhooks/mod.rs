//! Webhooks from providers and to customers, erasing a customer's data, and alerts.

mod inbound;
