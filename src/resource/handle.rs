//! A vendor library's handle, and what is bound to it.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use super::spares::{self, Item, Key};
use super::stream::Stream;
use crate::device::cuda::library::{Known, Library};
use crate::device::{Device, Point, Timeline};
use crate::error::{Result, error};
use crate::os::sync::Lock;
use crate::os::wait::Patience;
use crate::registry::graph::{self, Role};
use crate::registry::{self, Facts, Held, Id, Kind, Object, Ref, Thread, Vacancy, Wait, queue};

#[derive(Clone, Copy)]
pub struct Native {
    pub library: &'static Library,
    pub value: usize,
}

impl Native {
    /// Calls the library with the device's context current.
    pub fn call<T>(self, device: &Device, call: impl FnOnce(&Library, usize) -> Result<T>) -> Result<T> {
        let context = device.cuda().expect("a library's handle is on a CUDA device");
        context.with_foreign(|| call(self.library, self.value))
    }

    pub fn destroy(self, device: &Device) -> Result<()> {
        self.call(device, Library::destroy)
    }
}

/// Memory that a handle's work uses.
pub trait Scratch: Any + Send + Sync {
    /// Keeps the memory from being reused before the handle's stream has passed `point`, or ever if it is unknown.
    fn used_until(&self, point: Option<&Point>);
}

pub struct Workspace {
    pub buffer: Ref,
    pub address: usize,
    pub size: usize,
    /// The stream in whose order the buffer was allocated.
    pub timeline: Arc<Timeline>,
    pub memory: Arc<dyn Scratch>,
}

#[derive(Default)]
pub struct Bindings {
    workspace: Option<Workspace>,
    /// The library keeps a pointer to it until the handle is destroyed.
    pub memory_handler: Option<Arc<dyn Scratch>>,
    /// Whether the library may remember memory of this user's.
    pub had_memory: bool,
}

/// `None` for the default stream. Shared with the memory handler.
pub type BoundStream = Arc<Lock<Option<Held<Stream>>>>;

pub struct Handle {
    pub device: Device,
    pub native: Native,
    pub stream: BoundStream,
    leased: bool,
    /// Taken out while the library is called, so that no lock is held then.
    bindings: Lock<Option<Bindings>>,
}

impl Handle {
    /// `relieve` runs a creation again after making room for it.
    pub fn create(
        thread: &Thread,
        ordinal: i32,
        known: Known,
        leased: bool,
        relieve: impl FnOnce(&Device, &dyn Fn() -> Result<usize>) -> Result<usize>,
    ) -> Result<Id> {
        let device = Device::open(thread, ordinal)?;
        let no_host = || error!(Unavailable, "{} needs a CUDA device, not CUKEEP_HOST", known.name());
        let context = device.cuda().ok_or_else(no_host)?;
        let _pass = device.enter(thread)?;
        let vacancy = Vacancy::new(thread)?;
        let spare = || leased.then(|| spares::take(thread, &device, Key::Handle(known))).flatten();
        let native = match spare().or_else(|| {
            queue::drain(thread, &mut Patience::new());
            spare()
        }) {
            Some(Item::Handle(native, _)) => native,
            _ => {
                let library = known.load()?;
                Native { library, value: relieve(&device, &|| context.with_foreign(|| library.create()))? }
            }
        };
        let bindings = Lock::new(Some(Bindings::default()));
        let handle = Self { device: device.clone(), native, stream: BoundStream::default(), leased, bindings };
        Ok(vacancy.fill(Kind::Handle, native.value, handle))
    }

    pub fn find(thread: &Thread, id: Id) -> Result<Held<Self>> {
        registry::find(thread, id, Kind::Handle)
    }

    fn timeline(&self) -> Arc<Timeline> {
        Stream::timeline_or_default(self.stream.lock().as_ref(), &self.device).clone()
    }

    /// The end of the work that the handle has been given so far.
    fn last_use(&self) -> Result<Point> {
        self.timeline().point()?.ok_or_else(|| error!(Busy, "the handle's stream is capturing; end the capture first"))
    }

