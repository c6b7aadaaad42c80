//! The private layout of an id: `tag:15 | kind:3 | generation:21 | index:25`.
//!
//! Index 0 is never used, so the low half is never zero. A tag is never all zeros or all ones, so an id that was cut
//! to 32 bits and widened again is always refused.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub const INDEX_BITS: u32 = 25;
pub const GENERATION_BITS: u32 = 21;
const STAMP_BITS: u32 = GENERATION_BITS + 3;
const TAGS: u64 = 1 << (64 - STAMP_BITS - INDEX_BITS);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Runtime = 1,
    Handle,
    Stream,
    Event,
    Allocator,
    Buffer,
    Hold,
}

impl Kind {
    pub fn noun(self) -> &'static str {
        ["a runtime", "a handle", "a stream", "an event", "an allocator", "a buffer", "a hold"][self as usize - 1]
    }

    /// The noun without its article.
    pub fn name(self) -> &'static str {
        self.noun().split_once(' ').map_or("", |(_, name)| name)
    }
}

/// Kind and generation: what an id must share with its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp(pub u32);

impl Stamp {
    #[inline]
    pub fn new(kind: Kind, generation: u32) -> Self {
        Self((kind as u32) << GENERATION_BITS | generation)
    }

    #[inline]
    pub fn generation(self) -> u32 {
        self.0 & ((1 << GENERATION_BITS) - 1)
    }

    #[inline]
    pub fn is(self, kind: Kind) -> bool {
        self.0 >> GENERATION_BITS == kind as u32
    }

    pub fn kind(self) -> Option<Kind> {
        use Kind::{Allocator, Buffer, Event, Handle, Hold, Runtime, Stream};
        [Runtime, Handle, Stream, Event, Allocator, Buffer, Hold].into_iter().find(|&kind| self.is(kind))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Id(pub u64);

impl Id {
    pub const NULL: Self = Self(0);

    #[inline]
    pub(super) fn new(tag: u64, stamp: Stamp, index: u32) -> Self {
        Self((tag << STAMP_BITS | u64::from(stamp.0)) << INDEX_BITS | u64::from(index))
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    #[inline]
    pub fn is(self, kind: Kind) -> bool {
        self.stamp().is(kind)
    }

    #[inline]
    pub(super) fn has_prefix(self, tag: u64, kind: Kind) -> bool {
        self.0 >> (GENERATION_BITS + INDEX_BITS) == (tag << 3) + kind as u64
    }

    #[inline]
    pub(super) fn tag(self) -> u64 {
        self.0 >> (STAMP_BITS + INDEX_BITS)
    }

    #[inline]
    pub(super) fn stamp(self) -> Stamp {
        Stamp((self.0 >> INDEX_BITS) as u32 & ((1 << STAMP_BITS) - 1))
    }

    #[inline]
    pub(super) fn index(self) -> u32 {
        self.0 as u32 & ((1 << INDEX_BITS) - 1)
    }
}

/// One bit for the tag of each ancestor of this process. Written only in a new child, which has one thread.
static INHERITED: [AtomicU64; TAGS as usize / 64] = [const { AtomicU64::new(0) }; TAGS as usize / 64];

pub fn mark_inherited(tag: u64) {
    INHERITED[tag as usize / 64].fetch_or(1 << (tag % 64), Relaxed);
}

pub fn is_inherited(tag: u64) -> bool {
    INHERITED[tag as usize / 64].load(Relaxed) >> (tag % 64) & 1 != 0
}

/// A random tag that no ancestor used.
pub fn draw_tag() -> u64 {
    // Siblings inherit the same random keys, hence the process id.
    let seed = RandomState::new().hash_one(std::process::id()) >> 1;
    let mut tags = (0..TAGS).map(|step| 1 + (seed + step) % (TAGS - 2));
    tags.find(|&tag| !is_inherited(tag)).expect("a process has fewer than 32,766 ancestors that used cukeep")
}
