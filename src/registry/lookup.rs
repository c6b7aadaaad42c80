//! From an id to its object, without a lock.

use super::id::{self, Id, Kind};
use super::object::Object;
use super::reference::{Held, Ref, Weak};
use super::slot::Slot;
use super::state::{ALIAS, DOWN, LIVE, OCCUPIED, Retired, State};
use super::table::{self, Vacancy};
use super::thread::Thread;
use super::{Registry, hold, release};
use crate::error::{Error, Result, Status, error, fixed};

pub const TAKEN: Error =
    fixed!(RuntimeDown, "its runtime, or one that it depends on, was shut down or reset; create it anew");

#[inline(always)]
fn slot_of(registry: &Registry, id: Id) -> Result<&'static Slot> {
    match registry.table.get(id.index()) {
        Some(slot) if id.tag() == registry.tag => Ok(slot),
        _ => Err(foreign(id)),
    }
}

#[cold]
fn foreign(id: Id) -> Error {
    if id.is_null() {
        error!(InvalidId, "the id is null")
    } else if id::is_inherited(id.tag()) {
        error!(Forked, "id {:#x} belongs to the parent process; create the object anew after a fork", id.0)
    } else if id.0 >> 32 == 0 || id.0 >> 32 == u64::from(u32::MAX) {
        error!(InvalidId, "id {:#x} was never issued; if it was cut to 32 bits, declare it as uint64_t", id.0)
    } else {
        error!(InvalidId, "id {:#x} was never issued by this copy of cukeep", id.0)
    }
}

/// Says why `state` does not admit `id`.
#[cold]
fn refusal(id: Id, state: State) -> Error {
    let stamp = id.stamp();
    if stamp == state.stamp() && state.has(LIVE) {
        if state.has(DOWN) {
            error!(RuntimeDown, "id {:#x}: {}", id.0, TAKEN.message)
        } else {
            error!(OutOfMemory, "id {:#x} has too many dependants", id.0)
        }
    } else if stamp.kind().is_some() && (stamp == state.stamp() || stamp.generation() < state.stamp().generation()) {
        error!(Stale, "id {:#x} was destroyed earlier", id.0)
    } else {
        error!(InvalidId, "id {:#x} was never issued", id.0)
    }
}

impl Id {
    /// Refuses an id of another kind. Null passes.
    #[inline]
    pub fn expect(self, kind: Kind) -> Result<Self> {
        #[cold]
        fn mismatch(id: Id, wanted: Kind) -> Error {
            match id.stamp().kind() {
                Some(kind) if id.tag() == super::get().tag || id::is_inherited(id.tag()) => {
                    error!(InvalidId, "id {:#x} names {}, not {}", id.0, kind.noun(), wanted.noun())
                }
                _ => error!(InvalidId, "{}", foreign(id).message),
            }
        }
        if self.is(kind) || self.is_null() { Ok(self) } else { Err(mismatch(self, kind)) }
    }
}

/// Writes nothing to shared memory. The error is the state that refused.
#[inline(always)]
fn read_native(slot: &Slot, id: Id) -> std::result::Result<usize, State> {
    let check = |state: State| if state.admits(id.stamp()) { Ok(()) } else { Err(state) };
    check(slot.state.load())?;
    let native = slot.native();
    check(slot.state.load()).map(|()| native)
}

pub fn native(id: Id) -> Result<usize> {
    read_native(slot_of(super::get(), id)?, id).map_err(|state| refusal(id, state))
}

/// `native` without the reason for a refusal. Cannot panic.
#[inline(always)]
pub fn native_if_live(id: Id, kind: Kind) -> Option<usize> {
    let registry = super::REGISTRY.existing().filter(|registry| id.has_prefix(registry.tag, kind))?;
    read_native(registry.table.get(id.index())?, id).ok()
}

/// A reference to the object that `id` names.
#[inline(always)]
pub fn pin(thread: &Thread, id: Id) -> Result<Ref> {
    let slot = slot_of(thread.registry, id)?;
    match slot.state.pin_if(|state| state.admits(id.stamp()) && state.has(OCCUPIED)) {
        // SAFETY: `pin_if` counted the reference.
        Ok(_) => Ok(unsafe { Ref::from_counted(slot) }),
        Err(state) if state.admits(id.stamp()) && state.has(ALIAS) => pin_through_alias(thread.registry, slot, id),
        Err(state) => Err(refusal(id, state)),
    }
}

