//! Events.

use std::ffi::c_void;

use crate::error::{Error, Result, output};
use crate::object::{owner, shared};
use crate::{Device, Stream, sys};

owner! {
    /// A point in a stream. It counts as done until it is recorded.
    ///
    /// ```
    /// use cukeep::{Device, Event, Stream};
    ///
    /// let (producer, consumer) = (Stream::new(Device::HOST)?, Stream::new(Device::HOST)?);
    /// let produced = Event::new(Device::HOST)?;
    /// produced.record(&producer)?;
    /// consumer.wait_event(&produced)?;
    /// consumer.synchronize()?;
    /// assert!(produced.is_done()?);
    /// # Ok::<(), cukeep::Error>(())
    /// ```
    Event, cukeep_event
}
shared!(Event);

/// How an [`Event`] is created.
#[derive(Clone, Copy, Debug, Default)]
pub struct EventOptions {
    /// The event notes the time, for [`Event::milliseconds_since`].
    pub timing: bool,
    /// A thread that waits for the event sleeps instead of spinning.
    pub blocking: bool,
}

impl EventOptions {
    fn flags(self) -> u32 {
        (u32::from(self.timing) * sys::CUKEEP_EVENT_TIMING) | (u32::from(self.blocking) * sys::CUKEEP_EVENT_BLOCKING)
    }
}

impl Event {
    /// Creates an event with the default options.
    pub fn new(device: Device) -> Result<Self> {
        Self::with_options(device, EventOptions::default())
    }

    /// Creates an event.
    pub fn with_options(device: Device, options: EventOptions) -> Result<Self> {
        // SAFETY: the new id is ours.
        unsafe { Ok(Self::from_raw(output(|out| sys::cukeep_event_create(device.0, options.flags(), out))?)) }
    }

    /// Wraps another library's `CUevent`, and never destroys it. `options` says how it was created.
    ///
    /// # Safety
    /// `native` is an event of the device's primary context, and outlives this owner and its clones.
    pub unsafe fn borrow(device: Device, native: *mut c_void, options: EventOptions) -> Result<Self> {
        // SAFETY: promised by the caller, and the new id is ours.
        unsafe { Ok(Self::from_raw(output(|out| sys::cukeep_event_borrow(device.0, native, options.flags(), out))?)) }
    }

    /// Takes ownership of a `CUevent`, unless it fails. `options` says how it was created.
    ///
    /// # Safety
    /// `native` is an event of the device's primary context, which nobody else will destroy.
    pub unsafe fn adopt(device: Device, native: *mut c_void, options: EventOptions) -> Result<Self> {
        // SAFETY: promised by the caller, and the new id is ours.
        unsafe { Ok(Self::from_raw(output(|out| sys::cukeep_event_adopt(device.0, native, options.flags(), out))?)) }
    }

    /// The `CUevent`, which is valid while this owner lives.
    pub fn native(&self) -> Result<*mut c_void> {
        // SAFETY: it takes only an id and the output.
        unsafe { output(|out| sys::cukeep_event_native(self.as_raw(), out)) }
    }

    /// Makes the event stand for the work given so far to a stream of its device.
    pub fn record(&self, stream: &Stream) -> Result<()> {
        // SAFETY: it takes only ids.
        Error::check(unsafe { sys::cukeep_event_record(self.as_raw(), stream.as_raw()) })
    }

    /// Blocks until the recorded work is done.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: it takes only an id.
        Error::check(unsafe { sys::cukeep_event_synchronize(self.as_raw()) })
    }

    /// Whether the recorded work is done.
    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: it takes only an id and the output.
        unsafe { output(|out| sys::cukeep_event_query(self.as_raw(), out)).map(|done| done != 0) }
    }

    /// The time from `start` to this event, which may be negative. Both must have `timing`, be recorded and be done.
    pub fn milliseconds_since(&self, start: &Self) -> Result<f32> {
        // SAFETY: it takes only ids and the output.
        unsafe { output(|out| sys::cukeep_event_elapsed(start.as_raw(), self.as_raw(), out)) }
    }
}
