pub mod consumer;
pub mod doctor;
pub mod echo;
pub mod handlers;
pub mod history;
pub mod listener;
pub mod up;
