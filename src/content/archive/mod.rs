//! Deterministic `tar.gz` out, safe unpacking in.

mod cache;
mod deflate;
mod piece;
mod runs;
mod scan;
mod unpack;
mod write;

pub use cache::{Deflated, RunCache};
pub use piece::{Contents, inflate, is_listing, lacks_no_file};
pub use runs::run_ids;
pub use scan::{Links, Member, Scanner, UnpackError};
pub use unpack::{Unpacker, unpack};
pub use write::{KnownRuns, Shelf, shelve, write};
