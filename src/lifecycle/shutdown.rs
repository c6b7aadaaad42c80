//! Shuts a runtime down: a takedown, with the waits around it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::error::{Result, refuse};
use crate::gate::{self, Phase};
use crate::memory::kinds::logging;
use crate::os::exit;
use crate::os::hash::IntMap;
use crate::os::sync::Finally;
use crate::os::wait::{self, Patience};
use crate::registry::runtime::{FORKED, Runtime};
use crate::registry::takedown::{self, Taken};
use crate::registry::{self, Id, Kind, Ref, Thread, release};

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
    patience: Patience,
}

pub fn shutdown(thread: &Thread, id: Id, mode: Mode) -> Result<()> {
    let root = match id.expect(Kind::Runtime)? {
        id if id.is_null() => None,
        id => match registry::find_even_if_down(thread, id)? {
            None => return Ok(()),
            root => root,
        },
    };
    let runtime = root.as_ref().and_then(|root| root.get::<Arc<Runtime>>());
    let mut patience = Patience::new();

    // One at a time. A callback cannot wait its turn, since the shutdown under way may be waiting for it.
    let busy = runtime.map_or(&PROCESS_IS_SHUTTING_DOWN, |runtime| &runtime.shutting_down);
    let take_turn = || !busy.swap(true, Acquire);
    if !(if thread.is_nested() { take_turn() } else { patience.until(take_turn) }) {
        refuse!(Busy, "another call is shutting the runtime down");
    }
    let end_turn = || busy.store(false, Release);
    let turn = Finally(&end_turn);

    let is_repeat = runtime.map_or_else(gate::process_phase, |runtime| runtime.gate.phase()) >= Phase::Down;
    let runtimes = runtime.map(|runtime| (Arc::as_ptr(runtime) as usize, runtime.clone())).into_iter().collect();
    let mut shutdown = Shutdown { thread, root: root.as_ref(), runtimes, patience };
    let outcome = thread.with_rescue(&end_turn, || shutdown.run(if is_repeat { Mode::Abandon } else { mode }));
    if thread.is_inherited() {
        return Err(FORKED);
    }
    // Unloading a library runs its destructors, which may repeat the shutdown.
    drop(turn);
    if root.is_none() {
        logging::flush_all();
    }
    outcome.map(|()| shutdown.unpin())
}

/// Exit has shut every runtime down, so all that is left of a shutdown is the wait for calls in progress.
pub fn after_exit() -> Result<()> {
    if !exit::is_terminating() && !Patience::new().until(|| Thread::current().is_alone_in_process()) {
        refuse!(Busy, "exit has begun, and calls were still in progress after {:?}", wait::limit());
    }
    Ok(())
}

impl Shutdown<'_> {
    fn run(&mut self, mode: Mode) -> Result<()> {
        let obstacle = match mode {
            Mode::Release if self.thread.is_nested() => Some("inside a destructor or callback"),
            Mode::Release if self.thread.is_held() => Some("under a hold"),
            _ => None,
        };
        let is_complete = if mode == Mode::Release && obstacle.is_none() { self.release() } else { self.abandon() };
        if (is_complete && obstacle.is_none()) || self.thread.is_inherited() {
            return Ok(());
        }
        self.take(Phase::Down).keep_runtimes(self.thread);
        match obstacle {
            Some(place) => refuse!(Busy, "nothing can be released {place}, so the runtime's objects were abandoned"),
            None => refuse!(
                Busy,
                "calls, streams or a capture were still in progress after {:?}, so what was left was abandoned",
                wait::limit()
            ),
        }
    }

    fn close(&self, phase: Phase) {
        if self.root.is_none() {
            self.thread.registry.gate.close(phase);
        }
        self.runtimes.values().for_each(|runtime| _ = runtime.gate.close(phase));
    }

    fn take(&mut self, phase: Phase) -> Taken {
        self.close(phase);
        let taken = takedown::take(self.thread, self.root, phase);
        self.runtimes.extend(taken.runtimes.iter().map(|runtime| (Arc::as_ptr(runtime) as usize, runtime.clone())));
        taken
    }

    fn is_quiet(thread: &Thread, root: Option<&Ref>, runtimes: &IntMap<usize, Arc<Runtime>>) -> bool {
        match root {
            None => thread.is_alone_in_process(),
            Some(_) => runtimes.values().all(|runtime| thread.is_alone_in(&runtime.gate)),
        }
    }

    fn wait_for_calls(&mut self) -> bool {
        self.patience.until(|| Self::is_quiet(self.thread, self.root, &self.runtimes))
    }

    /// Takes again and again until nothing is left to wait for: a call in progress may still create an object.
    /// On a timeout, returns what was taken, so that none of it is released before it is abandoned.
    fn settle(&mut self, phase: Phase) -> std::result::Result<(), Taken> {
        self.close(phase);
        for round in 0.. {
            let (was_quiet, known) = (Self::is_quiet(self.thread, self.root, &self.runtimes), self.runtimes.len());
            let start = std::time::Instant::now();
            let taken = self.take(phase);
            if round == 0 {
                self.patience.extend(start.elapsed());
            }
            let has_work = phase == Phase::Closing && taken.has_work();
            let is_done = was_quiet && known == self.runtimes.len() && !has_work && taken.running == 0;
            if !self.wait_for_calls() || (!is_done && round > 1 && self.patience.has_run_out()) {
                return Err(taken);
            }
            drop(taken);
            self.patience.excluding(|| release::settle(self.thread));
            if is_done || self.thread.is_inherited() {
                break;
            }
            if round > 0 {
                self.patience.pause();
            }
        }
        Ok(())
    }

    fn abandon(&mut self) -> bool {
        self.settle(Phase::Down).is_ok()
    }

    fn release(&mut self) -> bool {
        match self.settle(Phase::Closing) {
            Ok(()) if self.thread.is_inherited() => true,
            Ok(()) => {
                self.runtimes.values().for_each(|runtime| runtime.wind_down(self.thread));
                self.close(Phase::Down);
                self.wait_for_calls()
            }
            Err(_kept) => {
                self.take(Phase::Down);
                false
            }
        }
    }

    /// A library whose code this very thread may return into stays pinned.
    fn unpin(&self) {
        let idle = self.runtimes.values().filter(|runtime| !self.thread.may_be_running(Some(&runtime.gate)));
        idle.for_each(|runtime| runtime.pins.unpin());
        if self.root.is_none() && !self.thread.may_be_running(None) {
            self.thread.registry.pins.unpin();
        }
    }
}
