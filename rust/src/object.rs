//! What all owners have in common.

use std::{fmt, mem};

use crate::error::{Error, Result, c_string, output};
use crate::{Device, sys};

/// An id that this value alone will end.
pub(crate) struct Id(pub u64);

impl Id {
    /// A further id for the same object.
    pub fn clone_of(id: u64) -> Result<Self> {
        // SAFETY: the library checks ids, and a new one takes nothing from their owners.
        unsafe { output(|out| sys::cukeep_clone(id, out)).map(Self) }
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: the id is ours to end.
        unsafe { sys::cukeep_drop(self.0) };
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:#x}", self.0)
    }
}

/// Keeps other crates from implementing [`Object`], whose `close` trusts `id`.
pub trait Sealed {}

/// The methods of every owner.
pub trait Object: Sealed {
    /// Lends the id, for [`sys`] or for another language. It stays this owner's to end.
    fn id(&self) -> u64;

    /// Ends the id, and if it was the last, releases the object now. Blocks for as long as the destructors do. The
    /// release is still queued under a [`Hold`](crate::Hold), during a capture, and while a stream uses the object.
    fn close(self)
    where
        Self: Sized,
    {
        let id = self.id();
        mem::forget(self);
        // SAFETY: the id is ours to end. The status speaks only of the id, which is live.
        unsafe { sys::cukeep_destroy(id) };
    }

    /// Makes this object keep `parent` alive, so that it is released first. A cycle is refused.
    fn depend_on(&self, parent: &impl Object) -> Result<()> {
        // SAFETY: it takes only ids.
        Error::check(unsafe { sys::cukeep_depend(self.id(), parent.id()) })
    }

    /// The device that the object is on. It is an error if there is none.
    fn device(&self) -> Result<Device> {
        // SAFETY: it takes only an id and the output.
        unsafe { output(|out| sys::cukeep_get_device(self.id(), out)).map(Device) }
    }

    /// Names the object in snapshots and leak reports.
    fn set_label(&self, label: &str) -> Result<()> {
        let label = c_string(label, "label")?;
        // SAFETY: the library copies the string.
        Error::check(unsafe { sys::cukeep_set_label(self.id(), label.as_ptr()) })
    }
}

/// Defines an owner that is nothing but an id of the C type `$raw`.
macro_rules! owner {
    ($(#[$attribute:meta])* $name:ident, $raw:ident) => {
        $(#[$attribute])*
        #[derive(Debug)]
        pub struct $name(pub(crate) $crate::object::Id);

        impl $crate::object::Sealed for $name {}

        impl $crate::Object for $name {
            fn id(&self) -> u64 {
                self.0.0
            }
        }

        impl $name {
            /// Lends the id as its C type, for [`sys`](crate::sys).
            pub fn as_raw(&self) -> $crate::sys::$raw {
                $crate::sys::$raw { id: self.0.0 }
            }

            /// Takes over an id from [`sys`](crate::sys) or from another language.
            ///
            /// # Safety
            /// The id is the caller's to end, and the object is as this type's documentation describes.
            pub unsafe fn from_raw(raw: $crate::sys::$raw) -> Self {
                Self($crate::object::Id(raw.id))
            }
        }
    };
}

/// Gives an owner `try_clone`.
macro_rules! shared {
    ($name:ident) => {
        impl $name {
            /// Another owner of the same object.
            pub fn try_clone(&self) -> $crate::Result<Self> {
                $crate::object::Id::clone_of(self.0.0).map(Self)
            }
        }
    };
}

pub(crate) use {owner, shared};
