//! What the registry keeps for each thread, and a thread's way through the gates.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::LazyLock;

use super::counters::{Count, Tally};
use super::gates::Gates;
use super::id::Id;
use super::release::Pending;
use super::runtime::Scope;
use super::{Registry, pins, table};
use crate::error::{Error, Result, fixed, refuse};
use crate::gate::{Barred, Gate, Phase};
use crate::os::fork;
use crate::os::shield::shielded;
use crate::os::sync::Finally;
use crate::os::thread::Cleanup;

thread_local! {
    // No destructor: registering one takes the loader's lock, and using the value after it has run aborts.
    static CURRENT: Cell<*const Thread> = const { Cell::new(ptr::null()) };
}

/// Forced at load, so that no fork can catch it half-made.
static CLEANUP: LazyLock<Cleanup> = LazyLock::new(|| Cleanup::new(Thread::end));

/// Whether this thread's exit hook is registered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Watch {
    NotYet,
    Registered,
    /// The hook has run, or would never run: each call must look at the stack.
    Spent,
}

/// The kind of stream whose callback this thread is running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StreamCallback {
    Cuda,
    Host { native: usize },
}

pub struct Thread {
    pub registry: &'static Registry,
    process: u32,
    stripe: &'static Gate,
    tally: &'static Tally,
    pub(super) cache: table::Cache,
    pub(super) pending: Pending,
    pub(super) pinned: pins::Memo,
    /// How many passes this thread holds. The first counts it into the process's gate.
    passes: Cell<u32>,
    gates: Gates,
    /// How many passes for the process alone the user holds.
    entered_process: Cell<u64>,
    /// The user's other passes, with the id that each was asked for by.
    entered: RefCell<Vec<(Id, Scope)>>,
    /// The slot being released, or 0.
    releasing: Cell<u32>,
    foreign_calls: Cell<u32>,
    /// What to undo if foreign code ends the thread. Each lives in a frame that is then never left.
    rescues: RefCell<Vec<NonNull<dyn Fn()>>>,
    pub stream_callback: Cell<Option<StreamCallback>>,
    pub watch: Cell<Watch>,
}

thread_local! {
    static HAS_ENDED: Cell<bool> = const { Cell::new(false) };
}

impl Thread {
    pub fn prepare() {
        LazyLock::force(&CLEANUP);
    }

