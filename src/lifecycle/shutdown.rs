//! Shuts a runtime down: revokes its objects' ids, and waits for the calls and releases in progress.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::error::{Result, refuse};
use crate::object::{self, Ref};
use crate::os::exit;
use crate::os::hash::IntMap;
use crate::os::phase::{self, Phase};
use crate::os::sync::Finally;
use crate::os::wait::{self, Deadline};
use crate::release::revoke::{self, Revoked};
use crate::release::{self, Thread};
use crate::runtime::{self, FORKED, Runtime};
use crate::table::{Id, Kind};

static PROCESS_IS_SHUTTING_DOWN: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Abandon,
    Release,
}

struct Shutdown<'a> {
    thread: &'a Thread,
    /// `None` for the process.
    root: Option<&'a Ref>,
    /// The root, and the runtimes that depend on it, by address.
    runtimes: IntMap<usize, Arc<Runtime>>,
    deadline: Deadline,
}

/// Set while a shutdown is at work on the runtime, or on the process if `None`.
fn turn_of(runtime: Option<&Arc<Runtime>>) -> &AtomicBool {
    runtime.map_or(&PROCESS_IS_SHUTTING_DOWN, |runtime| &runtime.shutting_down)
}

/// For the process, `finish_exit` runs once its objects are dealt with.
pub fn shutdown(thread: &Thread, id: Id, mode: Mode, finish_exit: impl FnOnce()) -> Result<()> {
    let root = match id.expect(Kind::Runtime)? {
        id if id.is_null() => None,
        id => match object::find_even_if_down(thread, id)? {
            None => return Ok(()),
            root => root,
        },
    };
    let runtime = root.as_ref().and_then(|root| Runtime::of(root.body().object()));
    let mut deadline = thread.deadline();

    // One at a time. A callback cannot wait its turn, since the shutdown under way may be waiting for it.
    let take_turn = || !turn_of(runtime).swap(true, Acquire);
    if !(if thread.is_nested() { take_turn() } else { deadline.until(take_turn) }) {
        refuse!(Busy, "another call is shutting the runtime down");
    }
    let end_turn = {
        let runtime = runtime.cloned();
        move || turn_of(runtime.as_ref()).store(false, Release)
    };
    let turn = Finally(end_turn.clone());

    let is_repeat = runtime.map_or_else(phase::of_process, |runtime| runtime.gate.phase()) >= Phase::Down;
    let runtimes = runtime.map(|runtime| (Arc::as_ptr(runtime) as usize, runtime.clone())).into_iter().collect();
    let mut shutdown = Shutdown { thread, root: root.as_ref(), runtimes, deadline };
    let outcome = thread.with_rescue(end_turn, || shutdown.run(if is_repeat { Mode::Abandon } else { mode }));
    if thread.is_inherited() {
        return Err(FORKED);
    }
    // Unloading a library runs its destructors, which may repeat the shutdown.
    drop(turn);
    if root.is_none() {
        finish_exit();
    }
    outcome.map(|()| shutdown.let_libraries_go())
}

/// Exit has shut every runtime down, so all that is left of a shutdown is the wait for calls in progress.
pub fn after_exit() -> Result<()> {
    if !exit::is_terminating() && !Deadline::new().until(|| Thread::current().is_alone_in_process()) {
        refuse!(Busy, "exit has begun, and calls were still in progress after {:?}", wait::limit());
    }
    Ok(())
}

impl Shutdown<'_> {
    fn run(&mut self, mode: Mode) -> Result<()> {
        let place = match mode {
            Mode::Release if self.thread.is_nested() => Some("inside a destructor or callback"),
            Mode::Release if self.thread.is_held() => Some("under a hold"),
            _ => None,
        };
        let is_complete = if mode == Mode::Release && place.is_none() { self.release() } else { self.abandon() };
        if (is_complete && place.is_none()) || self.thread.is_inherited() {
            return Ok(());
        }
        self.revoke(Phase::Down).keep_runtimes(self.thread);
        match place {
            Some(place) => refuse!(Busy, "nothing can be released {place}, so the runtime's objects were abandoned"),
            None => refuse!(
                Busy,
                "calls, streams or a capture were still in progress after {:?}, or a graph still alive, so what was left \
                 was abandoned",
                wait::limit()
            ),
        }
    }

    fn close(&self, phase: Phase) {
        if self.root.is_none() {
            self.thread.process_gate.close(phase);
        }
        self.runtimes.values().for_each(|runtime| runtime.gate.close(phase));
    }

    fn revoke(&mut self, phase: Phase) -> Revoked {
        self.close(phase);
        let revoked = revoke::revoke(self.thread, self.root, phase);
        self.runtimes.extend(revoked.runtimes.iter().map(|runtime| (Arc::as_ptr(runtime) as usize, runtime.clone())));
        revoked
    }

    fn is_quiet(thread: &Thread, root: Option<&Ref>, runtimes: &IntMap<usize, Arc<Runtime>>) -> bool {
        match root {
            None => thread.is_alone_in_process(),
            Some(_) => runtimes.values().all(|runtime| thread.is_alone_in(&runtime.gate)),
        }
    }

    fn wait_for_calls(&mut self) -> bool {
        self.deadline.until(|| Self::is_quiet(self.thread, self.root, &self.runtimes))
    }

    /// Revokes again and again until nothing is left to wait for: a call in progress may still create an object.
    /// On a timeout, returns what was revoked, so that none of it is released before it is abandoned.
    fn revoke_all(&mut self, phase: Phase) -> std::result::Result<(), Revoked> {
        self.close(phase);
        for round in 0.. {
            let (was_quiet, known) = (Self::is_quiet(self.thread, self.root, &self.runtimes), self.runtimes.len());
            let start = std::time::Instant::now();
            let revoked = self.revoke(phase);
            if round == 0 {
                self.deadline.extend(start.elapsed());
            }
            let has_work = phase == Phase::Closing && revoked.has_work();
            let is_done = was_quiet && known == self.runtimes.len() && !has_work && revoked.running == 0;
            if !self.wait_for_calls() || (!is_done && round > 1 && self.deadline.has_passed()) {
                return Err(revoked);
            }
            drop(revoked);
            self.deadline.excluding(|| release::run_pending(self.thread));
            if is_done {
                break;
            }
            if round > 0 {
                self.deadline.pause();
            }
            if self.thread.is_inherited() {
                break;
            }
        }
        Ok(())
    }

    fn abandon(&mut self) -> bool {
        self.revoke_all(Phase::Down).is_ok()
    }

    fn release(&mut self) -> bool {
        match self.revoke_all(Phase::Closing) {
            Ok(()) if self.thread.is_inherited() => true,
            Ok(()) => {
                self.runtimes.values().for_each(|runtime| runtime::wind_down(self.thread, runtime));
                self.close(Phase::Down);
                self.wait_for_calls()
            }
            Err(_) if self.thread.is_inherited() => false,
            Err(_kept) => {
                self.revoke(Phase::Down);
                false
            }
        }
    }

    /// A library whose code this very thread may return into stays loaded.
    fn let_libraries_go(&self) {
        let idle = self.runtimes.values().filter(|runtime| !self.thread.may_be_running(Some(&runtime.gate)));
        idle.for_each(|runtime| runtime.libraries.clear());
        if self.root.is_none() && !self.thread.may_be_running(None) {
            self.thread.process_libraries.clear();
        }
    }
}
