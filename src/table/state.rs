//! A slot's state word: `kind:3 | generation:21 | flags:10 | references:30`.
//!
//! Every change to a slot is one atomic update of this word, so the transitions below are the whole protocol:
//!
//! ```text
//! vacant --publish--> referenced --claim--> releasing --end_release--> vacant, one generation on
//!                         ^---too early---'
//! ```
//!
//! The slot's own id (`LIVE`) holds one reference until it is retired, or revoked by a shutdown. The slot is vacant
//! again once it has neither an id nor an object, and whoever clears the second of the two recycles it.
//!
//! A detach must end an id and claim its object as one step, though a clone's id has a word of its own. So it *freezes*
//! the object for a few instructions, during which whoever would acquire it waits.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::id::{GENERATION_BITS, STAMP_SHIFT, Stamp};
use crate::os::sync::AtomicU64;
use crate::os::wait::Deadline;

const REFERENCES: u64 = (1 << 30) - 1;
/// Added to the references of a frozen object. No count gets so far.
const FROZEN: u64 = 3 << 28;
/// The slot's id was issued and not yet destroyed.
pub const LIVE: u64 = 1 << 30;
/// The slot holds an object.
pub const OCCUPIED: u64 = 1 << 31;
/// The slot holds no object: its id is a clone, with a reference to the object in another slot.
pub const CLONE: u64 = 1 << 32;
/// Revoked by a shutdown or a reset. The id, if `LIVE`, can only be destroyed and holds no reference.
pub const DOWN: u64 = 1 << 33;
/// Counted as abandoned. Unless it is `GONE`, a reference was leaked so that it is never released.
pub const ABANDONED: u64 = 1 << 34;
/// Destroyed by a device reset: it lets its parents go without being released.
pub const GONE: u64 = 1 << 35;
/// The graph has, or had, an entry for it, or a snapshot has seen it. Its release takes the graph's lock.
pub const IN_GRAPH: u64 = 1 << 36;
/// Left out of the counters, and not waited for by a shutdown. Of a clone: cukeep keeps the id for itself.
pub const INTERNAL: u64 = 1 << 37;
/// An adopted pointer: the slot holds a destructor, not a box.
pub const ADOPTED: u64 = 1 << 38;
/// The graph has a condition that its release must wait for.
pub const CONDITIONAL: u64 = 1 << 39;

/// A slot that reaches this generation is never used again, so no id is ever issued twice.
const RETIRED: u32 = if cfg!(feature = "checks") { 7 } else { (1 << GENERATION_BITS) - 1 };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State(u64);

impl State {
    /// An adopted pointer whose one reference is its own id.
    #[inline]
    pub fn sole(stamp: Stamp) -> Self {
        Self(u64::from(stamp.0) << STAMP_SHIFT | ADOPTED | OCCUPIED | LIVE | 1)
    }

    #[inline]
    pub fn stamp(self) -> Stamp {
        Stamp((self.0 >> STAMP_SHIFT) as u32)
    }

    #[inline]
    pub fn has(self, flags: u64) -> bool {
        self.0 & flags != 0
    }

    #[inline]
    pub fn references(self) -> u64 {
        self.0 & REFERENCES
    }

    /// Whether anything refers to an acquired object, other than that reference and the slot's own id.
    pub fn is_shared(self) -> bool {
        self.references() > 1 + u64::from(self.has(LIVE) && !self.has(DOWN))
    }

    /// Whether an acquired object has just one other reference, and is not revoked.
    pub fn is_held_once(self) -> bool {
        self.references() == 2 && !self.has(DOWN)
    }

    /// Whether an id with this stamp may be used.
    #[inline]
    pub fn admits(self, stamp: Stamp) -> bool {
        self.0 & (u64::MAX << STAMP_SHIFT | LIVE | DOWN) == u64::from(stamp.0) << STAMP_SHIFT | LIVE
    }

    /// Whether the object that had this stamp is still there and not being released.
    #[inline]
    pub fn is_referenced(self, stamp: Stamp) -> bool {
        self.stamp() == stamp && self.references() != 0
    }
}

/// What retiring an id leaves its caller with.
#[derive(Debug, PartialEq, Eq)]
pub enum Retired {
    Nothing,
    /// The id's reference, which is the object's last.
    LastReference,
    /// A clone's reference to its object, and the clone's empty slot.
    CloneReference,
    /// An empty slot.
    Slot,
}

/// All read-modify-writes are `AcqRel`: whoever ends up releasing an object sees all that other holders did to it.
#[derive(Default)]
pub struct AtomicState(AtomicU64);

impl AtomicState {
    #[inline]
    pub fn load(&self) -> State {
        State(self.0.load(Acquire))
    }

    #[inline]
    fn update(&self, mut change: impl FnMut(State) -> Option<u64>) -> Result<State, State> {
        self.0.fetch_update(AcqRel, Acquire, |word| change(State(word))).map(State).map_err(State)
    }

    /// Fills a vacant slot that the caller owns. An object starts with one reference.
    #[inline]
    pub fn publish(&self, stamp: Stamp, flags: u64) {
        // Release pairs with every later load and update, and publishes the rest of the slot.
        self.0.store(u64::from(stamp.0) << STAMP_SHIFT | flags | u64::from(flags & OCCUPIED != 0), Release);
    }

    /// Adds a reference if `allowed`, which must imply that the object has one. Half of the count's range is kept
    /// for `add_reference`, whose callers are bounded by the size of the table.
    #[inline]
    pub fn acquire_if(&self, mut allowed: impl FnMut(State) -> bool) -> Result<State, State> {
        loop {
            match self.update(|state| (allowed(state) && state.references() < REFERENCES / 2).then_some(state.0 + 1)) {
                Err(state) if state.references() >= FROZEN => self.wait_for_thaw(),
                outcome => return outcome,
            }
        }
    }

