//! The time of day, as it is stored.

use jiff::Timestamp;

/// The present, to the millisecond.
pub fn now() -> Timestamp {
    let exact = Timestamp::now();
    Timestamp::from_millisecond(exact.as_millisecond()).unwrap_or(exact)
}
