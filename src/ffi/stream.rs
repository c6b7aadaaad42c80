//! Streams.

use std::ffi::c_void;

use super::convert;
use super::guard::{Call, guard};
use super::status::cukeep_status;
use super::types::{cukeep_event, cukeep_runtime, cukeep_stream};
use crate::device::{HOST, IMPOSSIBLE_SIZE, Ownership, StreamOptions, cuda};
use crate::error::{Result, refuse};
use crate::os::reserve;
use crate::release::{Callback, Thread};
use crate::resource::event::Event;
use crate::resource::stream::Stream;
use crate::runtime::RuntimeRef;
use crate::table::{Id, Kind};

/// The stream does not synchronize with CUDA's legacy default stream. No host stream does.
pub const CUKEEP_STREAM_NON_BLOCKING: u32 = 1;
/// For cukeep_stream_borrow and cukeep_stream_adopt: use the CUDA device that `native` belongs to, which
/// cukeep_get_device then tells. A token belongs to the current context's device, or to `device` if none is current.
pub const CUKEEP_STREAM_FIND_DEVICE: u32 = 2;
/// For cukeep_stream_borrow, where programs use memory on other streams without declaring it, as PyTorch's may. A block
/// that is freed into a pool on this id serves only this id again, until the pool cannot grow or is trimmed. Any other
/// reuse then waits for all the device's work, behind one event. That event breaks a capture on a stream that cukeep
/// does not know, and before CUDA 12.5 it is a synchronize. Each such borrow counts as a stream of its own.
pub const CUKEEP_STREAM_WHOLE_DEVICE: u32 = 4;

fn options(flags: u32, priority: i32) -> Result<StreamOptions> {
    Ok(StreamOptions { non_blocking: convert::flags(flags, CUKEEP_STREAM_NON_BLOCKING)? != 0, priority })
}

/// # Safety
/// A CUDA stream is alive until the release.
unsafe fn wrap(thread: &Thread, device: i32, native: usize, flags: u32, ownership: Ownership) -> Result<Id> {
    let found = match convert::flags(flags, CUKEEP_STREAM_FIND_DEVICE)? {
        0 => None,
        _ if device == HOST => {
            refuse!(InvalidArgument, "CUKEEP_STREAM_FIND_DEVICE needs a CUDA device, not CUKEEP_HOST")
        }
        // SAFETY: promised by the caller.
        _ => unsafe { cuda::device_of_stream(thread, native) }?,
    };
    // SAFETY: promised by the caller.
    unsafe { Stream::wrap(thread, found.unwrap_or(device), native, ownership) }
}

fn range(pointer: *const c_void, size: usize, what: &str) -> Result<usize> {
    if size >= IMPOSSIBLE_SIZE {
        refuse!(OutOfMemory, "{size} bytes is an impossible size");
    }
    if pointer.is_null() && size > 0 {
        refuse!(InvalidArgument, "the {what} is NULL");
    }
    Ok(pointer as usize)
}

/// Creates a stream. The caller owns the id. `priority` is CUDA's: 0 is the default and lower runs sooner; the host
/// ignores it. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_stream_create(
    device: i32,
    flags: u32,
    priority: i32,
    out: *mut cukeep_stream,
) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        convert::create("cukeep_stream_create", out, |thread| {
            Stream::create(thread, device, options(flags, priority)?, false)
        })
    }
}

/// Like cukeep_stream_create, but takes an idle stream from the device's pool if there is one, and the release returns
/// it there. The pool keeps 32 streams.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_stream_lease(
    device: i32,
    flags: u32,
    priority: i32,
    out: *mut cukeep_stream,
) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        convert::create("cukeep_stream_lease", out, |thread| {
            Stream::create(thread, device, options(flags, priority)?, true)
        })
    }
}

/// Wraps a stream of the device's primary context, or a default stream's token (NULL, CU_STREAM_LEGACY or
/// CU_STREAM_PER_THREAD). The caller owns the id. `native` is never destroyed, and must outlive its ids and their
/// dependants, queued and abandoned ones too: flush before destroying it. A green context's stream is refused, as
/// is a token while a green context is current. It takes two flags, CUKEEP_STREAM_FIND_DEVICE and
/// CUKEEP_STREAM_WHOLE_DEVICE. Does not block.
///
/// Other streams get the blocks that it has freed behind an event, which its release records. If its last reference is
/// an id that is dropped, there is no such event and they get them late, so prefer a destroy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_stream_borrow(
    device: i32,
    native: *mut c_void,
    flags: u32,
    out: *mut cukeep_stream,
) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        convert::create("cukeep_stream_borrow", out, |thread| {
            let ownership =
                if flags & CUKEEP_STREAM_WHOLE_DEVICE == 0 { Ownership::Borrowed } else { Ownership::WholeDevice };
            wrap(thread, device, native as usize, flags & !CUKEEP_STREAM_WHOLE_DEVICE, ownership)
        })
    }
}

