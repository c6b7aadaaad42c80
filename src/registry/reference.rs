//! Ways to hold on to an object from inside the library.

use std::any::Any;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr;

use super::id::{Id, Stamp};
use super::object::{Body, Object, Occupant};
use super::slot::Slot;
use super::state::DOWN;
use super::table::Vacancy;
use super::thread::Thread;
use crate::error::Result;

/// One counted reference. Dropping it runs no foreign code, so it is safe under a lock.
pub struct Ref(&'static Slot);

impl Ref {
    /// # Safety
    /// The slot holds an object, and the caller owns one of its references.
    #[inline]
    pub(super) unsafe fn from_counted(slot: &'static Slot) -> Self {
        Self(slot)
    }

    /// Leaves the reference counted and returns its slot.
    #[inline]
    pub(super) fn into_counted(self) -> &'static Slot {
        ManuallyDrop::new(self).0
    }

    #[inline]
    pub(super) fn slot(&self) -> &'static Slot {
        self.0
    }

    #[inline]
    pub(super) fn index(&self) -> u32 {
        self.0.index()
    }

    #[inline]
    pub(super) fn body(&self) -> Occupant<'_> {
        // SAFETY: this is a reference to it.
        unsafe { Occupant::of(self.0) }
    }

    #[inline(always)]
    pub fn get<T: Object>(&self) -> Option<&T> {
        (self.body().object()? as &dyn Any).downcast_ref()
    }

    #[inline(always)]
    pub fn downcast<T: Object>(self) -> Option<Held<T>> {
        self.get::<T>()?;
        Some(Held { owner: self, object: PhantomData })
    }

    pub fn device(&self) -> Option<i32> {
        self.body().device()
    }

    #[inline]
    pub fn is_down(&self) -> bool {
        self.0.state.load().has(DOWN)
    }

    pub fn is(&self, other: &Self) -> bool {
        ptr::eq(self.0, other.0)
    }

    /// The id that the object was created with, which may have been destroyed.
    #[inline]
    pub fn first_id(&self, thread: &Thread) -> Id {
        Id::new(thread.registry.tag, self.0.state.load().stamp(), self.index())
    }

    pub fn downgrade(&self) -> Weak {
        Weak { slot: self.0, stamp: self.0.state.load().stamp() }
    }
}

impl Clone for Ref {
    #[inline]
    fn clone(&self) -> Self {
        self.0.state.add_reference();
        Self(self.0)
    }
}

impl Drop for Ref {
    #[inline]
    fn drop(&mut self) {
        #[inline(never)]
        fn drop_last(slot: &'static Slot) {
            let thread = Thread::current();
            // A callback that forked returns, in the child, into frames that hold the parent's objects.
            if thread.registry.table.get(slot.index()).is_some_and(|ours| ptr::eq(ours, slot)) {
                thread.pending.push(Ref(slot));
            }
        }
        if !self.0.state.drop_unless_last() {
            drop_last(self.0);
        }
    }
}

/// A [`Ref`] whose type is known.
pub struct Held<T> {
    owner: Ref,
    object: PhantomData<Box<T>>,
}

impl<T> Held<T> {
    #[inline]
    pub fn reference(&self) -> &Ref {
        &self.owner
    }

    #[inline]
    pub fn into_reference(self) -> Ref {
        self.owner
    }
}

impl<T> Clone for Held<T> {
    fn clone(&self) -> Self {
        Self { owner: self.owner.clone(), object: PhantomData }
    }
}

impl<T> Deref for Held<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: `downcast` found a boxed `T` in the slot, which lives as long as `owner`.
        unsafe { Body::assume::<T>(self.owner.0) }
    }
}

/// Names an object without keeping it alive.
#[derive(Clone, Copy)]
pub struct Weak {
    pub(super) slot: &'static Slot,
    pub(super) stamp: Stamp,
}

impl Weak {
    pub fn upgrade(self) -> Option<Ref> {
        self.slot.state.pin_if(|state| state.is_referenced(self.stamp)).ok().map(|_| Ref(self.slot))
    }

    pub fn is_alive(self) -> bool {
        self.slot.state.load().is_referenced(self.stamp)
    }
}

/// An id that cukeep keeps for itself. Unlike a [`Ref`], it does not hold up a shutdown, which revokes it.
pub struct Token(Id);

impl Token {
    pub fn new(owned: Id) -> Self {
        Self(owned)
    }

    pub fn of(thread: &Thread, object: &Ref) -> Result<Self> {
        super::lookup::issue_in(Vacancy::internal(thread)?, thread, object).map(Self)
    }

    pub fn id(&self) -> Id {
        self.0
    }

    /// Hands the id to the user.
    pub fn into_id(self) -> Id {
        ManuallyDrop::new(self).0
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        let retired = super::lookup::retire(Thread::current(), self.0);
        debug_assert!(retired.is_ok());
    }
}
