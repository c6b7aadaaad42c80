//! Linux with glibc.

pub mod exit;
pub mod file;
pub mod loader;
pub mod names;
pub mod shield;
pub mod stack;
pub mod thread;

use std::ffi::c_int;

unsafe extern "C" {
    safe fn pthread_atfork(before: extern "C" fn(), in_parent: extern "C" fn(), in_child: extern "C" fn()) -> c_int;
}

pub fn on_fork(before: extern "C" fn(), in_parent: extern "C" fn(), in_child: extern "C" fn()) {
    pthread_atfork(before, in_parent, in_child);
}

/// The size of the machine's memory in bytes.
pub fn physical_memory() -> Option<usize> {
    const PAGE_SIZE: i32 = 30;
    const PHYSICAL_PAGES: i32 = 85;
    unsafe extern "C" {
        safe fn sysconf(name: i32) -> isize;
    }
    usize::try_from(sysconf(PHYSICAL_PAGES)).ok()?.checked_mul(usize::try_from(sysconf(PAGE_SIZE)).ok()?)
}
