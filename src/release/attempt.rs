//! One attempt to release one object. Its parents go on the pending list, so a chain of any length needs no stack.

use super::abandon;
use super::thread::Thread;
use crate::error::{Error, Result, Status, error};
use crate::object::counters::{Count, keep_vendor_error};
use crate::object::{self, Body, Policy, Ref, Wait};
use crate::os::sync::Finally;
use crate::runtime::{self, Barred, Runtime};
use crate::table::state::{GONE, IN_GRAPH, INTERNAL, State};
use crate::table::{Id, Kind, Slot};

/// Gives up what was the last reference, releasing the object if it still is. Hands it back if it is too early.
/// `on_claim` runs just ahead of the destructor.
#[inline(always)]
pub fn release(thread: &Thread, object: Ref, on_claim: impl FnOnce()) -> Option<(Ref, Wait)> {
    let slot = object.slot();
    let _release = match thread.begin_release(slot.index()) {
        Ok(release) => release,
        Err(Barred::Held) => return Some((object, Wait::HOLD)),
        Err(Barred::Down) => {
            object.into_counted();
            return None;
        }
    };
    if slot.state.drop_unless_last() {
        object.into_counted();
        return None;
    }
    let ready = match blocked_by(thread, &object) {
        Ok(Some(wait)) if !object.state().has(GONE) => return Some((object, wait)),
        other => other.map(drop),
    };
    let claimed = object.into_counted().state.claim()?;
    on_claim();
    if claimed.has(IN_GRAPH) {
        thread.graph.begin_release(slot);
    }
    // SAFETY: the claim makes this thread the only one to touch the body, until the claim is undone or the slot
    // is emptied.
    unsafe {
        if claimed.has(GONE) {
            discard(slot);
        } else {
            let outcome = ready.and_then(|()| destroy(thread, slot));
            if outcome.as_ref().is_err_and(|error| error.status == Status::Busy) && !thread.is_inherited() {
                slot.state.add_reference();
                return Some((Ref::from_counted(slot), Wait::thread(slot.index())));
            }
            if !account(thread, slot, !claimed.has(INTERNAL), outcome) {
                return None;
            }
        }
        empty(thread, slot, claimed);
    }
    None
}

/// `release` for memory whose free runs no foreign code. That needs no gate, so neither a hold nor the kind of call
/// defers it. Hands any other object back.
#[inline(always)]
pub fn release_at_once(thread: &Thread, object: Ref, may_wait: bool) -> Option<Ref> {
    #[inline(never)]
    fn release(thread: &Thread, object: Ref, may_wait: bool) -> Option<Ref> {
        if !may_wait && object.state().has(IN_GRAPH) && thread.graph.is_locked() {
            return Some(object);
        }
        let slot = object.into_counted();
        let claimed = slot.state.claim()?;
        if claimed.has(IN_GRAPH) {
            thread.graph.begin_release(slot);
        }
        // SAFETY: as in `release`.
        unsafe {
            if claimed.has(GONE) || !Body::of(slot).object_mut().is_some_and(|it| it.release_at_once(may_wait)) {
                slot.state.add_reference();
                return Some(Ref::from_counted(slot));
            }
            thread.count(Count::Released, (!claimed.has(INTERNAL)).into());
            empty(thread, slot, claimed);
        }
        None
    }
    if object.state().stamp().is(Kind::Buffer) { release(thread, object, may_wait) } else { Some(object) }
}

/// Retires the id and releases its object, all but the destructor, so that no gate or policy has a say. Returns the
/// native pointer, or `None` with nothing done if more than `id` and `object` hold it.
pub fn disown(thread: &Thread, id: Id, object: Ref) -> Result<Option<usize>> {
    let slot = object.slot();
    if !slot.state.freeze() {
        return Ok(None);
    }
    // If the id is still there to retire, the other reference was the id's.
    let thaw = Finally(|| slot.state.thaw());
    object::retire(thread, id)?;
    std::mem::forget(thaw);
    let (native, claimed) = (slot.native(), object.into_counted().state.claim_frozen());
    if claimed.has(IN_GRAPH) {
        // To an explicit parent this is a destroy.
        thread.graph.lock().endings.record(slot, false);
        thread.graph.begin_release(slot);
    }
    thread.count(Count::Released, 1);
    // SAFETY: it is claimed.
    unsafe { empty(thread, slot, claimed) };
    Ok(Some(native))
}

