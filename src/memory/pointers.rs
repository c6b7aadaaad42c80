//! `cukeep_malloc` and `cukeep_free`, and the map from an address to its allocation.
//!
//! Most such allocations come from a pool and go straight back, which runs no foreign code and waits for nothing. So
//! they stay *loose*, in this map alone. One is *listed* in the table, under a hidden id, as soon as it needs what
//! the table offers: the queue, a further stream, or being found by a shutdown.

use super::allocation::{self, Allocation, Loose};
use super::allocator::{At, Return};
use crate::error::{Error, Result, Status, error};
use crate::os::fork::{self, PerProcess};
use crate::os::hash::{IntMap, mix};
use crate::os::sync::Lock;
use crate::registry::counters::Count;
use crate::registry::{self, Held, Id, Thread, Vacancy};
use crate::resource::stream::Stream;

const SHARDS: usize = 16;

enum Entry {
    Loose(Loose),
    Listed(Id),
}

impl Entry {
    /// Runs no foreign code.
    fn list(&mut self, thread: &Thread) -> Result<Id> {
        if let Self::Listed(id) = *self {
            return Ok(id);
        }
        let vacancy = Vacancy::even_at_exit(thread)?;
        let Self::Loose(loose) = std::mem::replace(self, Self::Listed(Id::NULL)) else { unreachable!("see above") };
        let id = loose.list(vacancy);
        // It was counted when it was allocated.
        thread.count(Count::Created, -1);
        *self = Self::Listed(id);
        Ok(id)
    }

    fn is_taken(&self) -> bool {
        match self {
            Self::Loose(Loose { allocator, stream, .. }) => {
                allocator.reference().is_down() || stream.as_ref().is_some_and(|stream| stream.reference().is_down())
            }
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
        if let Some(older) = self.latest.insert(address, entry) {
            self.shadow(address, older);
        }
    }

    #[cold]
    fn shadow(&mut self, address: usize, older: Entry) {
        self.shadowed.entry(address).or_default().push(older);
    }

    #[inline(always)]
    fn remove(&mut self, address: usize) -> Option<Entry> {
        let entry = self.latest.remove(&address);
        if !self.shadowed.is_empty() {
            self.uncover(address);
        }
        entry
    }

    #[cold]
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

/// For a takedown. If the table is full an allocation stays loose, and keeps its parents as an abandoned one would.
pub fn list_taken(thread: &Thread) -> bool {
    let mut listed = 0;
    for Shard(map) in MAP.existing().into_iter().flatten() {
        let Map { latest, shadowed } = &mut *map.lock();
        let entries = latest.values_mut().chain(shadowed.values_mut().flatten());
        let taken = entries.filter(|entry| matches!(entry, Entry::Loose(_)) && entry.is_taken());
        listed += taken.filter_map(|entry| entry.list(thread).ok()).count();
    }
    listed > 0
}

#[cold]
fn unknown(address: usize) -> Error {
    error!(InvalidArgument, "{address:#x} is not a pointer from cukeep_malloc, or it was freed already")
}

#[inline(always)]
pub fn malloc(thread: &Thread, allocator: Id, size: usize, stream: Id) -> Result<usize> {
    let vacancy = Vacancy::new(thread)?;
    let loose = Loose::allocate(thread, allocator, size, stream)?;
    let Some((address, returns)) = loose.block.as_ref().map(|block| (block.address, block.returns)) else {
        return Ok(0);
    };
    let mut map = shard(address).lock();
    if map.latest.try_reserve(1).is_err() {
        registry::retire(thread, loose.list(vacancy))?;
        return Err(error!(OutOfMemory, "there is no host memory left to grow the pointer map"));
    }
    if returns == Return::AtOnce {
        thread.count(Count::Created, 1);
        map.insert(address, Entry::Loose(loose));
    } else {
        map.insert(address, Entry::Listed(loose.list(vacancy)));
    }
    Ok(address)
}

/// Frees a loose allocation if `now` allows and nothing is in the way. Any other is left on the pending list.
#[inline(always)]
pub fn free(thread: &Thread, address: usize, stream: Id, now: bool) -> Result<()> {
    if address == 0 {
        return Ok(());
    }
    let mut map = shard(address).lock();
    let entry = if thread.is_releasing() { map.remove_forwarded(address) } else { map.remove(address) };
    drop(map);
    let Some(mut entry) = entry else { return if fork::depth() > 0 { Ok(()) } else { Err(unknown(address)) } };
    if let Entry::Loose(loose) = &mut entry
        && now
        && free_loose(thread, loose, stream)
    {
        return Ok(());
    }
    free_listed(thread, address, entry, stream)
}

#[inline(always)]
fn free_loose(thread: &Thread, loose: &mut Loose, stream: Id) -> bool {
    let Loose { allocator, stream: own, block } = loose;
    let other;
    let stream = if stream.is_null() || own.as_ref().is_some_and(|own| own.reference().had_id(thread, stream)) {
        own.as_ref()
    } else {
        let Ok(found) = Stream::find_on(thread, stream, &allocator.device) else { return false };
        other = found;
        other.as_ref()
    };
    let stream = Stream::timeline_or_default(stream, &allocator.device).ordering();
    let Ok(Some(epoch)) = stream.note() else { return false };
    match block.take().map_or(Ok(()), |block| allocator.free(block, At { stream, epoch })) {
        Ok(()) => thread.count(Count::Released, 1),
        Err(_) => thread.count_failure(true),
    }
    true
}

/// Fails, and keeps the entry, only if the table is full or `stream` never was one.
#[inline(never)]
fn free_listed(thread: &Thread, address: usize, mut entry: Entry, stream: Id) -> Result<()> {
    let listed = entry.list(thread).and_then(|id| {
        match Stream::find_optional(thread, stream) {
            Err(error) if error.status == Status::InvalidId => return Err(error),
            Ok(Some(stream)) => Allocation::find(thread, id).into_iter().for_each(|it| it.free_on(stream.clone())),
            _ => {}
        }
        Ok(id)
    });
    registry::retire(thread, listed.inspect_err(|_| shard(address).lock().insert(address, entry))?)
}

fn find(thread: &Thread, address: usize) -> Result<Held<Allocation>> {
    let id = shard(address).lock().latest.get_mut(&address).map(|entry| entry.list(thread));
    match id {
        Some(id) => Allocation::find(thread, id?),
        None if fork::depth() > 0 => Err(error!(Forked, "{address:#x} was not allocated in this forked process")),
        None => Err(unknown(address)),
    }
}

pub fn use_on(thread: &Thread, address: usize, stream: Id) -> Result<()> {
    if address == 0 { Ok(()) } else { allocation::use_on(thread, &find(thread, address)?, stream) }
}