    /// The reference is not `Send`, and the record outlives every call on its thread.
    #[inline(always)]
    pub fn current() -> &'static Self {
        // SAFETY: only `end` frees the record, with no call in progress, and it clears the pointer first.
        unsafe { CURRENT.get().as_ref() }.unwrap_or_else(Self::begin)
    }

    #[cold]
    fn begin() -> &'static Self {
        let registry = super::get();
        let tally = registry.ledger.lock().lend();
        let thread = Box::leak(Box::new(Self {
            registry,
            process: fork::depth(),
            stripe: registry.gate.stripe(tally.number),
            tally,
            cache: table::Cache::new(),
            pending: Pending::default(),
            pinned: pins::Memo::default(),
            passes: Cell::new(0),
            gates: Gates::default(),
            entered_process: Cell::new(0),
            entered: RefCell::default(),
            releasing: Cell::new(0),
            foreign_calls: Cell::new(0),
            rescues: RefCell::default(),
            stream_callback: Cell::new(None),
            watch: Cell::new(if HAS_ENDED.get() { Watch::Spent } else { Watch::NotYet }),
        }));
        CURRENT.set(thread);
        CLEANUP.set(ptr::from_ref(thread).cast());
        thread
    }

    /// Runs when a thread ends. If a later destructor calls us, the thread gets a new record and this runs again.
    unsafe extern "C" fn end(_record: *mut c_void) {
        // SAFETY: as in `current`. After a fork it is null, or the child's own record.
        let Some(thread) = (unsafe { CURRENT.get().as_ref() }) else { return };
        thread.leave_every_gate();
        thread.entered.take();
        super::release::defer(thread);
        thread.cache.give_back(&thread.registry.table, usize::MAX);
        thread.registry.ledger.lock().take_back(thread.tally);
        HAS_ENDED.set(true);
        // SAFETY: the record came from `Box::leak`, and nothing refers to it any more.
        drop(unsafe { Box::from_raw(CURRENT.replace(ptr::null()).cast_mut()) });
    }

    pub(super) fn forget_inherited() {
        CURRENT.set(ptr::null());
    }

    /// Whether this record is the parent's, as it is after a callback has forked.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.process != fork::depth()
    }

    #[inline]
    pub fn count(&self, count: Count, change: i64) {
        self.tally.add(count, change);
    }

    /// Counts a failed release, of an object that was counted as live or of an internal one.
    #[cold]
    pub fn count_failure(&self, was_live: bool) {
        self.count(Count::Failed, 1);
        self.count(Count::Created, -i64::from(was_live));
    }

    /// Passes the process's gate, and a runtime's if given.
    #[inline(always)]
    pub fn enter<'a>(&'a self, gate: Option<&'a Gate>) -> Result<Pass<'a>> {
        self.enter_as(gate, self.is_releasing())
    }

    #[inline(always)]
    pub(super) fn enter_as<'a>(&'a self, gate: Option<&'a Gate>, releasing: bool) -> Result<Pass<'a>> {
        admit(self.stripe, self.passes.get() > 0, releasing).map_err(|_| Error::EXITING)?;
        self.passes.set(self.passes.get() + 1);
        let mut pass = Pass { thread: self, gate: None };
        if let Some(gate) = gate {
            admit(gate, self.is_inside(gate), releasing).map_err(closed)?;
            self.gates.add(gate);
            pass.gate = Some(gate);
        }
        Ok(pass)
    }

    #[inline(always)]
    fn leave(&self, gate: Option<&Gate>) {
        if let Some(gate) = gate.filter(|gate| self.gates.remove(gate)) {
            gate.leave();
        }
        self.passes.set(self.passes.get() - 1);
        if self.passes.get() == 0 {
            self.stripe.leave();
        }
    }

    fn leave_every_gate(&self) {
        while let Some(gate) = self.gates.any() {
            // SAFETY: its pass, which is never dropped now, keeps the gate alive.
            self.leave(Some(unsafe { gate.as_ref() }));
        }
        (0..self.passes.get()).for_each(|_| self.leave(None));
    }

    /// Keeps a pass for the user until `leave_for_user`.
    #[inline(always)]
    pub fn enter_for_user(&self, id: Id) -> Result<()> {
        if !id.is_null() {
            return self.enter_runtime_for_user(id);
        }
        std::mem::forget(self.enter(None)?);
        self.entered_process.set(self.entered_process.get() + 1);
        Ok(())
    }

    #[inline(never)]
    fn enter_runtime_for_user(&self, id: Id) -> Result<()> {
        let runtime = Scope::find_to_enter(self, id)?;
        std::mem::forget(self.enter(runtime.gate())?);
        self.entered.borrow_mut().push((id, runtime));
        Ok(())
    }

    #[inline(always)]
    pub fn leave_for_user(&self, id: Id) -> Result<()> {
        if !id.is_null() || self.entered_process.get() == 0 {
            return super::release::deferring(self, || self.leave_runtime_for_user(id), || ());
        }
        self.entered_process.set(self.entered_process.get() - 1);
        self.leave(None);
        Ok(())
    }

    /// In a forked child, what was entered before the fork is already left.
    #[inline(never)]
    fn leave_runtime_for_user(&self, id: Id) -> Result<()> {
        let Some(newest) = self.entered.borrow().iter().rposition(|(entered, _)| *entered == id) else {
            if super::id::is_inherited(id.tag()) || (id.is_null() && fork::depth() > 0) {
                return Ok(());
            }
            refuse!(InvalidArgument, "this thread has not entered the runtime by this id");
        };
        let (_, runtime) = self.entered.borrow_mut().remove(newest);
        self.leave(runtime.gate());
        Ok(())
    }

    #[inline]
    fn is_inside(&self, gate: &Gate) -> bool {
        self.gates.contains(gate)
    }

    /// Whether no other thread is inside `gate`.
    pub fn is_alone_in(&self, gate: &Gate) -> bool {
        gate.calls() == u64::from(self.is_inside(gate))
    }

    /// Whether no other thread is calling or releasing anything.
    pub fn is_alone_in_process(&self) -> bool {
        let calls: u64 = self.registry.gate.stripes().map(Gate::calls).sum();
        calls == u64::from(self.passes.get() > 0) && self.is_alone_releasing()
    }

    pub fn is_alone_releasing(&self) -> bool {
        self.registry.gate.stripes().map(Gate::releases).sum::<u64>() == u64::from(self.is_releasing())
    }

    /// Whether this thread may be running code of the runtime with this gate, or of any if `None`.
    pub fn may_be_running(&self, gate: Option<&Gate>) -> bool {
        gate.map_or(self.passes.get() > 0 || self.is_releasing(), |gate| self.is_inside(gate))
    }

    /// Passes the process's gate for the release of one slot, until the result is dropped.
    #[inline]
    pub(super) fn begin_release(&self, index: u32) -> std::result::Result<impl Drop, Barred> {
        self.stripe.enter_release()?;
        self.releasing.set(index);
        Ok(Finally(|| self.end_release()))
    }

    #[inline]
    fn end_release(&self) {
        self.releasing.set(0);
        self.stripe.leave_release();
    }

    #[inline]
    pub fn is_releasing(&self) -> bool {
        self.releasing.get() != 0
    }

    pub(super) fn is_releasing_slot(&self, index: u32) -> bool {
        self.releasing.get() == index
    }

    #[inline]
    pub fn is_held(&self) -> bool {
        self.stripe.is_held()
    }

    /// Whether a release would run now, rather than wait for a destructor to return or in the queue.
    #[inline]
    pub fn may_release(&self) -> bool {
        !self.is_releasing() && self.stream_callback.get().is_none() && !self.is_held()
    }

    /// Whether this call comes from a destructor or a callback that cukeep is running.
    #[inline]
    pub fn is_nested(&self) -> bool {
        self.foreign_calls.get() > 0 || self.is_releasing()
    }

    /// Runs the user's function. The caller has passed the gates and holds no lock.
    #[inline]
    pub fn call_foreign<R: Copy>(&self, call: impl FnOnce() -> R + Copy) -> R {
        self.foreign_calls.set(self.foreign_calls.get() + 1);
        let result = Self::shielded(call);
        self.foreign_calls.set(self.foreign_calls.get() - 1);
        result
    }

    /// `call_foreign` for a release, which counts as nested by itself.
    #[inline(always)]
    pub(super) fn shielded<R: Copy>(call: impl FnOnce() -> R + Copy) -> R {
        shielded(call, Self::stranded)
    }

    /// Runs `work`. Should foreign code end the thread inside it, runs `rescue`.
    pub fn with_rescue<R>(&self, rescue: &dyn Fn(), work: impl FnOnce() -> R) -> R {
        // SAFETY: only the lifetime changes, and the pointer is removed before this frame is left.
        let rescue = unsafe { std::mem::transmute::<NonNull<dyn Fn() + '_>, NonNull<dyn Fn()>>(rescue.into()) };
        self.rescues.borrow_mut().push(rescue);
        let _remove = Finally(|| _ = self.rescues.borrow_mut().pop());
        work()
    }

    /// Foreign code has ended this thread, which will sleep for ever: nobody may be left waiting for it.
    extern "C" fn stranded() {
        let thread = Self::current();
        thread.leave_every_gate();
        if thread.is_releasing() {
            super::release::strand(thread, thread.releasing.get());
            thread.end_release();
        }
        super::release::defer(thread);
        for rescue in thread.rescues.take().into_iter().rev() {
            // SAFETY: the frame that owns it is still on the stack.
            (unsafe { rescue.as_ref() })();
        }
    }
}

/// A thread that is inside already, or is releasing, may finish its work while the gate closes.
#[inline(always)]
fn admit(gate: &Gate, inside: bool, releasing: bool) -> std::result::Result<(), Phase> {
    if !inside {
        return gate.enter(if releasing { Phase::Closing } else { Phase::Up });
    }
    match gate.phase() {
        Phase::Up | Phase::Closing => Ok(()),
        phase => Err(phase),
    }
}

#[cold]
fn closed(phase: Phase) -> Error {
    match phase {
        Phase::Reset => fixed!(Reset, "the device was reset, which destroyed the object; create it anew"),
        _ => super::lookup::TAKEN,
    }
}

/// Proof that this thread is counted inside the gates, so that they cannot finish closing.
#[must_use]
pub struct Pass<'a> {
    thread: &'a Thread,
    gate: Option<&'a Gate>,
}

impl Drop for Pass<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.thread.leave(self.gate);
    }
}