    #[cold]
    fn wait_for_thaw(&self) {
        Deadline::never().until(|| self.load().references() < FROZEN);
    }

    /// Freezes an acquired object if it `is_held_once`. The caller must `thaw` or `claim_frozen` it without waiting.
    pub fn freeze(&self) -> bool {
        self.update(|state| state.is_held_once().then_some(state.0 + FROZEN)).is_ok()
    }

    pub fn thaw(&self) {
        self.0.fetch_sub(FROZEN, AcqRel);
    }

    /// `thaw` and `claim` in one step, for the holder of the only reference.
    pub fn claim_frozen(&self) -> State {
        State(self.0.fetch_sub(FROZEN + 1, AcqRel) - FROZEN)
    }

    /// For a holder of another reference, or to undo a claim.
    #[inline]
    pub fn add_reference(&self) {
        self.0.fetch_add(1, AcqRel);
    }

    /// Drops a reference, unless it is the last: that one the caller keeps, until it can `claim`.
    #[inline]
    pub fn drop_unless_last(&self) -> bool {
        self.update(|state| (state.references() > 1).then_some(state.0 - 1)).is_ok()
    }

    /// Drops a reference. If it was the last, the caller alone may touch the object and must end its release.
    #[inline]
    pub fn claim(&self) -> Option<State> {
        let before = State(self.0.fetch_sub(1, AcqRel));
        (before.references() == 1).then_some(before)
    }

    /// `retire` and `claim` in one step, for an adopted pointer that nothing but its own id refers to.
    #[inline]
    pub fn claim_by_sole_id(&self, stamp: Stamp) -> bool {
        let sole = State::sole(stamp).0;
        self.0.compare_exchange(sole, (sole & !LIVE) - 1, AcqRel, Relaxed).is_ok()
    }

    /// Destroys the slot's id. The error is the state in which there was no such id.
    #[inline]
    pub fn retire(&self, stamp: Stamp) -> Result<Retired, State> {
        let shared = |state: State| !state.has(DOWN) && state.references() > 1;
        let before = self.update(|state| {
            (state.stamp() == stamp && state.has(LIVE)).then(|| (state.0 & !LIVE) - u64::from(shared(state)))
        })?;
        Ok(match (before.has(DOWN), before.has(OCCUPIED)) {
            (false, true) if shared(before) => Retired::Nothing,
            (false, true) => Retired::LastReference,
            (false, false) => Retired::CloneReference,
            (true, true) => Retired::Nothing,
            (true, false) => Retired::Slot,
        })
    }

    /// Marks an acquired object `DOWN`, and takes its own id's reference away.
    pub fn revoke(&self) {
        let _ = self.update(|state| (!state.has(DOWN)).then(|| (state.0 | DOWN) - u64::from(state.has(LIVE))));
    }

    /// Marks a clone `DOWN`. If that succeeds, the caller has the clone's reference.
    pub fn revoke_clone(&self, stamp: Stamp) -> bool {
        self.update(|state| state.admits(stamp).then_some(state.0 | DOWN)).is_ok()
    }

    /// Marks an acquired or claimed object. False if it was abandoned already.
    pub fn abandon(&self, gone: bool) -> bool {
        let mark = |word| if gone { word | ABANDONED | GONE } else { (word | ABANDONED) + 1 };
        self.update(|state| (!state.has(ABANDONED)).then(|| mark(state.0))).is_ok()
    }

    /// Marks an object `IN_GRAPH`, unless it has been claimed. For a holder of the graph's lock.
    pub fn mark_in_graph(&self) -> Option<State> {
        let (Ok(state) | Err(state)) =
            self.update(|state| (state.references() != 0 && !state.has(IN_GRAPH)).then_some(state.0 | IN_GRAPH));
        (state.references() != 0).then_some(state)
    }

    /// Returns the state before.
    pub fn set(&self, flags: u64) -> State {
        State(self.0.fetch_or(flags, AcqRel))
    }

    /// Empties a claimed slot, given the state that `claim` returned. True if the caller must recycle it.
    #[inline]
    pub fn end_release(&self, claimed: State) -> bool {
        !claimed.has(LIVE) || !State(self.0.fetch_and(!OCCUPIED, AcqRel)).has(LIVE)
    }

    /// Moves an empty slot to its next generation. False if it has none left.
    #[inline]
    pub fn vacate(&self) -> bool {
        let generation = State(self.0.load(Relaxed)).stamp().generation() + 1;
        // Release pairs with a reader's second load, by which it notices that the slot has moved on.
        self.0.store(u64::from(generation) << STAMP_SHIFT, Release);
        generation < RETIRED
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::id::Kind;

    #[test]
    fn a_slot_is_retired_before_its_generation_wraps() {
        let state = AtomicState::default();
        state.publish(Stamp::new(Kind::Handle, RETIRED - 2), 0);
        assert!(state.vacate());
        assert!(!state.vacate());
        assert_eq!(state.load().stamp().generation(), RETIRED);
    }

    #[test]
    fn a_revoked_id_outlives_its_object() {
        let (state, stamp) = (AtomicState::default(), Stamp::new(Kind::Handle, 0));
        state.publish(stamp, LIVE | OCCUPIED);
        state.add_reference();
        state.revoke();
        let claimed = state.claim().expect("ours is the only reference left");
        assert!(!state.end_release(claimed));
        assert_eq!(state.retire(stamp), Ok(Retired::Slot));
        assert!(state.retire(stamp).is_err());
    }
}