/// # Safety
/// The caller has claimed the object, which gave this state, and is done with its body.
#[inline(always)]
unsafe fn empty(thread: &Thread, slot: &'static Slot, claimed: State) {
    // SAFETY: promised by the caller.
    unsafe { Body::of(slot).drop_in_place() };
    if claimed.has(IN_GRAPH) {
        thread.graph.forget(slot.index());
    }
    if slot.state.end_release(claimed) {
        thread.recycle(slot);
    }
}

/// Retires the id and releases, for a pointer adopted into the process that has one id and nothing else. False if it
/// did nothing.
#[inline(always)]
pub fn release_by_sole_id(thread: &Thread, id: Id) -> bool {
    let (Some(slot), stamp) = (thread.table.get(id.index()), id.stamp()) else { return false };
    if !thread.table.owns(id) || slot.state.load() != State::sole(stamp) || thread.is_nested() {
        return false;
    }
    match slot.links() {
        [0, policy] if Policy::unpack(policy).is_background() => {}
        [0, policy] if Policy::unpack(policy) == Policy::Inline && thread.is_the_programs() => {}
        _ => return false,
    }
    let Ok(_release) = thread.begin_release(slot.index()) else { return false };
    if !slot.state.claim_by_sole_id(stamp) {
        return false;
    }
    // SAFETY: it is claimed, and adopted. Such a body owns nothing, so it need not be dropped.
    if account(thread, slot, true, unsafe { run_destructor(thread, slot, None) }) {
        thread.recycle(slot);
    }
    true
}

#[inline(always)]
fn blocked_by(thread: &Thread, object: &Ref) -> Result<Option<Wait>> {
    if let Some(condition) = thread.graph.condition(object)
        && let Some(wait) = condition.blocked_by()?
    {
        return Ok(Some(wait));
    }
    let body = object.body();
    match (body.object(), Runtime::of(body.runtime()).and_then(|runtime| runtime.device.as_ref())) {
        (Some(object), _) => object.blocked_by(),
        (None, Some(device)) => device.blocked_by(),
        (None, None) => Ok(None),
    }
}

/// # Safety
/// The caller has claimed the object, and does this at most once.
#[inline(always)]
unsafe fn destroy(thread: &Thread, slot: &Slot) -> Result<()> {
    // SAFETY: promised by the caller.
    unsafe {
        let body = Body::of(slot);
        match body.object_mut() {
            Some(object) => object.release(),
            None => run_destructor(thread, slot, Runtime::of(body.runtime()).map(|runtime| &**runtime)),
        }
    }
}

/// # Safety
/// As for `destroy`, and the object is a pointer that was adopted into this runtime.
#[inline(always)]
unsafe fn run_destructor(thread: &Thread, slot: &Slot, runtime: Option<&Runtime>) -> Result<()> {
    #[cold]
    fn failure(native: usize, code: i32) -> Error {
        let error = error!(Vendor, "the destructor of the adopted handle {native:#x} returned {code}");
        keep_vendor_error(error.with_code(code))
    }
    // SAFETY: promised by the caller.
    let (destructor, native) = (unsafe { Body::destructor_of(slot) }, slot.native());
    // SAFETY: a release is inside the process's gate already, and `call` passes any other.
    let run = move || unsafe { destructor.call(native) };
    match if runtime.is_none() { thread.shielded(run) } else { runtime::call(thread, runtime, run)? } {
        0 => Ok(()),
        code => Err(failure(native, code)),
    }
}

/// Counts the release of a claimed object. Returns whether the object is to be dropped, which lets its parents go.
#[inline(always)]
fn account(thread: &Thread, slot: &Slot, is_counted: bool, outcome: Result<()>) -> bool {
    if thread.is_inherited() {
        thread.forget_pending();
        return false;
    }
    match outcome {
        Ok(()) => thread.count(Count::Released, is_counted.into()),
        Err(error) => return account_for_failure(thread, slot, error),
    }
    true
}

#[cold]
fn account_for_failure(thread: &Thread, slot: &Slot, error: Error) -> bool {
    if !error.is_down() {
        thread.count_failure(!slot.state.load().has(INTERNAL));
        return true;
    }
    let gone = error.status == Status::Reset;
    if gone {
        // SAFETY: the caller has claimed the object, and is done with its body.
        unsafe { discard(slot) };
        abandon::count(thread, slot);
    } else {
        abandon::claimed(thread, slot);
    }
    gone
}

/// # Safety
/// The caller has claimed the object, and has no borrow of it.
unsafe fn discard(slot: &Slot) {
    // SAFETY: promised by the caller.
    if let Some(object) = unsafe { Body::of(slot).object_mut() } {
        object.discard();
    }
}
