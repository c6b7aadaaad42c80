//! Making room when memory runs out.
//!
//! The steps are a drain, the hook and a trim. The drain is skipped under a hold, and both the drain and the hook
//! inside a destructor or callback.

use std::cell::Cell;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use super::allocator::{Allocator, Strategy, quota_of};
use super::index;
use crate::device::Device;
use crate::device::cuda::{DriverPool, VirtualMemory};
use crate::error::{Error, Result, Status, error};
use crate::object::{Ref, RefTo, Weak};
use crate::os::fork::PerProcess;
use crate::os::sync::Lock;
use crate::os::wait::{self, Deadline};
use crate::release::{self, Callback, Thread};
use crate::resource::lease_cache;
use crate::runtime::FORKED;

const MAX_DRAINS: usize = 64;

static HOOK: PerProcess<Lock<Option<Arc<Callback>>>> = PerProcess::new(Lock::default);

pub fn set_hook(hook: Option<Callback>) {
    let old = std::mem::replace(&mut *HOOK.get().lock(), hook.map(Arc::new));
    drop(old);
}

/// Visits the allocators that draw on a quota. For none, visits all of the device's, and drops its lease cache.
fn sweep(thread: &Thread, device: &Device, quota: usize, mut visit: impl FnMut(&dyn Strategy)) {
    let allocators: Vec<Weak> = index::on_device(device.ordinal).collect();
    if quota == 0 {
        lease_cache::clear(device);
        if let Some(context) = device.cuda() {
            DriverPool::free_survivors(context);
            VirtualMemory::free_leftovers(context);
        }
    }
    let acquire = |allocator: &Weak| {
        allocator.upgrade().filter(|it| !it.is_down() && !thread.is_inherited()).and_then(Ref::downcast::<Allocator>)
    };
    // An allocator without a quota of its own stands for those below it.
    let is_named = |it: &RefTo<Allocator>| quota_of(it.strategy()) == quota && !it.strategy().has_quota();
    let above = allocators.iter().filter(|_| quota != 0).filter_map(acquire).find(is_named);
    let is_meant = |layer: &dyn Strategy| match &above {
        Some(above) => layer.has_quota() && above.any_layer(&|below| quota_of(below) == quota_of(layer)),
        None => quota_of(layer) == quota,
    };
    for allocator in &allocators {
        if let Some(allocator) = acquire(allocator).filter(|it| quota == 0 || it.any_layer(&is_meant)) {
            visit(allocator.strategy());
        }
        release::run_pending(thread);
    }
    drop(above);
    release::run_pending(thread);
}

/// Gives back all that a device keeps idle.
pub fn trim(thread: &Thread, device: &Device) -> Result<()> {
    let mut failure = None;
    sweep(thread, device, 0, |strategy| failure = failure.take().or(strategy.trim(0).err()));
    failure.map_or_else(|| device.default_stream.catch_up(), Err)
}

/// Returns whether making room may now find more pinned memory.
#[cold]
pub fn wait_for_pinned(thread: &Thread, device: &Device, quota: usize) -> bool {
    let mut any = false;
    sweep(thread, device, quota, |strategy| any |= strategy.wait_for_pinned(thread));
    any
}

/// Runs `attempt`, and again after each way of making room for as long as it runs out of memory.
pub fn relieving<T>(thread: &Thread, device: &Device, attempt: impl Fn() -> Result<T>) -> Result<T> {
    match attempt() {
        Err(failure) if failure.status == Status::OutOfMemory => relieve(thread, device, &attempt),
        outcome => outcome,
    }
}

pub fn is_out_of_memory<T>(outcome: &Result<T>) -> bool {
    outcome.as_ref().is_err_and(|error| error.status == Status::OutOfMemory)
}

/// Runs `attempt` as the device's queued releases go, until it has the memory or none is left to wait for.
pub fn after_draining<T>(
    thread: &Thread,
    device: &Device,
    deadline: &mut Deadline,
    attempt: &dyn Fn() -> Result<T>,
) -> Result<T> {
    let mut outcome = Err(FORKED);
    let is_late = release::drain(thread, device.ordinal, deadline, || {
        outcome = if thread.is_inherited() { Err(FORKED) } else { attempt() };
        !is_out_of_memory(&outcome)
    });
    outcome
        .map_err(|failure| if is_late && failure.status == Status::OutOfMemory { timed_out(failure) } else { failure })
}

/// `relieving` after a first failure.
#[cold]
pub fn relieve<T>(thread: &Thread, device: &Device, attempt: &dyn Fn() -> Result<T>) -> Result<T> {
    // One bounded wait for all steps, so that a stalled stream is waited for once.
    let mut deadline = thread.deadline();
    let drained_to = Cell::new(0);
    let retry = |deadline: &mut Deadline| {
        drained_to.set(release::last_ticket(thread));
        match after_draining(thread, device, deadline, attempt) {
            Err(failure) if failure.status == Status::OutOfMemory && !deadline.is_interrupted() => Continue(failure),
            outcome => Break(outcome),
        }
    };
    let make_room = |quota| {
        let mut more_to_come = false;
        sweep(thread, device, quota, |strategy| more_to_come |= strategy.make_room(thread));
        more_to_come
    };
    let mut steps = || {
        let mut failure = retry(&mut deadline)?;
        // Not from a callback: the hook itself may be allocating. If its runtime is down it is simply gone.
        let hook = HOOK.get().lock().clone().filter(|_| !thread.is_nested());
        if let Some(hook) = hook {
            let _ = deadline.excluding(|| hook.run(thread));
            failure = retry(&mut deadline)?;
        }
        // Making room under one quota may lead on to another, or to the device.
        let (mut quotas, mut is_late) = (Vec::new(), false);
        while !quotas.contains(&failure.quota) && !quotas.contains(&0) {
            let quota = failure.quota;
            quotas.push(quota);
            let more_to_come = deadline.excluding(|| make_room(quota));
            failure = retry(&mut deadline)?;
            if more_to_come {
                is_late = !deadline.until(|| !make_room(quota));
                failure = retry(&mut deadline)?;
            }
        }
        // Other threads may have taken what was drained, and queued it again.
        for _ in 0..MAX_DRAINS {
            if deadline.has_passed() || release::last_ticket(thread) == drained_to.get() {
                break;
            }
            failure = retry(&mut deadline)?;
        }
        Continue(if is_late { timed_out(failure) } else { failure })
    };
    match steps() {
        Continue(failure) => Err(failure),
        Break(outcome) => outcome,
    }
}

fn timed_out(failure: Error) -> Error {
    const WORDS: &str = "the wait for a busy stream or a slow release timed out after";
    if failure.message.contains(WORDS) {
        return failure;
    }
    let error = error!(OutOfMemory, "{}; {WORDS} {:?}", failure.message, wait::limit());
    error.with_code(failure.code).with_quota(failure.quota)
}
