//! Linux with glibc.

pub mod exit;
pub mod file;
mod list_lock;
pub mod loader;
pub mod names;
pub mod shield;
pub mod stack;
pub mod thread;

pub fn on_fork(before: extern "C" fn(), in_parent: extern "C" fn(), in_child: extern "C" fn()) {
    // SAFETY: the handlers are safe functions of a library that is never unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

/// The size of the machine's memory in bytes.
pub fn physical_memory() -> Option<usize> {
    // SAFETY: the call has no precondition.
    let value = |name| usize::try_from(unsafe { libc::sysconf(name) }).ok();
    value(libc::_SC_PHYS_PAGES)?.checked_mul(value(libc::_SC_PAGESIZE)?)
}
