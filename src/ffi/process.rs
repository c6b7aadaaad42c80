//! The version, errors, counters and settings.

use std::ffi::{CStr, c_char};
use std::panic::catch_unwind;

use super::convert::SizedOut;
use super::guard::{Call, guard};
use super::last_error;
use super::status::{CUKEEP_OK, cukeep_status};
use super::text::copy_text;
use crate::lifecycle::exit;
use crate::object::counters::{self, Count};
use crate::os::wait;

// The numbers are written out because cffi takes only literals. A test compares them with Cargo.toml.
/// The version of this header. cukeep_version gives the library's, in the form of CUKEEP_VERSION.
pub const CUKEEP_VERSION_MAJOR: u32 = 0;
pub const CUKEEP_VERSION_MINOR: u32 = 2;
pub const CUKEEP_VERSION_PATCH: u32 = 0;
pub const CUKEEP_VERSION: u32 = 2000;

/// Counts of objects, not of ids: handles, streams, events, allocators, buffers and cukeep_malloc's allocations.
/// They are exact when no other thread is at work, and start from zero in a forked child.
#[repr(C)]
pub struct cukeep_counters {
    /// Set this to sizeof(cukeep_counters).
    pub struct_size: usize,
    /// Created, and not yet counted as released, abandoned or failed.
    pub live: u64,
    pub released: u64,
    /// Waiting in the release queue. They are still live.
    pub queued: u64,
    /// Never to be released, because their runtime went down first.
    pub abandoned: u64,
    /// Releases that the driver, a library or a destructor reported as failed.
    pub failed: u64,
    /// Destroys that returned CUKEEP_ERROR_STALE.
    pub stale_destroys: u64,
}

#[repr(C)]
pub struct cukeep_vendor_error {
    /// Set this to sizeof(cukeep_vendor_error).
    pub struct_size: usize,
    /// The driver's, the library's or the destructor's own code; errno for a log; 0 if nothing has failed.
    pub code: i32,
    pub message: [c_char; 256],
}

/// The library's version: major * 1000000 + minor * 1000 + patch.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_version() -> u32 {
    CUKEEP_VERSION
}

/// A status's name, such as "CUKEEP_ERROR_STALE", as a static string. Never NULL.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_status_name(status: cukeep_status) -> *const c_char {
    const NAMES: [&CStr; 12] = [
        c"CUKEEP_OK",
        c"CUKEEP_ERROR_STALE",
        c"CUKEEP_ERROR_INVALID_ID",
        c"CUKEEP_ERROR_INVALID_ARGUMENT",
        c"CUKEEP_ERROR_EXITING",
        c"CUKEEP_ERROR_FORKED",
        c"CUKEEP_ERROR_RUNTIME_DOWN",
        c"CUKEEP_ERROR_UNAVAILABLE",
        c"CUKEEP_ERROR_OUT_OF_MEMORY",
        c"CUKEEP_ERROR_VENDOR",
        c"CUKEEP_ERROR_BUSY",
        c"CUKEEP_ERROR_INTERNAL",
    ];
    NAMES.get(status as usize).unwrap_or(&c"an unknown status").as_ptr()
}

/// This thread's latest failure in words, or "". Never NULL. The text is cukeep's, and the thread's next failure
/// overwrites it.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_last_error() -> *const c_char {
    last_error::message()
}

/// The driver's or library's own code in this thread's latest failure, or 0 if it had none.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_last_vendor_code() -> i32 {
    last_error::vendor_code()
}

/// The first failure of the driver, a library, a destructor or a log, on any thread. Running out of memory is not
/// one. This is where a release that failed is explained. Works at exit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_get_first_vendor_error(out: *mut cukeep_vendor_error) -> cukeep_status {
    guard("cukeep_get_first_vendor_error", Call::AlsoAtExit, |_| {
        // SAFETY: the header's rule for pointers.
        let out = unsafe { SizedOut::new(out) }?;
        let mut first = cukeep_vendor_error { struct_size: 0, code: 0, message: [0; 256] };
        if let Some(error) = counters::first_vendor_error() {
            first.code = error.code;
            copy_text(&mut first.message, &[&error.message]);
        }
        out.set(&first);
        Ok(())
    })
}

/// Works at exit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_get_counters(out: *mut cukeep_counters) -> cukeep_status {
    guard("cukeep_get_counters", Call::AlsoAtExit, |_| {
        // SAFETY: the header's rule for pointers.
        unsafe { SizedOut::new(out) }?.set(&cukeep_counters {
            struct_size: 0,
            live: counters::live(),
            released: counters::read(Count::Released),
            queued: counters::read(Count::Queued),
            abandoned: counters::read(Count::Abandoned),
            failed: counters::read(Count::Failed),
            stale_destroys: counters::read(Count::StaleDestroys),
        });
        Ok(())
    })
}

/// Sets how long a bounded wait lasts, for the whole process. It starts as CUKEEP_WAIT_LIMIT_MS, or 2000.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_set_wait_limit(milliseconds: u32) -> cukeep_status {
    wait::set_limit(milliseconds);
    CUKEEP_OK
}

/// Makes this thread's waits interruptible, as an interpreter needs for Ctrl-C. Until it is set to NULL, a call that
/// waits for a stream, an event, the queue or another thread calls `hook` about every 20 ms, with no lock held. Any
/// result but 0 ends the wait as a timeout would, or with BUSY. The hook may call cukeep, and must return. Destructors
/// and callbacks do not inherit it. Never blocks.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_set_wait_hook(hook: Option<extern "C" fn() -> i32>) -> cukeep_status {
    guard("cukeep_set_wait_hook", Call::AlsoAtExit, |thread| {
        thread.set_wait_hook(hook);
        Ok(())
    })
}

/// 1 once exit has begun, else 0. The answer can change at any moment: to call a runtime safely, use
/// cukeep_runtime_enter.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_is_exiting() -> i32 {
    catch_unwind(|| exit::has_begun().into()).unwrap_or(0)
}
