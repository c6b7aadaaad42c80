//! The threads that run background releases. They start on need, end when idle, and are never joined.
//!
//! One helper, the *leader*, runs the releases, one at a time and in order. It polls rather than being woken, so a
//! finalizer seldom makes a system call. While the leader is in a destructor and more is queued, a *standby* watches
//! it, and takes over if it is stuck.
//!
//! Only a full queue wakes the leader early, and a creation then waits until it is empty. So a tight loop and the leader
//! take turns. Side by side they would pass the device's counters and the heap's lists back and forth for each object,
//! which takes several times as long as the work.
//!
//! The inbox is watched while there is a standby, a leader outside a release, or no room for another helper.
//!
//! A helper must end when idle, or it would hang a program whose `main` ends with `pthread_exit`.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::backlog::{self, MAX_READY};
use super::place::{MAX_POLL_INTERVAL, Selection, Taker};
use super::thread::Thread;
use super::worker::{Supervisor, Worker};
use crate::object::Ref;
use crate::object::counters::Count;
use crate::os::alarm::Alarm;
use crate::os::fork::PerProcess;
use crate::os::phase;
use crate::os::sync::{Finally, Lock, now, sleep};
use crate::os::thread::{self as os_thread, Helper};
use crate::os::wait::Deadline;

const MAX_HELPERS: u32 = if cfg!(feature = "checks") { 2 } else { 16 };
/// A leader that has been in one release for this long is replaced.
const STUCK: Duration = Duration::from_millis(50);
/// How long a helper stays with nothing to do.
const LINGER: Duration = Duration::from_millis(50);
const PAUSE: Duration = Duration::from_millis(1);
/// How long a creation waits for a full queue, and for how much of that it wants it empty.
const MAX_WAIT_FOR_EMPTY: Duration = Duration::from_millis(1);
const MAX_WAIT_FOR_ROOM: Duration = Duration::from_millis(10);
/// A finalizer measures the queue whenever the inbox has grown by this many.
const STEP: usize = MAX_READY / 4;
/// Other threads may drop a few more before they wait too, and those do not wake the leader.
const NEARLY_EMPTY: usize = MAX_READY / 8 - 1;

static HELPER: Helper = Helper { name: c"cukeep-release", run };
static HELPERS: PerProcess<Helpers> = PerProcess::new(Helpers::default);

/// Aligned, so that finding it does not read a cache line that the leader writes.
#[derive(Default)]
#[repr(align(128))]
struct Helpers {
    roles: Lock<Roles>,
    alarm: Alarm,
    /// Whether the leader has only waiting releases, and so sleeps longer. This and the next order nothing: they only
    /// make it look sooner.
    is_dozing: AtomicBool,
    /// Whether somebody waits for the leader, which should then poll every list.
    is_hurried: AtomicBool,
}

#[derive(Default)]
struct Roles {
    threads: u32,
    /// Each leader has a number of its own.
    leader: Option<u64>,
    leaders: u64,
    /// True from before its thread is started.
    has_standby: bool,
    is_releasing: bool,
    /// When the leader began its latest release, or a helper was last started. While there is a standby the leader
    /// reads no clock: it clears this, and whoever looks next puts in the time.
    last_start: Option<Instant>,
    /// How many releases the helpers have finished, and how many they had when a creation last waited in vain.
    finished: u64,
    stalled_at: Option<u64>,
}

impl Roles {
    fn has_been(&mut self, time: Duration) -> bool {
        let now = now();
        now.saturating_duration_since(*self.last_start.get_or_insert(now)) >= time
    }
}

/// Queues a background release. Allocates nothing, and waits for nothing.
#[inline]
pub fn push(thread: &Thread, object: Ref) {
    thread.count(Count::Queued, 1);
    let (backlog, helpers) = (backlog::get(), HELPERS.get());
    let inbox = backlog.inbox.push(object);
    if (inbox.count.is_multiple_of(STEP) && backlog.measure() >= MAX_READY)
        || (inbox.count == 1 && helpers.is_dozing.load(Relaxed))
    {
        helpers.alarm.ring();
    }
    if !inbox.is_watched && !thread.is_held() {
        start();
    }
}

/// Makes sure that a helper will look at the queue, if it has work that one may do.
pub fn resume(thread: &Thread) {
    let backlog = backlog::get();
    let inbox = backlog.inbox.contents();
    let has_work = || inbox.count > 0 || backlog.with_queue(|queue| queue.has_work_for_helpers());
    if !inbox.is_watched && has_work() && !thread.is_held() {
        start();
    }
}

/// For a thread that waits for the helpers. False if there is none, and none could be started.
pub fn hurry(thread: &Thread) -> bool {
    let helpers = HELPERS.get();
    resume(thread);
    helpers.is_hurried.store(true, Relaxed);
    helpers.alarm.ring();
    helpers.roles.lock().threads > 0
}

pub fn is_watching() -> bool {
    backlog::get().inbox.glance().is_watched
}

/// Starts a standby, which leads if nobody does. If no thread can be started, the next push tries again, and a flush or
/// a drain does the work itself.
#[cold]
fn start() {
    let inbox = &backlog::get().inbox;
    if phase::is_exiting() || !inbox.watch() {
        return;
    }
    let mut roles = HELPERS.get().roles.lock();
    if roles.has_standby || roles.threads == MAX_HELPERS {
        return;
    }
    (roles.has_standby, roles.threads) = (true, roles.threads + 1);
    if roles.leader.is_none() {
        roles.last_start = Some(now());
    }
    drop(roles);
    if os_thread::spawn(&HELPER).is_err() {
        let mut roles = HELPERS.get().roles.lock();
        (roles.has_standby, roles.threads) = (false, roles.threads - 1);
        inbox.unwatch();
    }
}

