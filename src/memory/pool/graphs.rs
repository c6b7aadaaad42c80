//! How a pool serves a capture.
//!
//! Each branch of a capture has a kept lane for what it frees, which goes to the stream's own lane once the graph is
//! gone. A request takes from that lane, from its stream's and from the clean one. A graph never waits for a stream
//! outside its capture, so the caller does if the pool cannot grow.
//!
//! A block that `use_on` gave to a second stream is not reused within the capture. Meanwhile other streams get no block
//! that would need an event on the capturing one.

use std::sync::Arc;

use super::chunk::{Lists, Taken};
use super::free_lists::{CLEAN, Lanes, LastUse, State};
use super::growth;
use super::state::{Pool, STREAMS_PER_MISS, Touch};
use crate::device::{Point, StreamOptions, Timeline};
use crate::error::{Result, Status, refuse};
use crate::memory::allocator::{Capturing, On};
use crate::os::sync::Finally;
use crate::release::Thread;

impl Pool {
    #[cold]
    pub(super) fn take_for_graph(
        &self,
        thread: &Thread,
        size: usize,
        on: On<'_>,
        capture: &Capturing,
    ) -> Result<Taken> {
        let take = |from_any_chunk: bool| {
            self.lists.lock().take_for(on, |lists, lanes| match lists.find_kept(lanes, size) {
                Some(first) => lists.take_from(first, size),
                None if from_any_chunk => lists.take_from(find_in_any_chunk(lists, size, on, lanes, |_| false)?, size),
                None => growth::take(lists, lanes.own, size),
            })
        };
        if let Some(taken) = take(false) {
            return Ok(taken);
        }
        let _merged = self.merge();
        self.collect(thread, on.stream, STREAMS_PER_MISS, Touch::Own)?;
        let cause = match take(false).map_or_else(|| self.grow(thread, size, on), Ok) {
            Err(error) if error.status == Status::OutOfMemory => error,
            outcome => return outcome,
        };
        let is_coming = || {
            let lists = &mut *self.lists.lock();
            let lanes = lists.lanes_for(on);
            find_in_any_chunk(lists, size, on, lanes, |it| it.stream.fenced() >= it.epoch).is_some()
        };
        let (mut deadline, may_wait) = (thread.deadline(), capture.may_wait.replace(false));
        for touch in [Touch::Own, Touch::Any] {
            loop {
                self.collect(thread, on.stream, usize::MAX, touch)?;
                if let Some(taken) = take(true) {
                    return Ok(taken);
                }
                if !may_wait || deadline.has_passed() || !is_coming() {
                    break;
                }
                deadline.pause();
            }
        }
        Err(self.exhausted(size, &cause))
    }

    /// Has `grow` ask the upstream on a stream that is made for this, since the chunk is not the graph's and the
    /// upstream may give its stream work. Waits for that.
    pub(super) fn grow_aside(
        &self,
        thread: &Thread,
        grow: impl FnOnce(&Arc<Timeline>) -> Result<Taken>,
    ) -> Result<Taken> {
        let aside = self.upstream.device.create_stream(StreamOptions { non_blocking: true, priority: 0 })?;
        let _close = Finally(|| _ = aside.close().inspect_err(|_| thread.count_failure(false)));
        let (taken, end, mut wait) = (grow(&aside)?, Point::now(&aside), Ok(None));
        thread.deadline().until(|| {
            wait = end.blocked_by();
            !matches!(wait, Ok(Some(_)))
        });
        let lists = &mut *self.lists.lock();
        if matches!(wait, Ok(None)) {
            lists.clean(aside.serial, aside.passed());
            return Ok(taken);
        }
        let lane = lists.lane(aside.serial, &aside);
        lists.give(taken.node, lane, State::Free, end.epoch);
        wait?;
        refuse!(OutOfMemory, "the upstream's memory is still in use on a busy stream")
    }
}

/// A run that the request may take, or could if the frees that are `awaited` had been passed.
fn find_in_any_chunk(
    lists: &Lists,
    size: usize,
    on: On<'_>,
    lanes: Lanes,
    awaited: impl Fn(&LastUse<&Arc<Timeline>>) -> bool,
) -> Option<u32> {
    let is_own = |it: &LastUse<&Arc<Timeline>>| lanes.own != CLEAN && it.stream.serial == on.stream.serial;
    lists.find_run(size, |it| (it.state == State::Free && is_own(&it)) || awaited(&it))
}
