//! CUDA's streams and events.

use std::ffi::{c_int, c_uint, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use cudarc::driver::sys::{CUevent, CUresult, CUstream, CUstreamCaptureStatus};

use super::context::Context;
use super::driver::{Driver, NOT_READY, SUCCESS, call};
use crate::device::backend::{RawEvent, RawStream, own_event};
use crate::error::Result;
use crate::registry::StreamCallback;
use crate::registry::runtime::Callback;

pub struct Stream {
    pub context: Context,
    pub native: usize,
}

pub struct Event {
    pub context: Context,
    pub native: usize,
}

/// The legacy stream counts as capturing while any blocking stream is, which also reveals streams unknown to us.
#[inline]
pub fn is_capturing(driver: &Driver, native: usize) -> Result<bool> {
    const IMPLICIT: c_int = CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT as c_int;
    const NONE: c_uint = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE as c_uint;
    let mut status = NONE;
    let code = call!(driver, cuStreamIsCapturing(native as CUstream, &raw mut status), or IMPLICIT)?;
    Ok(code == IMPLICIT || status != NONE)
}

unsafe extern "C" fn run_callback(callback: *mut c_void) {
    // SAFETY: `enqueue` passed this box, and refuses captures, so the driver calls this at most once.
    let callback = unsafe { Box::from_raw(callback.cast::<Callback>()) };
    let _ = catch_unwind(AssertUnwindSafe(|| callback.run_on_stream(StreamCallback::Cuda)));
}

impl Stream {
    fn handle(&self) -> CUstream {
        self.native as CUstream
    }

    fn submit(&self, call: impl FnOnce(&Driver) -> Result<c_int>) -> Result<()> {
        self.context.with(call).map(drop)
    }
}

impl RawStream for Stream {
    fn native(&self) -> usize {
        self.native
    }

    fn destroy(&self) -> Result<()> {
        self.submit(|driver| call!(driver, cuStreamDestroy(self.handle())))
    }

    fn is_capturing(&self) -> Result<bool> {
        self.context.query(|driver| is_capturing(driver, self.native))
    }

    fn is_idle(&self) -> Result<bool> {
        Ok(self.context.with(|driver| call!(driver, cuStreamQuery(self.handle()), or NOT_READY))? == SUCCESS)
    }

    fn synchronize(&self) -> Result<()> {
        self.submit(|driver| call!(driver, cuStreamSynchronize(self.handle())))
    }

    /// After a device fault the driver skips host functions, and the few bytes of this one are lost.
    fn enqueue(&self, callback: Callback) -> Result<()> {
        let callback = Box::into_raw(Box::new(callback));
        self.submit(|driver| call!(driver, cuLaunchHostFunc(self.handle(), run_callback, callback.cast())))
            // SAFETY: the driver did not take it.
            .inspect_err(|_| drop(unsafe { Box::from_raw(callback) }))
    }

    unsafe fn copy(&self, destination: usize, source: usize, size: usize) -> Result<()> {
        self.submit(|driver| call!(driver, cuMemcpyAsync(destination as u64, source as u64, size, self.handle())))
    }

    unsafe fn fill(&self, destination: usize, value: u8, size: usize) -> Result<()> {
        self.submit(|driver| call!(driver, cuMemsetD8Async(destination as u64, value, size, self.handle())))
    }

    fn prefetch(&self, address: usize, size: usize) -> Result<()> {
        // The driver's answer for memory that is not managed, and for a device that cannot prefetch.
        const NOT_MANAGED: c_int = CUresult::CUDA_ERROR_INVALID_VALUE as c_int;
        const CANNOT: c_int = CUresult::CUDA_ERROR_INVALID_DEVICE as c_int;
        let device = self.context.device();
        self.submit(|driver| {
            call!(driver, cuMemPrefetchAsync(address as u64, size, device, self.handle()), or NOT_MANAGED, or CANNOT)
        })
    }

    fn record(&self, event: &dyn RawEvent) -> Result<()> {
        let event = own_event::<Event>(event)?.handle();
        self.submit(|driver| call!(driver, cuEventRecord(event, self.handle())))
    }

    /// The event may be another device's, so both are checked for a reset.
    fn wait(&self, event: &dyn RawEvent) -> Result<()> {
        let event = own_event::<Event>(event)?;
        let _pass = event.context.enter(crate::registry::Thread::current())?;
        self.submit(|driver| call!(driver, cuStreamWaitEvent(self.handle(), event.handle(), 0)))
    }
}

impl Event {
    fn handle(&self) -> CUevent {
        self.native as CUevent
    }
}

impl RawEvent for Event {
    fn native(&self) -> usize {
        self.native
    }

    fn destroy(&self) -> Result<()> {
        self.context.with(|driver| call!(driver, cuEventDestroy(self.handle()))).map(drop)
    }

    fn is_done(&self) -> Result<bool> {
        Ok(self.context.with(|driver| call!(driver, cuEventQuery(self.handle()), or NOT_READY))? == SUCCESS)
    }

    fn synchronize(&self) -> Result<()> {
        self.context.with(|driver| call!(driver, cuEventSynchronize(self.handle()))).map(drop)
    }

    fn milliseconds_since(&self, start: &dyn RawEvent) -> Result<Option<f32>> {
        const NOT_RECORDED: c_int = CUresult::CUDA_ERROR_INVALID_HANDLE as c_int;
        let (start, mut time) = (own_event::<Self>(start)?.handle(), 0.0);
        let code = self.context.with(|driver| {
            call!(driver, cuEventElapsedTime(&raw mut time, start, self.handle()), or NOT_READY, or NOT_RECORDED)
        })?;
        Ok((code == SUCCESS).then_some(time))
    }
}
