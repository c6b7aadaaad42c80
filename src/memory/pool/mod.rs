//! The stream-ordered pool. An arena and a fixed-size allocator are settings of it.
//!
//! A request goes down these steps until one serves it:
//!
//! 1. its stream's cache of small blocks (`caches`);
//! 2. the blocks that its stream has freed, and the clean ones (`free_lists`);
//! 3. blocks that other streams have finished with (`state`);
//! 4. a new chunk, for which outgrown ones go back (`growth`), so that one stream does not stall another;
//! 5. blocks of any chunk and stream, which its stream then waits for, or a chunk for all the idle ones (`miss`).
//!
//! Over a virtual source, the fourth maps more of one range (`range`). A capture has steps of its own (`graphs`).
//!
//! Steps 1 to 4 take amortized constant time. Step 5, and finding the largest free block, are linear in the streams and
//! in the blocks that those have freed.
//!
//! An allocation makes no driver call on a stream that another live thread used last, since that thread may begin a
//! capture at any moment. It does so only if it would otherwise fail, or has waited 100 ms for pinned memory.
//!
//! Pinned blocks that wait for their stream take up room, so a long-lived block may land in the middle of an arena.

mod caches;
mod chunk;
mod eviction;
mod free_lists;
mod graphs;
mod growth;
mod miss;
mod range;
mod state;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use self::caches::{Caches, Fit};
use self::chunk::Lists;
use self::free_lists::{CLEAN, Lane, State};
use self::growth::PAGE;
use self::state::{Kind, Range, STREAMS_PER_MISS, Touch};
pub use self::state::{Pool, Usage};
use crate::device::{Memory, Timeline};
use crate::error::{Result, error, refuse};
use crate::memory::allocator::{ALIGNMENT, Allocator, At, On, Strategy, possible, quota_of};
use crate::memory::block::Block;
use crate::object::{Facts, RefTo};
use crate::release::Thread;
use crate::table::Id;

const _: () = assert!(free_lists::UNIT == ALIGNMENT);

/// Among several streams, each fences its freed blocks after this many frees, or once they are this part of the pool.
const BATCH_FREES: usize = 32;
const BATCH_DIVISOR: usize = 64;

#[derive(Clone, Copy)]
pub enum Shape {
    Growing {
        initial: usize,
        maximum: Option<usize>,
    },
    /// One reservation, never grown or trimmed.
    Arena {
        size: usize,
    },
    /// Every block has one size.
    FixedSize {
        block: usize,
        blocks_per_chunk: usize,
    },
}

fn aligned(size: usize) -> Result<usize> {
    Ok(possible(size)?.next_multiple_of(ALIGNMENT))
}

pub fn create(thread: &Thread, upstream: &RefTo<Allocator>, shape: Shape) -> Result<Id> {
    let (kind, initial, maximum) = match shape {
        Shape::Growing { initial, maximum: Some(maximum) } if initial > maximum => {
            refuse!(InvalidArgument, "the initial size, {initial}, is above the maximum, {maximum}")
        }
        Shape::Growing { initial, maximum } => {
            (Kind::Growing, aligned(initial)?, maximum.and_then(|most| aligned(most).ok()))
        }
        Shape::Arena { size: 0 } | Shape::FixedSize { block: 0, .. } => refuse!(InvalidArgument, "the size is zero"),
        Shape::Arena { size } => (Kind::Arena, aligned(size)?, Some(aligned(size)?)),
        Shape::FixedSize { block, blocks_per_chunk } => {
            let block = aligned(block)?;
            let count = if blocks_per_chunk == 0 { (PAGE / block).max(1) } else { blocks_per_chunk };
            (Kind::FixedSize { block, chunk: aligned(block.saturating_mul(count))? }, 0, None)
        }
    };
    let is_bounded = maximum.is_some() || kind != Kind::Growing || upstream.any_layer(&|layer| layer.has_quota());
    Allocator::stack(thread, &[upstream], None, || {
        let mut pool = Pool {
            caches: Caches::new(!is_bounded),
            lists: Arc::default(),
            range: None,
            upstream: upstream.clone(),
            kind,
            initial,
            maximum: maximum.unwrap_or(usize::MAX),
            is_bounded,
            reserved: Arc::default(),
            growing: 0.into(),
            grew_instead_of_waiting: false.into(),
        };
        if kind == Kind::Growing {
            pool.range = Range::reserve(thread, &pool)?;
        }
        if initial > 0 && !pool.range.as_ref().map_or(Ok(false), |range| range.map_initial(thread, &pool))? {
            let stream = &upstream.device.default_stream;
            pool.add_chunk(thread, (initial, 0), stream, |upstream| upstream.reserve(thread, initial, None))?;
        }
        Ok(pool)
    })
}

/// Whether the lane's stream should fence what it has freed, so that other threads can have it. An event for the whole
/// device is not worth that.
#[inline(always)]
fn is_fence_due(lists: &Lists, lane: Lane, stream: &Timeline) -> bool {
    let (frees, bytes) = lists.batch(lane);
    let is_full = bytes > 0 && (frees >= BATCH_FREES || bytes >= lists.size / BATCH_DIVISOR);
    lists.lane_count() > 1 && is_full && !stream.is_whole_device()
}

