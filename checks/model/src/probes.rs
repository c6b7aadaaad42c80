//! The calls that leave the model as it is. Each must tell a usable id from every other.

use std::ffi::CString;
use std::ptr::{dangling_mut, null, null_mut};

use crate::api::*;
use crate::reference::Kind::{self, Allocator, Buffer, Event, Handle, Runtime, Stream};
use crate::session::Session;
use crate::{foreign, get};

struct Probe {
    name: &'static str,
    kind: Kind,
    /// What it may return for a usable id.
    allowed: &'static [cukeep_status],
    call: fn(u64) -> cukeep_status,
}

const OK: &[cukeep_status] = &[CUKEEP_OK];
/// For what only a vendor's handle can do.
const REFUSED: &[cukeep_status] = &[CUKEEP_ERROR_INVALID_ARGUMENT];
/// For what needs a certain layer in the allocator's stack.
const BY_LAYER: &[cukeep_status] = &[CUKEEP_OK, CUKEEP_ERROR_INVALID_ARGUMENT];

/// Each row is a kind, its type, the statuses allowed, and a function with its arguments after the id.
macro_rules! probes {
    ($($kind:ident $id:ident $allowed:expr => $function:ident($($argument:expr),*);)*) => {
        &[$(Probe {
            name: stringify!($function),
            kind: $kind,
            allowed: $allowed,
            call: |id| unsafe { $function($id { id }, $($argument),*) },
        }),*]
    };
}

fn enter_and_leave(runtime: cukeep_runtime) -> cukeep_status {
    done(cukeep_runtime_enter(runtime)).map_or_else(|status| status, |()| cukeep_runtime_leave(runtime))
}

/// The hook would keep its runtime alive, so it is removed again.
unsafe fn set_and_remove_hook(runtime: cukeep_runtime) -> cukeep_status {
    // SAFETY: the hook ignores its context.
    unsafe {
        let status = cukeep_set_out_of_memory_hook(runtime, Some(foreign::hook), null_mut());
        assert_eq!(cukeep_set_out_of_memory_hook(PROCESS, None, null_mut()), CUKEEP_OK);
        status
    }
}

fn elapsed_since_itself(event: cukeep_event) -> cukeep_status {
    get!(cukeep_event_elapsed(event, event)).err().unwrap_or(CUKEEP_OK)
}

fn hold_back_default_stream(event: cukeep_event) -> cukeep_status {
    cukeep_stream_wait_event(DEFAULT_STREAM, event)
}

#[allow(unused_unsafe)]
static PROBES: &[Probe] = probes! {
    Runtime cukeep_runtime OK => enter_and_leave();
    Runtime cukeep_runtime &[CUKEEP_OK, CUKEEP_ERROR_OUT_OF_MEMORY] => set_and_remove_hook();
    Handle cukeep_handle REFUSED => cukeep_handle_set_stream(DEFAULT_STREAM);
    Handle cukeep_handle REFUSED => cukeep_handle_set_workspace(cukeep_buffer { id: 0 });
    Handle cukeep_handle REFUSED => cukeep_handle_set_allocator(cukeep_allocator { id: 0 });
    Stream cukeep_stream OK => cukeep_stream_native(&mut null_mut());
    Stream cukeep_stream OK => cukeep_stream_synchronize();
    Stream cukeep_stream OK => cukeep_stream_query(&mut 0);
    Stream cukeep_stream OK => cukeep_stream_copy(null_mut(), null(), 0);
    Stream cukeep_stream OK => cukeep_stream_fill(null_mut(), 0, 0);
    Event cukeep_event OK => cukeep_event_native(&mut null_mut());
    Event cukeep_event OK => cukeep_event_record(DEFAULT_STREAM);
    Event cukeep_event OK => cukeep_event_synchronize();
    Event cukeep_event OK => cukeep_event_query(&mut 0);
    Event cukeep_event OK => hold_back_default_stream();
    Event cukeep_event &[CUKEEP_OK, CUKEEP_ERROR_BUSY] => elapsed_since_itself();
    Allocator cukeep_allocator OK => cukeep_allocator_trim(0);
    Allocator cukeep_allocator BY_LAYER => cukeep_allocator_get_pool_usage(&mut sized());
    Allocator cukeep_allocator BY_LAYER => cukeep_allocator_get_statistics(&mut sized());
    Allocator cukeep_allocator BY_LAYER => cukeep_allocator_push_statistics();
    Allocator cukeep_allocator BY_LAYER => cukeep_allocator_pop_statistics(&mut sized());
    Allocator cukeep_allocator BY_LAYER => cukeep_allocator_list_outstanding(null_mut(), 0, &mut 0);
    Allocator cukeep_allocator BY_LAYER => cukeep_allocator_list_chunks(null_mut(), 0, &mut 0);
    Allocator cukeep_allocator BY_LAYER => cukeep_allocator_describe_outstanding([0; 64].as_mut_ptr(), 64, &mut 0);
    Allocator cukeep_allocator BY_LAYER => cukeep_allocator_flush_log();
};

