//! What cukeep needs from the operating system and the C library.
//!
//! All that differs between systems is in `unix` and `windows`, which offer the same names.

pub mod exit;
pub mod fork;
pub mod hash;
pub mod loader;
pub mod reserve;
pub mod stderr;
pub mod sync;
pub mod thread;
pub mod wait;

#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod system;

pub use system::{file, names, physical_memory, shield, stack};
