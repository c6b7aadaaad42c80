//! Buffers and raw allocations.

use std::ffi::c_void;

use super::convert;
use super::guard::{Call, guard};
use super::status::cukeep_status;
use super::types::{cukeep_allocator, cukeep_buffer, cukeep_runtime, cukeep_stream};
use crate::device::{self, Memory};
use crate::diagnostics::origins;
use crate::memory::buffer::{self, Buffer};
use crate::memory::{pointers, pressure};
use crate::object;
use crate::release::Callback;
use crate::runtime::RuntimeRef;
use crate::table::{Id, Kind};

/// Where a buffer lies. The host can read all but CUKEEP_MEMORY_DEVICE.
pub const CUKEEP_MEMORY_HOST: u32 = 0;
pub const CUKEEP_MEMORY_DEVICE: u32 = 1;
pub const CUKEEP_MEMORY_PINNED: u32 = 2;
pub const CUKEEP_MEMORY_MANAGED: u32 = 3;

/// Allocates memory, 256-byte aligned, for use in the order of `stream`. The caller owns the id, and the buffer keeps
/// its allocator and stream alive. Size 0 gives NULL data.
///
/// On a capturing stream the memory belongs to the graph too. Once freed, a pool's device memory may serve that stream
/// again within the capture; any other reuse waits until the graph, its clones and their instances are gone. The block
/// may be one that the stream freed earlier, so launches must follow that stream's work from before the capture. A
/// driver pool or a callback allocator with no pool on top is INVALID_ARGUMENT there, and the capture stays valid.
///
/// Blocks only if memory runs out: it then works on the device's queued releases (bounded), calls the out-of-memory
/// hook, trims the device's pools, drops its cached handles, and tries again after each. A full pool of pinned memory
/// waits, with no limit, for the streams of its freed blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_buffer_create(
    allocator: cukeep_allocator,
    size: usize,
    stream: cukeep_stream,
    out: *mut cukeep_buffer,
) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        convert::create("cukeep_buffer_create", out, |thread| {
            Buffer::create(thread, Id(allocator.id), size, Id(stream.id))
        })
    }
}

/// cukeep_destroy for a buffer. The memory is not reused before the work given to its streams so far is done.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_buffer_destroy(buffer: cukeep_buffer) -> cukeep_status {
    convert::destroy("cukeep_buffer_destroy", buffer)
}

/// The address, borrowed for as long as an id of the buffer lives. Never blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_buffer_data(buffer: cukeep_buffer, out: *mut *mut c_void) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe { convert::native(&"cukeep_buffer_data", buffer.id, &Kind::Buffer, out) }
}

/// The size that was asked for. Never blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_buffer_size(buffer: cukeep_buffer, out: *mut usize) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe { convert::get("cukeep_buffer_size", out, |thread| Ok(Buffer::find(thread, Id(buffer.id))?.block().size)) }
}

/// One of CUKEEP_MEMORY_*. On a CUDA device, an empty buffer and a callback's memory count as the device's. Never
/// blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_buffer_memory_kind(buffer: cukeep_buffer, out: *mut u32) -> cukeep_status {
    let place = |buffer: &Buffer| match buffer.block().memory() {
        _ if buffer.home().ordinal == device::HOST => CUKEEP_MEMORY_HOST,
        Memory::Plain => CUKEEP_MEMORY_DEVICE,
        Memory::Pinned => CUKEEP_MEMORY_PINNED,
        Memory::Managed => CUKEEP_MEMORY_MANAGED,
    };
    // SAFETY: the header's rule for pointers.
    unsafe {
        convert::get("cukeep_buffer_memory_kind", out, |thread| Ok(place(&*Buffer::find(thread, Id(buffer.id))?)))
    }
}

