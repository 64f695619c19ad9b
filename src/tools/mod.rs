//! What the commands and the dashboard work out for people.

pub mod checkout;
pub mod doctor;
pub mod explain;
pub mod import;
pub mod install;
pub mod preview;