impl Pool {
    /// The block for a request. Smaller than that if it does not fit a fixed block.
    #[inline(always)]
    fn fit(&self, size: usize) -> Fit {
        self.caches.fit(if let Kind::FixedSize { block, .. } = self.kind { block } else { size })
    }

    #[inline(never)]
    fn take(&self, thread: &Thread, wanted: usize, on: On<'_>) -> Result<Block> {
        let (fit @ Fit { size, .. }, stream) = (self.fit(wanted), on.stream);
        if size < wanted {
            let error = error!(OutOfMemory, "{wanted} bytes do not fit the fixed block size, {size}");
            return Err(error.with_quota(quota_of(self)));
        }
        if let Some(capture) = on.capture() {
            return self.take_for_graph(thread, size, on, capture).map(|taken| fit.block(taken, wanted));
        }
        let mut cached = None;
        if !self.caches.is_current(stream) {
            self.renew(thread, stream)?;
            cached = self.caches.take(fit, wanted, stream);
        }
        let mut lists = self.lists.lock();
        let mut lane = lists.lane(stream.serial, stream);
        let is_crowded = cached.is_none() && lists.has_become_crowded();
        if is_crowded || (cached.is_none() && lists.has_waiting(lane)) {
            drop(lists);
            match is_crowded {
                true => self.close_lanes(thread, stream, usize::MAX, Touch::Forgotten)?,
                false => self.reclaim(thread, stream, Touch::Any)?,
            }
            lists = self.lists.lock();
            lane = lists.lane(stream.serial, stream);
        }
        let block = cached.or_else(|| growth::take(&mut lists, lane, size).map(|taken| fit.block(taken, wanted)));
        let is_due = is_fence_due(&lists, lane, stream);
        drop(lists);
        if is_due {
            // The block is good without it, and a failure is remembered as a vendor's error.
            let _ = self.reclaim(thread, stream, Touch::Any);
        }
        block.map_or_else(|| self.miss(thread, size, stream).map(|taken| fit.block(taken, wanted)), Ok)
    }

    /// After a synchronize, a pool with nothing in use starts afresh, so that what fitted once fits again.
    #[cold]
    fn renew(&self, thread: &Thread, stream: &Timeline) -> Result<()> {
        self.caches.set_current(stream, true);
        if self.usage(false).in_use == 0 {
            self.close_lanes(thread, stream, STREAMS_PER_MISS, Touch::Own)
        } else {
            Ok(())
        }
    }

    #[inline(never)]
    fn give(&self, node: u32, state: State, at: At<'_>) -> Result<()> {
        let lists = &mut *at.lock(&self.lists)?;
        if let Some(branch) = at.heir {
            lists.keep_for(branch, node, at.epoch);
            return Ok(());
        }
        if at.epoch == Timeline::START {
            lists.give(node, CLEAN, State::Free, at.epoch);
            return Ok(());
        }
        let lane = lists.lane(at.stream.serial, at.stream);
        lists.give(node, lane, state, at.epoch);
        if is_fence_due(lists, lane, at.stream) {
            self.caches.set_current(at.stream, false);
        }
        Ok(())
    }
}

impl Strategy for Pool {
    fn facts(&self) -> Facts {
        let name = match self.kind {
            Kind::Growing => "pool",
            Kind::Arena => "arena",
            Kind::FixedSize { .. } => "fixed_size",
        };
        Facts { bytes: Some(self.reserved.load(Relaxed)), ..Facts::of(name) }
    }

    fn allocate(&self, thread: &Thread, size: usize, on: On<'_>) -> Result<Block> {
        let fit = self.fit(size);
        let may_be_cached = size <= fit.size && on.need.is_none() && self.caches.is_current(on.stream);
        let cached = may_be_cached.then(|| self.caches.take(fit, size, on.stream));
        cached.flatten().map_or_else(|| self.take(thread, size, on), Ok)
    }

    fn free(&self, block: &Block, at: At<'_>) -> Result<()> {
        let state = if block.memory() == Memory::Pinned || at.is_host_written { State::Waiting } else { State::Free };
        let may_be_cached = state == State::Free && at.epoch != Timeline::START && at.heir.is_none();
        if may_be_cached && self.caches.keep(block, at, &self.lists)? {
            Ok(())
        } else {
            self.give(block.details.tag() as u32, state, at)
        }
    }

    fn largest_request(&self, upstream: usize) -> usize {
        upstream.min(if let Kind::FixedSize { block, .. } = self.kind { block } else { self.maximum })
    }

    fn has_quota(&self) -> bool {
        self.maximum < usize::MAX
    }

    fn trim(&self, keep: usize) -> Result<()> {
        if self.kind != Kind::Arena {
            let _merged = self.merge();
            self.evict_idle(keep, true);
        }
        Ok(())
    }

    fn make_room(&self, thread: &Thread) -> bool {
        self.shed(thread, self.initial, Touch::Any).1
    }

    fn wait_for_pinned(&self, thread: &Thread) -> bool {
        self.wait_for_chunks(thread)
    }

    fn release(&mut self) -> Result<()> {
        let _merged = self.merge();
        let mut lists = self.lists.lock();
        lists.all_chunks().into_iter().for_each(|chunk| chunk::evict(&mut lists, chunk));
        drop(lists);
        // The default stream outlives the pool, and nobody else may ask after the events recorded on it.
        let _ = self.upstream.device.default_stream.catch_up();
        Ok(())
    }
}
