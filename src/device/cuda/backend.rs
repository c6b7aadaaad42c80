//! The backend trait on a CUDA context.

use std::ffi::{c_uint, c_void};
use std::ptr;
use std::sync::Weak;

use cudarc::driver::sys::{CUevent, CUmemAttach_flags, CUstream_flags};

use super::context::Context;
use super::driver::{Driver, call};
use super::graph;
use super::owner::{self, NULL_STREAM};
use super::stream::{Event, Stream};
use crate::device::backend::{Backend, EventOptions, Memory, RawEvent, RawStream, StreamOptions};
use crate::error::Result;
use crate::release::Thread;

impl Backend for Context {
    fn check(&self) -> Result<()> {
        self.enter(Thread::current()).map(drop)
    }

    fn run(&self, work: &mut dyn FnMut()) -> Result<()> {
        self.with_foreign(|| {
            work();
            Ok(())
        })
    }

    fn any_capturing(&self, streams: &[(usize, Weak<()>)]) -> Result<bool> {
        // After a fault every query fails. No capture can succeed then either, so destructors should still be tried.
        // SAFETY: it is the default stream, or one whose proof is held meanwhile.
        let is_capturing = |driver: &Driver, native| unsafe { graph::is_capturing(driver, native) }.unwrap_or(false);
        // One proof at a time, so that a slow call holds up the destroy of no other stream.
        let mut present = streams.iter().filter_map(|(native, presence)| Some((*native, presence.upgrade()?)));
        self.query(|driver| {
            Ok(is_capturing(driver, NULL_STREAM) || present.any(|(native, _proof)| is_capturing(driver, native)))
        })
        .or_else(|error| if error.is_down() { Err(error) } else { Ok(false) })
    }

    fn default_stream(&self) -> Box<dyn RawStream> {
        Box::new(Stream { context: self.clone(), native: NULL_STREAM })
    }

    fn create_stream(&self, options: StreamOptions) -> Result<Box<dyn RawStream>> {
        let flags = if options.non_blocking { CUstream_flags::CU_STREAM_NON_BLOCKING as c_uint } else { 0 };
        let mut native = ptr::null_mut();
        // SAFETY: the output is a local.
        self.with(|driver| unsafe {
            call!(driver, cuStreamCreateWithPriority(&raw mut native, flags, options.priority))
        })?;
        Ok(Box::new(Stream { context: self.clone(), native: native as usize }))
    }

    unsafe fn wrap_stream(&self, native: usize) -> Result<Box<dyn RawStream>> {
        if !owner::is_token(native) {
            // SAFETY: promised by the caller.
            self.with(|driver| unsafe { owner::check_stream(driver, native, self.handle(), self.device()) })?;
        }
        Ok(Box::new(Stream { context: self.clone(), native }))
    }

    fn create_event(&self, options: EventOptions) -> Result<Box<dyn RawEvent>> {
        Ok(Box::new(Event::create(self, options)?))
    }

    /// The driver has no call that tells an event's context, and a query would break a capture that has recorded it.
    unsafe fn wrap_event(&self, native: usize, options: EventOptions) -> Result<Box<dyn RawEvent>> {
        Ok(Box::new(Event { context: self.clone(), native, blocking: options.blocking }))
    }

    /// A driver before CUDA 12.5 can only wait for that work, after which the event counts as done.
    fn record_all_work(&self, event: &dyn RawEvent) -> Result<()> {
        let event = event.native() as CUevent;
        // SAFETY: the context and the event are alive.
        self.with(|driver| unsafe {
            match driver.cuCtxRecordEvent {
                Some(_) => call!(driver, cuCtxRecordEvent(self.handle(), event)),
                None => call!(driver, cuCtxSynchronize()),
            }
        })
        .map(drop)
    }

    fn blocks_for_all_work(&self) -> bool {
        !self.can_record_all_work()
    }

    fn total_memory(&self) -> Result<usize> {
        let mut bytes = 0;
        // SAFETY: the output is a local.
        self.query(|driver| unsafe { call!(driver, cuDeviceTotalMem(&raw mut bytes, self.device())) })?;
        Ok(bytes)
    }

    fn allocate(&self, memory: Memory, size: usize) -> Result<usize> {
        const GLOBAL: c_uint = CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as c_uint;
        const PORTABLE: c_uint = cudarc::driver::sys::CU_MEMHOSTALLOC_PORTABLE;
        let mut address = 0;
        // SAFETY: the output is a local, as wide as a pointer.
        self.with(|driver| unsafe {
            match memory {
                Memory::Plain => call!(driver, cuMemAlloc(&raw mut address, size)),
                Memory::Managed => call!(driver, cuMemAllocManaged(&raw mut address, size, GLOBAL)),
                Memory::Pinned => call!(driver, cuMemHostAlloc((&raw mut address).cast(), size, PORTABLE)),
            }
        })
        .map_err(|error| error.for_size(size))?;
        Ok(address as usize)
    }

    unsafe fn free(&self, memory: Memory, address: usize, _: usize) -> Result<()> {
        // SAFETY: promised by the caller.
        self.with(|driver| unsafe {
            match memory {
                Memory::Plain | Memory::Managed => call!(driver, cuMemFree(address as u64)),
                Memory::Pinned => call!(driver, cuMemFreeHost(address as *mut c_void)),
            }
        })
        .map(drop)
    }
}
