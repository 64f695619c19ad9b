//! What the commands and the dashboard work out for people.

pub mod explain;
pub mod import;
pub mod preview;
