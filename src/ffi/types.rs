//! Ids and device numbers.

use crate::device;
use crate::table::{Id, Kind};

/// The host as a device. A device from 0 up is a CUDA ordinal.
pub const CUKEEP_HOST: i32 = -1;
/// Wherever a device is taken: that of the calling thread's current CUDA context at the time of the call, or device 0
/// if none is current. It is never the host. -2 is CUDA's invalid device, and is refused.
pub const CUKEEP_CURRENT_DEVICE: i32 = -3;

const _: () = assert!(CUKEEP_HOST == device::HOST && CUKEEP_CURRENT_DEVICE == device::CURRENT_DEVICE);

/// Foreign code that can go away: an interpreter, a plugin, a device's context. Null is the process.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct cukeep_runtime {
    pub id: u64,
}

/// A vendor library's handle, or any pointer with a destructor.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct cukeep_handle {
    pub id: u64,
}

/// An in-order queue of work on a device. Null is the default stream of the device that another argument names.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct cukeep_stream {
    pub id: u64,
}

/// A point in a stream.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct cukeep_event {
    pub id: u64,
}

/// A source of memory, or a layer on top of others.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct cukeep_allocator {
    pub id: u64,
}

/// Memory with an id.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct cukeep_buffer {
    pub id: u64,
}

/// While one lives, releases queue.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct cukeep_hold {
    pub id: u64,
}

pub(super) trait IdType: From<Id> {
    const KIND: Kind;

    fn id(self) -> Id;
}

macro_rules! id_types {
    ($($name:ident: $kind:ident),*) => {$(
        impl From<Id> for $name {
            #[inline]
            fn from(id: Id) -> Self {
                Self { id: id.0 }
            }
        }

        impl IdType for $name {
            const KIND: Kind = Kind::$kind;

            #[inline]
            fn id(self) -> Id {
                Id(self.id)
            }
        }
    )*};
}

id_types!(
    cukeep_runtime: Runtime,
    cukeep_handle: Handle,
    cukeep_stream: Stream,
    cukeep_event: Event,
    cukeep_allocator: Allocator,
    cukeep_buffer: Buffer,
    cukeep_hold: Hold
);
