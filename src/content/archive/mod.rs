//! Deterministic `tar.gz` out, safe unpacking in.

mod deflate;
mod runs;
mod unpack;
mod write;

pub use runs::{RunCache, run_ids};
pub use unpack::{Links, UnpackError, Unpacker, unpack};
pub use write::write;
