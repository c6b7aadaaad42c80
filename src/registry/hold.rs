//! Holds: while any hold's id lives, releases queue.

use super::id::{Id, Kind};
use super::object::Object;
use super::reaper;
use super::table::Vacancy;
use super::thread::Thread;
use crate::error::{Result, refuse};
use crate::gate::Gate;
use crate::os::wait::{self, Patience};

struct Hold;

impl Object for Hold {}

pub fn create(thread: &Thread) -> Result<Id> {
    let vacancy = Vacancy::internal(thread)?;
    begin(thread);
    if !Patience::new().until(|| thread.is_alone_releasing()) {
        end(thread);
        refuse!(Busy, "a destructor on another thread has been running for more than {:?}", wait::limit());
    }
    Ok(vacancy.fill(Kind::Hold, 0, Hold))
}

pub(super) fn begin(thread: &Thread) {
    thread.registry.gate.stripes().for_each(Gate::begin_hold);
}

pub(super) fn end(thread: &Thread) {
    thread.registry.gate.stripes().for_each(Gate::end_hold);
    reaper::resume(thread);
}