/// For a creation: waits a little while the queue is full, so that a loop cannot outrun the helpers.
#[inline(always)]
pub fn wait_for_room(thread: &Thread) {
    #[cold]
    fn wait(thread: &Thread) {
        let (backlog, helpers) = (backlog::get(), HELPERS.get());
        if thread.is_nested() || thread.is_held() || backlog.measure() < MAX_READY {
            return;
        }
        let Roles { finished, stalled_at, .. } = *helpers.roles.lock();
        if stalled_at == Some(finished) {
            return;
        }
        helpers.alarm.ring();
        let falls_to =
            |level, time| Deadline::after(time).spinning(Duration::ZERO).until(|| backlog.measure() <= level);
        // Slow destructors are waited for only down to half, so that the loop's own work goes on beside them.
        if !falls_to(NEARLY_EMPTY, MAX_WAIT_FOR_EMPTY)
            && !falls_to(MAX_READY / 2, MAX_WAIT_FOR_ROOM - MAX_WAIT_FOR_EMPTY)
        {
            helpers.roles.lock().stalled_at = Some(finished);
        }
    }
    if backlog::may_be_full() {
        wait(thread);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Standby,
    Leader(u64),
    Ended,
}

thread_local! {
    static ROLE: Cell<Role> = const { Cell::new(Role::Standby) };
}

fn run() {
    let thread = Thread::current();
    thread.become_helper();
    // Also after a panic, when this function is called again and finds its role ended.
    let end = move || _ = (!thread.is_inherited()).then(|| end(thread));
    let _end = Finally(end);
    thread.with_rescue(end, || while stand_by() && lead(thread) {});
}

/// Gives up this helper's role. If there is work left that nobody watches, another helper is started.
fn end(thread: &Thread) {
    let mut roles = HELPERS.get().roles.lock();
    let role = ROLE.replace(Role::Ended);
    match role {
        Role::Ended => return,
        Role::Standby => roles.has_standby = false,
        Role::Leader(number) => _ = roles.leader.take_if(|leader| *leader == number),
    }
    roles.threads -= 1;
    let is_watched = roles.has_standby || (roles.leader.is_some() && !roles.is_releasing);
    drop(roles);
    if !is_watched {
        backlog::get().inbox.unwatch();
        resume(thread);
    }
}

/// Waits until this helper leads, and then returns true, or until it is not needed.
fn stand_by() -> bool {
    while ROLE.get() == Role::Standby && !phase::is_exiting() {
        let mut roles = HELPERS.get().roles.lock();
        if roles.leader.is_none() || (roles.is_releasing && roles.has_been(STUCK)) {
            roles.leaders += 1;
            (roles.leader, roles.has_standby, roles.is_releasing) = (Some(roles.leaders), false, false);
            ROLE.set(Role::Leader(roles.leaders));
            return true;
        }
        if !roles.is_releasing && roles.has_been(LINGER) {
            break;
        }
        drop(roles);
        sleep(MAX_POLL_INTERVAL);
    }
    false
}

struct Leader<'a> {
    thread: &'a Thread,
    helpers: &'a Helpers,
    is_replaced: Cell<bool>,
}

impl Supervisor for Leader<'_> {
    #[inline(always)]
    fn before(&self) {
        let mut roles = self.helpers.roles.lock();
        (roles.is_releasing, roles.last_start) = (true, (!roles.has_standby).then(now));
        if !roles.has_standby {
            drop(roles);
            backlog::get().inbox.unwatch();
            resume(self.thread);
        }
    }

    #[inline(always)]
    fn after(&self, is_done: bool) {
        let mut roles = self.helpers.roles.lock();
        roles.finished += u64::from(is_done);
        self.is_replaced.set(roles.leader.map(Role::Leader) != Some(ROLE.get()));
        if !self.is_replaced.get() {
            roles.is_releasing = false;
            if !roles.has_standby {
                backlog::get().inbox.watch();
            }
        }
    }

    fn may_go_on(&self) -> bool {
        !self.is_replaced.get()
    }
}

/// Runs releases until there are none, or until this helper is replaced. Returns whether it is then the standby.
fn lead(thread: &Thread) -> bool {
    let (backlog, helpers) = (backlog::get(), HELPERS.get());
    let worker = Worker::new(thread, Leader { thread, helpers, is_replaced: Cell::new(false) });
    let (mut next_poll, mut last_ready) = (now(), now());
    while !phase::is_exiting() {
        let selection = Selection { takers: &[Taker::Helper], classes: &|_| true, up_to: backlog.collect(thread) };
        let (began, is_hurried) = (now(), helpers.is_hurried.swap(false, Relaxed));
        if is_hurried || began >= next_poll {
            worker.poll_lists(selection, (!is_hurried).then_some(began));
            // Polling a great many streams must not take a whole core.
            next_poll = now() + (now() - began).clamp(PAUSE, MAX_POLL_INTERVAL);
        }
        let has_run = worker.run_ready(selection);
        if thread.is_inherited() {
            return false;
        }
        if worker.supervisor.is_replaced.get() {
            // What its last release let go may be all that is queued.
            resume(thread);
            let is_standby = !std::mem::replace(&mut helpers.roles.lock().has_standby, true);
            return is_standby.then(|| ROLE.set(Role::Standby)).is_some();
        }
        last_ready = if has_run { now() } else { last_ready };
        if helpers.roles.lock().has_been(LINGER) && !has_run {
            break;
        }
        let is_dozing = now() - last_ready >= LINGER;
        helpers.is_dozing.store(is_dozing, Relaxed);
        helpers.alarm.sleep(if is_dozing { MAX_POLL_INTERVAL } else { PAUSE });
    }
    false
}
