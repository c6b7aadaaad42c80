//! The slot table: chunks that are allocated on need and never move, and each thread's cache of vacant slots.

use std::alloc::{Layout, alloc_zeroed};
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};

use super::counters::Count;
use super::id::{INDEX_BITS, Id, Kind, Stamp};
use super::object::{Body, Destructor, Object};
use super::reference::{Held, Ref};
use super::slot::Slot;
use super::state::{ADOPTED, ALIAS, INTERNAL, LIVE, OCCUPIED, SIMPLE};
use super::thread::Thread;
use crate::error::{Error, Result, refuse};
use crate::gate::{self, Phase};
use crate::os::sync::Lock;

const CAPACITY: u32 = if cfg!(feature = "checks") { 64 } else { 1 << INDEX_BITS };
const CHUNK: u32 = if cfg!(feature = "checks") { 8 } else { 1 << 14 };
/// Slots move between the table and a thread this many at a time.
const BATCH: usize = if cfg!(feature = "checks") { 2 } else { 32 };

pub struct Table {
    chunks: [AtomicPtr<Slot>; (CAPACITY / CHUNK) as usize],
    /// Slots below this have been handed out at some time. Written under `free`.
    used: AtomicU32,
    /// Vacant slots, with room for all. A list through the slots would cost a thread one cache miss after another for
    /// those that the reaper has emptied.
    free: Lock<Vec<u32>>,
}

impl Table {
    pub fn new() -> Self {
        let chunks = [const { AtomicPtr::new(ptr::null_mut()) }; (CAPACITY / CHUNK) as usize];
        Self { chunks, used: AtomicU32::new(1), free: Lock::default() }
    }

    /// The slot at any index that an id can hold, if its chunk exists.
    #[inline(always)]
    pub fn get(&self, index: u32) -> Option<&'static Slot> {
        // Acquire pairs with the store in `grow`.
        let chunk = self.chunks.get((index % (1 << INDEX_BITS) / CHUNK) as usize)?.load(Acquire);
        // SAFETY: a chunk has `CHUNK` zero-initialized slots and is never freed.
        (!chunk.is_null()).then(|| unsafe { &*chunk.add((index % CHUNK) as usize) })
    }

    /// The slot at an index that the table handed out.
    #[inline(always)]
    pub fn at(&self, index: u32) -> &'static Slot {
        self.get(index).expect("a slot that was handed out has a chunk")
    }

    /// Every slot that has ever been used.
    pub fn slots(&self) -> impl Iterator<Item = &'static Slot> {
        // Acquire pairs with the store in `grow`.
        (1..self.used.load(Acquire)).map(|index| self.at(index))
    }

    /// Takes the first slot that was never used.
    fn grow(&self, free: &mut Vec<u32>) -> Result<&'static Slot> {
        let index = self.used.load(Relaxed);
        if index == CAPACITY {
            refuse!(OutOfMemory, "the id table is full: its limit is {} ids and objects; destroy some", CAPACITY - 1);
        }
        if self.get(index).is_none() {
            let has_room = free.try_reserve((index + CHUNK) as usize).is_ok();
            // SAFETY: the layout is not empty.
            let chunk = has_room.then(|| unsafe { alloc_zeroed(Layout::new::<[Slot; CHUNK as usize]>()) });
            let Some(chunk) = chunk.filter(|chunk| !chunk.is_null()) else {
                refuse!(OutOfMemory, "there is no host memory left to grow the id table");
            };
            self.chunks[(index / CHUNK) as usize].store(chunk.cast(), Release);
        }
        let slot = self.at(index);
        slot.set_index(index);
        self.used.store(index + 1, Release);
        Ok(slot)
    }
}

/// A thread's vacant slots, so that creating and destroying take no lock.
pub struct Cache {
    slots: [Cell<Option<&'static Slot>>; 2 * BATCH],
    len: Cell<usize>,
}

impl Cache {
    pub fn new() -> Self {
        Self { slots: [const { Cell::new(None) }; 2 * BATCH], len: Cell::new(0) }
    }

    #[inline(always)]
    fn pop(&self) -> Option<&'static Slot> {
        let len = self.len.get().checked_sub(1)?;
        self.len.set(len);
        self.slots[len % self.slots.len()].get()
    }

    #[inline(always)]
    fn push(&self, table: &Table, slot: &'static Slot) {
        if self.len.get() == self.slots.len() {
            self.give_back(table, BATCH);
        }
        self.slots[self.len.get() % self.slots.len()].set(Some(slot));
        self.len.set(self.len.get() + 1);
    }

