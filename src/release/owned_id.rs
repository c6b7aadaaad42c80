//! Ids that cukeep keeps for itself.

use std::mem::ManuallyDrop;

use super::pending;
use super::thread::Thread;
use crate::error::Result;
use crate::object::{self, Ref, ReservedSlot};
use crate::table::Id;

/// Unlike a [`Ref`], it does not hold up a shutdown, which revokes it.
pub struct OwnedId(Id);

impl OwnedId {
    pub fn new(owned: Id) -> Self {
        Self(owned)
    }

    pub fn of(thread: &Thread, object: &Ref) -> Result<Self> {
        object::issue_in(ReservedSlot::internal(thread)?, thread, object).map(Self)
    }

    pub fn id(&self) -> Id {
        self.0
    }

    /// A drop for a caller outside any call of cukeep's. It runs no foreign code.
    pub fn destroy_later(self) {
        let thread = Thread::current();
        let outer = thread.set_pending_aside();
        drop(self);
        pending::queue_pending(thread);
        outer.into_iter().for_each(|outer| thread.put_pending_back(outer));
    }

    /// Hands the id to the user.
    pub fn into_id(self) -> Id {
        ManuallyDrop::new(self).0
    }
}

impl Drop for OwnedId {
    fn drop(&mut self) {
        // It is stale if it was lent, and the borrower destroyed it by mistake.
        let _ = object::retire(Thread::current(), self.0);
    }
}
