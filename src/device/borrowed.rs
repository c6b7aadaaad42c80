//! The streams of other libraries. Each has one timeline, however often it is borrowed.
//!
//! A stream's last event is recorded when it is released, since its owner may then destroy it. A drop may not call the
//! driver, so a stream whose last id is dropped gets none. Other streams then get its blocks only after about 16 more
//! streams have used the pool, or when it is trimmed or would fail. They wait for an event that follows all work of the
//! device; before CUDA 12.5, the caller waits for that work instead.

use std::sync::{Arc, Weak};

use super::backend::Capture;
use super::timeline::{Ownership, Timeline};
use crate::os::hash::IntMap;
use crate::os::sync::Lock;

struct Entry {
    timeline: Weak<Timeline>,
    /// Without any, the owner may have destroyed the stream, and another may have its address.
    borrowers: usize,
    /// What tells the two apart, if that is known.
    identity: Option<u64>,
}

#[derive(Default)]
pub struct Borrowed {
    /// By native value.
    all: Lock<IntMap<usize, Entry>>,
    /// By serial number, those that have allocated in a capture.
    captured: Lock<IntMap<usize, Weak<Timeline>>>,
}

impl Entry {
    fn join(&mut self) -> Option<Arc<Timeline>> {
        let timeline = (self.borrowers > 0).then(|| self.timeline.upgrade())??;
        self.borrowers += 1;
        Some(timeline)
    }
}

impl Borrowed {
    /// Counts one more borrower of a stream that has some.
    pub fn join(&self, native: usize) -> Option<Arc<Timeline>> {
        self.all.lock().get_mut(&native)?.join()
    }

    /// Counts a borrower of any stream. Its timeline is `new`, unless a pool still has the one from an earlier borrow.
    pub fn add(&self, new: &Arc<Timeline>) -> Arc<Timeline> {
        // A capturing stream cannot be asked who it is, but neither can it be destroyed before the capture ends.
        let mut identity = new.raw.identity();
        let capture = identity.is_none().then(|| new.raw.capture());
        // Ahead of the lock, since dropping a timeline may call the driver.
        let earlier;
        let (mut all, native) = (self.all.lock(), new.raw.native());
        if let Some(timeline) = all.get_mut(&native).and_then(Entry::join) {
            return timeline;
        }
        earlier = all.get(&native).and_then(|entry| Some((entry.timeline.upgrade()?, entry.identity)));
        let is_same = |(timeline, known): &&(Arc<Timeline>, Option<u64>)| match capture {
            None => *known == identity,
            Some(Ok(Capture::Active(id))) => timeline.closed_in() == Some(id),
            Some(_) => false,
        };
        let mut timeline = new.clone();
        if let Some((resumed, known)) = earlier.as_ref().filter(is_same).filter(|(earlier, _)| earlier.resume()) {
            (timeline, identity) = (resumed.clone(), *known);
        }
        if all.len() == all.capacity() {
            all.retain(|_, entry| entry.timeline.strong_count() > 0);
            let survivors = all.len();
            all.reserve(survivors);
        }
        all.insert(native, Entry { timeline: Arc::downgrade(&timeline), borrowers: 1, identity });
        timeline
    }

    /// For a borrower. Returns whether it was the last.
    pub fn leave(&self, timeline: &Timeline) -> bool {
        let mut all = self.all.lock();
        let borrowers = &mut all.get_mut(&timeline.raw.native()).expect("the borrower was counted").borrowers;
        *borrowers -= 1;
        *borrowers == 0
    }

    /// For a stream that allocates in a capture. One that was borrowed only inside it is left out: its captures go on
    /// between the borrows, unseen, and `fence_dropped` would break them.
    pub fn note_capture(&self, stream: &Arc<Timeline>) {
        let is_known = || self.all.lock().get(&stream.raw.native()).is_some_and(|entry| entry.identity.is_some());
        if stream.ownership == Ownership::Borrowed && is_known() {
            self.captured.lock().entry(stream.serial).or_insert_with(|| Arc::downgrade(stream));
        }
    }

    pub fn any_captured(&self) -> bool {
        !self.captured.lock().is_empty()
    }

    /// Fences the streams that have allocated in a capture, and were then let go with no event. No capture can do that,
    /// so a program that allocates only in captures would never get their memory back.
    pub fn fence_dropped(&self) {
        let noted: Vec<_> = self.captured.lock().iter().map(|(&serial, stream)| (serial, stream.clone())).collect();
        for (serial, stream) in noted {
            let is_settled =
                |it: Arc<Timeline>| it.is_forgotten() && (it.closed_in().is_some() || !it.has_point_behind_capture());
            if stream.upgrade().is_none_or(is_settled) {
                self.captured.lock().remove(&serial);
            }
        }
    }

    pub fn has_others(&self, timeline: &Timeline) -> bool {
        self.all.lock().get(&timeline.raw.native()).is_some_and(|entry| entry.borrowers > 1)
    }
}