    #[cold]
    fn refill(&self, table: &Table) -> Result<&'static Slot> {
        let mut free = table.free.lock();
        let mut take = || match free.pop() {
            // The store fetches the slot, and all of a batch are fetched side by side.
            Some(index) => Ok(table.at(index)).inspect(|slot| slot.set_next(0)),
            None => table.grow(&mut free),
        };
        let wanted = take()?;
        (1..BATCH).map_while(|_| take().ok()).for_each(|slot| self.push(table, slot));
        Ok(wanted)
    }

    #[cold]
    pub fn give_back(&self, table: &Table, count: usize) {
        table.free.lock().extend((0..count).map_while(|_| self.pop()).map(Slot::index));
    }
}

/// Makes a slot with neither id nor object available again.
#[inline(always)]
pub fn recycle(thread: &Thread, slot: &'static Slot) {
    if slot.state.vacate() {
        thread.cache.push(&thread.registry.table, slot);
    }
}

/// A slot taken ahead of creating its object, so that nothing can fail once the native object exists.
pub struct Vacancy<'a> {
    thread: &'a Thread,
    slot: &'static Slot,
    flags: u64,
}

/// A vacancy that is kept beyond one call. Unless it is resumed, its slot is lost.
pub struct Parked(&'static Slot);

impl Parked {
    #[inline(always)]
    pub fn resume(self, thread: &Thread) -> Vacancy<'_> {
        Vacancy { thread, slot: self.0, flags: 0 }
    }
}

impl<'a> Vacancy<'a> {
    #[inline(always)]
    pub fn park(self) -> Parked {
        Parked(ManuallyDrop::new(self).slot)
    }

    #[inline(always)]
    pub fn new(thread: &'a Thread) -> Result<Self> {
        if gate::process_phase() != Phase::Up {
            return Err(Error::EXITING);
        }
        let slot = match thread.cache.pop() {
            Some(slot) => slot,
            None => thread.cache.refill(&thread.registry.table)?,
        };
        Ok(Self { thread, slot, flags: 0 })
    }

    /// For an object that the counters leave out: a runtime, a hold, or something that cukeep keeps for itself.
    pub fn internal(thread: &'a Thread) -> Result<Self> {
        let mut vacancy = Self::new(thread)?;
        vacancy.flags = INTERNAL;
        Ok(vacancy)
    }

    #[inline(always)]
    fn publish(self, kind: Kind, native: usize, links: [u32; 2], flags: u64) -> Id {
        let Self { thread, slot, flags: own } = *ManuallyDrop::new(self);
        let stamp = Stamp::new(kind, slot.state.load().stamp().generation());
        slot.describe(native, links);
        if (flags | own) & (OCCUPIED | INTERNAL) == OCCUPIED {
            thread.count(Count::Created, 1);
        }
        slot.state.publish(stamp, flags | own);
        Id::new(thread.registry.tag, stamp, slot.index())
    }

    #[inline(always)]
    fn occupy(self, kind: Kind, native: usize, parents: [Option<u32>; 2], body: Body, flags: u64) -> Id {
        let links = [parents[0].unwrap_or(0), parents[1].unwrap_or(0)];
        // SAFETY: this vacancy owns the slot, and nobody reads the body before the state is published.
        unsafe { (*self.slot.body.get()).write(body) };
        self.publish(kind, native, links, flags | OCCUPIED)
    }

    /// Stores an object and issues its first id.
    #[inline(always)]
    pub fn fill(self, kind: Kind, native: usize, object: impl Object) -> Id {
        self.occupy(kind, native, indices(&object), Body::object(object), LIVE)
    }

    /// Stores an object that has no id.
    pub fn fill_without_id<T: Object>(self, kind: Kind, native: usize, object: T) -> Held<T> {
        let slot = self.slot;
        self.occupy(kind, native, indices(&object), Body::object(object), 0);
        // SAFETY: with no id to hold it, the object's first reference is ours.
        unsafe { Ref::from_counted(slot) }.downcast().expect("the object was just stored with this type")
    }

    #[inline(always)]
    pub fn adopt(self, native: usize, destructor: Destructor, runtime: Option<Ref>) -> Id {
        let flags = if runtime.is_none() { LIVE | ADOPTED | SIMPLE } else { LIVE | ADOPTED };
        let runtime = runtime.map(|runtime| runtime.into_counted().index());
        self.occupy(Kind::Handle, native, [runtime, None], Body::adopted(destructor), flags)
    }

    /// Issues another id for an object. The caller has counted a reference for it.
    pub(super) fn alias(self, kind: Kind, object: &Slot) -> Id {
        let links = [object.index(), object.state.load().stamp().0];
        self.publish(kind, object.native(), links, LIVE | ALIAS)
    }
}

#[inline(always)]
fn indices(object: &impl Object) -> [Option<u32>; 2] {
    let [first, second] = object.parents();
    [first.map(Ref::index), second.map(Ref::index)]
}

impl Drop for Vacancy<'_> {
    #[inline]
    fn drop(&mut self) {
        self.thread.cache.push(&self.thread.registry.table, self.slot);
    }
}
