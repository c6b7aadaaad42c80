//! A vendor library's handle, and what is bound to it.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use super::lease_cache::{self, Item, Key};
use super::native::Native;
use super::scratch::{EarlierUses, LeasedWork, Scratch};
use super::stream::Stream;
use crate::device::cuda::library::{Known, Library};
use crate::device::{Device, Ownership, Point, Timeline, Uses};
use crate::error::{Result, error, refuse};
use crate::object::graph::Role;
use crate::object::{self, Facts, Object, Ref, RefTo, ReservedSlot, Wait};
use crate::os::sync::Lock;
use crate::release::{self, Thread};
use crate::table::{DOWN_ERROR, Id, Kind};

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
    earlier_uses: EarlierUses,
    /// `None` if the release destroys the handle: it is not leased, or the library may remember memory of this user's,
    /// or the end of its work is unknown.
    pub lease: Option<LeasedWork>,
}

impl Bindings {
    fn scratch(&self) -> impl Iterator<Item = &Arc<dyn Scratch>> {
        self.workspace.iter().map(|workspace| &workspace.memory).chain(&self.memory_handler)
    }
}

/// `None` for the default stream. Shared with the memory handler.
pub type BoundStream = Arc<Lock<Option<RefTo<Stream>>>>;

pub struct Handle {
    pub device: Device,
    pub native: Native,
    pub stream: BoundStream,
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
        let _entered = device.enter(thread)?;
        let reserved = ReservedSlot::new(thread)?;
        let cached = || leased.then(|| lease_cache::take(thread, &device, Key::Handle(known))).flatten();
        let native = match cached().or_else(|| {
            release::release_handles(thread, device.ordinal);
            cached()
        }) {
            Some(Item::Handle(native, _)) => native,
            _ => {
                let library = known.load()?;
                let created = relieve(&device, &|| context.with_foreign(|| library.create()));
                Native { library, value: created.map_err(|error| library.despite_room(error))? }
            }
        };
        let lease = (leased && known.is_reusable()).then(LeasedWork::default);
        let bindings = Lock::new(Some(Bindings { lease, ..Bindings::default() }));
        let handle = Self { device: device.clone(), native, stream: BoundStream::default(), bindings };
        Ok(reserved.fill(Kind::Handle, native.value, handle))
    }

    pub fn find(thread: &Thread, id: Id) -> Result<RefTo<Self>> {
        object::find(thread, id, Kind::Handle)
    }

    fn timeline(&self) -> Arc<Timeline> {
        Stream::timeline_or_default(self.stream.lock().as_ref(), &self.device).clone()
    }

    /// The end of the work that the handle has been given so far.
    fn last_use(&self) -> Point {
        Point::now(&self.timeline())
    }

    /// Refuses a workspace, or the lack of one, with which the library could not work.
    fn check_workspace(&self, bindings: &Bindings, size: usize) -> Result<()> {
        if self.native.library.has_fallback_workspace() || (size == 0 && bindings.memory_handler.is_some()) {
            return Ok(());
        }
        let name = self.native.library.known.name();
        // SAFETY: the handle is alive.
        match self.native.call(&self.device, |library, native| Ok(unsafe { library.workspace_size(native) }))? {
            needed if size >= needed => Ok(()),
            needed if size == 0 => refuse!(
                InvalidArgument,
                "this handle of {name} cannot work without a workspace; set another of at least {needed} bytes"
            ),
            needed => {
                refuse!(InvalidArgument, "the workspace has {size} bytes, and this handle of {name} needs {needed}")
            }
        }
    }

    /// Refuses if the library points to something that only this object keeps alive.
    pub fn check_unbound(&self) -> Result<()> {
        let has_stream = self.timeline().ownership != Ownership::Default;
        if has_stream || self.with_bindings(|bindings| Ok(bindings.scratch().next().is_some()))? {
            refuse!(
                InvalidArgument,
                "the handle has a stream, a workspace or an allocator, which nothing would keep alive; set a null \
                 stream and workspace first"
            );
        }
        Ok(())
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

/// Declares that a stream uses a handle of any origin, which then keeps it alive and is released behind its work. If the
/// stream is capturing, the use is the graph's.
pub fn use_on(thread: &Thread, handle: Id, stream: Id) -> Result<()> {
    let (handle, stream) =
        (object::acquire(thread, handle.expect(Kind::Handle)?)?, Stream::find_optional(thread, stream)?);
    let device = match (&stream, handle.device()) {
        (Some(stream), _) => stream.device.clone(),
        (None, Some(ordinal)) => Device::in_use(thread, ordinal)?.ok_or(DOWN_ERROR)?,
        (None, None) => refuse!(
            InvalidArgument,
            "the handle is on no device, so the null stream names none; borrow a device's default stream"
        ),
    };
    let timeline = Stream::timeline_or_default(stream.as_ref(), &device);
    timeline.raw.check_token()?;
    if let Some(graph) = device.graph_of_use(thread, timeline)? {
        graph.keep(&handle);
        let give_memory = |bindings: &mut Bindings| {
            bindings.scratch().for_each(|memory| memory.used_in(&graph));
            Ok(())
        };
        return handle.get::<Handle>().map_or(Ok(()), |handle| handle.with_bindings(give_memory));
    }
    stream.iter().try_for_each(|stream| thread.graph.link(&handle, stream.reference(), Role::Fixed))?;
    let uses = thread.graph.condition_or(&handle, || Arc::new(Uses::default()));
    (&*uses as &dyn Any).downcast_ref::<Uses>().expect("a handle has no other condition").add_stream(timeline);
    Ok(())
}

/// Moves a handle's dependency from `old` to `new`, if `bind` succeeds.
pub fn rebind(
    thread: &Thread,
    handle: &RefTo<Handle>,
    old: Option<&Ref>,
    new: Option<&Ref>,
    bind: impl FnOnce() -> Result<()>,
) -> Result<()> {
    if let Some(new) = new {
        thread.graph.link(handle.reference(), new, Role::Bound)?;
    }
    let outcome = bind();
    let (kept, dropped) = if outcome.is_ok() { (new, old) } else { (old, new) };
    if let Some(dropped) = dropped.filter(|dropped| !kept.is_some_and(|kept| kept.is(dropped))) {
        thread.graph.unlink(handle.reference(), dropped, Role::Bound);
    }
    outcome
}

pub fn set_stream(thread: &Thread, handle: &RefTo<Handle>, stream: Id) -> Result<()> {
    let new = Stream::find_on(thread, stream, &handle.device)?;
    let timeline = Stream::timeline_or_default(new.as_ref(), &handle.device);
    timeline.raw.check_token()?;
    handle.with_bindings(|bindings| {
        let old = handle.stream.lock().clone();
        let old_timeline = Stream::timeline_or_default(old.as_ref(), &handle.device);
        let is_move = !Arc::ptr_eq(old_timeline, timeline);
        rebind(thread, handle, old.as_ref().map(RefTo::reference), new.as_ref().map(RefTo::reference), || {
            let shares_memory = is_move && bindings.scratch().any(|memory| !memory.is_empty());
            let last_use = shares_memory.then(|| handle.last_use());
            if let Some(last_use) = &last_use {
                bindings.scratch().for_each(|memory| memory.used_until(last_use));
            }
            let unordered =
                bindings.earlier_uses.hand_over(&handle.device, old_timeline, last_use.as_ref(), timeline)?;
            if is_move {
                bindings.lease = bindings.lease.take().and_then(|work| work.leave(old_timeline));
            }
            let bind = |stream: &Timeline| {
                // SAFETY: the handle is alive, and depends on the stream and on the workspace.
                handle.native.call(&handle.device, |library, native| unsafe {
                    library.set_stream(native, stream.raw.native())?;
                    // Setting a stream makes cuBLAS forget its workspace.
                    bindings.workspace.iter().try_for_each(|it| library.set_workspace(native, it.address, it.size))
                })
            };
            bind(timeline).inspect_err(|_| {
                // If the way back fails too, the handle may be on the new stream, which must then stay alive.
                if bindings.workspace.is_some() && bind(old_timeline).is_err() {
                    new.iter().for_each(|new| _ = thread.graph.link(handle.reference(), new.reference(), Role::Fixed));
                }
            })?;
            bindings.earlier_uses = unordered;
            Ok(())
        })?;
        handle.stream.lock().clone_from(&new);
        Ok(())
    })
}

pub fn set_workspace(thread: &Thread, handle: &RefTo<Handle>, new: Option<Workspace>) -> Result<()> {
    handle.with_bindings(|bindings| {
        let (library, old) = (handle.native.library, bindings.workspace.as_ref());
        // There is none to take away, and a null would cost the library the one that it made for itself.
        if new.is_none() && old.is_none() && !library.has_fallback_workspace() && bindings.memory_handler.is_none() {
            return Ok(());
        }
        handle.check_workspace(bindings, new.as_ref().map_or(0, |new| new.size))?;
        rebind(thread, handle, old.map(|old| &old.buffer), new.as_ref().map(|new| &new.buffer), || {
            let timeline = handle.timeline();
            if let Some(old) = old {
                old.memory.used_until(&handle.last_use());
            }
            if let Some(new) = new.as_ref().filter(|new| !Arc::ptr_eq(&new.timeline, &timeline)) {
                bindings.earlier_uses.add(&Point::now(&new.timeline));
                bindings.earlier_uses.order_before(&handle.device, &timeline, timeline.raw.capture()?)?;
            }
            // SAFETY: the handle is alive, and depends on its stream and on the new workspace.
            handle.native.call(&handle.device, |library, native| unsafe {
                match &new {
                    Some(new) => library.set_workspace(native, new.address, new.size),
                    // The second call gives cuBLAS its own workspace back.
                    None => library
                        .set_workspace(native, 0, 0)
                        .and_then(|()| library.set_stream(native, timeline.raw.native())),
                }
            })
        })?;
        if new.is_none() && bindings.memory_handler.is_none() {
            bindings.earlier_uses = EarlierUses::default();
        }
        (bindings.workspace, bindings.lease) = (new, None);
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

    fn blocked_by(&self) -> Result<Option<Wait>> {
        self.device.capture()
    }

    fn release(&mut self) -> Result<()> {
        let (native, known) = (self.native, self.native.library.known);
        let lease = self.bindings.get_mut().as_mut().and_then(|bindings| bindings.lease.take());
        let unbind = |library: &Library, native| {
            // SAFETY: the handle is alive, and the stream is a token.
            if library.has_stream() { unsafe { library.set_stream(native, 0) } } else { Ok(()) }
        };
        match lease.and_then(|work| work.leave(&self.timeline())) {
            Some(LeasedWork(points)) if native.call(&self.device, unbind).is_ok() => {
                lease_cache::put(&self.device, Key::Handle(known), Item::Handle(native, points))
            }
            // SAFETY: an object is released once.
            _ => unsafe { native.destroy(&self.device) },
        }
    }
}

impl Drop for Handle {
    /// Not every library's destroy is documented to wait for the handle's work, and the destroy may have failed.
    fn drop(&mut self) {
        let bindings = self.bindings.get_mut().take().unwrap_or_default();
        for memory in bindings.scratch() {
            memory.used_until(&self.last_use());
        }
    }
}
