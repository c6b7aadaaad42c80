//! What cukeep needs from the operating system and the C library.

pub mod exit;
pub mod fork;
pub mod hash;
pub mod loader;
pub mod shield;
pub mod stack;
pub mod sync;
pub mod thread;
pub mod wait;

/// The size of the machine's memory in bytes.
pub fn physical_memory() -> Option<usize> {
    const PAGE_SIZE: i32 = 30;
    const PHYSICAL_PAGES: i32 = 85;
    unsafe extern "C" {
        safe fn sysconf(name: i32) -> isize;
    }
    usize::try_from(sysconf(PHYSICAL_PAGES)).ok()?.checked_mul(usize::try_from(sysconf(PAGE_SIZE)).ok()?)
}
