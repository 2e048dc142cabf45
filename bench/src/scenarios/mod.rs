pub mod controls;
pub mod frames;
pub mod history;
pub mod idle;
pub mod large;
pub mod relay;
pub mod topics;