/// An id, which the caller owns, for the stream that the buffer was allocated on; null if that was null. Never blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_buffer_stream(buffer: cukeep_buffer, out: *mut cukeep_stream) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        convert::get("cukeep_buffer_stream", out, |thread| {
            let buffer = Buffer::find(thread, Id(buffer.id))?;
            buffer.stream().map_or(Ok(Id::NULL), |stream| object::issue(thread, stream.reference())).map(Into::into)
        })
    }
}

/// Declares that a further stream, of any device, uses the buffer. The buffer keeps it alive, and the free waits for it
/// too. Ordering that use after the allocation is up to the caller. Naming the buffer's own stream delays the reuse of
/// any memory but cukeep's own device memory, which that stream may have again at once. If the stream is capturing, its
/// graph keeps the memory too, until the graph, its clones and their instances are gone. Never blocks. In a host
/// function, where it may not ask the driver, it sees no capture.
///
/// Further borrows of a stream that was declared do not pile up: one is kept only if it has a dependency by then.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_buffer_use_on(buffer: cukeep_buffer, stream: cukeep_stream) -> cukeep_status {
    guard("cukeep_buffer_use_on", Call::Accessor, |thread| {
        buffer::use_on(thread, &Buffer::find(thread, Id(buffer.id))?, Id(stream.id))
    })
}

/// cukeep_buffer_create for a caller who wants only a pointer, and owns it until cukeep_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_malloc(
    allocator: cukeep_allocator,
    size: usize,
    stream: cukeep_stream,
    out: *mut *mut c_void,
) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        convert::produce("cukeep_malloc", out, |thread| {
            let address = pointers::malloc(thread, Id(allocator.id), size, Id(stream.id))?;
            origins::record(thread, || pointers::id_of(thread, address));
            Ok(address as *mut c_void)
        })
    }
}

/// Frees a pointer from cukeep_malloc in the order of `stream`, which must come after the allocation and every
/// undeclared use, as for cuMemFreeAsync. A null or destroyed stream means the allocation's own. Follows the rules of
/// cukeep_destroy. NULL is OK; an unknown or freed pointer is INVALID_ARGUMENT, and OK in a forked child. A pointer has
/// no generation: once its address is reused, a second free cannot be told from the new owner's.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_free(pointer: *mut c_void, stream: cukeep_stream) -> cukeep_status {
    guard("cukeep_free", Call::Destroy, |thread| pointers::free(thread, pointer as usize, Id(stream.id), false))
}

/// cukeep_free by the rules of cukeep_destroy_later.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_free_later(pointer: *mut c_void, stream: cukeep_stream) -> cukeep_status {
    guard("cukeep_free_later", Call::Later, |thread| pointers::free(thread, pointer as usize, Id(stream.id), true))
}

/// cukeep_buffer_use_on for a pointer from cukeep_malloc.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_use_on(pointer: *mut c_void, stream: cukeep_stream) -> cukeep_status {
    guard("cukeep_use_on", Call::Accessor, |thread| pointers::use_on(thread, pointer as usize, Id(stream.id)))
}

/// Sets the process's one hook for when memory runs out, such as a garbage collection; NULL removes it. It runs on the
/// allocating thread with no lock held and may call cukeep, but is not run from inside a destructor or callback, for
/// a request that can never fit, or once `runtime` is down. It is kept loaded or refused as a destructor is. `context`
/// stays the caller's. Does not block, so a hook that has been replaced may still be running.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_set_out_of_memory_hook(
    runtime: cukeep_runtime,
    hook: Option<unsafe extern "C-unwind" fn(context: *mut c_void)>,
    context: *mut c_void,
) -> cukeep_status {
    guard("cukeep_set_out_of_memory_hook", Call::Ordinary, |thread| {
        // SAFETY: the header's rule for functions.
        let accept =
            |hook| unsafe { Callback::new(thread, &RuntimeRef::find(thread, Id(runtime.id))?, hook, context as usize) };
        hook.map(accept).transpose().map(pressure::set_hook)
    })
}
