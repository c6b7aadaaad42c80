//! `cukeep_malloc` and `cukeep_free`, and the map from an address to its allocation.
//!
//! Most such allocations come from a pool and go straight back, which runs no foreign code and waits for nothing. So
//! they stay *loose*, in this map alone. One is *listed* in the table, under a hidden id, as soon as it needs what
//! the table offers: the queue, a further stream, or being found by a shutdown.

use std::collections::hash_map;

use super::allocation::{self, Allocation, Purpose};
use super::allocator::{Allocator, At, Block, Return};
use crate::device::{Memory, Ownership};
use crate::error::{Error, Result, Status, error};
use crate::os::fork::{self, PerProcess};
use crate::os::hash::{IntMap, mix};
use crate::os::reserve;
use crate::os::sync::Lock;
use crate::registry::counters::Count;
use crate::registry::{self, Held, Id, Parked, Thread, Vacancy};
use crate::resource::stream::Stream;

const SHARDS: usize = 16;

/// Whole words only: copying a struct just after writing its bytes one by one stalls the processor.
struct Loose {
    allocator: Held<Allocator>,
    stream: Option<Held<Stream>>,
    size: usize,
    /// The block's note, and above it the kind of memory.
    label: u64,
    /// The slot that it would be listed in, so that a free cannot fail.
    slot: Parked,
}

#[inline(always)]
fn block(address: usize, size: usize, label: u64) -> Block {
    let memory = [Memory::Plain, Memory::Pinned, Memory::Managed, Memory::Plain][(label >> 32) as usize % 4];
    Block { note: label as u32, ..Block::new(address, size, memory, Return::AtOnce) }
}

#[inline(always)]
fn is_down(allocator: &Held<Allocator>, stream: Option<&Held<Stream>>) -> bool {
    allocator.reference().is_down() || stream.is_some_and(|stream| stream.reference().is_down())
}

enum Entry {
    Loose(Loose),
    Listed(Id),
}

impl Entry {
    /// Runs no foreign code.
    fn list(&mut self, thread: &Thread, address: usize) -> Id {
        let id = match std::mem::replace(self, Self::Listed(Id::NULL)) {
            Self::Listed(id) => id,
            Self::Loose(Loose { allocator, stream, size, label, slot }) => {
                // It was counted when it was allocated.
                thread.count(Count::Created, -1);
                Allocation::list(
                    slot.resume(thread),
                    Purpose::Pointer,
                    allocator,
                    stream,
                    Some(block(address, size, label)),
                )
            }
        };
        *self = Self::Listed(id);
        id
    }

    fn is_taken(&self) -> bool {
        match self {
            Self::Loose(Loose { allocator, stream, .. }) => is_down(allocator, stream.as_ref()),
            Self::Listed(id) => registry::native(*id).is_err(),
        }
    }
}

#[derive(Default)]
struct Map {
    latest: IntMap<usize, Entry>,
    /// Older entries for an address that was given twice: by an allocator that forwards to another, or after a reset.
    shadowed: IntMap<usize, Vec<Entry>>,
}

#[derive(Default)]
#[repr(align(64))]
struct Shard(Lock<Map>);

static MAP: PerProcess<[Shard; SHARDS]> = PerProcess::new(Default::default);

#[inline(always)]
fn shard(address: usize) -> &'static Lock<Map> {
    // Bits that the map inside does not use.
    &MAP.get()[(mix(address as u64) >> 40) as usize % SHARDS].0
}

impl Map {
    #[inline(always)]
    fn insert(&mut self, address: usize, entry: Entry) {
        match self.latest.entry(address) {
            hash_map::Entry::Vacant(place) => _ = place.insert(entry),
            hash_map::Entry::Occupied(mut place) => {
                let older = place.insert(entry);
                self.shadow(address, older);
            }
        }
    }

    #[cold]
    fn shadow(&mut self, address: usize, older: Entry) {
        self.shadowed.entry(address).or_default().push(older);
    }

    fn remove(&mut self, address: usize) -> Option<Entry> {
        let entry = self.latest.remove(&address);
        self.uncover(address);
        entry
    }

    fn uncover(&mut self, address: usize) {
        let Some(mut older) = self.shadowed.remove(&address) else { return };
        self.latest.extend(older.pop().map(|next| (address, next)));
        if !older.is_empty() {
            self.shadowed.insert(address, older);
        }
    }

    /// A shutdown leaves the user's entry for the user's free. An allocator that it makes forward means one below.
    #[cold]
    fn remove_forwarded(&mut self, address: usize) -> Option<Entry> {
        let older = self.shadowed.get_mut(&address).filter(|_| self.latest.get(&address).is_some_and(Entry::is_taken));
        let Some(older) = older else { return self.remove(address) };
        let entry = older.remove(older.iter().rposition(|entry| !entry.is_taken()).unwrap_or(older.len() - 1));
        if older.is_empty() {
            self.shadowed.remove(&address);
        }
        Some(entry)
    }
}

fn list_loose(thread: &Thread, mut wanted: impl FnMut(&Entry) -> bool) {
    for Shard(map) in MAP.existing().into_iter().flatten() {
        let Map { latest, shadowed } = &mut *map.lock();
        let older =
            shadowed.iter_mut().flat_map(|(address, entries)| entries.iter_mut().map(move |entry| (address, entry)));
        let loose =
            latest.iter_mut().chain(older).filter(|(_, entry)| matches!(entry, Entry::Loose(_)) && wanted(entry));
        loose.for_each(|(&address, entry)| _ = entry.list(thread, address));
    }
}

