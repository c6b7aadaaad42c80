//! Runtimes: foreign code runs only while its runtime is up.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::id::{Id, Kind};
use super::lookup::{self, TAKEN};
use super::object::{Destructor, Facts, Object, Standing, Wait};
use super::pins::Pins;
use super::reference::{Ref, Token};
use super::table::Vacancy;
use super::thread::{StreamCallback, Thread};
use crate::error::{Error, Result, error, fixed};
use crate::gate::{Gate, Phase};
use crate::os;

pub const FORKED: Error = fixed!(Forked, "a callback forked, and the call that ran it belongs to the parent process");

/// What a device's runtime adds to its gate.
pub trait Environment: Send + Sync {
    fn device(&self) -> i32;

    /// Fails if the runtime has gone away behind our back.
    fn check(&self) -> Result<()>;

    /// What keeps the runtime's objects from being released just now.
    fn obstacle(&self) -> Result<Option<Wait>>;

    /// Runs foreign code in the state that it expects, and puts the caller's state back.
    fn run(&self, work: &mut dyn FnMut()) -> Result<()>;

    /// Releases what it keeps for itself.
    fn wind_down(&self);
}

pub struct Runtime {
    pub name: String,
    pub gate: Arc<Gate>,
    pub pins: Pins,
    /// Whether a shutdown is at work on it.
    pub shutting_down: AtomicBool,
    environment: Option<Arc<dyn Environment>>,
}

/// In an `Arc`, so that a shutdown can watch the gate without keeping the runtime's parents alive.
impl Object for Arc<Runtime> {
    fn device(&self) -> Option<i32> {
        self.environment.as_ref().map(|environment| environment.device())
    }

    fn facts(&self) -> Facts {
        let standing = if self.environment.is_some() { Standing::Kept } else { Standing::Users };
        Facts { standing, ..Facts::of(self.name.clone()) }
    }
}

impl Runtime {
    pub fn create(
        thread: &Thread,
        name: String,
        gate: Arc<Gate>,
        environment: Option<Arc<dyn Environment>>,
    ) -> Result<Id> {
        let vacancy = Vacancy::internal(thread)?;
        os::exit::rearm_within_budget();
        let runtime = Self { name, gate, pins: Pins::new(), shutting_down: AtomicBool::new(false), environment };
        Ok(vacancy.fill(Kind::Runtime, 0, Arc::new(runtime)))
    }

    #[inline]
    pub fn of(reference: &Ref) -> Option<&Self> {
        reference.get::<Arc<Self>>().map(|runtime| &**runtime)
    }

    /// For a shutdown that has released all of the runtime's objects, and is about to close the gate for good.
    pub fn wind_down(&self, thread: &Thread) {
        if let (Some(environment), Ok(_pass)) = (&self.environment, thread.enter_as(Some(&self.gate), true)) {
            environment.wind_down();
        }
    }

    pub(super) fn obstacle(&self) -> Result<Option<Wait>> {
        self.environment.as_ref().map_or(Ok(None), |environment| environment.obstacle())
    }
}

/// A runtime as an argument: one that has an id, or the process.
#[derive(Clone, Default)]
pub struct Scope(Option<Ref>);

impl Scope {
    #[inline]
    pub fn find(thread: &Thread, id: Id) -> Result<Self> {
        if id.is_null() {
            return Ok(Self(None));
        }
        let scope = Self(Some(lookup::pin(thread, id.expect(Kind::Runtime)?)?));
        if scope.gate().is_some_and(|gate| gate.phase() != Phase::Up) {
            return Err(TAKEN);
        }
        Ok(scope)
    }

    /// Like `find`, but a destructor that a shutdown is running may still enter the runtime.
    pub(super) fn find_to_enter(thread: &Thread, id: Id) -> Result<Self> {
        let scope = Self(Some(lookup::find_even_if_down(thread, id.expect(Kind::Runtime)?)?.ok_or(TAKEN)?));
        scope.check()?;
        Ok(scope)
    }

    #[inline]
    pub fn runtime(&self) -> Option<&Runtime> {
        self.0.as_ref().and_then(Runtime::of)
    }

    #[inline]
    pub fn gate(&self) -> Option<&Gate> {
        self.runtime().map(|runtime| &*runtime.gate)
    }

    pub fn reference(&self) -> Option<&Ref> {
        self.0.as_ref()
    }

    /// Fails if the runtime's device was reset.
    fn check(&self) -> Result<()> {
        self.runtime().and_then(|runtime| runtime.environment.as_ref()).map_or(Ok(()), |device| device.check())
    }

