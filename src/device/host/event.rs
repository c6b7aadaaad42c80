//! A host event: a position in the stream that last recorded it.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::stream::Position;
use crate::device::backend::{RawEvent, own_event};
use crate::error::Result;
use crate::os::sync::Lock;

/// When the stream got there.
type Time = Arc<OnceLock<Instant>>;

pub struct Event {
    timed: bool,
    recorded: Lock<Option<(Position, Option<Time>)>>,
}

impl Event {
    pub fn new(timed: bool) -> Self {
        Self { timed, recorded: Lock::new(None) }
    }

    pub fn is_timed(&self) -> bool {
        self.timed
    }

    pub fn set(&self, position: Position, time: Option<Time>) {
        *self.recorded.lock() = Some((position, time));
    }

    pub fn position(&self) -> Option<Position> {
        self.recorded.lock().as_ref().map(|(position, _)| position.clone())
    }

    fn time(&self) -> Option<Instant> {
        self.recorded.lock().as_ref()?.1.as_ref()?.get().copied()
    }
}

impl RawEvent for Event {
    fn native(&self) -> usize {
        std::ptr::from_ref(self) as usize
    }

    fn destroy(&self) -> Result<()> {
        Ok(())
    }

    fn is_done(&self) -> Result<bool> {
        Ok(self.position().is_none_or(|position| position.is_reached()))
    }

    fn synchronize(&self) -> Result<()> {
        self.position().map_or(Ok(()), |position| position.wait())
    }

    fn milliseconds_since(&self, start: &dyn RawEvent) -> Result<Option<f32>> {
        let times = own_event::<Self>(start)?.time().zip(self.time());
        // One of the two differences saturates at zero.
        Ok(times.map(|(start, end)| ((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1000.0))
    }
}
