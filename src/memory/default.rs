//! Each device's default allocator.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::adaptors::logging::Logging;
use super::allocator::Allocator;
use super::description;
use crate::device::Device;
use crate::error::{Error, Result, Status};
use crate::object;
use crate::os::fork::PerProcess;
use crate::os::hash::IntMap;
use crate::os::sync::{Finally, Lock};
use crate::release::{self, OwnedId, Thread};
use crate::table::Id;

const VARIABLE: &str = "CUKEEP_ALLOCATOR";

/// An id rather than a reference, so that a shutdown or a reset takes it and the next use builds another.
static DEFAULTS: PerProcess<Lock<IntMap<i32, OwnedId>>> = PerProcess::new(Lock::default);

static IS_BUILDING: PerProcess<AtomicBool> = PerProcess::new(AtomicBool::default);

/// A new id for the device's default allocator.
pub fn get(thread: &Thread, ordinal: i32) -> Result<Id> {
    with_live(thread, ordinal, |id| release::clone(thread, id))
}

/// The id that ends when the default is replaced.
pub fn borrow(thread: &Thread, ordinal: i32) -> Result<Id> {
    with_live(thread, ordinal, |id| Allocator::find(thread, id).map(|_| id))
}

/// Builds the default anew for as long as `take` finds its id dead.
fn with_live(thread: &Thread, ordinal: i32, take: impl Fn(Id) -> Result<Id>) -> Result<Id> {
    // Notices a reset, which takes the old default with it.
    let ordinal = Device::open(thread, ordinal)?.ordinal;
    loop {
        let current = DEFAULTS.get().lock().get(&ordinal).map(OwnedId::id);
        match current.map(&take) {
            Some(Err(error)) if matches!(error.status, Status::Stale | Status::RuntimeDown) => {}
            Some(taken) => return taken,
            None => {}
        }
        let is_unchanged = |defaults: &IntMap<i32, OwnedId>| defaults.get(&ordinal).map(OwnedId::id) == current;
        // Two stacks at once might not both fit. The wait is bounded, and skipped where the builder may be this thread.
        let is_building = IS_BUILDING.get();
        let take_turn = || !is_building.swap(true, Acquire);
        let has_turn = if thread.is_nested() { take_turn() } else { thread.deadline().until(take_turn) };
        let _end_turn = Finally(|| _ = has_turn.then(|| is_building.store(false, Release)));
        if is_unchanged(&DEFAULTS.get().lock()) {
            let built = build(thread, ordinal);
            let mut defaults = DEFAULTS.get().lock();
            if is_unchanged(&defaults) {
                defaults.insert(ordinal, built?);
            }
        }
    }
}

fn build(thread: &Thread, ordinal: i32) -> Result<OwnedId> {
    let text = std::env::var_os(VARIABLE).map(|text| text.to_string_lossy().into_owned());
    let text = text.as_deref().filter(|text| !text.trim().is_empty()).unwrap_or("pool");
    let blame = |error: Error| Error::format(error.status, format_args!("{VARIABLE}: {}", error.message));
    let first = description::build(thread, ordinal, text).map(OwnedId::new).map_err(|error| match error.status {
        Status::InvalidArgument => blame(error),
        _ => error,
    })?;
    // The default is built again after a reset, and that must not wipe the log of the run so far.
    if let Ok(log) = Logging::of(&*Allocator::find(thread, first.id())?) {
        log.keep_file();
    }
    // A first id would count as the user's.
    OwnedId::of(thread, &object::acquire(thread, first.id())?)
}

/// With a null allocator, the next `get` builds the default anew.
pub fn set(thread: &Thread, ordinal: i32, allocator: Id) -> Result<()> {
    let device = Device::open(thread, ordinal)?;
    if allocator.is_null() {
        DEFAULTS.get().lock().remove(&device.ordinal);
        return Ok(());
    }
    let allocator = Allocator::find(thread, allocator)?;
    device.expect(&allocator.device, "the allocator")?;
    let token = OwnedId::of(thread, allocator.reference())?;
    DEFAULTS.get().lock().insert(device.ordinal, token);
    Ok(())
}
