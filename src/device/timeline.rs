//! A stream's progress: names a point in it, and later says whether that point has been passed.
//!
//! Points are numbered by epoch. Taking a point reads a counter and calls nothing. It is *fenced*, by an event behind
//! it, only when somebody asks about the point, or when the stream is about to go. A timeline outlives its stream, which
//! is why blocks are never keyed by a stream's address.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::backend::{Backend, Capture, EventOptions, RawEvent, RawStream};
use super::watched::Watched;
use crate::error::{Result, Status, refuse};
use crate::object::Wait;
use crate::os::sync::Lock;
use crate::os::wait::{self, Deadline};
use crate::release::Thread;

/// Beyond this many pending events, each new one replaces the one before it.
const MAX_MARKS: usize = 1024;
/// After this, the destroy of a stream that another thread is asking the driver about goes to the queue.
const MAX_WAIT_FOR_A_CALL: Duration = Duration::from_millis(100);
/// How long an event that is recorded on an idle stream may take to be done.
const EVENT_LATENCY: Duration = Duration::from_micros(100);

/// Relaxed, since it is only a hint.
static SYNCHRONIZATIONS: AtomicU64 = AtomicU64::new(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ownership {
    Owned,
    Borrowed,
    /// Borrowed, with a timeline of its own on which a point stands for all the work that the device had by then.
    WholeDevice,
    /// A default stream: never destroyed, and never gone.
    Default,
}

/// An event of cukeep's own. Dropping it calls the driver, so that never happens under a lock.
pub(super) struct Fence(Box<dyn RawEvent>);

impl Drop for Fence {
    fn drop(&mut self) {
        if self.0.destroy().is_err_and(|error| !error.is_down()) {
            Thread::current().count_failure(false);
        }
    }
}

/// An event that was recorded after every point up to `epoch`.
#[derive(Clone)]
struct Mark {
    epoch: u64,
    fence: Arc<Fence>,
}

struct Marks {
    /// By epoch.
    pending: VecDeque<Mark>,
    /// `None` once the stream may be gone. Whoever uses the stream without a reference to it holds a clone.
    presence: Option<Arc<()>>,
    /// Counts the clones, also after that.
    users: Weak<()>,
    /// The capture that kept `close` from recording the last event.
    closed_in: Option<u64>,
}

impl Marks {
    fn make_present(&mut self) {
        (self.users, self.closed_in) = (Arc::downgrade(self.presence.insert(Arc::default())), None);
    }
}

pub struct Timeline {
    pub raw: Box<dyn RawStream>,
    pub ownership: Ownership,
    /// Never zero, and never reused.
    pub serial: usize,
    backend: Arc<dyn Backend>,
    watched: Arc<Watched>,
    /// For the per-thread token, which names another stream on each thread: the legacy stream, which follows them all.
    stand_in: Option<Arc<Timeline>>,
    now: AtomicU64,
    newest_point: AtomicU64,
    /// Written under `marks`. Release pairs with `passed`: the host then sees what the stream's work wrote.
    passed: AtomicU64,
    /// The epoch of the newest event. Relaxed, as is the next: whoever acts on it takes `marks` first.
    marked: AtomicU64,
    /// The index of the thread that used it last.
    user: AtomicUsize,
    marks: Lock<Marks>,
}

enum Cover {
    Passed,
    Capturing,
    Marked(Mark),
}

impl Timeline {
    /// The epoch that every timeline has passed.
    pub const START: u64 = 0;

    pub(super) fn new(
        (backend, watched): (&Arc<dyn Backend>, &Arc<Watched>),
        raw: Box<dyn RawStream>,
        ownership: Ownership,
        stand_in: Option<Arc<Self>>,
    ) -> Arc<Self> {
        static SERIAL: AtomicUsize = AtomicUsize::new(1);
        let mut marks = Marks { pending: VecDeque::new(), presence: None, users: Weak::new(), closed_in: None };
        marks.make_present();
        Arc::new(Self {
            raw,
            ownership,
            serial: SERIAL.fetch_add(1, Relaxed),
            backend: backend.clone(),
            watched: watched.clone(),
            stand_in,
            now: AtomicU64::new(Self::START + 1),
            newest_point: AtomicU64::new(Self::START),
            passed: AtomicU64::new(Self::START),
            marked: AtomicU64::new(Self::START),
            user: Thread::current().index().into(),
            marks: Lock::new(marks),
        })
    }

    /// The timeline on which allocations and releases for this stream are ordered.
    #[inline]
    pub fn ordering(self: &Arc<Self>) -> &Arc<Self> {
        self.stand_in.as_ref().unwrap_or(self)
    }

    #[inline]
    pub fn has_stand_in(&self) -> bool {
        self.stand_in.is_some()
    }

    /// Whether only an event for the whole device can say that a point has been passed.
    #[inline(always)]
    pub fn is_whole_device(&self) -> bool {
        self.ownership == Ownership::WholeDevice
    }

    /// Looks for captures on this stream from now on.
    pub(super) fn watch(&self) {
        let users = self.marks.lock().users.clone();
        self.watched.add(self.serial, self.raw.native(), users);
    }

    pub fn unwatch(&self) {
        self.watched.remove(self.serial);
    }

    /// The epoch of the work submitted so far. The caller keeps the stream alive.
    #[inline(always)]
    pub fn epoch(&self) -> u64 {
        let epoch = self.now.load(Acquire);
        if self.newest_point.load(Relaxed) < epoch {
            self.newest_point.fetch_max(epoch, Relaxed);
        }
        epoch
    }

    #[inline(always)]
    pub fn set_user(&self, thread: &Thread) {
        if self.user.load(Relaxed) != thread.index() {
            self.user.store(thread.index(), Relaxed);
        }
    }

    /// Whether another thread that is still alive used it last, and so may begin a capture on it at any moment.
    pub fn is_anothers(&self, thread: &Thread) -> bool {
        !self.is_forgotten() && thread.is_another_live_thread(self.user.load(Relaxed))
    }

    pub fn is_in_capture(&self) -> Result<bool> {
        Ok(self.raw.capture()? != Capture::None)
    }

    /// Whether the stream has done all its work. Asking a capturing stream would break the capture.
    pub fn is_idle(&self) -> Result<bool> {
        Ok(!self.is_in_capture()? && self.raw.is_idle()?)
    }

    /// For a caller whose call on the stream has just failed. After a fault every query does.
    pub fn has_faulted(&self) -> bool {
        let present = self.marks.lock().presence.clone();
        present.is_some_and(|_present| self.is_idle().is_err_and(|error| error.status == Status::Vendor))
    }

    /// For the user's wait or query, which `finish` makes. If that says that the work so far is done, no event is
    /// needed to learn it later, when the stream may be busy again.
    pub fn learn_from(&self, finish: impl FnOnce() -> Result<bool>) -> Result<bool> {
        if self.newest_point.load(Relaxed) <= self.passed() || self.is_whole_device() {
            return finish();
        }
        let epoch = (!self.raw.follows_others()).then(|| self.now.fetch_add(1, AcqRel));
        let is_done = finish()?;
        if let Some(epoch) = epoch.filter(|_| is_done) {
            self.pass(epoch);
            SYNCHRONIZATIONS.fetch_add(1, Relaxed);
        }
        Ok(is_done)
    }

    /// Waits for the work so far. The stream is not capturing.
    pub fn synchronize(&self) -> Result<()> {
        self.learn_from(|| self.raw.synchronize().map(|()| true))?;
        // Only an event says that the legacy stream has passed a point, and only another stream needs to know.
        let newest = self.newest_point.load(Relaxed);
        if self.fenced() < newest && self.raw.follows_others() && !self.watched.is_empty() && !self.is_whole_device() {
            self.fence(newest)?;
            SYNCHRONIZATIONS.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    /// Changes whenever the user learns that a stream has passed a point. Never zero.
    #[inline(always)]
    pub fn synchronizations() -> u64 {
        SYNCHRONIZATIONS.load(Relaxed)
    }

    /// The newest epoch that can be asked about, or waited for, without touching the stream.
    pub fn fenced(&self) -> u64 {
        self.passed().max(self.marked.load(Relaxed))
    }

    /// Makes `fenced` reach `epoch`, unless a capture prevents it.
    pub fn fence(&self, epoch: u64) -> Result<()> {
        self.cover(epoch).map(drop)
    }

    /// Whether waiting for `epoch` is of use. It is not if the stream has failed, or a capture keeps the event out.
    pub fn is_on_its_way_to(&self, epoch: u64) -> bool {
        self.blocked_by(epoch).is_ok_and(|wait| wait != Some(Wait::capture(self.serial)))
    }

    /// The newest epoch known to have been passed.
    #[inline]
    pub fn passed(&self) -> u64 {
        self.passed.load(Acquire)
    }

    /// Ends the current epoch and covers it with an event, unless the stream is idle. The stream is alive. False
    /// during a capture.
    fn mark(&self) -> Result<bool> {
        if self.is_in_capture()? {
            return Ok(false);
        }
        // Whoever read this epoch had submitted its work before, so the calls below come after that work.
        let epoch = self.now.fetch_add(1, AcqRel);
        // A query would break a capture that has begun since, whereas an event only becomes part of it.
        if Thread::current().is_helper() {
            return self.add_mark(epoch, |event| self.raw.record(event).and_then(|()| Ok(!self.is_in_capture()?)));
        }
        // NVIDIA promises that an event on the legacy stream follows the blocking streams, but not that a query does.
        let (needs_event, is_idle) = (self.raw.follows_others(), self.raw.is_idle()?);
        if is_idle && !needs_event {
            self.pass(epoch);
            return Ok(true);
        }
        self.add_mark(epoch, |event| self.raw.record(event).map(|()| true))?;
        if is_idle {
            let mut deadline = Deadline::after(EVENT_LATENCY).spinning(EVENT_LATENCY);
            while self.catch_up().map(|()| self.passed() < epoch)? && !deadline.has_passed() {
                deadline.pause();
            }
        }
        Ok(true)
    }

    /// `mark` without touching the stream: the event follows all work of the device, which would break any capture.
    #[cold]
    fn mark_without_stream(&self) -> Result<bool> {
        if self.watched.any_capturing(&*self.backend)? {
            return Ok(false);
        }
        self.add_mark(self.now.fetch_add(1, AcqRel), |event| self.backend.record_all_work(event).map(|()| true))
    }

    /// False if `record` says that a capture has taken the event.
    fn add_mark(&self, epoch: u64, record: impl FnOnce(&dyn RawEvent) -> Result<bool>) -> Result<bool> {
        let fence = match self.pop_passed()?.and_then(Arc::into_inner) {
            Some(used) => used,
            None => Fence(self.backend.create_event(EventOptions::default())?),
        };
        if !record(&*fence.0)? {
            return Ok(false);
        }
        let mut marks = self.marks.lock();
        let place = marks.pending.partition_point(|mark| mark.epoch < epoch);
        marks.pending.insert(place, Mark { epoch, fence: Arc::new(fence) });
        self.marked.fetch_max(epoch, Relaxed);
        let superseded = (marks.pending.len() > MAX_MARKS).then(|| marks.pending.remove(MAX_MARKS - 1));
        drop(marks);
        drop(superseded);
        Ok(true)
    }

    fn pass(&self, epoch: u64) {
        let mut marks = self.marks.lock();
        // Not `fetch_max`, whose ordering ThreadSanitizer does not see.
        self.passed.store(epoch.max(self.passed.load(Relaxed)), Release);
        let count = marks.pending.partition_point(|mark| mark.epoch <= epoch);
        let passed: Vec<Mark> = marks.pending.drain(..count).collect();
        drop(marks);
        drop(passed);
    }

    /// Takes the oldest event off the list, if the stream has passed it.
    fn pop_passed(&self) -> Result<Option<Arc<Fence>>> {
        let Some(oldest) = self.marks.lock().pending.front().cloned() else { return Ok(None) };
        if !oldest.fence.0.is_done()? {
            return Ok(None);
        }
        self.pass(oldest.epoch);
        Ok(Some(oldest.fence))
    }

    /// Brings `passed` up to date with the events that exist.
    pub fn catch_up(&self) -> Result<()> {
        while self.pop_passed()?.is_some() {}
        Ok(())
    }

    /// Finds or records the earliest event that covers `epoch`.
    fn cover(&self, epoch: u64) -> Result<Cover> {
        loop {
            let marks = self.marks.lock();
            if self.passed() >= epoch {
                return Ok(Cover::Passed);
            }
            if let Some(mark) = marks.pending.get(marks.pending.partition_point(|mark| mark.epoch < epoch)) {
                return Ok(Cover::Marked(mark.clone()));
            }
            let present = marks.presence.clone().filter(|_| !self.is_whole_device());
            drop(marks);
            if !(if present.is_some() { self.mark() } else { self.mark_without_stream() })? {
                return Ok(Cover::Capturing);
            }
        }
    }

    /// What keeps `epoch` from having been passed, if anything. Does not wait.
    #[inline]
    pub fn blocked_by(&self, epoch: u64) -> Result<Option<Wait>> {
        if self.passed() >= epoch {
            return Ok(None);
        }
        Ok(match self.cover(epoch)? {
            Cover::Passed => None,
            Cover::Capturing => Some(Wait::capture(self.serial)),
            Cover::Marked(mark) if mark.fence.0.is_done()? => {
                self.pass(mark.epoch);
                None
            }
            Cover::Marked(_) => Some(Wait::stream(self.serial, epoch)),
        })
    }

    /// Makes `follower`'s future work wait for `epoch`. False if a capture on this stream prevents it.
    pub fn order_before(&self, epoch: u64, follower: &Self) -> Result<bool> {
        match self.cover(epoch)? {
            Cover::Passed => Ok(true),
            Cover::Capturing => Ok(false),
            Cover::Marked(mark) => follower.raw.wait(&*mark.fence.0).map(|()| true),
        }
    }

    /// Makes the graph that `follower` is capturing wait for `epoch`, unless that has been passed or a capture on this
    /// stream prevents it. Returns the event that the graph then uses.
    pub(super) fn order_before_graph(&self, epoch: u64, follower: &Self) -> Result<Option<Arc<Fence>>> {
        // Some kinds of graph may not hold such a wait, so there is none for work that is done.
        if self.blocked_by(epoch)? != Some(Wait::stream(self.serial, epoch)) {
            return Ok(None);
        }
        let Cover::Marked(mark) = self.cover(epoch)? else { return Ok(None) };
        follower.raw.wait_in_graph(&*mark.fence.0).map(|()| Some(mark.fence))
    }

    /// Makes `follower`'s next nodes depend on this stream's. Both are in the same capture.
    pub fn order_within_capture(&self, follower: &Self) -> Result<()> {
        let fence = Fence(self.backend.create_event(EventOptions::default())?);
        self.raw.record(&*fence.0)?;
        follower.raw.wait(&*fence.0)
    }

    /// Covers the points taken so far, as `close` does, and says whether a capture prevents that.
    pub fn has_point_behind_capture(&self) -> bool {
        // `close` meets any failure again, and reports it.
        matches!(self.cover(self.newest_point.load(Relaxed)), Ok(Cover::Capturing))
    }

    /// Destroys the events that are left, when the device's last object has gone.
    pub fn clear(&self) {
        let marks = std::mem::take(&mut self.marks.lock().pending);
        drop(marks);
    }

    /// Stops using a borrowed stream at once, without a driver call.
    pub fn forget_stream(&self) {
        self.marks.lock().presence = None;
    }

    pub fn is_forgotten(&self) -> bool {
        self.marks.lock().presence.is_none()
    }

    /// Undoes `forget_stream` for a stream that is borrowed again. False if it is not wholly forgotten yet.
    pub(super) fn resume(&self) -> bool {
        let mut marks = self.marks.lock();
        (marks.users.strong_count() == 0).then(|| marks.make_present()).is_some()
    }

    /// Covers the points taken so far and stops using the stream, then destroys it if it is ours. After BUSY it
    /// may be called again, unless the stream is borrowed.
    pub fn close(&self) -> Result<()> {
        if self.ownership == Ownership::Default {
            return Ok(());
        }
        let is_first_try = !self.is_forgotten();
        let covered = if is_first_try { self.fence_last_point() } else { Ok(()) };
        self.forget_stream();
        // Other users are in the middle of one driver call, which is nearly always short.
        self.wait_for_users(if is_first_try { wait::limit().min(MAX_WAIT_FOR_A_CALL) } else { Duration::ZERO })?;
        let destroyed = if self.ownership == Ownership::Owned { self.raw.destroy() } else { Ok(()) };
        covered.and(destroyed)
    }

    fn fence_last_point(&self) -> Result<()> {
        if matches!(self.cover(self.newest_point.load(Relaxed))?, Cover::Capturing)
            && let Capture::Active(id) = self.raw.capture()?
        {
            self.marks.lock().closed_in = Some(id);
        }
        Ok(())
    }

    /// The capture during which a borrowed stream was let go, unless it has been borrowed again.
    pub fn closed_in(&self) -> Option<u64> {
        self.marks.lock().closed_in
    }

    /// BUSY while a call that began before the stream was forgotten goes on.
    pub fn wait_for_users(&self, limit: Duration) -> Result<()> {
        let is_unused = |marks: &Marks| marks.presence.is_some() || marks.users.strong_count() == 0;
        if !Deadline::after(limit).until(|| is_unused(&self.marks.lock())) {
            refuse!(Busy, "another thread is stuck in a driver call on the stream");
        }
        // Pairs with the release by which each of them dropped its clone.
        std::sync::atomic::fence(Acquire);
        Ok(())
    }
}
