//! Giving a handle's pointer back to the caller.

use std::any::Any;

use super::handle::Handle;
use crate::device::Uses;
use crate::error::{Error, Result, fixed, refuse};
use crate::object;
use crate::release::{self, Thread};
use crate::runtime::Runtime;
use crate::table::state::ADOPTED;
use crate::table::{DOWN_ERROR, Id, Kind};

const HELD: Error = fixed!(
    Busy,
    "another id, a dependant, a CUDA graph or a call on another thread holds the handle; cukeep_why_alive tells which"
);

/// Ends the id and the object, whose destructor does not run. A failure changes nothing.
pub fn detach(thread: &Thread, id: Id) -> Result<usize> {
    let object = object::acquire(thread, id.expect(Kind::Handle)?)?;
    if !object.state().has(ADOPTED) && object.get::<Handle>().is_none() {
        refuse!(InvalidArgument, "the handle's pointer is cukeep's own, such as a snapshot's text; destroy it instead");
    }
    // Checked early, so that the owner of another id cannot change what is checked below and then let go.
    if !object.state().is_held_once() {
        return Err(if object.is_down() { DOWN_ERROR } else { HELD });
    }
    // An unnoticed reset has destroyed the native object.
    match object.get::<Handle>() {
        Some(handle) => handle.device.backend.check().and_then(|()| handle.check_unbound())?,
        None => Runtime::of(object.body().runtime()).map_or(Ok(()), |runtime| runtime.check())?,
    }
    if let Some(condition) = thread.graph.condition(&object)
        && let Some(uses) = (&*condition as &dyn Any).downcast_ref::<Uses>()
        && uses.has_busy_stream()?
    {
        refuse!(Busy, "a stream that uses the handle still has work or is capturing; synchronize it first");
    }
    release::disown(thread, id, object)?.ok_or(HELD)
}
