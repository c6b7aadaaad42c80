//! Helper threads and per-thread clean-up.
//!
//! The clean-up does not use a fiber-local callback: those also run at termination, where it must take no lock.
//!
//! A call that comes after the clean-up, as from a thread-local destructor of the program, works. That thread's record
//! and the vacant slots that it caches are then not reclaimed.

use std::cell::Cell;
use std::ffi::c_void;
use std::io;

use windows_sys::Win32::System::Threading::GetCurrentThreadId;

use crate::os::helper::Helper;

type Destructor = unsafe extern "C" fn(*mut c_void);

thread_local! {
    static PENDING: Cell<Option<(Destructor, *const c_void)>> = const { Cell::new(None) };
}

/// The number by which the kernel, and so a profiler or debugger, knows this thread.
pub fn number() -> i64 {
    // SAFETY: the call has no precondition.
    unsafe { GetCurrentThreadId() }.into()
}

/// The thread does not begin to run while any other holds the loader's lock.
pub fn spawn(helper: &'static Helper) -> io::Result<()> {
    std::thread::Builder::new().name(helper.name.to_string_lossy().into()).spawn(|| helper.serve()).map(drop)
}

/// Calls a function at the end of each thread that was given a value. A thread has room for one.
pub struct Cleanup(Destructor);

impl Cleanup {
    pub fn new(destructor: Destructor) -> Self {
        Self(destructor)
    }

    pub fn set(&self, value: *const c_void) {
        PENDING.set(Some((self.0, value)));
    }
}

/// For the end of a thread.
pub(super) fn clean_up() {
    while let Some((destructor, value)) = PENDING.take() {
        // SAFETY: this is the call that the `Cleanup` was made for.
        unsafe { destructor(value.cast_mut()) };
    }
}
