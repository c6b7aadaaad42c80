//! The dynamic loader. Every call here takes its lock and may run foreign code, so none is made under a lock of ours.

use std::error::Error as _;

pub use super::system::loader::{Library, describe, module_of};

/// The file that a function lies in.
pub struct Module {
    pub base: usize,
    /// May be `None` for the main program, which cannot be unloaded.
    pub pin: Option<Library>,
}

/// The loader's own words.
pub(super) fn cause(error: libloading::Error) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}
