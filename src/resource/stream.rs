//! A stream: created, leased, taken over or borrowed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::lease_cache::{self, Item, Key};
use crate::device::{self, Device, Ownership, StreamOptions, Timeline};
use crate::error::{Result, refuse};
use crate::object::{self, Facts, Object, Ref, RefTo, ReservedSlot, Wait};
use crate::release::{Callback, Thread};
use crate::table::{Id, Kind};

pub struct Stream {
    pub device: Device,
    pub timeline: Arc<Timeline>,
    /// If it goes back to the device's lease cache instead of being destroyed.
    lease: Option<StreamOptions>,
    /// Whether it still counts as a borrower of its timeline. These flags are relaxed, since only the holder of the last
    /// reference reads them.
    is_borrower: AtomicBool,
    /// Whether the owner of a borrowed stream knows that its release comes later, and so keeps it alive until then.
    stays: AtomicBool,
}

impl Stream {
    fn publish(
        thread: &Thread,
        ordinal: i32,
        lease: Option<StreamOptions>,
        obtain: impl FnOnce(&Device) -> Result<(Arc<Timeline>, usize)>,
    ) -> Result<Id> {
        let device = Device::open(thread, ordinal)?;
        let _entered = device.enter(thread)?;
        let reserved = ReservedSlot::new(thread)?;
        let (timeline, native) = obtain(&device)?;
        device.watch(&timeline);
        // As a release, so that a hold waits for it.
        if device.borrowed.any_captured()
            && thread.may_release()
            && !device.backend.blocks_for_all_work()
            && let Ok(_release) = thread.begin_release(device.runtime().index())
        {
            device.borrowed.fence_dropped();
        }
        // A host stream can be used for as long as anything refers to it.
        let stays = (ordinal == device::HOST).into();
        let (device, is_borrower) = (device.clone(), (timeline.ownership == Ownership::Borrowed).into());
        Ok(reserved.fill(Kind::Stream, native, Self { device, timeline, lease, is_borrower, stays }))
    }

    pub fn create(thread: &Thread, ordinal: i32, options: StreamOptions, leased: bool) -> Result<Id> {
        Self::publish(thread, ordinal, leased.then_some(options), |device| {
            let timeline = match leased.then(|| lease_cache::take(thread, device, Key::Stream(options))).flatten() {
                Some(Item::Stream(cached)) => cached,
                _ => device.create_stream(options)?,
            };
            let native = timeline.raw.native();
            Ok((timeline, native))
        })
    }

    /// A default stream is never destroyed, whatever the ownership.
    ///
    /// # Safety
    /// A CUDA stream is alive until the release.
    pub unsafe fn wrap(thread: &Thread, ordinal: i32, native: usize, ownership: Ownership) -> Result<Id> {
        if ordinal == device::HOST && ownership == Ownership::Owned {
            refuse!(InvalidArgument, "a host stream always belongs to cukeep; clone its id instead");
        }
        Self::publish(thread, ordinal, None, |device| {
            // SAFETY: promised by the caller.
            let timeline = unsafe { device.wrap_stream(native, ownership) }?;
            timeline.raw.check_token().map(|()| (timeline, native))
        })
    }

    /// For a call that uses the stream at once, and in which no other argument names a device.
    pub fn find(thread: &Thread, id: Id) -> Result<RefTo<Self>> {
        let stream: RefTo<Self> = object::find(thread, Self::not_null(id)?, Kind::Stream)?;
        stream.timeline.raw.check_token().map(|()| stream)
    }

    pub fn not_null(id: Id) -> Result<Id> {
        if id.is_null() {
            refuse!(InvalidArgument, "a null stream names no device here; borrow the device's default stream");
        }
        Ok(id)
    }

    /// `None` for the null stream.
    #[inline(always)]
    pub fn find_optional(thread: &Thread, id: Id) -> Result<Option<RefTo<Self>>> {
        if id.is_null() { Ok(None) } else { object::find(thread, id, Kind::Stream).map(Some) }
    }

