//! An event: created, taken over or borrowed.

use super::stream::Stream;
use crate::device::{Backend, Device, EventOptions, Ownership, RawEvent};
use crate::error::{Result, error, refuse};
use crate::object::{self, Object, Ref, RefTo, ReservedSlot};
use crate::release::Thread;
use crate::table::{Id, Kind};

pub struct Event {
    pub device: Device,
    pub raw: Box<dyn RawEvent>,
    timed: bool,
    ownership: Ownership,
}

impl Event {
    fn publish(
        thread: &Thread,
        ordinal: i32,
        (timed, ownership): (bool, Ownership),
        obtain: impl FnOnce(&dyn Backend) -> Result<Box<dyn RawEvent>>,
    ) -> Result<Id> {
        let device = Device::open(thread, ordinal)?;
        let _entered = device.enter(thread)?;
        let reserved = ReservedSlot::new(thread)?;
        let raw = obtain(&*device.backend)?;
        Ok(reserved.fill(Kind::Event, raw.native(), Self { device: device.clone(), raw, timed, ownership }))
    }

    pub fn create(thread: &Thread, ordinal: i32, options: EventOptions) -> Result<Id> {
        Self::publish(thread, ordinal, (options.timing, Ownership::Owned), |backend| backend.create_event(options))
    }

    /// # Safety
    /// The event is the device's, and is alive until the release.
    pub unsafe fn wrap(
        thread: &Thread,
        ordinal: i32,
        native: usize,
        options: EventOptions,
        ownership: Ownership,
    ) -> Result<Id> {
        if native == 0 {
            refuse!(InvalidArgument, "the native event is NULL");
        }
        // SAFETY: promised by the caller.
        Self::publish(thread, ordinal, (options.timing, ownership), |it| unsafe { it.wrap_event(native, options) })
    }

    pub fn find(thread: &Thread, id: Id) -> Result<RefTo<Self>> {
        object::find(thread, id, Kind::Event)
    }

    pub fn record(&self, thread: &Thread, stream: Id) -> Result<()> {
        let stream = Stream::find_on(thread, stream, &self.device)?;
        let stream = &Stream::timeline_or_default(stream.as_ref(), &self.device).raw;
        stream.check_token().and_then(|()| stream.record(&*self.raw))
    }

    /// The stream may be another CUDA device's.
    pub fn hold_back(&self, thread: &Thread, stream: Id) -> Result<()> {
        let stream = Stream::find_optional(thread, stream)?;
        let stream = &Stream::timeline_or_default(stream.as_ref(), &self.device).raw;
        stream.check_token().and_then(|()| stream.wait(&*self.raw))
    }

    pub fn milliseconds_since(&self, start: &Self) -> Result<f32> {
        start.device.expect(&self.device, "the end event")?;
        if !(self.timed && start.timed) {
            refuse!(InvalidArgument, "both events must be created, borrowed or adopted with CUKEEP_EVENT_TIMING");
        }
        let time = self.raw.milliseconds_since(&*start.raw)?;
        time.ok_or_else(|| error!(Busy, "both events must have been recorded and be done; synchronize them first"))
    }
}

impl Object for Event {
    fn parents(&self) -> [Option<&Ref>; 2] {
        [Some(self.device.runtime()), None]
    }

    fn device(&self) -> Option<i32> {
        Some(self.device.ordinal)
    }

    /// Destroying an event synchronizes nothing, so it need not wait for a capture.
    fn release(&mut self) -> Result<()> {
        if self.ownership == Ownership::Owned { self.raw.destroy() } else { Ok(()) }
    }
}
