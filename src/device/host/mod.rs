//! The host device: real memory, and streams that run their work asynchronously and in order.

mod event;
mod stream;
mod submit;
mod workers;

use std::alloc::{GlobalAlloc, Layout, System};

use super::backend::{Backend, EventOptions, Memory, RawEvent, RawStream, StreamOptions};
use crate::error::{Result, error, refuse};

pub struct Host;

fn layout(size: usize) -> Result<Layout> {
    Layout::from_size_align(size.max(1), 256).map_err(|_| error!(OutOfMemory, "{size} bytes is an impossible size"))
}

impl Backend for Host {
    fn default_stream(&self) -> Box<dyn RawStream> {
        Box::new(stream::Stream::unnamed())
    }

    /// Host streams have no priorities, and none waits for the default stream.
    fn create_stream(&self, _: StreamOptions) -> Result<Box<dyn RawStream>> {
        Ok(Box::new(stream::Stream::named()))
    }

    unsafe fn wrap_stream(&self, native: usize) -> Result<Box<dyn RawStream>> {
        Ok(Box::new(stream::Stream::by_name(native)?))
    }

    fn create_event(&self, options: EventOptions) -> Result<Box<dyn RawEvent>> {
        Ok(Box::new(event::Event::new(options.timing)))
    }

    unsafe fn wrap_event(&self, _: usize, _: EventOptions) -> Result<Box<dyn RawEvent>> {
        refuse!(
            InvalidArgument,
            "the device is CUKEEP_HOST, whose events always belong to cukeep; clone the id instead"
        )
    }

    fn total_memory(&self) -> Result<usize> {
        crate::os::physical_memory().ok_or_else(|| error!(Unavailable, "the size of the host's memory is unknown"))
    }

    fn allocate(&self, _: Memory, size: usize) -> Result<usize> {
        // SAFETY: the layout is not empty. The user's memory does not draw on our reserve.
        let address = unsafe { System.alloc(layout(size)?) };
        if address.is_null() {
            refuse!(OutOfMemory, "the host could not allocate {size} bytes");
        }
        Ok(address as usize)
    }

    unsafe fn free(&self, _: Memory, address: usize, size: usize) -> Result<()> {
        // SAFETY: the caller passes what `allocate` returned for this size.
        unsafe { System.dealloc(address as *mut u8, layout(size)?) };
        Ok(())
    }
}
