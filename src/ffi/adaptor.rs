//! Adaptors: allocators that add one thing to another allocator.

use std::ffi::{c_char, c_void};

use super::allocator::stack;
use super::convert;
use super::status::cukeep_status;
use super::types::{cukeep_allocator, cukeep_runtime};
use crate::memory::adaptors::{aligned, failure_callback, fallback, limiting, logging, prefetch, statistics, tracking};
use crate::memory::allocator::Allocator;
use crate::runtime::RuntimeRef;
use crate::table::Id;

/// Keeps the native stack of each allocation.
pub const CUKEEP_TRACKING_BACKTRACES: u32 = 1;

/// Refuses, as OUT_OF_MEMORY, to have more than `limit` bytes outstanding. All sizes are rounded up to 256.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_allocator_create_limiting(
    upstream: cukeep_allocator,
    limit: usize,
    out: *mut cukeep_allocator,
) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        stack("cukeep_allocator_create_limiting", upstream, out, |thread, upstream| {
            limiting::create(thread, upstream, limit)
        })
    }
}

/// Counts bytes and allocations, for cukeep_allocator_get_statistics.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_allocator_create_statistics(
    upstream: cukeep_allocator,
    out: *mut cukeep_allocator,
) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe { stack("cukeep_allocator_create_statistics", upstream, out, statistics::create) }
}

/// Remembers what is outstanding, for cukeep_allocator_list_outstanding.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_allocator_create_tracking(
    upstream: cukeep_allocator,
    flags: u32,
    out: *mut cukeep_allocator,
) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        stack("cukeep_allocator_create_tracking", upstream, out, |thread, upstream| {
            tracking::create(thread, upstream, convert::flags(flags, CUKEEP_TRACKING_BACKTRACES)? != 0)
        })
    }
}

/// Writes RMM's CSV columns (Thread,Time,Action,Pointer,Size,Stream; times in UTC) to `path`, replacing the file. While
/// another log is writing there, it takes path.1, path.2 and so on. Rows are buffered until a flush, the release or
/// exit, except in a forked child and after cukeep_allocator_unbuffer_log. A full disk fails no allocation:
/// cukeep_allocator_flush_log and the first vendor error report it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_allocator_create_logging(
    upstream: cukeep_allocator,
    path: *const c_char,
    out: *mut cukeep_allocator,
) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        stack("cukeep_allocator_create_logging", upstream, out, |thread, upstream| {
            logging::create(thread, upstream, convert::path(path, "the path")?.as_ref(), true)
        })
    }
}

/// When the upstream is out of memory, calls `callback` in `runtime`, with no lock held, and tries again unless it
/// returns 0. It is kept loaded or refused as a destructor is. `context` stays the caller's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_allocator_create_failure_callback(
    upstream: cukeep_allocator,
    runtime: cukeep_runtime,
    callback: Option<unsafe extern "C-unwind" fn(context: *mut c_void, size: usize) -> i32>,
    context: *mut c_void,
    out: *mut cukeep_allocator,
) -> cukeep_status {
    // SAFETY: the header's rules for pointers and functions.
    unsafe {
        stack("cukeep_allocator_create_failure_callback", upstream, out, |thread, upstream| {
            let (runtime, callback) =
                (RuntimeRef::find(thread, Id(runtime.id))?, convert::function(callback, "the callback")?);
            failure_callback::create(thread, upstream, &runtime, callback, context as usize)
        })
    }
}

/// Aligns allocations of at least `threshold` bytes to `alignment`, a power of two up to 1 GiB.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_allocator_create_aligned(
    upstream: cukeep_allocator,
    alignment: usize,
    threshold: usize,
    out: *mut cukeep_allocator,
) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        stack("cukeep_allocator_create_aligned", upstream, out, |thread, upstream| {
            aligned::create(thread, upstream, alignment, threshold)
        })
    }
}

/// Prefetches each allocation to the device, on its stream. Memory that is not managed passes unchanged.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_allocator_create_prefetch(
    upstream: cukeep_allocator,
    out: *mut cukeep_allocator,
) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe { stack("cukeep_allocator_create_prefetch", upstream, out, prefetch::create) }
}

/// Allocates from `to` when `upstream` is out of memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_allocator_create_fallback(
    upstream: cukeep_allocator,
    to: cukeep_allocator,
    out: *mut cukeep_allocator,
) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        stack("cukeep_allocator_create_fallback", upstream, out, |thread, upstream| {
            fallback::create(thread, upstream, &Allocator::find(thread, Id(to.id))?)
        })
    }
}
