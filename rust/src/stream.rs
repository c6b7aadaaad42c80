//! Streams.

use std::ffi::c_void;

use crate::error::{Error, Result, contain_panic, output};
use crate::object::{owner, shared};
use crate::{Device, Event, Runtime, sys};

owner! {
    /// An in-order queue of work on a device. Dropping it does not wait for that work, which still runs.
    Stream, cukeep_stream
}
shared!(Stream);

/// How a [`Stream`] is created.
#[derive(Clone, Copy, Debug, Default)]
pub struct StreamOptions {
    /// The stream does not synchronize with CUDA's legacy default stream.
    pub non_blocking: bool,
    /// CUDA's priority: 0 is the default, and lower runs sooner.
    pub priority: i32,
}

impl Stream {
    /// Creates a stream with the default options.
    pub fn new(device: Device) -> Result<Self> {
        Self::with_options(device, StreamOptions::default())
    }

    /// Creates a stream.
    pub fn with_options(device: Device, options: StreamOptions) -> Result<Self> {
        let flags = if options.non_blocking { sys::CUKEEP_STREAM_NON_BLOCKING } else { 0 };
        // SAFETY: the new id is ours.
        unsafe { Ok(Self::from_raw(output(|out| sys::cukeep_stream_create(device.0, flags, options.priority, out))?)) }
    }

    /// Wraps another library's `CUstream`, or null for the default stream, and never destroys it.
    ///
    /// # Safety
    /// `native` is a stream of the device's primary context, and outlives the release of this object, which waits for
    /// its clones and dependants. To ensure that, [adopt](crate::Handle::adopt) its owner and depend on it. The
    /// per-thread token is a different stream on each thread, so it and its buffers must stay on one.
    pub unsafe fn borrow(device: Device, native: *mut c_void) -> Result<Self> {
        // SAFETY: promised by the caller, and the new id is ours.
        unsafe { Ok(Self::from_raw(output(|out| sys::cukeep_stream_borrow(device.0, native, 0, out))?)) }
    }

    /// Takes ownership of a `CUstream`, unless it fails.
    ///
    /// # Safety
    /// `native` is a stream of the device's primary context, which nobody else will destroy.
    pub unsafe fn adopt(device: Device, native: *mut c_void) -> Result<Self> {
        // SAFETY: promised by the caller, and the new id is ours.
        unsafe { Ok(Self::from_raw(output(|out| sys::cukeep_stream_adopt(device.0, native, 0, out))?)) }
    }

    /// The `CUstream`, which is valid while this owner lives.
    pub fn native(&self) -> Result<*mut c_void> {
        // SAFETY: it takes only an id and the output.
        unsafe { output(|out| sys::cukeep_stream_native(self.as_raw(), out)) }
    }

    /// Blocks until the stream has done its work.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: it takes only an id.
        Error::check(unsafe { sys::cukeep_stream_synchronize(self.as_raw()) })
    }

    /// Whether the stream has done its work.
    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: it takes only an id and the output.
        unsafe { output(|out| sys::cukeep_stream_query(self.as_raw(), out)).map(|done| done != 0) }
    }

    /// Makes the stream's later work wait for what `event` has recorded so far.
    pub fn wait_event(&self, event: &Event) -> Result<()> {
        // SAFETY: it takes only ids.
        Error::check(unsafe { sys::cukeep_stream_wait_event(self.as_raw(), event.as_raw()) })
    }

    /// Runs `function` on another thread, in the stream's order. On a CUDA stream it may make no CUDA call, but it may
    /// drop any owner. A panic ends only the function. If the process exits or the device faults first, it is leaked.
    ///
    /// ```
    /// let stream = cukeep::Stream::new(cukeep::Device::HOST)?;
    /// let (sender, receiver) = std::sync::mpsc::channel();
    /// stream.enqueue(move || sender.send("reached").unwrap())?;
    /// assert_eq!(receiver.recv(), Ok("reached"));
    /// # Ok::<(), cukeep::Error>(())
    /// ```
    pub fn enqueue<F: FnOnce() + Send + 'static>(&self, function: F) -> Result<()> {
        unsafe extern "C" fn run<F: FnOnce()>(function: *mut c_void) {
            // SAFETY: the library calls this at most once, with the box below.
            contain_panic(unsafe { Box::from_raw(function.cast::<F>()) });
        }
        let (function, runtime) = (Box::into_raw(Box::new(function)), Runtime::PROCESS.as_raw());
        // SAFETY: the closure may run on any thread at any time. After a failure it has not run, and is still ours.
        unsafe {
            Error::check(sys::cukeep_stream_enqueue(self.as_raw(), runtime, Some(run::<F>), function.cast()))
                .inspect_err(|error| error.take_back(function))
        }
    }
}
