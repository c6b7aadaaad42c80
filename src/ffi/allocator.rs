//! Sources of memory, pools, and the default allocator.

use std::ffi::{c_char, c_void};

use super::convert;
use super::guard::{Call, guard};
use super::status::cukeep_status;
use super::types::{cukeep_allocator, cukeep_runtime};
use crate::device::Memory;
use crate::error::{Result, refuse};
use crate::memory::adaptors::binning;
use crate::memory::allocator::Allocator;
use crate::memory::pool::{self, Shape};
use crate::memory::sources::{callback, driver_pool, plain, virtual_memory};
use crate::memory::{default, description};
use crate::object::RefTo;
use crate::release::Thread;
use crate::runtime::RuntimeRef;
use crate::table::Id;

/// The callbacks order reuse by the stream that they are given, so `deallocate` need not wait for it.
pub const CUKEEP_CALLBACK_STREAM_ORDERED: u32 = 1;

#[repr(C)]
pub struct cukeep_bin {
    /// The largest size that goes to this bin.
    pub size: usize,
    pub allocator: cukeep_allocator,
}

/// `convert::create` for an allocator on top of `upstream`.
///
/// # Safety
/// As for `convert::create`.
pub(super) unsafe fn stack(
    function: &str,
    upstream: cukeep_allocator,
    out: *mut cukeep_allocator,
    create: impl FnOnce(&Thread, &RefTo<Allocator>) -> Result<Id>,
) -> cukeep_status {
    // SAFETY: promised by the caller.
    unsafe { convert::create(function, out, |thread| create(thread, &Allocator::find(thread, Id(upstream.id))?)) }
}

/// The device's plain memory: cuMemAlloc, or the C library's on the host.
///
/// For this and every cukeep_allocator_create_*: the caller owns the new id and keeps those of the upstreams, which the
/// new allocator keeps alive. All are on one device. Only a reservation blocks, as cukeep_buffer_create does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_allocator_create(device: i32, out: *mut cukeep_allocator) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe { convert::create("cukeep_allocator_create", out, |thread| plain::create(thread, device, Memory::Plain)) }
}

/// Page-locked host memory, ordered by the streams of a CUDA device. On CUKEEP_HOST, ordinary memory that pools treat
/// as pinned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_allocator_create_pinned(device: i32, out: *mut cukeep_allocator) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        convert::create("cukeep_allocator_create_pinned", out, |thread| plain::create(thread, device, Memory::Pinned))
    }
}

/// Managed memory. On CUKEEP_HOST, plain memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_allocator_create_managed(device: i32, out: *mut cukeep_allocator) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        convert::create("cukeep_allocator_create_managed", out, |thread| plain::create(thread, device, Memory::Managed))
    }
}

/// Device memory through the driver's virtual memory calls, in whole pages. A pool on top of it grows within one range
/// of addresses, so its free neighbours always merge. cuIpcGetMemHandle cannot share such memory. UNAVAILABLE on the
/// host, and where the driver or the device lacks those calls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_allocator_create_virtual(device: i32, out: *mut cukeep_allocator) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe { convert::create("cukeep_allocator_create_virtual", out, |thread| virtual_memory::create(thread, device)) }
}

/// A new pool of the CUDA driver's own, which at each synchronization gives back what it has idle beyond
/// `release_threshold` bytes. UNAVAILABLE on the host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_allocator_create_driver_pool(
    device: i32,
    release_threshold: usize,
    out: *mut cukeep_allocator,
) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        convert::create("cukeep_allocator_create_driver_pool", out, |thread| {
            driver_pool::create(thread, device, release_threshold)
        })
    }
}

/// The caller's own allocate and free, in `runtime`. They get the native stream, run on any thread with the device
/// current and no lock held, and may call cukeep. NULL from `allocate` is out of memory; if it returns less than
/// 256-byte alignment, cukeep asks for more and aligns. Unless a flag says otherwise, `deallocate` is called only when
/// the stream has passed the free. They are kept loaded or refused as a destructor is. `context` stays the caller's: to
/// tie it to the allocator, adopt it and cukeep_depend.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_allocator_create_callback(
    device: i32,
    runtime: cukeep_runtime,
    allocate: Option<
        unsafe extern "C-unwind" fn(context: *mut c_void, size: usize, stream: *mut c_void) -> *mut c_void,
    >,
    deallocate: Option<
        unsafe extern "C-unwind" fn(context: *mut c_void, pointer: *mut c_void, size: usize, stream: *mut c_void),
    >,
    context: *mut c_void,
    flags: u32,
    out: *mut cukeep_allocator,
) -> cukeep_status {
    // SAFETY: the header's rules for pointers and functions.
    unsafe {
        convert::create("cukeep_allocator_create_callback", out, |thread| {
            let functions = callback::Functions {
                allocate: convert::function(allocate, "allocate")?,
                free: convert::function(deallocate, "deallocate")?,
                context: context as usize,
                is_stream_ordered: convert::flags(flags, CUKEEP_CALLBACK_STREAM_ORDERED)? != 0,
            };
            callback::create(thread, device, &RuntimeRef::find(thread, Id(runtime.id))?, functions)
        })
    }
}

