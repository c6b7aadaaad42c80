//! CUDA's streams and events.

use std::ffi::{c_int, c_uint, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use cudarc::driver::sys::{CUevent, CUevent_flags, CUevent_wait_flags, CUgraph, CUresult, CUstream};

use super::context::Context;
use super::driver::{Driver, NOT_READY, SUCCESS, call};
use super::graph::{self, is_capturing};
use super::owner::{NULL_STREAM, is_token};
use crate::device::backend::{Capture, EventOptions, NOT_CAPTURING, RawEvent, RawStream, own_event};
use crate::error::Result;
use crate::os::wait::{Deadline, WaitHook};
use crate::release::{Callback, Thread};
use crate::runtime::{INTERRUPTED, StreamCallback};

/// `native` is a token or a live stream of the context: its timeline makes no call on it after closing.
pub struct Stream {
    pub context: Context,
    pub native: usize,
}

/// `native` is a live event of the context: its owner destroys it last.
pub struct Event {
    pub context: Context,
    pub native: usize,
    pub blocking: bool,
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

    /// The event may be another device's, so both are checked for a reset.
    fn wait_with(&self, event: &dyn RawEvent, flags: CUevent_wait_flags) -> Result<()> {
        let event = own_event::<Event>(event)?;
        let _entered = event.context.enter(Thread::current())?;
        // SAFETY: the stream and the event are alive.
        self.submit(|driver| unsafe {
            call!(driver, cuStreamWaitEvent(self.handle(), event.handle(), flags as c_uint))
        })
    }
}

impl RawStream for Stream {
    fn native(&self) -> usize {
        self.native
    }

    fn destroy(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        self.submit(|driver| unsafe { call!(driver, cuStreamDestroy(self.handle())) })
    }

    /// Asking a capturing stream would break the capture.
    fn identity(&self) -> Option<u64> {
        let mut id = 0;
        // SAFETY: the stream is alive, and the output is a local.
        let is_known = self.context.with(|driver| unsafe {
            Ok(!is_capturing(driver, self.native)? && call!(driver, cuStreamGetId(self.handle(), &raw mut id)).is_ok())
        });
        is_known.is_ok_and(|is_known| is_known).then_some(id)
    }

    fn follows_others(&self) -> bool {
        self.native == NULL_STREAM
    }

    fn check_token(&self) -> Result<()> {
        if is_token(self.native) { self.context.query_about(Thread::current(), true, |_| Ok(())) } else { Ok(()) }
    }

    fn is_capturing(&self, thread: &Thread) -> Result<bool> {
        // SAFETY: the stream is alive.
        self.context.query_about(thread, is_token(self.native), |driver| unsafe { is_capturing(driver, self.native) })
    }

    fn capture(&self) -> Result<Capture> {
        // SAFETY: the stream is alive.
        self.context.query(|driver| unsafe { graph::capture_of(driver, self.native) }).map(|(capture, _)| capture)
    }

    fn is_idle(&self) -> Result<bool> {
        // SAFETY: the stream is alive.
        Ok(self.context.with(|driver| unsafe { call!(driver, cuStreamQuery(self.handle()), or NOT_READY) })? == SUCCESS)
    }

    fn synchronize(&self) -> Result<()> {
        if let Some(hook) = Thread::current().wait_hook()
            && (self.follows_others() || !self.is_idle()?)
        {
            // An event, so that work which other threads add meanwhile is not waited for.
            let event = Event::create(&self.context, EventOptions::default())?;
            let waited = self.record(&event).and_then(|()| event.poll_until_done(hook));
            waited.and(event.destroy())?;
            // The driver does more in a synchronize than wait: it trims its pools, and prints for the kernels.
            if self.is_capturing(Thread::current())? || !self.is_idle()? {
                return Ok(());
            }
        }
        // SAFETY: the stream is alive.
        self.submit(|driver| unsafe { call!(driver, cuStreamSynchronize(self.handle())) })
    }

    /// After a device fault the driver skips host functions, and the few bytes of this one are lost.
    fn enqueue(&self, callback: Callback) -> Result<()> {
        let callback = Box::into_raw(Box::new(callback));
        // SAFETY: the stream is alive, and `run_callback` takes such a box.
        self.submit(|driver| unsafe { call!(driver, cuLaunchHostFunc(self.handle(), run_callback, callback.cast())) })
            // SAFETY: the driver did not take it.
            .inspect_err(|_| drop(unsafe { Box::from_raw(callback) }))
    }

    unsafe fn copy(&self, destination: usize, source: usize, size: usize) -> Result<()> {
        // SAFETY: the stream is alive, and the caller vouches for the memory.
        self.submit(|driver| unsafe {
            call!(driver, cuMemcpyAsync(destination as u64, source as u64, size, self.handle()))
        })
    }

    unsafe fn fill(&self, destination: usize, value: u8, size: usize) -> Result<()> {
        // SAFETY: the stream is alive, and the caller vouches for the memory.
        self.submit(|driver| unsafe { call!(driver, cuMemsetD8Async(destination as u64, value, size, self.handle())) })
    }

    fn prefetch(&self, address: usize, size: usize) -> Result<()> {
        // The driver's answer for memory that is not managed, and for a device that cannot prefetch.
        const NOT_MANAGED: c_int = CUresult::CUDA_ERROR_INVALID_VALUE as c_int;
        const CANNOT: c_int = CUresult::CUDA_ERROR_INVALID_DEVICE as c_int;
        let device = self.context.device();
        // SAFETY: the stream is alive. The driver checks the range, and changes no data.
        self.submit(|driver| unsafe {
            call!(driver, cuMemPrefetchAsync(address as u64, size, device, self.handle()), or NOT_MANAGED, or CANNOT)
        })
    }

    fn record(&self, event: &dyn RawEvent) -> Result<()> {
        let event = own_event::<Event>(event)?.handle();
        // SAFETY: the stream and the event are alive.
        self.submit(|driver| unsafe { call!(driver, cuEventRecord(event, self.handle())) })
    }

    fn wait(&self, event: &dyn RawEvent) -> Result<()> {
        self.wait_with(event, CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT)
    }

    fn wait_in_graph(&self, event: &dyn RawEvent) -> Result<()> {
        self.wait_with(event, CUevent_wait_flags::CU_EVENT_WAIT_EXTERNAL)
    }

    fn graph(&self) -> Result<usize> {
        // SAFETY: the stream is alive.
        match self.context.query(|driver| unsafe { graph::capture_of(driver, self.native) })? {
            (Capture::Active(_), graph) => Ok(graph as usize),
            _ => Err(NOT_CAPTURING),
        }
    }

    fn tie_to_graph(&self, value: Box<dyn Send>) -> Result<()> {
        let graph = self.graph()? as CUgraph;
        // SAFETY: the graph lives until the capture ends, and is the caller's to add to.
        self.context.with(|driver| unsafe { graph::tie(driver, graph, value) })
    }
}

impl Event {
    pub fn create(context: &Context, EventOptions { timing, blocking }: EventOptions) -> Result<Self> {
        let flags = if timing { 0 } else { CUevent_flags::CU_EVENT_DISABLE_TIMING as c_uint }
            | if blocking { CUevent_flags::CU_EVENT_BLOCKING_SYNC as c_uint } else { 0 };
        let mut native = std::ptr::null_mut();
        // SAFETY: the output is a local.
        context.with(|driver| unsafe { call!(driver, cuEventCreate(&raw mut native, flags)) })?;
        Ok(Self { context: context.clone(), native: native as usize, blocking })
    }

    /// The driver's own waits cannot be interrupted. By default they spin, and this does for long enough that the
    /// pauses afterwards add little.
    fn poll_until_done(&self, hook: WaitHook) -> Result<()> {
        let spin = if self.blocking { Duration::ZERO } else { Duration::from_millis(50) };
        let mut deadline = Deadline::never().with_hook(Some(hook)).spinning(spin);
        while !self.is_done()? {
            deadline.pause();
            if deadline.is_interrupted() {
                return Err(INTERRUPTED);
            }
        }
        Ok(())
    }

    fn handle(&self) -> CUevent {
        self.native as CUevent
    }
}

impl RawEvent for Event {
    fn native(&self) -> usize {
        self.native
    }

    fn destroy(&self) -> Result<()> {
        // SAFETY: the event is alive.
        self.context.with(|driver| unsafe { call!(driver, cuEventDestroy(self.handle())) }).map(drop)
    }

    fn is_done(&self) -> Result<bool> {
        // SAFETY: the event is alive.
        Ok(self.context.with(|driver| unsafe { call!(driver, cuEventQuery(self.handle()), or NOT_READY) })? == SUCCESS)
    }

    fn synchronize(&self) -> Result<()> {
        Thread::current().wait_hook().map_or(Ok(()), |hook| self.poll_until_done(hook))?;
        // SAFETY: the event is alive.
        self.context.with(|driver| unsafe { call!(driver, cuEventSynchronize(self.handle())) }).map(drop)
    }

    fn milliseconds_since(&self, start: &dyn RawEvent) -> Result<Option<f32>> {
        const NOT_RECORDED: c_int = CUresult::CUDA_ERROR_INVALID_HANDLE as c_int;
        let (start, mut time) = (own_event::<Self>(start)?.handle(), 0.0);
        // SAFETY: both events are alive, and the output is a local.
        let code = self.context.with(|driver| unsafe {
            call!(driver, cuEventElapsedTime(&raw mut time, start, self.handle()), or NOT_READY, or NOT_RECORDED)
        })?;
        Ok((code == SUCCESS).then_some(time))
    }
}
