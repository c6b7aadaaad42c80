//! Events.

use std::ffi::c_void;

use super::convert;
use super::guard::{Call, guard};
use super::status::cukeep_status;
use super::types::{cukeep_event, cukeep_stream};
use crate::device::{EventOptions, Ownership};
use crate::error::Result;
use crate::resource::event::Event;
use crate::table::{Id, Kind};

/// The event notes the time, for cukeep_event_elapsed.
pub const CUKEEP_EVENT_TIMING: u32 = 1;
/// A thread that waits for the event sleeps instead of spinning, as it always does for the host's.
pub const CUKEEP_EVENT_BLOCKING: u32 = 2;

fn options(flags: u32) -> Result<EventOptions> {
    convert::flags(flags, CUKEEP_EVENT_TIMING | CUKEEP_EVENT_BLOCKING)?;
    Ok(EventOptions { timing: flags & CUKEEP_EVENT_TIMING != 0, blocking: flags & CUKEEP_EVENT_BLOCKING != 0 })
}

/// Creates an event, which counts as done until it is recorded. The caller owns the id. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_event_create(device: i32, flags: u32, out: *mut cukeep_event) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe { convert::create("cukeep_event_create", out, |thread| Event::create(thread, device, options(flags)?)) }
}

/// Wraps a CUevent of the device's primary context. The caller owns the id. `native` is never destroyed, and must
/// outlive the calls on its ids. The driver cannot be asked about an event, so `device` is trusted, and `flags` says
/// how the event was created. Does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_event_borrow(
    device: i32,
    native: *mut c_void,
    flags: u32,
    out: *mut cukeep_event,
) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        convert::create("cukeep_event_borrow", out, |thread| {
            Event::wrap(thread, device, native as usize, options(flags)?, Ownership::Borrowed)
        })
    }
}

/// Like cukeep_event_borrow, but takes ownership of the event, unless it fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_event_adopt(
    device: i32,
    native: *mut c_void,
    flags: u32,
    out: *mut cukeep_event,
) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        convert::create("cukeep_event_adopt", out, |thread| {
            Event::wrap(thread, device, native as usize, options(flags)?, Ownership::Owned)
        })
    }
}

/// cukeep_destroy for an event. Streams that wait for it still do.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_event_destroy(event: cukeep_event) -> cukeep_status {
    convert::destroy("cukeep_event_destroy", event)
}

/// The CUevent, borrowed for as long as an id of the event lives. Never blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_event_native(event: cukeep_event, out: *mut *mut c_void) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe { convert::native(&"cukeep_event_native", event.id, &Kind::Event, out) }
}

/// Makes the event stand for the work given so far to a stream of its device. Never blocks.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_event_record(event: cukeep_event, stream: cukeep_stream) -> cukeep_status {
    guard("cukeep_event_record", Call::Ordinary, |thread| {
        Event::find(thread, Id(event.id))?.record(thread, Id(stream.id))
    })
}

/// Blocks until the recorded work is done.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_event_synchronize(event: cukeep_event) -> cukeep_status {
    guard("cukeep_event_synchronize", Call::Ordinary, |thread| Event::find(thread, Id(event.id))?.raw.synchronize())
}

/// Sets `done` to 1 if the recorded work is done, else to 0. Never blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_event_query(event: cukeep_event, done: *mut i32) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        convert::produce("cukeep_event_query", done, |thread| {
            Event::find(thread, Id(event.id))?.raw.is_done().map(i32::from)
        })
    }
}

/// The time between two events made with CUKEEP_EVENT_TIMING. BUSY unless both are recorded and done. Never blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_event_elapsed(
    start: cukeep_event,
    end: cukeep_event,
    milliseconds: *mut f32,
) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        convert::produce("cukeep_event_elapsed", milliseconds, |thread| {
            let start = Event::find(thread, Id(start.id))?;
            Event::find(thread, Id(end.id))?.milliseconds_since(&start)
        })
    }
}
