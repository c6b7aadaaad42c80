//! Devices: the host, and CUDA's primary contexts. Each has a runtime, which a reset or a shutdown replaces.

mod backend;
mod borrowed;
pub mod cuda;
mod graph;
mod host;
mod points;
mod timeline;
mod uses;
mod watched;

use std::any::Any;
use std::ops::Deref;
use std::sync::Arc;

pub use backend::{Backend, Capture, EventOptions, Memory, RawEvent, RawStream, StreamOptions};
use borrowed::Borrowed;
use graph::Graphs;
pub use graph::{Branch, GRAPH, Graph};
pub use points::{Point, Points};
pub use timeline::{Ownership, Timeline};
pub use uses::Uses;
use watched::Watched;

use crate::error::{Result, Status, refuse};
use crate::object::{self, Ref, Wait};
use crate::os::fork::PerProcess;
use crate::os::hash::IntMap;
use crate::os::phase::Phase;
use crate::os::sync::Lock;
use crate::release::{OwnedId, Thread};
use crate::runtime::{DeviceRuntime, Entered, Gate, Runtime, RuntimeRef};

pub const HOST: i32 = -1;
/// The calling thread's CUDA device. Only `Device::open` and `Device::in_use` take it.
pub const CURRENT_DEVICE: i32 = -3;

/// No address space is this large.
pub const IMPOSSIBLE_SIZE: usize = 1 << 48;

/// Each device's current runtime, by ordinal.
type Current = IntMap<i32, (OwnedId, Arc<Shared>)>;
static CURRENT: PerProcess<Lock<Current>> = PerProcess::new(Lock::default);

/// One life of a device, from its first use to a reset or a shutdown.
pub struct Shared {
    pub ordinal: i32,
    pub backend: Arc<dyn Backend>,
    pub default_stream: Arc<Timeline>,
    gate: Arc<Gate>,
    watched: Arc<Watched>,
    pub borrowed: Borrowed,
    pub graphs: Arc<Graphs>,
}

/// A device, and a reference to its runtime: the first parent of everything created on it.
#[derive(Clone)]
pub struct Device {
    shared: Arc<Shared>,
    runtime: Ref,
}

impl Deref for Device {
    type Target = Shared;

    #[inline]
    fn deref(&self) -> &Shared {
        &self.shared
    }
}

/// The ordinal that a caller's device stands for.
#[inline]
fn resolve(thread: &Thread, ordinal: i32) -> Result<i32> {
    let with_context = |handle| {
        let is_its = |shared: &Shared| shared.cuda().is_some_and(|context| context.has_handle(handle));
        CURRENT.get().lock().values().find_map(|(_, shared)| is_its(shared).then_some(shared.ordinal))
    };
    if ordinal == CURRENT_DEVICE { cuda::current_ordinal(thread, with_context) } else { Ok(ordinal) }
}

impl Device {
    /// The device as it is now. Creates its context if need be, and notices a reset.
    pub fn open(thread: &Thread, ordinal: i32) -> Result<Self> {
        let ordinal = resolve(thread, ordinal)?;
        loop {
            if let Some(device) = Self::in_use(thread, ordinal)? {
                match device.backend.check() {
                    Err(error) if matches!(error.status, Status::Reset | Status::RuntimeDown) => {}
                    checked => return checked.map(|()| device),
                }
            }
            let new = Self::start(thread, ordinal)?;
            let mut current = CURRENT.get().lock();
            let is_up = |(_, shared): &(OwnedId, Arc<Shared>)| shared.gate.phase() == Phase::Up;
            let unused =
                if current.get(&ordinal).is_some_and(is_up) { Some(new) } else { current.insert(ordinal, new) };
            drop(current);
            drop(unused);
        }
    }

    /// The device, if it has a runtime that is up as far as we know. Creates no context.
    pub fn in_use(thread: &Thread, ordinal: i32) -> Result<Option<Self>> {
        let ordinal = resolve(thread, ordinal)?;
        let current = CURRENT.get().lock().get(&ordinal).map(|(token, shared)| (token.id(), shared.clone()));
        let Some((id, shared)) = current else {
            return if ordinal == HOST { Ok(None) } else { cuda::check_ordinal(thread, ordinal).map(|_| None) };
        };
        Ok(object::acquire(thread, id).ok().map(|runtime| Self { shared, runtime }))
    }

    fn start(thread: &Thread, ordinal: i32) -> Result<(OwnedId, Arc<Shared>)> {
        let gate = Arc::<Gate>::default();
        let (backend, name): (Arc<dyn Backend>, _) = match ordinal {
            HOST => (Arc::new(host::Host), "host".to_owned()),
            _ => (Arc::new(cuda::Context::retain(thread, ordinal, gate.clone())?), format!("CUDA device {ordinal}")),
        };
        let (watched, borrowed, graphs) = Default::default();
        let default_stream = Timeline::new((&backend, &watched), backend.default_stream(), Ownership::Default, None);
        let shared = Shared { ordinal, backend, default_stream, gate: gate.clone(), watched, borrowed, graphs };
        let shared = Arc::new(shared);
        let token = OwnedId::new(Runtime::create(thread, name, gate, Some(shared.clone()), &RuntimeRef::default())?);
        if let Some(context) = shared.cuda() {
            context.belong_to(&object::acquire(thread, token.id())?);
        }
        Ok((token, shared))
    }

