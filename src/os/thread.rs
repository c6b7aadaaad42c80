//! Helper threads and per-thread clean-up.

use std::ffi::CStr;
use std::panic::catch_unwind;

pub use super::system::thread::{Cleanup, number};
use crate::error::{Result, error};

/// What a helper thread is called and what it does.
pub struct Helper {
    pub name: &'static CStr,
    pub run: fn(),
}

impl Helper {
    pub(super) fn serve(&self) {
        // After a bug the thread carries on with its queue, which nobody else may be watching.
        while catch_unwind(self.run).is_err() {}
    }
}

/// Starts a detached thread, without waiting for it or for the loader.
pub fn spawn(helper: &'static Helper) -> Result<()> {
    super::system::thread::spawn(helper).map_err(|cause| error!(OutOfMemory, "a thread could not be started: {cause}"))
}
