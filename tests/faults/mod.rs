//! What survives a crash, an outage or a failover. `chaos` has the long campaigns.

mod chaos;
mod crashes;
mod failover;
mod mongo_journal;
mod settling;
mod store_faults;
