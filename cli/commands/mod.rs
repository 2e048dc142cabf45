pub mod consumer;
pub mod echo;
pub mod listener;
pub mod up;