    /// `None` for the null stream, which is then `device`'s default stream.
    #[inline(always)]
    pub fn find_on(thread: &Thread, id: Id, device: &Device) -> Result<Option<RefTo<Self>>> {
        let stream = Self::find_optional(thread, id)?;
        if let Some(stream) = &stream {
            device.expect(&stream.device, "the stream")?;
        }
        Ok(stream)
    }

    #[inline]
    pub fn timeline_or_default<'a>(stream: Option<&'a RefTo<Self>>, device: &'a Device) -> &'a Arc<Timeline> {
        stream.map_or(&device.default_stream, |stream| &stream.timeline)
    }

    pub fn synchronize(&self) -> Result<()> {
        if self.timeline.raw.is_capturing(Thread::current())? {
            refuse!(Busy, "the stream is capturing, and waiting for it would break the capture");
        }
        self.timeline.synchronize()
    }

    pub fn enqueue(&self, callback: Callback) -> Result<()> {
        if self.timeline.raw.is_capturing(Thread::current())? {
            refuse!(InvalidArgument, "the stream is capturing, and a graph would run the function more than once");
        }
        self.timeline.raw.enqueue(callback)
    }

    /// For a dependant that is about to drop the last reference. The release may then use the stream, even if queued.
    pub fn stay_until_release(&self) {
        self.stays.store(true, Relaxed);
    }

    /// Stops using the timeline. Returns whether no other borrower does.
    fn leave(&self) -> bool {
        let is_last = self.timeline.ownership != Ownership::Borrowed
            || (self.is_borrower.swap(false, Relaxed) && self.device.borrowed.leave(&self.timeline));
        is_last.then(|| self.timeline.unwatch()).is_some()
    }
}

impl Object for Stream {
    fn parents(&self) -> [Option<&Ref>; 2] {
        [Some(self.device.runtime()), None]
    }

    fn device(&self) -> Option<i32> {
        Some(self.device.ordinal)
    }

    fn facts(&self) -> Facts {
        Facts::of(match self.timeline.ownership {
            _ if self.lease.is_some() => "leased",
            Ownership::Owned => "owned",
            Ownership::Borrowed | Ownership::WholeDevice | Ownership::Default => "borrowed",
        })
    }

    /// Destroying a stream synchronizes nothing, so only its own capture is in the way.
    fn blocked_by(&self) -> Result<Option<Wait>> {
        let is_capturing = match self.timeline.ownership {
            Ownership::Default => false,
            Ownership::Borrowed if !self.is_borrower.load(Relaxed) => false,
            Ownership::Borrowed if !self.device.is_closing() => {
                self.stays.load(Relaxed)
                    && !self.device.borrowed.has_others(&self.timeline)
                    && self.timeline.has_point_behind_capture()
            }
            // A shutdown takes a borrowed stream from an owner who may be capturing on it, so it must stay in sight.
            // After a fault every query fails, and the destroy should still be tried.
            _ => self
                .timeline
                .raw
                .is_capturing(Thread::current())
                .or_else(|error| if error.is_down() { Err(error) } else { Ok(false) })?,
        };
        self.stays.fetch_or(is_capturing, Relaxed);
        Ok(is_capturing.then(|| Wait::capture(self.timeline.serial)))
    }

    fn release(&mut self) -> Result<()> {
        if !self.leave() {
            return self.timeline.wait_for_users(Duration::ZERO);
        }
        let Some(options) = self.lease else { return self.timeline.close() };
        // If the cache had no room and the stream is half closed, a second try must not put it there.
        lease_cache::put(&self.device, Key::Stream(options), Item::Stream(self.timeline.clone()))
            .inspect_err(|_| self.lease = None)
    }

    /// The owner of a borrowed stream may destroy it as soon as its last id has gone.
    fn disused(&self) {
        let is_let_go = self.is_borrower.load(Relaxed) && !self.stays.load(Relaxed) && !self.device.is_closing();
        if is_let_go && self.leave() {
            self.timeline.forget_stream();
        }
    }
}

impl Drop for Stream {
    /// After a failed `blocked_by` there was no release.
    fn drop(&mut self) {
        let is_borrowed = matches!(self.timeline.ownership, Ownership::Borrowed | Ownership::WholeDevice);
        if self.lease.is_none() && self.leave() && is_borrowed {
            self.timeline.forget_stream();
        }
    }
}
