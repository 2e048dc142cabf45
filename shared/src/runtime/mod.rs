//! What every Relayer process needs in order to run: settings, TLS, the memory budget, metrics, shutdown and durable
//! writes to MongoDB.

pub mod budget;
pub mod disk;
pub mod metrics;
pub mod mongo;
pub mod open_files;
pub mod secret;
pub mod settings;
pub mod share;
pub mod shutdown;
pub mod throttle;
pub mod tls;