impl Session<'_> {
    pub fn probe(&mut self) {
        match PROBES.get(self.input.below(PROBES.len() + 16)) {
            Some(probe) => self.probe_status(probe),
            None if self.input.one_in(3) => self.probe_device(),
            None => self.probe_value(),
        }
    }

    fn probe_status(&mut self, probe: &Probe) {
        let (argument, fault) = self.required(probe.kind);
        if argument.id == 0 {
            return;
        }
        let status = (probe.call)(argument.id);
        let is_allowed = fault.is_none() && probe.allowed.contains(&status);
        let expected = fault.or(done(if is_allowed { status } else { probe.allowed[0] }).err());
        self.slots_taken += 1;
        // A trim may queue chunks, which keep their upstream alive.
        self.is_quiet &= probe.kind != Allocator;
        self.expect((probe.name, argument), done(status), &[expected]);
    }

    /// The calls that take no id. What needs CUDA is refused on the host.
    fn probe_device(&mut self) {
        let (form, cublas) = (self.input.below(10), c"cublas".as_ptr());
        let (unavailable, invalid) = (Some(CUKEEP_ERROR_UNAVAILABLE), Some(CUKEEP_ERROR_INVALID_ARGUMENT));
        let (result, fault) = match form {
            0 => (get!(cukeep_handle_create(HOST, cublas)).map(drop), unavailable),
            1 => (get!(cukeep_handle_lease(HOST, cublas)).map(drop), unavailable),
            2 => (get!(cukeep_allocator_create_driver_pool(HOST, 0)).map(drop), unavailable),
            3 => (get!(cukeep_event_borrow(HOST, dangling_mut(), 0)).map(drop), invalid),
            4 => (get!(cukeep_event_adopt(HOST, dangling_mut(), 0)).map(drop), invalid),
            5 => (get!(cukeep_stream_adopt(HOST, null_mut(), 0)).map(drop), invalid),
            6 => (done(cukeep_device_check(HOST)), None),
            7 => {
                let number = self.input.below(256) as u64;
                let text = CString::new(format!("{number}KiB")).unwrap();
                let device = self.input.pick(&[HOST, CUKEEP_CURRENT_DEVICE]).unwrap();
                (get!(cukeep_parse_size(device, text.as_ptr())).map(|size| assert_eq!(size, number << 10)), None)
            }
            _ => (done(cukeep_device_trim(HOST)), None),
        };
        // As for an allocator's trim.
        self.is_quiet &= form < 8;
        // The first five make the device's runtime, if it has none.
        match form {
            0..5 => self.expect_room(("device", form), 2, result, &[fault]),
            _ => self.expect(("device", form), result, &[fault]),
        };
    }

    fn probe_value(&mut self) {
        let form = self.input.below(5);
        let (argument, fault) = self.required([Some(Handle), Some(Buffer), Some(Buffer), Some(Buffer), None][form]);
        let (id, index) = (argument.id, argument.object().unwrap_or(0));
        let (address, size) = self.model.objects.get(index).map_or((0, 0), |object| object.memory);
        let (result, expected) = match form {
            0 => (get!(cukeep_handle_native(cukeep_handle { id })), index as u64),
            1 => (get!(cukeep_buffer_data(cukeep_buffer { id })), address),
            2 => (get!(cukeep_buffer_size(cukeep_buffer { id })), size),
            3 => {
                let place = get!(cukeep_buffer_memory_kind(cukeep_buffer { id }));
                (place.map(|place| u64::from(place as u32)), CUKEEP_MEMORY_HOST.into())
            }
            _ => match get!(cukeep_get_device(id)) {
                Err(CUKEEP_ERROR_INVALID_ARGUMENT) if fault.is_none() => {
                    return assert!(matches!(self.kind(argument), Some(Runtime | Handle | Kind::Hold)));
                }
                result => (result.map(|device| u64::from(device as u32)), u64::from(HOST as u32)),
            },
        };
        if let Some(value) = self.expect(("value", form, argument), result, &[fault]) {
            assert_eq!(value, expected, "accessor {form} of {argument:x?}");
        }
    }
}