    pub fn with_bindings<T>(&self, change: impl FnOnce(&mut Bindings) -> Result<T>) -> Result<T> {
        let taken = self.bindings.lock().take();
        let mut bindings = taken.ok_or_else(|| error!(Busy, "another call is binding something to the handle"))?;
        // Even after a panic they must stay, since the library points into them.
        let outcome = catch_unwind(AssertUnwindSafe(|| change(&mut bindings)));
        *self.bindings.lock() = Some(bindings);
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

/// Moves a handle's dependency from `old` to `new`, if `bind` succeeds.
pub fn rebind(
    thread: &Thread,
    handle: &Held<Handle>,
    old: Option<&Ref>,
    new: Option<&Ref>,
    bind: impl FnOnce() -> Result<()>,
) -> Result<()> {
    if let Some(new) = new {
        graph::link(thread, handle.reference(), new, Role::Bound)?;
    }
    let outcome = bind();
    let (kept, dropped) = if outcome.is_ok() { (new, old) } else { (old, new) };
    if let Some(dropped) = dropped.filter(|dropped| !kept.is_some_and(|kept| kept.is(dropped))) {
        graph::unlink(thread, handle.reference(), dropped, Role::Bound);
    }
    outcome
}

/// Makes `follower` wait for what `leader` has been given so far. A capture cannot be ordered with anything outside
/// it; its graph is ordered by whoever launches it.
fn order(leader: &Arc<Timeline>, follower: &Arc<Timeline>) -> Result<()> {
    if Arc::ptr_eq(leader, follower) || follower.raw.is_capturing()? {
        return Ok(());
    }
    leader.point()?.map_or(Ok(()), |point| point.timeline.order_before(point.epoch, follower).map(drop))
}

pub fn set_stream(thread: &Thread, handle: &Held<Handle>, stream: Id) -> Result<()> {
    let new = Stream::find_on(thread, stream, &handle.device)?;
    let timeline = Stream::timeline_or_default(new.as_ref(), &handle.device);
    handle.with_bindings(|bindings| {
        let old = handle.stream.lock().clone();
        rebind(thread, handle, old.as_ref().map(Held::reference), new.as_ref().map(Held::reference), || {
            if let Some(workspace) = &bindings.workspace {
                workspace.memory.used_until(Some(&handle.last_use()?));
                order(&handle.timeline(), timeline)?;
            }
            let bind = |stream: &Timeline| {
                handle.native.call(&handle.device, |library, native| {
                    library.set_stream(native, stream.raw.native())?;
                    // Setting a stream makes cuBLAS forget its workspace.
                    bindings.workspace.iter().try_for_each(|it| library.set_workspace(native, it.address, it.size))
                })
            };
            bind(timeline).inspect_err(|_| {
                // If the way back fails too, the handle may be on the new stream, which must then stay alive.
                if bindings.workspace.is_some() && bind(&handle.timeline()).is_err() {
                    new.iter()
                        .for_each(|new| _ = graph::link(thread, handle.reference(), new.reference(), Role::Fixed));
                }
            })
        })?;
        handle.stream.lock().clone_from(&new);
        Ok(())
    })
}

pub fn set_workspace(thread: &Thread, handle: &Held<Handle>, new: Option<Workspace>) -> Result<()> {
    handle.with_bindings(|bindings| {
        let old = bindings.workspace.as_ref();
        rebind(thread, handle, old.map(|old| &old.buffer), new.as_ref().map(|new| &new.buffer), || {
            let timeline = handle.timeline();
            if let Some(old) = old {
                old.memory.used_until(Some(&handle.last_use()?));
            }
            if let Some(new) = &new {
                order(&new.timeline, &timeline)?;
            }
            handle.native.call(&handle.device, |library, native| match &new {
                Some(new) => library.set_workspace(native, new.address, new.size),
                // The second call gives cuBLAS its own workspace back.
                None => {
                    library.set_workspace(native, 0, 0).and_then(|()| library.set_stream(native, timeline.raw.native()))
                }
            })
        })?;
        (bindings.workspace, bindings.had_memory) = (new, true);
        Ok(())
    })
}

impl Object for Handle {
    fn parents(&self) -> [Option<&Ref>; 2] {
        [Some(self.device.runtime()), None]
    }

    fn device(&self) -> Option<i32> {
        Some(self.device.ordinal)
    }

    fn facts(&self) -> Facts {
        Facts::of(self.native.library.known.name())
    }

    fn obstacle(&self) -> Result<Option<Wait>> {
        self.device.capture()
    }

    fn release(&mut self) -> Result<()> {
        let (native, known) = (self.native, self.native.library.known);
        let has_memory = self.bindings.get_mut().as_ref().is_none_or(|bindings| bindings.had_memory);
        let unbind =
            |library: &Library, native| if library.has_stream() { library.set_stream(native, 0) } else { Ok(()) };
        match (self.leased && known.is_reusable() && !has_memory).then(|| self.last_use()) {
            Some(Ok(point)) if native.call(&self.device, unbind).is_ok() => {
                spares::put(&self.device, Key::Handle(known), Item::Handle(native, point))
            }
            _ => native.destroy(&self.device),
        }
    }
}

impl Drop for Handle {
    /// Not every library's destroy is documented to wait for the handle's work, and the destroy may have failed.
    fn drop(&mut self) {
        let Bindings { workspace, memory_handler, .. } = self.bindings.get_mut().take().unwrap_or_default();
        for memory in workspace.iter().map(|workspace| &workspace.memory).chain(&memory_handler) {
            memory.used_until(self.last_use().ok().as_ref());
        }
    }
}
