//! An operator's questions, answered by plain functions: what is there, what changed, who has it,
//! and why that one is stuck.

pub mod files;
mod flux;
pub mod impact;
pub mod overview;
pub mod sets;
mod standing;
#[cfg(test)]
mod tests;
pub mod tree;
mod unfinished;
pub mod why;
