//! What allocators can tell. Each call finds the topmost layer of its kind in a stack.

use std::ffi::{c_char, c_void};
use std::mem::offset_of;

use super::convert::{self, SizedOut};
use super::guard::{Call, guard};
use super::status::cukeep_status;
use super::types::cukeep_allocator;
use crate::error::Result;
use crate::memory::adaptors::logging::{self, Logging};
use crate::memory::adaptors::statistics::{Figures, Statistics};
use crate::memory::adaptors::tracking::Tracking;
use crate::memory::allocator::Allocator;
use crate::memory::pool::{Pool, Usage};
use crate::table::Id;

/// In bytes.
#[repr(C)]
pub struct cukeep_pool_usage {
    /// Set this to sizeof(cukeep_pool_usage).
    pub struct_size: usize,
    /// With the freed blocks that a CUDA graph keeps.
    pub in_use: u64,
    pub reserved: u64,
    /// Costs a search among the free blocks, which a `struct_size` that ends before this field saves.
    pub largest_free: u64,
}

/// In a scope, a current figure is negative if more was freed than allocated.
#[repr(C)]
pub struct cukeep_statistics {
    /// Set this to sizeof(cukeep_statistics).
    pub struct_size: usize,
    pub current_bytes: i64,
    pub peak_bytes: i64,
    pub total_bytes: i64,
    pub current_count: i64,
    pub peak_count: i64,
    pub total_count: i64,
}

#[repr(C)]
pub struct cukeep_allocation {
    pub pointer: *mut c_void,
    pub size: usize,
}

impl From<Figures> for cukeep_statistics {
    fn from(Figures { bytes, allocations }: Figures) -> Self {
        Self {
            struct_size: 0,
            current_bytes: bytes.current,
            peak_bytes: bytes.peak,
            total_bytes: bytes.total,
            current_count: allocations.current,
            peak_count: allocations.peak,
            total_count: allocations.total,
        }
    }
}

/// # Safety
/// As for `SizedOut::new`.
unsafe fn fill<T>(
    function: &str,
    allocator: cukeep_allocator,
    out: *mut T,
    read: impl FnOnce(&Allocator) -> Result<T>,
) -> cukeep_status {
    guard(function, Call::Accessor, |thread| {
        // SAFETY: promised by the caller.
        let out = unsafe { SizedOut::new(out) }?;
        read(&*Allocator::find(thread, Id(allocator.id))?).map(|value| out.set(&value))
    })
}

/// # Safety
/// `list` has room for `capacity` entries, and `count` is null or writable.
unsafe fn fill_list(
    function: &str,
    allocator: cukeep_allocator,
    (list, capacity, count): (*mut cukeep_allocation, usize, *mut usize),
    read: impl FnOnce(&Allocator) -> Result<Vec<(usize, usize)>>,
) -> cukeep_status {
    // SAFETY: promised by the caller.
    unsafe {
        convert::get(function, count, |thread| {
            convert::check_room(list, capacity)?;
            let all = read(&*Allocator::find(thread, Id(allocator.id))?)?;
            for (index, &(address, size)) in all.iter().take(capacity).enumerate() {
                list.add(index).write(cukeep_allocation { pointer: address as *mut c_void, size });
            }
            Ok(all.len())
        })
    }
}

/// The usage of a pool, an arena or a fixed-size allocator. Never blocks.
///
/// This and the calls below it use the topmost layer of the right kind in the allocator's stack, and are
/// INVALID_ARGUMENT if there is none. What they fill is the caller's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_allocator_get_pool_usage(
    allocator: cukeep_allocator,
    out: *mut cukeep_pool_usage,
) -> cukeep_status {
    guard("cukeep_allocator_get_pool_usage", Call::Accessor, |thread| {
        // SAFETY: the header's rule for pointers.
        let out = unsafe { SizedOut::new(out) }?;
        let allocator = Allocator::find(thread, Id(allocator.id))?;
        let Usage { in_use, reserved, largest_free } =
            Pool::of(&allocator)?.usage(out.has(offset_of!(cukeep_pool_usage, largest_free)));
        out.set(&cukeep_pool_usage {
            struct_size: 0,
            in_use: in_use as u64,
            reserved: reserved as u64,
            largest_free: largest_free as u64,
        });
        Ok(())
    })
}