    /// Accepts a function to be called later in this runtime, and pins its library.
    #[inline]
    pub fn accept(&self, thread: &Thread, function: usize) -> Result<()> {
        let (pins, is_the_users) = match self.runtime() {
            Some(runtime) => (&runtime.pins, runtime.environment.is_none()),
            None => (&thread.registry.pins, false),
        };
        if pins.pin(thread, function, is_the_users) { Ok(()) } else { Err(generated(function)) }
    }
}

/// Takes ownership of a pointer. `function` is the address of the user's destructor, if there is one.
#[inline(always)]
pub fn adopt(
    thread: &Thread,
    runtime: Id,
    native: usize,
    destructor: Destructor,
    function: Option<usize>,
) -> Result<Id> {
    #[inline(never)]
    fn into_runtime(
        thread: &Thread,
        runtime: Id,
        native: usize,
        destructor: Destructor,
        function: Option<usize>,
    ) -> Result<Id> {
        let scope = Scope::find(thread, runtime)?;
        // Inside the gate, so that a shutdown either refuses the pointer or finds it.
        let _pass = thread.enter(scope.gate())?;
        scope.check()?;
        function.map_or(Ok(()), |function| scope.accept(thread, function))?;
        Ok(Vacancy::new(thread)?.adopt(native, destructor, scope.0.clone()))
    }
    if !runtime.is_null() {
        return into_runtime(thread, runtime, native, destructor, function);
    }
    if let Some(function) = function.filter(|&function| !thread.registry.pins.pin(thread, function, false)) {
        return Err(generated(function));
    }
    Ok(Vacancy::new(thread)?.adopt(native, destructor, None))
}

#[cold]
fn generated(function: usize) -> Error {
    error!(
        InvalidArgument,
        "the function at {function:#x} lies in no shared library, as with a ctypes or cffi callback, and could be called \
         after its interpreter is gone; give it a runtime made by cukeep_runtime_create, and shut that down before the \
         interpreter ends"
    )
}

/// Runs the user's function inside its runtime, or the process if `None`.
pub fn call<R: Copy>(thread: &Thread, runtime: Option<&Runtime>, function: impl FnOnce() -> R + Copy) -> Result<R> {
    let _pass = thread.enter(runtime.map(|runtime| &*runtime.gate))?;
    let mut result = None;
    let mut work = || result = Some(thread.call_foreign(function));
    match runtime.and_then(|runtime| runtime.environment.as_ref()) {
        // The driver may not be called from its own callback, not even to make a context current.
        Some(environment) if thread.stream_callback.get() != Some(StreamCallback::Cuda) => {
            environment.run(&mut work)?
        }
        _ => work(),
    }
    if thread.is_inherited() {
        return Err(FORKED);
    }
    Ok(result.expect("an environment that succeeds has run the work"))
}

/// The user's function and its argument, to be called later if their runtime is still up.
pub struct Callback {
    function: super::object::PlainFunction,
    argument: usize,
    runtime: Option<Token>,
}

impl Callback {
    /// # Safety
    /// Until `runtime` is down, `function` may be called with `argument` on any thread.
    pub unsafe fn new(
        thread: &Thread,
        runtime: &Scope,
        function: super::object::PlainFunction,
        argument: usize,
    ) -> Result<Self> {
        let _pass = thread.enter(runtime.gate())?;
        runtime.accept(thread, function as usize)?;
        let runtime = runtime.reference().map(|runtime| Token::of(thread, runtime)).transpose()?;
        Ok(Self { function, argument, runtime })
    }

    pub fn run(&self, thread: &Thread) -> Result<()> {
        let scope = Scope::find(thread, self.runtime.as_ref().map_or(Id::NULL, Token::id))?;
        let (function, argument) = (self.function, self.argument);
        // SAFETY: promised to `new`, and `call` checks that the runtime is up.
        call(thread, scope.runtime(), move || unsafe { function(argument as *mut _) })
    }

    /// Runs it as a stream's work: whatever it destroys is queued.
    pub fn run_on_stream(self, stream: StreamCallback) {
        let thread = Thread::current();
        let outer = thread.stream_callback.replace(Some(stream));
        // A refusal means that its runtime is down, and then it must not run.
        let _ = self.run(thread);
        if thread.is_inherited() {
            return std::mem::forget(self);
        }
        drop(self);
        super::release::settle(thread);
        thread.stream_callback.set(outer);
    }
}
