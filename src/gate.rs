//! A runtime's gate: whether it is up, and how many threads are running its code.
//!
//! Both live in one atomic word. A flag alone would let a thread read "up", lose the processor, and call into the
//! runtime while it is being torn down. Here a thread is either refused, or counted where the closer sees it.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::os::sync::{AtomicU8, AtomicU64};

const CALL: u64 = 1;
const RELEASE: u64 = 1 << 19;
const HOLD: u64 = 1 << 35;
const CALLS: u64 = RELEASE - CALL;
const RELEASES: u64 = HOLD - RELEASE;
const HOLDS: u64 = Phase::Closing as u64 - HOLD;
const PHASES: u64 = Phase::Reset as u64;

/// How far a gate is shut. Each phase has the bits of those before it, so a gate never reopens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u64)]
pub enum Phase {
    Up = 0,
    /// A shutdown is releasing the runtime's objects: only releases and calls already inside may pass.
    Closing = 0b001 << 61,
    Down = 0b011 << 61,
    /// Down, and the runtime took its objects with it.
    Reset = 0b111 << 61,
}

impl Phase {
    #[inline]
    fn of(word: u64) -> Self {
        match (word & PHASES) >> 61 {
            0 => Self::Up,
            0b001 => Self::Closing,
            0b011 => Self::Down,
            _ => Self::Reset,
        }
    }
}

/// Why a release may not start.
#[derive(Debug, PartialEq, Eq)]
pub enum Barred {
    Down,
    Held,
}

/// A thread counts once, however deeply its calls nest. Aligned so that two gates never share a cache line.
#[derive(Default)]
#[repr(align(64))]
pub struct Gate(AtomicU64);

impl Gate {
    /// Adds `unit` unless a bit of `bars` is set. Entering and closing change the same word, so one sees the other.
    #[inline]
    fn pass(&self, unit: u64, bars: u64) -> Result<(), u64> {
        // Acquire pairs with `end_hold`: a release sees all that was done under the hold.
        self.0.fetch_update(Acquire, Acquire, |word| (word & bars == 0).then_some(word + unit)).map(drop)
    }

    /// Counts this thread in, unless the gate is shut beyond `tolerated`.
    #[inline]
    pub fn enter(&self, tolerated: Phase) -> Result<(), Phase> {
        self.pass(CALL, PHASES & !(tolerated as u64)).map_err(Phase::of)
    }

    #[inline]
    pub fn leave(&self) {
        // Release pairs with the loads in `calls` and `releases`: the closer sees all that the call did.
        self.0.fetch_sub(CALL, Release);
    }

    /// Counts a release in. Unlike a call, it is kept out by a hold.
    #[inline]
    pub fn enter_release(&self) -> Result<(), Barred> {
        const DOWN: u64 = PHASES & !(Phase::Closing as u64);
        self.pass(RELEASE, DOWN | HOLDS).map_err(|word| if word & DOWN == 0 { Barred::Held } else { Barred::Down })
    }

    #[inline]
    pub fn leave_release(&self) {
        self.0.fetch_sub(RELEASE, Release);
    }

    /// Returns the phase before.
    pub fn close(&self, phase: Phase) -> Phase {
        Phase::of(self.0.fetch_or(phase as u64, AcqRel))
    }

    #[inline]
    pub fn phase(&self) -> Phase {
        Phase::of(self.0.load(Acquire))
    }

    pub fn calls(&self) -> u64 {
        (self.0.load(Acquire) & CALLS) / CALL
    }

    pub fn releases(&self) -> u64 {
        (self.0.load(Acquire) & RELEASES) / RELEASE
    }

    /// The count has room for every id in the table to be a hold.
    pub fn begin_hold(&self) {
        self.0.fetch_add(HOLD, AcqRel);
    }

    pub fn end_hold(&self) {
        self.0.fetch_sub(HOLD, AcqRel);
    }

    #[inline]
    pub fn is_held(&self) -> bool {
        self.0.load(Acquire) & HOLDS != 0
    }
}

/// The process's gate. Every release passes it, so it is striped: each thread uses one stripe, a closer all.
#[derive(Default)]
pub struct ProcessGate([Gate; 16]);

/// A copy of the process gate's phase for early refusals. A forked child inherits it.
static PROCESS_PHASE: AtomicU8 = AtomicU8::new(0);

impl ProcessGate {
    pub fn stripe(&self, number: usize) -> &Gate {
        &self.0[number % self.0.len()]
    }

    pub fn stripes(&self) -> impl Iterator<Item = &Gate> {
        self.0.iter()
    }

    /// Returns the phase before.
    pub fn close(&self, phase: Phase) -> Phase {
        let before = PROCESS_PHASE.fetch_or((phase as u64 >> 61) as u8, Relaxed);
        for stripe in self.stripes() {
            stripe.close(phase);
        }
        Phase::of(u64::from(before) << 61)
    }
}

/// Relaxed, because it only saves work: the gate itself decides.
#[inline]
pub fn process_phase() -> Phase {
    Phase::of(u64::from(PROCESS_PHASE.load(Relaxed)) << 61)
}

#[inline]
pub fn is_exiting() -> bool {
    PROCESS_PHASE.load(Relaxed) > (Phase::Closing as u64 >> 61) as u8 || crate::os::exit::is_terminating()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closing_gate_admits_only_those_who_tolerate_it() {
        let gate = Gate::default();
        assert_eq!(gate.close(Phase::Closing), Phase::Up);
        assert_eq!(gate.enter(Phase::Up), Err(Phase::Closing));
        assert_eq!(gate.enter(Phase::Closing), Ok(()));
        assert_eq!(gate.enter_release(), Ok(()));
        gate.close(Phase::Reset);
        gate.close(Phase::Down);
        assert_eq!(gate.enter(Phase::Closing), Err(Phase::Reset));
        assert_eq!(gate.enter_release(), Err(Barred::Down));
        assert_eq!((gate.calls(), gate.releases()), (1, 1));
    }

    #[test]
    fn a_hold_bars_releases_and_no_calls() {
        let gate = Gate::default();
        gate.begin_hold();
        assert_eq!(gate.enter_release(), Err(Barred::Held));
        assert_eq!(gate.enter(Phase::Up), Ok(()));
        gate.end_hold();
        assert_eq!(gate.enter_release(), Ok(()));
    }
}
