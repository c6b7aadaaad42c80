//! Ids of any kind: destroying, cloning, dependencies and holds.

use std::ffi::c_void;
use std::time::Duration;

use super::convert;
use super::guard::{Call, guard};
use super::status::cukeep_status;
use super::types::cukeep_hold;
use crate::error::{error, refuse};
use crate::object;
use crate::object::graph::Role;
use crate::release::{self, hold};
use crate::table::Id;

/// Destroys an id of any kind, and releases whatever it was the last to keep alive. OK the first time, then STALE;
/// INVALID_ID for what was never issued. Blocks for as long as the destructors do. Releases are queued instead
/// inside a stream callback, under a hold, during a capture, for what a stream is still using, and for a handle that
/// only another thread may release. A free into a pool runs no foreign code, so only a declared stream delays it.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_destroy(id: u64) -> cukeep_status {
    guard("cukeep_destroy", Call::Destroy, |thread| release::destroy(thread, Id(id)))
}

/// The call for a finalizer. It destroys an id of any kind, and never sets the last error. For a handle that was
/// adopted with CUKEEP_RELEASE_INLINE, or by this thread with CUKEEP_RELEASE_THIS_THREAD, it runs the destructor as
/// cukeep_destroy would. It then does what cukeep_poll would, but asks only a few streams, in turn. For anything else
/// it is cukeep_destroy_later.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_drop(id: u64) -> cukeep_status {
    if release::is_inline(Id(id)) {
        guard("cukeep_drop", Call::InlineDrop, |thread| release::drop_inline(thread, Id(id)))
    } else {
        guard("cukeep_drop", Call::Later, |thread| release::destroy_later(thread, Id(id)))
    }
}

/// Destroys an id at once and queues any release, whatever its policy. Calls no foreign code, never blocks and leaves
/// the last error alone: this is the call for CUDA's own callbacks, and wherever no destructor may run. A free
/// into a pool happens at once, unless it meets a log or a lock that another thread holds.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_destroy_later(id: u64) -> cukeep_status {
    guard("cukeep_destroy_later", Call::Later, |thread| release::destroy_later(thread, Id(id)))
}

/// cukeep_destroy_later of an id cast to a pointer, for ffi.gc and the like.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_finalize(id: *mut c_void) {
    guard("cukeep_finalize", Call::Later, |thread| release::destroy_later(thread, Id(id as u64)));
}

/// Runs the queued releases that are left to this thread, or to any thread of the program's, and waits for nothing
/// else. One that a stream or a capture still holds up stays queued. Under a hold and inside a destructor or a stream
/// callback it does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_poll() -> cukeep_status {
    guard("cukeep_poll", Call::Ordinary, |thread| {
        release::poll(thread);
        Ok(())
    })
}

/// Blocks until every release queued so far has run, and runs some of them itself. It skips those that are left to
/// other threads. BUSY under a hold, inside a destructor or callback, and when a capture outlasts the bounded wait.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_flush() -> cukeep_status {
    guard("cukeep_flush", Call::Ordinary, |thread| release::flush(thread, None))
}

/// cukeep_flush with a time limit, after which it is BUSY and the rest stays queued. Only a destructor that no helper
/// can run for it, such as an inline one, can make it take longer.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_flush_for(milliseconds: u32) -> cukeep_status {
    let limit = Duration::from_millis(milliseconds.into());
    guard("cukeep_flush_for", Call::Ordinary, |thread| release::flush(thread, Some(limit)))
}

/// Issues another id for the same object, which the caller owns. Never blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_clone(id: u64, out: *mut u64) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe { convert::get("cukeep_clone", out, |thread| release::clone(thread, Id(id)).map(|clone| clone.0)) }
}

/// Makes `child` keep `parent` alive, so that it is released first. The caller keeps both ids. Repeating it adds
/// nothing, and a cycle is INVALID_ARGUMENT. Constant time for a child without dependants; never blocks.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_depend(child: u64, parent: u64) -> cukeep_status {
    guard("cukeep_depend", Call::Accessor, |thread| {
        thread.graph.link(&object::acquire(thread, Id(child))?, &object::acquire(thread, Id(parent))?, Role::Declared)
    })
}

/// Removes an edge that cukeep_depend made; any other is INVALID_ARGUMENT. Never blocks.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_undepend(child: u64, parent: u64) -> cukeep_status {
    guard("cukeep_undepend", Call::Accessor, |thread| {
        let objects = (object::acquire(thread, Id(child))?, object::acquire(thread, Id(parent))?);
        if !thread.graph.unlink(&objects.0, &objects.1, Role::Declared) {
            refuse!(InvalidArgument, "cukeep_depend has made no edge from {child:#x} to {parent:#x}");
        }
        Ok(())
    })
}

/// The device that an object is on. INVALID_ARGUMENT if it is on none. Never blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_get_device(id: u64, out: *mut i32) -> cukeep_status {
    let nowhere = || error!(InvalidArgument, "id {id:#x} names an object that is on no device");
    // SAFETY: the header's rule for pointers.
    unsafe {
        convert::get("cukeep_get_device", out, |thread| object::acquire(thread, Id(id))?.device().ok_or_else(nowhere))
    }
}

/// Makes every release in the process queue until the hold's ids, which the caller owns, are destroyed in any way.
/// Frees into a pool go on, since they call nothing. Waits, bounded, for releases running on other threads, else BUSY.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_hold_create(out: *mut cukeep_hold) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe { convert::create("cukeep_hold_create", out, hold::create) }
}

/// cukeep_destroy for a hold.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_hold_destroy(hold: cukeep_hold) -> cukeep_status {
    convert::destroy("cukeep_hold_destroy", hold)
}