/// The object of a clone that is not yet destroyed.
fn target(registry: &Registry, alias: &Slot, id: Id) -> Result<Weak> {
    let (index, stamp) = alias.target();
    let state = alias.state.load();
    if state.stamp() != id.stamp() || !state.has(LIVE) {
        return Err(refusal(id, state));
    }
    Ok(Weak { slot: registry.table.at(index), stamp })
}

fn pin_through_alias(registry: &Registry, alias: &Slot, id: Id) -> Result<Ref> {
    match target(registry, alias, id)?.upgrade() {
        Some(object) if object.is_down() => Err(TAKEN),
        Some(object) => Ok(object),
        None => Err(refusal(id, alias.state.load())),
    }
}

#[inline(always)]
pub fn find<T: Object>(thread: &Thread, id: Id, kind: Kind) -> Result<Held<T>> {
    pin(thread, id.expect(kind)?)?.downcast().ok_or_else(|| {
        error!(InvalidArgument, "id {:#x} names an adopted handle, whose library cukeep does not know", id.0)
    })
}

/// Like [`pin`], but also after a takedown; `None` if the object is no more.
pub fn find_even_if_down(thread: &Thread, id: Id) -> Result<Option<Ref>> {
    let slot = slot_of(thread.registry, id)?;
    let state = slot.state.load();
    if state.stamp() != id.stamp() || !state.has(LIVE) {
        return Err(refusal(id, state));
    }
    let object = if state.has(ALIAS) { target(thread.registry, slot, id)? } else { Weak { slot, stamp: id.stamp() } };
    Ok(object.upgrade())
}

/// The id that the object of a live id was created with. Also after a takedown.
pub fn first_id(id: Id) -> Result<Id> {
    let registry = super::get();
    let slot = slot_of(registry, id)?;
    match slot.state.load() {
        state if state.stamp() != id.stamp() || !state.has(LIVE) => Err(refusal(id, state)),
        state if state.has(ALIAS) => {
            target(registry, slot, id).map(|object| Id::new(registry.tag, object.stamp, object.slot.index()))
        }
        _ => Ok(id),
    }
}

/// Issues another id for an object, which is the user's.
pub fn issue(thread: &Thread, object: &Ref) -> Result<Id> {
    issue_in(Vacancy::new(thread)?, thread, object)
}

pub(super) fn issue_in(vacancy: Vacancy<'_>, thread: &Thread, object: &Ref) -> Result<Id> {
    let slot = object.slot();
    let kind = slot.state.load().stamp().kind().expect("an object has a kind");
    let reference = object.clone();
    if kind == Kind::Hold {
        hold::begin(thread);
    }
    let id = vacancy.alias(kind, slot);
    reference.into_counted();
    // A takedown marks objects first and looks for their clones second. This update comes after the clone is
    // published, so either the takedown finds the clone or the clone finds the mark.
    if slot.state.set(0).has(DOWN) {
        retire(thread, id)?;
        return Err(TAKEN);
    }
    Ok(id)
}

pub fn clone(thread: &Thread, id: Id) -> Result<Id> {
    issue(thread, &pin(thread, id)?)
}

/// Destroys an id. If it was the object's last reference, the object is left on the thread's pending list.
pub fn retire(thread: &Thread, id: Id) -> Result<()> {
    let slot = match slot_of(thread.registry, id) {
        Ok(slot) => slot,
        Err(error) if id.is_null() || error.status == Status::Forked => return Ok(()),
        Err(error) => return Err(error),
    };
    match slot.state.retire(id.stamp()).map_err(|state| refusal(id, state))? {
        Retired::Nothing => {}
        // SAFETY: the id's reference is now ours.
        Retired::LastReference => thread.pending.push(unsafe { Ref::from_counted(slot) }),
        Retired::AliasReference => {
            // SAFETY: the clone's reference is now ours, and so is the slot that names its object.
            drop(unsafe { Ref::from_counted(thread.registry.table.at(slot.target().0)) });
            table::recycle(thread, slot);
        }
        Retired::Slot => table::recycle(thread, slot),
    }
    if id.is(Kind::Hold) {
        hold::end(thread);
    }
    Ok(())
}

/// `retire` for a caller that settles next, with a short cut for the commonest case.
#[inline(always)]
pub fn destroy(thread: &Thread, id: Id) -> Result<()> {
    let slot = thread.registry.table.get(id.index()).filter(|_| id.tag() == thread.registry.tag);
    if slot.is_some_and(|slot| release::by_sole_id(thread, slot, id.stamp())) { Ok(()) } else { retire(thread, id) }
}
