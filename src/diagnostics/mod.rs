//! Says who holds what: snapshots, why an object is alive, leak reports and strict destroys.

mod holders;
mod json;
pub mod leaks;
pub mod origins;
pub mod settings;
pub mod snapshot;
mod survey;
mod words;

pub use holders::why_alive;
