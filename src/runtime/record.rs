//! A runtime as an object.

use std::any::Any;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use super::gate::Gate;
use super::libraries::Libraries;
use crate::error::Result;
use crate::object::{self, Facts, Object, Owner, Ref, ReservedSlot, Wait};
use crate::os::{self, phase::Phase};
use crate::table::{DOWN_ERROR, Id, Kind};

/// What a device's runtime adds to its gate.
pub trait DeviceRuntime: Send + Sync {
    fn ordinal(&self) -> i32;

    /// Fails if the runtime has gone away behind our back.
    fn check(&self) -> Result<()>;

    /// What keeps the runtime's objects from being released just now.
    fn blocked_by(&self) -> Result<Option<Wait>>;

    /// Runs foreign code in the state that it expects, and puts the caller's state back.
    fn run(&self, work: &mut dyn FnMut()) -> Result<()>;

    /// Releases what it keeps for itself.
    fn wind_down(&self);
}

pub struct Runtime {
    pub name: String,
    pub gate: Arc<Gate>,
    pub libraries: Libraries,
    /// Whether a shutdown is at work on it.
    pub shutting_down: AtomicBool,
    /// Given when it is first named as a handle's interpreter.
    pub interpreter_number: OnceLock<usize>,
    /// That of the device whose runtime this is, or lies inside.
    pub device: Option<Arc<dyn DeviceRuntime>>,
    /// Whether it is the device's own, and not one of the user's.
    pub is_devices: bool,
}

struct Record {
    /// In an `Arc`, so that a shutdown can watch the gate without keeping the runtime's parents alive.
    runtime: Arc<Runtime>,
    /// The runtime that it lies inside. As the first parent, that takes it along in a shutdown or a reset.
    outer: Option<Ref>,
}

impl Object for Record {
    fn parents(&self) -> [Option<&Ref>; 2] {
        [self.outer.as_ref(), None]
    }

    fn device(&self) -> Option<i32> {
        self.runtime.device.as_ref().map(|device| device.ordinal())
    }

    fn facts(&self) -> Facts {
        let owner = if self.runtime.is_devices { Owner::Cukeep } else { Owner::User };
        Facts { owner, ..Facts::of(self.runtime.name.clone()) }
    }
}

impl Runtime {
    /// A runtime of the user's, or a device's own, inside `outer`. The caller is inside the latter's gate.
    pub fn create(
        thread: &object::Local,
        name: String,
        gate: Arc<Gate>,
        device: Option<Arc<dyn DeviceRuntime>>,
        outer: &RuntimeRef,
    ) -> Result<Id> {
        let reserved = ReservedSlot::internal(thread)?;
        os::exit::rearm_within_budget();
        let is_devices = device.is_some();
        let (libraries, device) = (Libraries::new(!is_devices), device.or_else(|| outer.runtime()?.device.clone()));
        let (shutting_down, interpreter_number) = Default::default();
        let runtime = Arc::new(Self { name, gate, libraries, shutting_down, interpreter_number, device, is_devices });
        Ok(reserved.fill(Kind::Runtime, 0, Record { runtime, outer: outer.0.clone() }))
    }

    /// The object, if it is a runtime.
    #[inline]
    pub fn of(object: Option<&dyn Object>) -> Option<&Arc<Self>> {
        (object? as &dyn Any).downcast_ref().map(|record: &Record| &record.runtime)
    }

    /// Fails if the runtime's device was reset.
    pub fn check(&self) -> Result<()> {
        self.device.as_ref().map_or(Ok(()), |device| device.check())
    }
}

/// A runtime as an argument: one that has an id, or the process.
#[derive(Clone, Default)]
pub struct RuntimeRef(pub(super) Option<Ref>);

impl RuntimeRef {
    #[inline]
    pub fn find(thread: &object::Local, id: Id) -> Result<Self> {
        if id.is_null() {
            return Ok(Self(None));
        }
        let runtime = Self(Some(object::acquire(thread, id.expect(Kind::Runtime)?)?));
        if runtime.gate().is_some_and(|gate| gate.phase() != Phase::Up) {
            return Err(DOWN_ERROR);
        }
        Ok(runtime)
    }

    #[inline]
    pub fn runtime(&self) -> Option<&Runtime> {
        self.0.as_ref()?.get::<Record>().map(|record| &*record.runtime)
    }

    #[inline]
    pub fn gate(&self) -> Option<&Gate> {
        self.runtime().map(|runtime| &*runtime.gate)
    }

    pub fn reference(&self) -> Option<&Ref> {
        self.0.as_ref()
    }

    pub(super) fn check(&self) -> Result<()> {
        self.runtime().map_or(Ok(()), Runtime::check)
    }
}
