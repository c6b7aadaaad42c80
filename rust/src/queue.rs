//! The queue of releases.

use std::time::Duration;

use crate::error::{Error, Result, output};
use crate::sys;

/// Runs the queued releases that are left to this thread, and waits for nothing else.
pub fn poll() -> Result<()> {
    // SAFETY: it takes nothing.
    Error::check(unsafe { sys::cukeep_poll() })
}

/// Blocks until every release that is queued so far has run, other than those left to other threads.
pub fn flush() -> Result<()> {
    // SAFETY: it takes nothing.
    Error::check(unsafe { sys::cukeep_flush() })
}

/// [`flush`] with a time limit, after which it is [`Busy`](crate::ErrorKind::Busy) and the rest stays queued.
pub fn flush_for(limit: Duration) -> Result<()> {
    // SAFETY: it takes no pointer.
    Error::check(unsafe { sys::cukeep_flush_for(limit.as_millis().try_into().unwrap_or(u32::MAX)) })
}

/// How many of the process's objects are live, released, queued, abandoned or failed.
pub fn counters() -> Result<sys::cukeep_counters> {
    let (struct_size, [live, released, queued, abandoned, failed, stale_destroys]) =
        (size_of::<sys::cukeep_counters>(), [0; 6]);
    let mut counters = sys::cukeep_counters { struct_size, live, released, queued, abandoned, failed, stale_destroys };
    // SAFETY: the struct has the size that it states.
    Error::check(unsafe { sys::cukeep_get_counters(&mut counters) }).map(|()| counters)
}

/// While one lives, every release in the process is queued. It protects a capture that cukeep cannot see.
#[derive(Debug)]
#[must_use = "the hold ends when this is dropped"]
pub struct Hold(sys::cukeep_hold);

impl Hold {
    /// Begins a hold, once the releases that are running on other threads have ended.
    pub fn new() -> Result<Self> {
        // SAFETY: it takes only the output.
        unsafe { output(|out| sys::cukeep_hold_create(out)).map(Self) }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        // SAFETY: the id is ours to end. Unlike a drop, a destroy runs the releases that were left to this thread.
        unsafe { sys::cukeep_hold_destroy(self.0) };
    }
}
