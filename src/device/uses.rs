//! The work on streams that must be done before an object is released.

use std::sync::Arc;

use super::points::{Point, Points};
use super::timeline::Timeline;
use crate::error::Result;
use crate::object::{Condition, Wait};
use crate::os::sync::Lock;

#[derive(Default)]
pub struct Uses(Lock<Known>);

#[derive(Default)]
struct Known {
    /// Streams whose work counts up to the first attempt at the release. The object keeps them alive.
    streams: Vec<Arc<Timeline>>,
    points: Points,
}

impl Known {
    fn has(&self, stream: &Arc<Timeline>) -> bool {
        self.streams.iter().any(|known| Arc::ptr_eq(known.ordering(), stream.ordering()))
    }
}

impl Uses {
    pub fn add_stream(&self, stream: &Arc<Timeline>) {
        let known = &mut *self.0.lock();
        if !known.has(stream) {
            known.streams.push(stream.clone());
        }
    }

    pub fn has_stream(&self, stream: &Arc<Timeline>) -> bool {
        self.0.lock().has(stream)
    }

    /// Unlike `blocked_by`, this leaves the streams' later work counting.
    pub fn has_busy_stream(&self) -> Result<bool> {
        let streams = self.0.lock().streams.clone();
        for stream in streams.iter().map(|stream| stream.ordering()) {
            if !unless_faulted(stream, stream.is_idle(), true)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn add_point(&self, point: &Point) {
        self.0.lock().points.add(point);
    }

    /// For the holder of the last reference. `is_done` may call the driver.
    pub fn forget_streams(&self, is_done: impl Fn(&Timeline) -> bool) {
        let streams = std::mem::take(&mut self.0.lock().streams);
        streams.iter().filter(|stream| !is_done(stream)).for_each(|stream| self.add_stream(stream));
    }

    pub fn is_empty(&mut self) -> bool {
        let Known { streams, points } = self.0.get_mut();
        streams.is_empty() && points.is_empty()
    }
}

/// After a fault no work runs, so none is waited for.
fn unless_faulted<T>(stream: &Timeline, answer: Result<T>, done: T) -> Result<T> {
    answer.or_else(|error| if !error.is_down() && stream.has_faulted() { Ok(done) } else { Err(error) })
}

impl Condition for Uses {
    /// Turns the streams into points, and asks after each point.
    fn blocked_by(&self) -> Result<Option<Wait>> {
        let mut known = self.0.lock();
        let streams = std::mem::take(&mut known.streams);
        streams.iter().for_each(|stream| known.points.add(&Point::now(stream)));
        let points = known.points.clone();
        drop(known);
        points
            .iter()
            .try_fold(None, |worst, point| Ok(unless_faulted(&point.timeline, point.blocked_by(), None)?.max(worst)))
    }
}
