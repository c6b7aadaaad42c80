//! The pointer map: from an address that `cukeep_malloc` gave out to the hidden id of its allocation.

use super::allocation::{self, Allocation};
use crate::error::{Error, Result, Status, error};
use crate::os::fork::{self, PerProcess};
use crate::os::hash::{IntMap, mix};
use crate::os::sync::Lock;
use crate::registry::{self, Held, Id, Thread};
use crate::resource::stream::Stream;

const SHARDS: usize = 16;

#[derive(Clone, Copy)]
struct Entry {
    allocation: Id,
    /// The id by which its stream was named.
    stream: Id,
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

#[inline]
fn shard(address: usize) -> &'static Lock<Map> {
    // Bits that the map inside does not use.
    &MAP.get()[(mix(address as u64) >> 40) as usize % SHARDS].0
}

impl Map {
    #[inline]
    fn insert(&mut self, address: usize, entry: Entry) -> Result<()> {
        let full = |_| error!(OutOfMemory, "there is no host memory left to grow the pointer map");
        self.latest.try_reserve(1).map_err(full)?;
        if let Some(older) = self.latest.insert(address, entry) {
            self.shadowed.entry(address).or_default().push(older);
        }
        Ok(())
    }

    #[inline]
    fn remove(&mut self, address: usize) -> Option<Entry> {
        let entry = self.latest.remove(&address)?;
        if !self.shadowed.is_empty()
            && let Some(mut older) = self.shadowed.remove(&address)
        {
            self.latest.extend(older.pop().map(|next| (address, next)));
            if !older.is_empty() {
                self.shadowed.insert(address, older);
            }
        }
        Some(entry)
    }

    /// The latest entry that no shutdown has taken.
    #[cold]
    fn remove_untaken(&mut self, address: usize) -> Option<Entry> {
        let mut taken = Vec::new();
        let found = std::iter::from_fn(|| self.remove(address)).find(|entry| {
            let is_live = registry::native(entry.allocation).is_ok();
            taken.extend((!is_live).then_some(*entry));
            is_live
        });
        // They were in the map a moment ago, so there is room.
        taken.into_iter().rev().for_each(|entry| _ = self.insert(address, entry));
        found
    }
}

#[cold]
fn unknown(address: usize) -> Error {
    error!(InvalidArgument, "{address:#x} is not a pointer from cukeep_malloc, or it was freed already")
}

#[inline]
pub fn malloc(thread: &Thread, allocator: Id, size: usize, stream: Id) -> Result<usize> {
    let (allocation, address) = Allocation::create(thread, allocator, size, stream)?;
    let kept = if address == 0 { Ok(()) } else { shard(address).lock().insert(address, Entry { allocation, stream }) };
    if address == 0 || kept.is_err() {
        registry::retire(thread, allocation)?;
    }
    kept.map(|()| address)
}

/// Leaves the allocation on the thread's pending list.
#[inline]
pub fn free(thread: &Thread, address: usize, stream: Id) -> Result<()> {
    if address == 0 {
        return Ok(());
    }
    let mut map = shard(address).lock();
    // A shutdown leaves the user's entry for the user's free. An allocator that it makes forward means the one below.
    let forwarded = if thread.is_releasing() { map.remove_untaken(address) } else { None };
    let Some(entry) = forwarded.or_else(|| map.remove(address)) else {
        return if fork::depth() > 0 { Ok(()) } else { Err(unknown(address)) };
    };
    drop(map);
    if !stream.is_null() && stream != entry.stream {
        redirect(thread, entry.allocation, stream).inspect_err(|_| _ = shard(address).lock().insert(address, entry))?;
    }
    registry::retire(thread, entry.allocation)
}

/// Fails only for what never was a stream.
fn redirect(thread: &Thread, allocation: Id, stream: Id) -> Result<()> {
    match (Stream::find(thread, stream), Allocation::find(thread, allocation)) {
        (Err(error), _) if error.status == Status::InvalidId => return Err(error),
        (Ok(stream), Ok(allocation)) => allocation.free_on(stream),
        _ => {}
    }
    Ok(())
}

pub fn find(thread: &Thread, address: usize) -> Result<Held<Allocation>> {
    let entry = shard(address).lock().latest.get(&address).copied();
    match entry {
        Some(entry) => Allocation::find(thread, entry.allocation),
        None if fork::depth() > 0 => Err(error!(Forked, "{address:#x} was not allocated in this forked process")),
        None => Err(unknown(address)),
    }
}

pub fn use_on(thread: &Thread, address: usize, stream: Id) -> Result<()> {
    if address == 0 { Ok(()) } else { allocation::use_on(thread, &find(thread, address)?, stream) }
}