/// A stream-ordered pool that reserves `initial` bytes now and grows up to `maximum` (0: no limit). Allocating and
/// freeing take amortized constant time. A block is reused at once on the stream that freed it, and elsewhere behind
/// an event. A pinned block is not reused at all until its stream has passed the free, since the host writes it at
/// once: the pool grows instead, and if it cannot, the allocation blocks until then, past the wait limit too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_allocator_create_pool(
    upstream: cukeep_allocator,
    initial: usize,
    maximum: usize,
    out: *mut cukeep_allocator,
) -> cukeep_status {
    let shape = Shape::Growing { initial, maximum: (maximum != 0).then_some(maximum) };
    // SAFETY: the header's rule for pointers.
    unsafe {
        stack("cukeep_allocator_create_pool", upstream, out, |thread, upstream| pool::create(thread, upstream, shape))
    }
}

/// A pool of one reservation, which is never grown or trimmed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_allocator_create_arena(
    upstream: cukeep_allocator,
    size: usize,
    out: *mut cukeep_allocator,
) -> cukeep_status {
    let shape = Shape::Arena { size };
    // SAFETY: the header's rule for pointers.
    unsafe {
        stack("cukeep_allocator_create_arena", upstream, out, |thread, upstream| pool::create(thread, upstream, shape))
    }
}

/// A pool whose blocks all have `block_size` bytes; a larger request is OUT_OF_MEMORY. It grows by
/// `blocks_per_chunk` blocks (0: about 2 MiB).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_allocator_create_fixed_size(
    upstream: cukeep_allocator,
    block_size: usize,
    blocks_per_chunk: usize,
    out: *mut cukeep_allocator,
) -> cukeep_status {
    let shape = Shape::FixedSize { block: block_size, blocks_per_chunk };
    // SAFETY: the header's rule for pointers.
    unsafe {
        stack("cukeep_allocator_create_fixed_size", upstream, out, |thread, upstream| {
            pool::create(thread, upstream, shape)
        })
    }
}

/// Sends each request to the smallest of up to 256 bins that holds it, else to `upstream`. `bins` is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_allocator_create_binning(
    upstream: cukeep_allocator,
    bins: *const cukeep_bin,
    count: usize,
    out: *mut cukeep_allocator,
) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        stack("cukeep_allocator_create_binning", upstream, out, |thread, upstream| {
            if count > binning::MAX_BINS || (count > 0 && bins.is_null()) {
                refuse!(InvalidArgument, "bins is NULL, or their count, {count}, is above {}", binning::MAX_BINS);
            }
            let find = |bin: cukeep_bin| Ok((bin.size, Allocator::find(thread, Id(bin.allocator.id))?));
            binning::create(
                thread,
                upstream,
                (0..count).map(|index| find(bins.add(index).read())).collect::<Result<_>>()?,
            )
        })
    }
}

/// Builds a stack from one line, source first: "managed | pool(1GiB, maximum=50%) | statistics". docs/allocators.md
/// has the grammar. An error names the word and its column.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_allocator_create_from_description(
    device: i32,
    description: *const c_char,
    out: *mut cukeep_allocator,
) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        convert::create("cukeep_allocator_create_from_description", out, |thread| {
            description::build(thread, device, convert::text(description, "the description")?)
        })
    }
}

/// cukeep_destroy for an allocator. It lives on until its last allocation is freed.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_allocator_destroy(allocator: cukeep_allocator) -> cukeep_status {
    convert::destroy("cukeep_allocator_destroy", allocator)
}

/// Makes each pool in a stack give back idle chunks for as long as it keeps `keep` bytes. Blocks as cukeep_destroy
/// does, and queues where that would; a driver pool is then left as it is.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_allocator_trim(allocator: cukeep_allocator, keep: usize) -> cukeep_status {
    guard("cukeep_allocator_trim", Call::Ordinary, |thread| {
        Allocator::find(thread, Id(allocator.id))?.trim(thread, keep)
    })
}

/// An id, which the caller owns, for the device's default allocator. Unless one was set, the first call builds it from
/// the description in CUKEEP_ALLOCATOR, or "pool", and blocks as that does. So does the first after a reset.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_device_get_allocator(device: i32, out: *mut cukeep_allocator) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe { convert::create("cukeep_device_get_allocator", out, |thread| default::get(thread, device)) }
}

/// Like cukeep_device_get_allocator, but lends cukeep's own id, which the caller must not destroy. It keeps nothing
/// alive, and is STALE or RUNTIME_DOWN as soon as that allocator is no longer the default. So a framework's hook can
/// keep it for all its allocations, and borrow again when one of them says so.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_device_borrow_allocator(device: i32, out: *mut cukeep_allocator) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        convert::produce("cukeep_device_borrow_allocator", out, |thread| {
            default::borrow(thread, device).map(Into::into)
        })
    }
}

/// Replaces the device's default allocator; null goes back to CUKEEP_ALLOCATOR. The caller keeps its id. Live
/// allocations still return to the old one. Blocks only to release that.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_device_set_allocator(device: i32, allocator: cukeep_allocator) -> cukeep_status {
    guard("cukeep_device_set_allocator", Call::Ordinary, |thread| default::set(thread, device, Id(allocator.id)))
}

/// Reads a size as descriptions do: "4GiB" and "4G" are 4 * 2^30, "4 gb" is 4 * 10^9, and "50%" is half of the device's
/// memory. Only a percentage touches the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_parse_size(device: i32, text: *const c_char, out: *mut usize) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        convert::produce("cukeep_parse_size", out, |thread| {
            description::parse_size(thread, device, convert::text(text, "the size")?)
        })
    }
}