    #[inline]
    pub fn runtime(&self) -> &Ref {
        &self.runtime
    }

    /// Whether both are the same life of the same device.
    #[inline]
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }

    /// Refuses an argument of another device. Of two lives of one device, the older is down and cannot be found.
    #[inline]
    pub fn expect(&self, other: &Self, what: &str) -> Result<()> {
        if !self.is(other) {
            refuse!(InvalidArgument, "{what} belongs to {}, not to {}", other.name(), self.name());
        }
        Ok(())
    }

    /// The graph that a stream of this device is being captured into, if any.
    pub fn graph_of(&self, thread: &Thread, stream: &Timeline) -> Result<Option<Arc<Graph>>> {
        self.graphs.of(thread, &self.runtime, stream)
    }

    /// `graph_of` for a declared use, which is also accepted in a host function and after a fault. Neither captures.
    pub fn graph_of_use(&self, thread: &Thread, stream: &Timeline) -> Result<Option<Arc<Graph>>> {
        if thread.is_in_host_function() {
            return Ok(None);
        }
        self.graph_of(thread, stream).or_else(|error| if stream.has_faulted() { Ok(None) } else { Err(error) })
    }

    pub fn name(&self) -> &str {
        Runtime::of(self.runtime.body().object()).map_or("", |runtime| &runtime.name)
    }
}

impl Shared {
    /// Held from before a native object is created until it is in the table, so that a shutdown cannot miss it.
    #[inline]
    pub fn enter<'a>(&'a self, thread: &'a Thread) -> Result<Entered<'a>> {
        thread.enter(Some(&self.gate))
    }

    /// Whether a shutdown is releasing the device's objects.
    pub fn is_closing(&self) -> bool {
        self.gate.phase() == Phase::Closing
    }

    /// Notices a reset or a fault. A query of any stream reports a fault.
    pub fn probe(&self) -> Result<()> {
        self.default_stream.is_idle().map(drop)
    }

    pub fn cuda(&self) -> Option<&cuda::Context> {
        (&*self.backend as &dyn Any).downcast_ref()
    }

    /// The timeline of a stream that somebody else created, or of a default stream's token. The caller of a borrowed
    /// one is counted in `borrowed`.
    ///
    /// # Safety
    /// A CUDA stream is alive until the timeline is closed or last used.
    pub unsafe fn wrap_stream(&self, native: usize, ownership: Ownership) -> Result<Arc<Timeline>> {
        let (ownership, stand_in) = match native {
            _ if ownership == Ownership::WholeDevice && (self.ordinal == HOST || native == cuda::PER_THREAD_STREAM) => {
                refuse!(InvalidArgument, "CUKEEP_STREAM_WHOLE_DEVICE is not for the host or CU_STREAM_PER_THREAD")
            }
            _ if ownership == Ownership::WholeDevice => (ownership, None),
            cuda::PER_THREAD_STREAM if self.ordinal != HOST => (Ownership::Default, Some(self.default_stream.clone())),
            _ if cuda::is_token(native) => return Ok(self.default_stream.clone()),
            _ => (ownership, None),
        };
        if let Some(known) = (ownership == Ownership::Borrowed).then(|| self.borrowed.join(native)).flatten() {
            return Ok(known);
        }
        // SAFETY: promised by the caller.
        let new = self.timeline(unsafe { self.backend.wrap_stream(native) }?, ownership, stand_in);
        Ok(if ownership == Ownership::Borrowed { self.borrowed.add(&new) } else { new })
    }

    pub fn create_stream(&self, options: StreamOptions) -> Result<Arc<Timeline>> {
        Ok(self.timeline(self.backend.create_stream(options)?, Ownership::Owned, None))
    }

    fn timeline(
        &self,
        raw: Box<dyn RawStream>,
        ownership: Ownership,
        stand_in: Option<Arc<Timeline>>,
    ) -> Arc<Timeline> {
        Timeline::new((&self.backend, &self.watched), raw, ownership, stand_in)
    }

    /// Looks for captures on this stream from now on.
    pub fn watch(&self, stream: &Arc<Timeline>) {
        if self.ordinal != HOST && stream.ownership != Ownership::Default {
            stream.watch();
        }
    }

    /// A destroy can synchronize the whole device, which breaks a capture on any of its streams.
    pub fn capture(&self) -> Result<Option<Wait>> {
        Ok(self.watched.any_capturing(&*self.backend)?.then_some(Wait::any_capture(self.ordinal)))
    }
}

impl DeviceRuntime for Shared {
    fn ordinal(&self) -> i32 {
        self.ordinal
    }

    fn check(&self) -> Result<()> {
        self.backend.check()
    }

    fn blocked_by(&self) -> Result<Option<Wait>> {
        self.capture()
    }

    fn run(&self, work: &mut dyn FnMut()) -> Result<()> {
        self.backend.run(work)
    }

    fn wind_down(&self) {
        self.default_stream.clear();
    }
}