/// Like cukeep_stream_borrow, but takes ownership of a CUDA stream, unless it fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_stream_adopt(
    device: i32,
    native: *mut c_void,
    flags: u32,
    out: *mut cukeep_stream,
) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        convert::create("cukeep_stream_adopt", out, |thread| {
            wrap(thread, device, native as usize, flags, Ownership::Owned)
        })
    }
}

/// cukeep_destroy for a stream. It does not wait for pending work, which still runs.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_stream_destroy(stream: cukeep_stream) -> cukeep_status {
    convert::destroy("cukeep_stream_destroy", stream)
}

/// The CUstream, borrowed for as long as an id of the stream lives. For the host, a token that can be borrowed.
/// Never blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_stream_native(stream: cukeep_stream, out: *mut *mut c_void) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe { convert::native(&"cukeep_stream_native", stream.id, &Kind::Stream, out) }
}

/// Blocks until the stream has done its work. BUSY during a capture and in the stream's own callback.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_stream_synchronize(stream: cukeep_stream) -> cukeep_status {
    guard("cukeep_stream_synchronize", Call::Ordinary, |thread| Stream::find(thread, Id(stream.id))?.synchronize())
}

/// Sets `done` to 1 if the stream has done its work, else to 0, as it is during a capture. Never blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_stream_query(stream: cukeep_stream, done: *mut i32) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        convert::produce("cukeep_stream_query", done, |thread| {
            let timeline = &Stream::find(thread, Id(stream.id))?.timeline;
            timeline.learn_from(|| timeline.is_idle()).map(i32::from)
        })
    }
}

/// Runs `function(argument)` on another thread, in the stream's order, at most once: not if `runtime` is down or the
/// device has faulted by then. The function is kept loaded or refused as a destructor is, and refused during a capture.
/// On a CUDA stream it may make no CUDA call. It may destroy anything. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_stream_enqueue(
    stream: cukeep_stream,
    runtime: cukeep_runtime,
    function: Option<unsafe extern "C-unwind" fn(argument: *mut c_void)>,
    argument: *mut c_void,
) -> cukeep_status {
    guard("cukeep_stream_enqueue", Call::Ordinary, |thread| {
        let (stream, runtime) = (Stream::find(thread, Id(stream.id))?, RuntimeRef::find(thread, Id(runtime.id))?);
        let function = convert::function(function, "the function")?;
        reserve::check()?;
        // SAFETY: the header's rule for functions.
        stream.enqueue(unsafe { Callback::new(thread, &runtime, function, argument as usize) }?)
    })
}

/// Makes the stream's later work wait for what the event has recorded so far. Never blocks.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_stream_wait_event(stream: cukeep_stream, event: cukeep_event) -> cukeep_status {
    guard("cukeep_stream_wait_event", Call::Ordinary, |thread| {
        Event::find(thread, Id(event.id))?.hold_back(thread, Id(stream.id))
    })
}

/// Copies in the stream's order, between any memory that its device can reach. Both ranges must stay valid until the
/// stream has passed the copy, as a buffer of this stream does. CUDA may block for host memory that is not pinned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_stream_copy(
    stream: cukeep_stream,
    destination: *mut c_void,
    source: *const c_void,
    size: usize,
) -> cukeep_status {
    guard("cukeep_stream_copy", Call::Ordinary, |thread| {
        let stream = Stream::find(thread, Id(stream.id))?;
        let (destination, source) = (range(destination, size, "destination")?, range(source, size, "source")?);
        // SAFETY: the caller keeps both ranges valid.
        if size == 0 { Ok(()) } else { unsafe { stream.timeline.raw.copy(destination, source, size) } }
    })
}

/// Sets `size` bytes to `value` in the stream's order. The range must stay valid until then. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_stream_fill(
    stream: cukeep_stream,
    destination: *mut c_void,
    value: u8,
    size: usize,
) -> cukeep_status {
    guard("cukeep_stream_fill", Call::Ordinary, |thread| {
        let (stream, destination) = (Stream::find(thread, Id(stream.id))?, range(destination, size, "destination")?);
        // SAFETY: the caller keeps the range valid.
        if size == 0 { Ok(()) } else { unsafe { stream.timeline.raw.fill(destination, value, size) } }
    })
}
