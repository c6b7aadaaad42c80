//! What a device must provide. Every method may reach the driver, so none is called under a lock.

use std::any::Any;
use std::sync::Weak;

use crate::error::{Error, Result, fixed};
use crate::release::{Callback, Thread};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct StreamOptions {
    pub non_blocking: bool,
    pub priority: i32,
}

#[derive(Clone, Copy, Default)]
pub struct EventOptions {
    pub timing: bool,
    /// Whether a thread that waits for the event sleeps, where it would spin.
    pub blocking: bool,
}

/// Where memory lies. On the host device all three are ordinary memory.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Memory {
    Plain,
    Pinned,
    Managed,
}

/// A stream's part in a graph capture.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Capture {
    None,
    /// With the capture's id, which is never reused.
    Active(u64),
    /// The stream takes no work: its capture is broken, or it is the legacy stream and a blocking stream is capturing.
    Blocked,
}

pub const NOT_CAPTURING: Error =
    fixed!(InvalidArgument, "the capture on the stream has ended, or has been invalidated");

pub trait Backend: Any + Send + Sync {
    /// Fails if the device was reset.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Runs foreign code with the device current.
    fn run(&self, work: &mut dyn FnMut()) -> Result<()> {
        work();
        Ok(())
    }

    /// Whether any of these streams, or one that the default stream can see, is capturing. A stream exists for as long
    /// as the proof beside it is upgraded.
    fn any_capturing(&self, _streams: &[(usize, Weak<()>)]) -> Result<bool> {
        Ok(false)
    }

    fn default_stream(&self) -> Box<dyn RawStream>;
    fn create_stream(&self, options: StreamOptions) -> Result<Box<dyn RawStream>>;
    /// # Safety
    /// A CUDA stream is alive, and stays so while the result is used. The host checks its own.
    unsafe fn wrap_stream(&self, native: usize) -> Result<Box<dyn RawStream>>;
    fn create_event(&self, options: EventOptions) -> Result<Box<dyn RawEvent>>;
    /// # Safety
    /// The event is this device's, and stays alive while the result is used.
    unsafe fn wrap_event(&self, native: usize, options: EventOptions) -> Result<Box<dyn RawEvent>>;

    /// Records an event behind the work of all the device's streams, those that have been destroyed too.
    fn record_all_work(&self, _event: &dyn RawEvent) -> Result<()> {
        Err(fixed!(Vendor, "the stream was destroyed after an event could not be recorded on it"))
    }

    /// Whether `record_all_work` waits for that work instead.
    fn blocks_for_all_work(&self) -> bool {
        false
    }

    fn total_memory(&self) -> Result<usize>;
    /// At least 256-byte aligned.
    fn allocate(&self, memory: Memory, size: usize) -> Result<usize>;
    /// # Safety
    /// The arguments are those of one `allocate`, and nothing uses the memory any more.
    unsafe fn free(&self, memory: Memory, address: usize, size: usize) -> Result<()>;
}

pub trait RawStream: Send + Sync {
    fn native(&self) -> usize;
    fn destroy(&self) -> Result<()>;

    /// A number that no other stream ever has, if the stream can be asked for one now.
    fn identity(&self) -> Option<u64> {
        None
    }

    /// Whether work on this stream comes after that of other streams, as on CUDA's legacy stream.
    fn follows_others(&self) -> bool {
        false
    }

    /// Refuses a default stream's token that means another stream to the calling thread than it does to cukeep.
    fn check_token(&self) -> Result<()> {
        Ok(())
    }

    /// For a stream that the user has just named, so it does `check_token` too. cukeep's own work asks `capture`.
    fn is_capturing(&self, _thread: &Thread) -> Result<bool> {
        Ok(false)
    }

    fn capture(&self) -> Result<Capture> {
        Ok(Capture::None)
    }

    fn is_idle(&self) -> Result<bool>;
    fn synchronize(&self) -> Result<()>;
    fn enqueue(&self, callback: Callback) -> Result<()>;

    /// # Safety
    /// Both ranges stay valid until the stream has passed the copy.
    unsafe fn copy(&self, destination: usize, source: usize, size: usize) -> Result<()>;
    /// # Safety
    /// The range stays valid until the stream has passed the fill.
    unsafe fn fill(&self, destination: usize, value: u8, size: usize) -> Result<()>;

    /// Moves managed memory to the stream's device.
    fn prefetch(&self, _address: usize, _size: usize) -> Result<()> {
        Ok(())
    }

    fn record(&self, event: &dyn RawEvent) -> Result<()>;
    fn wait(&self, event: &dyn RawEvent) -> Result<()>;

    /// `wait` on a capturing stream, for an event from outside the capture. Each launch of the graph then waits for the
    /// event's latest record, so the event must live as long as the graph.
    fn wait_in_graph(&self, _event: &dyn RawEvent) -> Result<()> {
        Err(NOT_CAPTURING)
    }

    /// The native graph that the stream is being captured into.
    fn graph(&self) -> Result<usize> {
        Err(NOT_CAPTURING)
    }

    /// Drops `value`, on any thread, once that graph and all that was made from it are gone, or after a failure.
    fn tie_to_graph(&self, _value: Box<dyn Send>) -> Result<()> {
        Err(NOT_CAPTURING)
    }
}

/// An event that was never recorded is done.
pub trait RawEvent: Any + Send + Sync {
    fn native(&self) -> usize;
    fn destroy(&self) -> Result<()>;
    fn is_done(&self) -> Result<bool>;
    fn synchronize(&self) -> Result<()>;
    /// `None` until both events have been recorded and are done.
    fn milliseconds_since(&self, start: &dyn RawEvent) -> Result<Option<f32>>;
}

/// An event as its own backend knows it.
pub fn own_event<T: RawEvent>(event: &dyn RawEvent) -> Result<&T> {
    let mixed = || crate::error::error!(InvalidArgument, "the host's streams and events do not mix with CUDA's");
    (event as &dyn Any).downcast_ref().ok_or_else(mixed)
}