/// Writes up to `capacity` of the chunks that make up a pool's reserved bytes, by address, and how many there are in
/// all to `count`. Over virtual memory they are the mapped pieces, and a block may span several. Never blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_allocator_list_chunks(
    allocator: cukeep_allocator,
    list: *mut cukeep_allocation,
    capacity: usize,
    count: *mut usize,
) -> cukeep_status {
    let read = |top: &Allocator| Ok(Pool::of(top)?.chunks());
    // SAFETY: the header's rule for pointers.
    unsafe { fill_list("cukeep_allocator_list_chunks", allocator, (list, capacity, count), read) }
}

/// The figures since the statistics adaptor was created. A free counts when the memory goes back. Never blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_allocator_get_statistics(
    allocator: cukeep_allocator,
    out: *mut cukeep_statistics,
) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        fill("cukeep_allocator_get_statistics", allocator, out, |allocator| {
            Ok(Statistics::of(allocator)?.overall().into())
        })
    }
}

/// Opens a scope that counts from zero, for all threads. Scopes nest 1024 deep. Never blocks.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_allocator_push_statistics(allocator: cukeep_allocator) -> cukeep_status {
    guard("cukeep_allocator_push_statistics", Call::Accessor, |thread| {
        Statistics::of(&*Allocator::find(thread, Id(allocator.id))?)?.push()
    })
}

/// Closes the innermost scope and gives its figures, which the scopes around it include. Never blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_allocator_pop_statistics(
    allocator: cukeep_allocator,
    out: *mut cukeep_statistics,
) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        fill("cukeep_allocator_pop_statistics", allocator, out, |allocator| {
            Ok(Statistics::of(allocator)?.pop()?.into())
        })
    }
}

/// Writes up to `capacity` of a tracking adaptor's outstanding allocations, by address, and how many there are in all
/// to `count`. Never blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_allocator_list_outstanding(
    allocator: cukeep_allocator,
    list: *mut cukeep_allocation,
    capacity: usize,
    count: *mut usize,
) -> cukeep_status {
    let read = |top: &Allocator| Ok(Tracking::of(top)?.outstanding().iter().map(|it| (it.address, it.size)).collect());
    // SAFETY: the header's rule for pointers.
    unsafe { fill_list("cukeep_allocator_list_outstanding", allocator, (list, capacity, count), read) }
}

/// The same for people, with streams and any backtraces. As snprintf does, it writes at most `capacity` bytes with the
/// terminator, and the whole text's length to `length`. Blocks only behind the dynamic loader.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_allocator_describe_outstanding(
    allocator: cukeep_allocator,
    text: *mut c_char,
    capacity: usize,
    length: *mut usize,
) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        convert::describe("cukeep_allocator_describe_outstanding", (text, capacity, length), |thread| {
            Ok(Tracking::of(&*Allocator::find(thread, Id(allocator.id))?)?.report())
        })
    }
}

/// Blocks while a logging adaptor writes its buffered rows. VENDOR, with errno as the code, if any write has failed.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_allocator_flush_log(allocator: cukeep_allocator) -> cukeep_status {
    guard("cukeep_allocator_flush_log", Call::Accessor, |thread| {
        Logging::of(&*Allocator::find(thread, Id(allocator.id))?)?.flush()
    })
}

/// Makes a logging adaptor write its buffered rows, and from then on each row at once, so that a crash or _exit loses
/// none. A null allocator means every log of this process, later ones too. Blocks while the rows are written; a failed
/// write is left for cukeep_allocator_flush_log to report.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_allocator_unbuffer_log(allocator: cukeep_allocator) -> cukeep_status {
    guard("cukeep_allocator_unbuffer_log", Call::Accessor, |thread| {
        match Id(allocator.id) {
            id if id.is_null() => logging::unbuffer_all(),
            id => Logging::of(&*Allocator::find(thread, id)?)?.unbuffer(),
        }
        Ok(())
    })
}
