//! Making room when memory runs out.

use std::cmp::Reverse;
use std::sync::Arc;

use super::allocator::Allocator;
use crate::device::Device;
use crate::device::cuda::DriverPool;
use crate::error::{Result, Status};
use crate::os::fork::PerProcess;
use crate::os::sync::Lock;
use crate::os::wait::Patience;
use crate::registry::runtime::Callback;
use crate::registry::{Held, Thread, Weak, queue, release};
use crate::resource::spares;

static HOOK: PerProcess<Lock<Option<Arc<Callback>>>> = PerProcess::new(Lock::default);

struct Registered {
    allocator: Weak,
    ordinal: i32,
    depth: u32,
}

static ALLOCATORS: PerProcess<Lock<Vec<Registered>>> = PerProcess::new(Lock::default);

pub fn set_hook(hook: Option<Callback>) {
    let old = std::mem::replace(&mut *HOOK.get().lock(), hook.map(Arc::new));
    drop(old);
}

pub fn register(allocator: &Held<Allocator>) {
    let mut all = ALLOCATORS.get().lock();
    if all.len() == all.capacity() {
        all.retain(|registered| registered.allocator.is_alive());
        let survivors = all.len();
        all.reserve(survivors);
    }
    let (ordinal, depth) = (allocator.device.ordinal, allocator.depth());
    all.push(Registered { allocator: allocator.reference().downgrade(), ordinal, depth });
}

/// Gives back what a device keeps idle: its spares, and its pools' chunks down to `keep`.
pub fn trim(thread: &Thread, device: &Device, keep: Option<usize>) -> Result<()> {
    let here = |registered: &Registered| {
        (registered.ordinal == device.ordinal).then_some((registered.depth, registered.allocator))
    };
    let mut allocators: Vec<_> = ALLOCATORS.get().lock().iter().filter_map(here).collect();
    // Downstream first, so that what one gives back can go further.
    allocators.sort_by_key(|&(depth, _)| Reverse(depth));
    spares::clear(device);
    let mut outcome = Ok(());
    for (_, allocator) in allocators {
        if let Some(allocator) =
            allocator.upgrade().filter(|it| !it.is_down()).and_then(|it| it.downcast::<Allocator>())
        {
            outcome = outcome.and(allocator.trim_own(keep));
        }
        release::settle(thread);
    }
    release::settle(thread);
    device.cuda().inspect(|context| DriverPool::free_survivors(context));
    outcome
}

/// Runs `attempt`, and again after each way of making room for as long as it runs out of memory.
#[inline]
pub fn relieving<T>(thread: &Thread, device: &Device, attempt: impl Fn() -> Result<T>) -> Result<T> {
    match attempt() {
        Err(error) if error.status == Status::OutOfMemory => relieve(thread, device, &attempt),
        outcome => outcome,
    }
}

#[cold]
fn relieve<T>(thread: &Thread, device: &Device, attempt: &dyn Fn() -> Result<T>) -> Result<T> {
    let call_hook = || {
        let hook = HOOK.get().lock().clone();
        // Not from a callback: the hook itself may be allocating. If its runtime is down it is simply gone.
        hook.filter(|_| !thread.is_nested()).inspect(|hook| _ = hook.run(thread));
    };
    // A failure to trim is remembered as a vendor's error, and the caller wants to hear about its own.
    let steps: [&dyn Fn(); 2] = [&call_hook, &|| _ = trim(thread, device, None)];
    // One bounded wait for all of them, so that a stalled stream is not waited for three times.
    let mut patience = Patience::new();
    let mut retry = |step: &dyn Fn()| {
        patience.excluding(step);
        release::settle(thread);
        queue::drain(thread, &mut patience);
        attempt()
    };
    let is_full = |outcome: &Result<T>| outcome.as_ref().is_err_and(|error| error.status == Status::OutOfMemory);
    let drained = retry(&|| ());
    steps.into_iter().fold(drained, |outcome, step| if is_full(&outcome) { retry(step) } else { outcome })
}
