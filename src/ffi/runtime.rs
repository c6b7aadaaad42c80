//! Runtimes.

use std::ffi::c_char;

use super::convert;
use super::guard::{Call, guard};
use super::status::{CUKEEP_OK, cukeep_status};
use super::types::cukeep_runtime;
use crate::error::{Result, refuse};
use crate::lifecycle::exit;
use crate::lifecycle::shutdown::{Mode, after_exit, shutdown};
use crate::os;
use crate::release::Thread;
use crate::runtime;
use crate::table::Id;

/// The runtime's objects are never released.
pub const CUKEEP_SHUTDOWN_ABANDON: u32 = 0;
/// The runtime's objects are released now, children first.
pub const CUKEEP_SHUTDOWN_RELEASE: u32 = 1;

/// # Safety
/// `name` is null or a C string.
unsafe fn create(thread: &Thread, outer: Id, name: *const c_char, flags: u32) -> Result<Id> {
    convert::flags(flags, 0)?;
    // SAFETY: promised by the caller.
    runtime::create(thread, outer, unsafe { convert::string(name, "the name") }?.to_string_lossy().into_owned())
}

/// Names something whose code can go away, such as an interpreter or a plugin. The caller owns the id, and `name` is
/// copied. There are no flags yet. Never blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_runtime_create(
    name: *const c_char,
    flags: u32,
    out: *mut cukeep_runtime,
) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe { convert::create("cukeep_runtime_create", out, |thread| create(thread, Id::NULL, name, flags)) }
}

/// cukeep_runtime_create for a runtime that lies inside `outer`, whose id stays the caller's. A shutdown of `outer`
/// shuts it down too, and its own leaves `outer` up. Inside a device's runtime it is on that device: its destructors
/// and callbacks, which may be ctypes or cffi callbacks, run with that context current, and a reset ends it, so create
/// it anew then. To have it end with a further runtime, such as an interpreter's, make it cukeep_depend on that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_runtime_create_in(
    outer: cukeep_runtime,
    name: *const c_char,
    flags: u32,
    out: *mut cukeep_runtime,
) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe { convert::create("cukeep_runtime_create_in", out, |thread| create(thread, Id(outer.id), name, flags)) }
}

/// cukeep_destroy for a runtime. It does not shut the runtime down.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_runtime_destroy(runtime: cukeep_runtime) -> cukeep_status {
    convert::destroy("cukeep_runtime_destroy", runtime)
}

/// Refuses new calls into a runtime, waits (bounded) for those in progress, and then releases or abandons its objects
/// and all that depend on them. Their ids stay the callers' to destroy; any other use is RUNTIME_DOWN.
///
/// OK means that no other thread is running the runtime's code through cukeep, or ever will, and its libraries are
/// no longer kept loaded. After a timeout, and for RELEASE under a hold or inside a destructor or callback, it abandons
/// and returns BUSY. What a CUDA graph keeps is waited for, and so abandoned if the graph lives on. It may be repeated.
/// The null runtime takes every runtime with it and begins exit. Takes time linear in the most ids that have been live
/// at once.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_runtime_shutdown(runtime: cukeep_runtime, mode: u32) -> cukeep_status {
    let mut is_in_time = false;
    let status = guard("cukeep_runtime_shutdown", Call::Ordinary, |thread| {
        is_in_time = true;
        let mode = match mode {
            CUKEEP_SHUTDOWN_ABANDON => Mode::Abandon,
            CUKEEP_SHUTDOWN_RELEASE => Mode::Release,
            _ => refuse!(
                InvalidArgument,
                "the mode {mode} is neither CUKEEP_SHUTDOWN_ABANDON nor CUKEEP_SHUTDOWN_RELEASE"
            ),
        };
        shutdown(thread, Id(runtime.id), mode, exit::finish)
    });
    if is_in_time { status } else { guard("cukeep_runtime_shutdown", Call::AlsoAtExit, |_| after_exit()) }
}

/// For a binding that keeps its own pointers. After OK, exit and the runtime's shutdown wait (bounded) until this
/// thread calls cukeep_runtime_leave, so the runtime can be called in between. After any other status, do not call
/// it and do not leave. Calls nest. For a device's runtime it notices a reset. Never blocks.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_runtime_enter(runtime: cukeep_runtime) -> cukeep_status {
    #[inline(never)]
    extern "C" fn enter(id: u64) -> cukeep_status {
        guard("cukeep_runtime_enter", Call::Ordinary, |thread| runtime::enter_for_user(thread, Id(id)))
    }
    match runtime.id {
        0 => guard("cukeep_runtime_enter", Call::Ordinary, |thread| thread.enter_process_for_user()),
        id => enter(id),
    }
}

/// Ends this thread's latest cukeep_runtime_enter with the same id, even if that id has been destroyed since. Works at
/// exit. Never blocks.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_runtime_leave(runtime: cukeep_runtime) -> cukeep_status {
    #[inline(never)]
    extern "C" fn leave(id: u64) -> cukeep_status {
        guard("cukeep_runtime_leave", Call::AlsoAtExit, |thread| thread.leave_runtime_for_user(Id(id)))
    }
    let has_left_process = || runtime.id == 0 && Thread::existing().is_some_and(|it| it.leave_process_for_user());
    if os::exit::is_terminating() || has_left_process() { CUKEEP_OK } else { leave(runtime.id) }
}
