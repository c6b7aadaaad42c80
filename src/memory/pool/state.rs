//! A pool's settings and state, and how it learns which frees its streams have passed.

use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};

use super::caches::Caches;
use super::chunk::{Lists, Reservation};
use crate::device::Timeline;
use crate::error::{Result, error};
use crate::memory::allocator::{Allocator, quota_of};
use crate::memory::block::Block;
use crate::memory::buffer::{Buffer, Purpose};
use crate::memory::sources::virtual_memory::AddressRange;
use crate::object::RefTo;
use crate::os::spin_lock::SpinLock;
use crate::release::Thread;

/// How many streams one miss asks after, so that its cost does not grow with them.
pub const STREAMS_PER_MISS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Growing,
    Arena,
    FixedSize { block: usize, chunk: usize },
}

pub struct Pool {
    pub(super) caches: Caches,
    pub(super) lists: Arc<SpinLock<Lists>>,
    /// Over a virtual source, where all but the small requests lie.
    pub(super) range: Option<Range>,
    pub(super) upstream: RefTo<Allocator>,
    pub(super) kind: Kind,
    pub(super) initial: usize,
    pub(super) maximum: usize,
    /// Whether it, or anything upstream, has a quota. It then wastes nothing, since all of that is promised.
    pub(super) is_bounded: bool,
    pub(super) reserved: Arc<AtomicUsize>,
    /// How many threads are between reserving a chunk and entering it in the free lists.
    pub(super) growing: AtomicUsize,
    /// Whether it has ever grown while blocks were waiting for their streams.
    pub(super) grew_instead_of_waiting: AtomicBool,
}

/// The one chunk that has a virtual source's addresses.
#[derive(Clone)]
pub struct Range {
    pub(super) lists: Weak<SpinLock<Lists>>,
    pub(super) addresses: RefTo<AddressRange>,
    pub(super) chunk: u32,
}

pub struct Usage {
    pub in_use: usize,
    pub reserved: usize,
    pub largest_free: usize,
}

/// On which streams a thread may make driver calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Touch {
    /// Not on one that another live thread used last, which may begin a capture at any moment. Nor on one whose event
    /// must follow all work of the device, which would break a capture that cukeep cannot see.
    Own,
    /// Also for a borrowed stream that was let go with no event, though it needs such an event.
    Forgotten,
    Any,
}

impl Touch {
    /// Whether an event covers `epoch`, or the thread may record one.
    pub fn can_fence(self, thread: &Thread, stream: &Timeline, epoch: u64) -> bool {
        match self {
            _ if stream.fenced() >= epoch => true,
            Self::Forgotten if stream.is_forgotten() => true,
            Self::Own | Self::Forgotten => {
                !stream.is_anothers(thread) && !stream.is_forgotten() && !stream.is_whole_device()
            }
            Self::Any => true,
        }
    }

    /// Brings what is known of the stream up to date, with an event behind `epoch` if possible. Only a device that is
    /// down fails this: a stream that fails keeps its blocks.
    pub fn poll(self, thread: &Thread, stream: &Timeline, epoch: u64) -> Result<()> {
        let fenced = if self.can_fence(thread, stream, epoch) { stream.fence(epoch) } else { Ok(()) };
        fenced.and_then(|()| stream.catch_up()).or_else(|error| if error.is_down() { Err(error) } else { Ok(()) })
    }
}

impl Pool {
    pub fn of(allocator: &Allocator) -> Result<&Self> {
        allocator.layer("a pool, an arena or a fixed-size allocator")
    }

    pub fn usage(&self, with_largest_free: bool) -> Usage {
        let _merged = with_largest_free.then(|| self.merge());
        let mut lists = self.lists.lock();
        lists.forget_dead_graphs();
        let largest_free = if with_largest_free { lists.largest_free() } else { 0 };
        Usage { in_use: lists.in_use.saturating_sub(self.caches.bytes()), reserved: lists.size, largest_free }
    }

    /// Their addresses and sizes, by address.
    pub fn chunks(&self) -> Vec<(usize, usize)> {
        let lists = self.lists.lock();
        let pieces = lists.all_chunks().into_iter().flat_map(|chunk| &lists.memory(chunk).pieces);
        let mut all: Vec<_> = pieces.map(|piece| (piece.block().address, piece.block().size)).collect();
        drop(lists);
        all.sort_unstable();
        all
    }

    /// Has `allocate` take `size` bytes from the upstream, which count against the maximum until they are back.
    pub(super) fn buy(
        &self,
        thread: &Thread,
        size: usize,
        allocate: impl FnOnce(&Allocator) -> Result<Block>,
    ) -> Result<RefTo<Buffer>> {
        let within = |reserved: usize| reserved.checked_add(size).filter(|&total| total <= self.maximum);
        let at_maximum = || error!(OutOfMemory, "its maximum is {}", self.maximum).with_quota(quota_of(self));
        self.reserved.fetch_update(AcqRel, Acquire, within).map_err(|_| at_maximum())?;
        let reservation = Reservation { reserved: self.reserved.clone(), size };
        let buffer = Buffer::internal(thread, Purpose::Chunk, &self.upstream, allocate)?;
        buffer.attach(Box::new(reservation));
        Ok(buffer)
    }

    /// Brings every free block into the free lists, and keeps the caches empty until the result is dropped.
    pub(super) fn merge(&self) -> impl Drop {
        self.lists.lock().forget_dead_graphs();
        self.caches.empty(&self.lists)
    }

    /// Fences a stream's freed blocks if it may, and cleans those that the stream has passed.
    pub(super) fn reclaim(&self, thread: &Thread, stream: &Timeline, touch: Touch) -> Result<()> {
        let newest = self.lists.lock().newest_epoch(stream.serial);
        let Some(newest) = newest else { return Ok(()) };
        let polled = touch.poll(thread, stream, newest);
        self.lists.lock().clean(stream.serial, stream.passed());
        polled
    }

    /// `reclaim` for the next `count` streams in turn. A pool with one stream has no use for that stream's events.
    pub(super) fn collect(&self, thread: &Thread, own: &Timeline, count: usize, touch: Touch) -> Result<()> {
        let mut lists = self.lists.lock();
        let streams = lists.next_streams(count, Some(own.serial));
        let has_use = lists.lane_count() > 1 || lists.waiting > 0;
        drop(lists);
        streams.iter().filter(|_| has_use).try_for_each(|stream| self.reclaim(thread, stream, touch))
    }

    /// Cleans and closes the lanes of the next `count` streams as far as possible.
    #[cold]
    pub(super) fn close_lanes(&self, thread: &Thread, own: &Timeline, count: usize, touch: Touch) -> Result<()> {
        let _merged = self.merge();
        self.collect(thread, own, count, touch)?;
        let streams = self.lists.lock().next_streams(count, None);
        drop(streams);
        Ok(())
    }
}