/// For a takedown: lists the loose allocations whose allocator or stream is down.
pub fn list_taken(thread: &Thread) {
    list_loose(thread, Entry::is_taken);
}

/// For a census.
pub fn list_all(thread: &Thread) -> Result<()> {
    let mut room = Ok(());
    list_loose(thread, |_| {
        room = room.clone().and_then(|()| reserve::check());
        room.is_ok()
    });
    room
}

#[cold]
fn unknown(address: usize) -> Error {
    error!(InvalidArgument, "{address:#x} is not a pointer from cukeep_malloc, or it was freed already")
}

#[inline(always)]
pub fn malloc(thread: &Thread, allocator: Id, size: usize, stream: Id) -> Result<usize> {
    reserve::check()?;
    let vacancy = Vacancy::new(thread)?;
    let allocator = Allocator::find(thread, allocator)?;
    let stream = Stream::find_on(thread, stream, &allocator.device)?;
    if size == 0 {
        return Ok(0);
    }
    let timeline = Stream::timeline_or_default(stream.as_ref(), &allocator.device);
    let attempted = allocator.attempt(thread, size, timeline);
    if let Ok(Block { address, memory, note, returns: Return::AtOnce, inner: None, .. }) = attempted
        && !timeline.has_stand_in()
    {
        let mut map = shard(address).lock();
        // Under the lock, so that a takedown finds the entry or we find its mark.
        if !is_down(&allocator, stream.as_ref()) && map.latest.try_reserve(1).is_ok() {
            let label = (memory as u64) << 32 | u64::from(note);
            map.insert(address, Entry::Loose(Loose { allocator, stream, size, label, slot: vacancy.park() }));
            thread.count(Count::Created, 1);
            return Ok(address);
        }
    }
    let block = allocator.finish_serving(thread, size, timeline, attempted)?;
    let address = block.address;
    let token =
        allocation::confirm(thread, Allocation::list(vacancy, Purpose::Pointer, allocator, stream, Some(block)))?;
    let mut map = shard(address).lock();
    map.latest
        .try_reserve(1)
        .map_err(|_| error!(OutOfMemory, "there is no host memory left to grow the pointer map"))?;
    map.insert(address, Entry::Listed(token.into_id()));
    Ok(address)
}

/// Frees a loose allocation if `now` allows and nothing is in the way. Any other is left on the pending list.
#[inline(always)]
pub fn free(thread: &Thread, address: usize, stream: Id, now: bool) -> Result<()> {
    if address == 0 {
        return Ok(());
    }
    let mut map = shard(address).lock();
    if !now || !map.shadowed.is_empty() {
        let entry = if thread.is_releasing() { map.remove_forwarded(address) } else { map.remove(address) };
        drop(map);
        return free_listed(thread, address, entry, stream);
    }
    let entry = map.latest.remove(&address);
    drop(map);
    match entry {
        Some(Entry::Loose(loose)) => free_loose(thread, address, loose, stream),
        other => free_listed(thread, address, other, stream),
    }
}

#[inline(always)]
fn free_loose(thread: &Thread, address: usize, loose: Loose, stream: Id) -> Result<()> {
    let Loose { allocator, stream: own, size, label, slot } = loose;
    let is_own = stream.is_null() || own.as_ref().is_some_and(|own| own.reference().first_id(thread) == stream);
    let other = if is_own { None } else { Stream::find_on(thread, stream, &allocator.device).ok().flatten() };
    let timeline = Stream::timeline_or_default(other.as_ref().or(own.as_ref()), &allocator.device).ordering();
    // A borrowed stream is asked at once, and a hold must be able to wait for that as for any release.
    let is_quick = (is_own || other.is_some()) && timeline.ownership != Ownership::Borrowed;
    let epoch = if is_quick { timeline.note().ok().flatten() } else { None };
    let Some(epoch) = epoch else {
        return free_listed(
            thread,
            address,
            Some(Entry::Loose(Loose { allocator, stream: own, size, label, slot })),
            stream,
        );
    };
    match allocator.free(block(address, size, label), At { stream: timeline, epoch }) {
        Ok(()) => thread.count(Count::Released, 1),
        Err(_) => thread.count_failure(true),
    }
    drop(slot.resume(thread));
    Ok(())
}

/// Keeps the entry if `stream` never was one.
#[inline(never)]
fn free_listed(thread: &Thread, address: usize, entry: Option<Entry>, stream: Id) -> Result<()> {
    let Some(mut entry) = entry else { return if fork::depth() > 0 { Ok(()) } else { Err(unknown(address)) } };
    let id = entry.list(thread, address);
    match Stream::find_optional(thread, stream) {
        Err(error) if error.status == Status::InvalidId => {
            shard(address).lock().insert(address, entry);
            return Err(error);
        }
        Ok(Some(stream)) => _ = Allocation::find(thread, id).map(|allocation| allocation.free_on(stream)),
        _ => {}
    }
    registry::retire(thread, id)
}

/// The hidden id of an allocation, which is listed from then on.
pub fn id_of(thread: &Thread, address: usize) -> Option<Id> {
    shard(address).lock().latest.get_mut(&address).map(|entry| entry.list(thread, address))
}

fn find(thread: &Thread, address: usize) -> Result<Held<Allocation>> {
    match id_of(thread, address) {
        Some(id) => Allocation::find(thread, id),
        None if fork::depth() > 0 => Err(error!(Forked, "{address:#x} was not allocated in this forked process")),
        None => Err(unknown(address)),
    }
}

pub fn use_on(thread: &Thread, address: usize, stream: Id) -> Result<()> {
    if address == 0 { Ok(()) } else { allocation::use_on(thread, &find(thread, address)?, stream) }
}
