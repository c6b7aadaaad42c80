//! Releasing objects that have lost their last reference: iteratively, children first, and never under a lock.

use std::cell::Cell;

use super::counters::Count;
use super::id::Stamp;
use super::object::{Body, Occupant, Wait};
use super::reference::Ref;
use super::slot::Slot;
use super::state::{DOWN, GONE, INTERNAL, NOTED, State};
use super::thread::Thread;
use super::{graph, queue, table};
use crate::error::{Error, Result, Status};
use crate::gate::Barred;

/// The last references that a thread has dropped and not yet dealt with, oldest first, linked through their slots.
#[derive(Default)]
pub struct Pending {
    first: Cell<Option<&'static Slot>>,
    last: Cell<Option<&'static Slot>>,
}

impl Pending {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first.get().is_none()
    }

    #[inline]
    pub fn push(&self, object: Ref) {
        let slot = object.into_counted();
        slot.set_next(0);
        match self.last.replace(Some(slot)) {
            Some(last) => last.set_next(slot.index()),
            None => self.first.set(Some(slot)),
        }
    }

    #[inline]
    fn pop(&self, thread: &Thread) -> Option<Ref> {
        let slot = self.first.get()?;
        match slot.next() {
            0 => {
                self.first.set(None);
                self.last.set(None);
            }
            next => self.first.set(Some(thread.registry.table.at(next))),
        }
        // SAFETY: `push` left the reference counted.
        Some(unsafe { Ref::from_counted(slot) })
    }
}

/// Releases what is pending, and queues what cannot be released now. The caller holds no lock.
///
/// Inside a destructor it does nothing: the release that runs the destructor carries on with the list.
#[inline(always)]
pub fn settle(thread: &Thread) {
    if !thread.pending.is_empty() {
        settle_pending(thread);
    }
}

#[inline(never)]
fn settle_pending(thread: &Thread) {
    if thread.is_releasing() || thread.is_inherited() {
        return;
    }
    if thread.stream_callback.get().is_some() {
        return defer(thread);
    }
    run_pending(thread, |object, _| queue::push(thread, object));
}

/// Queues what is pending. Runs no foreign code.
pub fn defer(thread: &Thread) {
    while let Some(object) = thread.pending.pop(thread) {
        queue::push(thread, object);
    }
}

/// Runs `work`, and queues what it leaves pending. What was pending before stays with the call that owns it.
#[inline(always)]
pub fn deferring<R>(thread: &Thread, work: impl FnOnce() -> R, before_queueing: impl FnOnce()) -> R {
    let outer = (thread.pending.first.take(), thread.pending.last.take());
    let result = work();
    if !thread.pending.is_empty() {
        before_queueing();
        defer(thread);
    }
    thread.pending.first.set(outer.0);
    thread.pending.last.set(outer.1);
    result
}

#[inline]
pub(super) fn run_pending(thread: &Thread, mut postpone: impl FnMut(Ref, Wait)) {
    while let Some(object) = thread.pending.pop(thread) {
        if let Some((object, wait)) = attempt(thread, object) {
            postpone(object, wait);
        }
    }
}

/// Gives up what was the last reference, releasing the object if it still is. Hands it back if it is too early.
#[inline(always)]
fn attempt(thread: &Thread, object: Ref) -> Option<(Ref, Wait)> {
    let slot = object.slot();
    let _release = match thread.begin_release(slot.index()) {
        Ok(release) => release,
        Err(Barred::Held) => return Some((object, Wait::Hold)),
        Err(Barred::Down) => {
            object.into_counted();
            return None;
        }
    };
    if slot.state.drop_unless_last() {
        object.into_counted();
        return None;
    }
    let ready = match object.body().obstacle() {
        Ok(Some(wait)) if !slot.state.load().has(GONE) => return Some((object, wait)),
        other => other.map(drop),
    };
    let claimed = object.into_counted().state.claim()?;
    if claimed.has(NOTED) {
        // A census may be looking at the body.
        drop(thread.registry.graph.lock());
    }
    // SAFETY: the claim makes this thread the only one to touch the body, and the slot is emptied below.
    unsafe {
        let body = Occupant::of(slot);
        if claimed.has(GONE) {
            discard(slot);
        } else if !account(thread, slot, !claimed.has(INTERNAL), ready.and_then(|()| body.release(thread))) {
            return None;
        }
        body.drop_in_place();
    }
    if claimed.has(NOTED) {
        graph::forget(thread, slot.index());
    }
    if slot.state.end_release(claimed) {
        table::recycle(thread, slot);
    }
    None
}

/// `retire` and `attempt` for an adopted pointer that has one id and nothing else. False if it did nothing.
#[inline(always)]
pub(super) fn by_sole_id(thread: &Thread, slot: &'static Slot, stamp: Stamp) -> bool {
    if slot.state.load() != State::sole(stamp) || thread.is_nested() {
        return false;
    }
    let Ok(_release) = thread.begin_release(slot.index()) else { return false };
    if !slot.state.claim_by_sole_id(stamp) {
        return false;
    }
    // SAFETY: it is claimed, and adopted. Such a body owns nothing, so it need not be dropped.
    let destructor = unsafe { Body::assume_adopted(slot) };
    if account(thread, slot, true, destructor.run(thread, None, slot.native())) {
        table::recycle(thread, slot);
    }
    true
}

/// Counts the release of a claimed object. Returns whether the object is to be dropped, which lets its parents go.
#[inline(always)]
fn account(thread: &Thread, slot: &Slot, is_counted: bool, outcome: Result<()>) -> bool {
    if thread.is_inherited() {
        thread.pending.first.set(None);
        return false;
    }
    match outcome {
        Ok(()) => thread.count(Count::Released, is_counted.into()),
        Err(error) => return end_badly(thread, slot, error),
    }
    true
}

/// # Safety
/// The caller has claimed the object, and has no borrow of it.
unsafe fn discard(slot: &Slot) {
    // SAFETY: promised by the caller.
    if let Some(object) = unsafe { Occupant::of(slot).object_mut() } {
        object.discard();
    }
}

#[cold]
fn end_badly(thread: &Thread, slot: &Slot, error: Error) -> bool {
    if !error.is_down() {
        thread.count_failure(!slot.state.load().has(INTERNAL));
        return true;
    }
    let gone = error.status == Status::Reset;
    if gone {
        // SAFETY: the caller has claimed the object, and is done with its body.
        unsafe { discard(slot) };
        count_abandoned(thread, slot);
    } else {
        strand(thread, slot.index());
    }
    gone
}

/// Abandons a claimed object whose release will never finish.
pub(super) fn strand(thread: &Thread, index: u32) {
    let slot = thread.registry.table.at(index);
    slot.state.set(DOWN);
    abandon(thread, slot, false);
}

/// Makes sure that a pinned or claimed object is never released. Unless it is `gone`, it keeps its parents.
pub(super) fn abandon(thread: &Thread, slot: &Slot, gone: bool) {
    if slot.state.abandon(gone) {
        count_abandoned(thread, slot);
    }
}

fn count_abandoned(thread: &Thread, slot: &Slot) {
    if !slot.state.load().has(INTERNAL) {
        thread.count(Count::Abandoned, 1);
    }
}
