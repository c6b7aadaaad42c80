//! A device's primary context: the one way to the driver, and the place where a reset is noticed.
//!
//! A reset destroys streams, events and plain memory despite the retain, and their addresses are reused. No error code
//! is a reliable sign of one, so each use compares the context's id. Driver pools and virtual memory survive it. They
//! are freed when the device is next trimmed, runs out of memory, or gets a new source of their kind.

use std::ptr;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::{CUcontext, CUdevice};

use super::driver::{self, Driver, RELAXED, call};
use super::{foreign, owner};
use crate::error::Result;
use crate::object::{Ref, Weak};
use crate::os::phase::Phase;
use crate::os::{self, sync::Finally};
use crate::release::{Thread, revoke};
use crate::runtime::{Entered, FORKED, Gate};

struct Inner {
    process: u32,
    driver: &'static Driver,
    device: CUdevice,
    handle: usize,
    /// A reset keeps the context's address but not this.
    id: u64,
    gate: Arc<Gate>,
    runtime: OnceLock<Weak>,
}

#[derive(Clone)]
pub struct Context(Arc<Inner>);

impl Context {
    /// The retain is never undone. The last release would destroy the context under every library that uses it
    /// without a retain of its own.
    pub fn retain(thread: &Thread, ordinal: i32, gate: Arc<Gate>) -> Result<Self> {
        let _entered = thread.enter(None)?;
        let driver = driver::check_ordinal(thread, ordinal)?;
        let (device, mut handle, mut id) = (driver.device(ordinal)?, ptr::null_mut(), 0);
        // SAFETY: the output is a local.
        unsafe { call!(driver, cuDevicePrimaryCtxRetain(&raw mut handle, device)) }?;
        // The first contexts register teardown of their own, whatever the user has spent of the budget.
        static FIRST_USES: parking_lot::Mutex<Vec<i32>> = parking_lot::Mutex::new(Vec::new());
        let mut used = FIRST_USES.lock();
        let is_first = !used.contains(&ordinal);
        used.extend(is_first.then_some(ordinal));
        drop(used);
        if is_first {
            os::exit::rearm();
        }
        // SAFETY: the context was just retained, and the output is a local.
        unsafe { call!(driver, cuCtxGetId(handle, &raw mut id)) }?;
        Ok(Self(Arc::new(Inner {
            process: os::fork::depth(),
            driver,
            device,
            handle: handle as usize,
            id,
            gate,
            runtime: OnceLock::new(),
        })))
    }

    /// Names the runtime that a reset takes down.
    pub fn belong_to(&self, runtime: &Ref) {
        self.0.runtime.get_or_init(|| runtime.downgrade());
    }

    pub(super) fn device(&self) -> CUdevice {
        self.0.device
    }

    /// Whether this is the primary context at that address, in this life or a later one.
    pub fn has_handle(&self, handle: usize) -> bool {
        self.0.handle == handle
    }

    pub(super) fn handle(&self) -> CUcontext {
        self.0.handle as CUcontext
    }

    #[inline(always)]
    fn pass_gates<'a>(&'a self, thread: &'a Thread) -> Result<Entered<'a>> {
        if self.0.process != os::fork::depth() {
            return Err(FORKED);
        }
        let entered = thread.enter(Some(&self.0.gate))?;
        driver::check_thread(thread).map(|()| entered)
    }

    /// Passes the gates and makes sure that this is still the context that was retained.
    pub(super) fn enter<'a>(&'a self, thread: &'a Thread) -> Result<Entered<'a>> {
        let entered = self.pass_gates(thread)?;
        self.check_not_reset(thread).map(|()| entered)
    }

    fn check_not_reset(&self, thread: &Thread) -> Result<()> {
        let Inner { driver, device, id, gate, .. } = &*self.0;
        let (mut flags, mut active, mut current_id) = (0, 0, 0);
        // Naming an inactive context is undefined, and retaining it would bring it back.
        // SAFETY: the outputs are locals.
        unsafe { call!(driver, cuDevicePrimaryCtxGetState(*device, &raw mut flags, &raw mut active)) }?;
        if active != 0 {
            // SAFETY: the context is active, and the output is a local.
            unsafe { call!(driver, cuCtxGetId(self.handle(), &raw mut current_id)) }?;
            if current_id == *id {
                return Ok(());
            }
        }
        self.take_down(thread);
        thread.enter(Some(gate)).map(drop)
    }

    #[cold]
    fn take_down(&self, thread: &Thread) {
        self.0.gate.close(Phase::Reset);
        if let Some(runtime) = self.0.runtime.get().and_then(|runtime| runtime.upgrade()) {
            revoke::revoke(thread, Some(&runtime), Phase::Reset);
        }
    }

    /// Runs driver calls that are safe during any capture, with this context current.
    #[inline]
    pub(super) fn query<T>(&self, work: impl FnOnce(&Driver) -> Result<T>) -> Result<T> {
        self.query_about(Thread::current(), false, work)
    }

    /// `query`, which may be about a default stream's token that the thread has named.
    #[inline(always)]
    pub(super) fn query_about<T>(
        &self,
        thread: &Thread,
        is_token: bool,
        work: impl FnOnce(&Driver) -> Result<T>,
    ) -> Result<T> {
        let (driver, _entered) = (self.0.driver, self.pass_gates(thread)?);
        let is_pushed = !driver.is_current(self.handle(), self.0.id) && self.make_current(thread, is_token)?;
        let _restore = Finally(|| _ = is_pushed && driver.pop_context());
        work(driver)
    }

    /// Notices a reset. Returns whether it has pushed the context.
    #[inline(never)]
    fn make_current(&self, thread: &Thread, is_for_token: bool) -> Result<bool> {
        self.check_not_reset(thread)?;
        let (driver, current) = (self.0.driver, self.0.driver.current_context()?);
        if current == self.handle() {
            return Ok(false);
        }
        if is_for_token && !current.is_null() {
            owner::check_not_green(driver, self.device())?;
        }
        // SAFETY: the retain is never undone.
        unsafe { driver.push_context(self.handle()) }.map(|()| true)
    }

    /// Runs driver calls with this context current. A capture in global mode forbids many calls on every thread, even
    /// those that have nothing to do with it, unless the thread is in relaxed mode.
    pub(super) fn with<T>(&self, work: impl FnOnce(&Driver) -> Result<T>) -> Result<T> {
        self.query(|driver| relaxed(driver, || work(driver)))
    }

    pub(super) fn can_record_all_work(&self) -> bool {
        self.0.driver.cuCtxRecordEvent.is_some()
    }

    /// Like `with`, for code that may change the current context, or clear it, and leave it so.
    pub fn with_foreign<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _entered = self.enter(Thread::current())?;
        // SAFETY: the retain is never undone.
        unsafe { foreign::run(self.0.driver, self.handle(), work) }
    }
}

fn relaxed<T>(driver: &Driver, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let callers = driver.exchange_capture_mode(RELAXED)?;
    let _restore = Finally(|| _ = driver.exchange_capture_mode(callers));
    work()
}
