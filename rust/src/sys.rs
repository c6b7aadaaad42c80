//! The C API, as `cukeep.h` declares and documents it.

// Generated from src/ffi by `cargo run --example generate`. cukeep.h is the reference.

#![allow(missing_docs, non_camel_case_types)]

use std::ffi::{c_char, c_void};

pub const CUKEEP_HOST: i32 = -1;
pub const CUKEEP_CURRENT_DEVICE: i32 = -3;
pub const CUKEEP_VERSION_MAJOR: u32 = 0;
pub const CUKEEP_VERSION_MINOR: u32 = 2;
pub const CUKEEP_VERSION_PATCH: u32 = 0;
pub const CUKEEP_VERSION: u32 = 2000;
pub const CUKEEP_SHUTDOWN_ABANDON: u32 = 0;
pub const CUKEEP_SHUTDOWN_RELEASE: u32 = 1;
pub const CUKEEP_RELEASE_INLINE: u32 = 1;
pub const CUKEEP_RELEASE_THIS_THREAD: u32 = 2;
pub const CUKEEP_RELEASE_EXPLICIT: u32 = 4;
pub const CUKEEP_STREAM_NON_BLOCKING: u32 = 1;
pub const CUKEEP_STREAM_FIND_DEVICE: u32 = 2;
pub const CUKEEP_STREAM_WHOLE_DEVICE: u32 = 4;
pub const CUKEEP_EVENT_TIMING: u32 = 1;
pub const CUKEEP_EVENT_BLOCKING: u32 = 2;
pub const CUKEEP_MEMORY_HOST: u32 = 0;
pub const CUKEEP_MEMORY_DEVICE: u32 = 1;
pub const CUKEEP_MEMORY_PINNED: u32 = 2;
pub const CUKEEP_MEMORY_MANAGED: u32 = 3;
pub const CUKEEP_CALLBACK_STREAM_ORDERED: u32 = 1;
pub const CUKEEP_TRACKING_BACKTRACES: u32 = 1;
pub const CUKEEP_DIAGNOSTICS_ORIGINS: u32 = 1;
pub const CUKEEP_DIAGNOSTICS_LEAKS: u32 = 2;
pub const CUKEEP_DIAGNOSTICS_STRICT: u32 = 4;
pub const CUKEEP_OK: cukeep_status = 0;
pub const CUKEEP_ERROR_STALE: cukeep_status = 1;
pub const CUKEEP_ERROR_INVALID_ID: cukeep_status = 2;
pub const CUKEEP_ERROR_INVALID_ARGUMENT: cukeep_status = 3;
pub const CUKEEP_ERROR_EXITING: cukeep_status = 4;
pub const CUKEEP_ERROR_FORKED: cukeep_status = 5;
pub const CUKEEP_ERROR_RUNTIME_DOWN: cukeep_status = 6;
pub const CUKEEP_ERROR_UNAVAILABLE: cukeep_status = 7;
pub const CUKEEP_ERROR_OUT_OF_MEMORY: cukeep_status = 8;
pub const CUKEEP_ERROR_VENDOR: cukeep_status = 9;
pub const CUKEEP_ERROR_BUSY: cukeep_status = 10;
pub const CUKEEP_ERROR_INTERNAL: cukeep_status = 11;

pub type cukeep_status = i32;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct cukeep_vendor_error {
    pub struct_size: usize,
    pub code: i32,
    pub message: [c_char; 256],
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct cukeep_counters {
    pub struct_size: usize,
    pub live: u64,
    pub released: u64,
    pub queued: u64,
    pub abandoned: u64,
    pub failed: u64,
    pub stale_destroys: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct cukeep_hold {
    pub id: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct cukeep_runtime {
    pub id: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct cukeep_handle {
    pub id: u64,
}

pub type cukeep_destructor = Option<unsafe extern "C" fn(native: *mut c_void)>;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct cukeep_stream {
    pub id: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct cukeep_buffer {
    pub id: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct cukeep_allocator {
    pub id: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct cukeep_event {
    pub id: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct cukeep_bin {
    pub size: usize,
    pub allocator: cukeep_allocator,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct cukeep_pool_usage {
    pub struct_size: usize,
    pub in_use: u64,
    pub reserved: u64,
    pub largest_free: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct cukeep_allocation {
    pub pointer: *mut c_void,
    pub size: usize,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct cukeep_statistics {
    pub struct_size: usize,
    pub current_bytes: i64,
    pub peak_bytes: i64,
    pub total_bytes: i64,
    pub current_count: i64,
    pub peak_count: i64,
    pub total_count: i64,
}

unsafe extern "C" {
    pub fn cukeep_version() -> u32;
    pub fn cukeep_status_name(status: cukeep_status) -> *const c_char;
    pub fn cukeep_last_error() -> *const c_char;
    pub fn cukeep_last_vendor_code() -> i32;
    pub fn cukeep_get_first_vendor_error(out: *mut cukeep_vendor_error) -> cukeep_status;
    pub fn cukeep_get_counters(out: *mut cukeep_counters) -> cukeep_status;
    pub fn cukeep_set_wait_limit(milliseconds: u32) -> cukeep_status;
    pub fn cukeep_set_wait_hook(hook: Option<unsafe extern "C" fn() -> i32>) -> cukeep_status;
    pub fn cukeep_is_exiting() -> i32;
    pub fn cukeep_destroy(id: u64) -> cukeep_status;
    pub fn cukeep_drop(id: u64) -> cukeep_status;
    pub fn cukeep_destroy_later(id: u64) -> cukeep_status;
    pub fn cukeep_finalize(id: *mut c_void);
    pub fn cukeep_poll() -> cukeep_status;
    pub fn cukeep_flush() -> cukeep_status;
    pub fn cukeep_flush_for(milliseconds: u32) -> cukeep_status;
    pub fn cukeep_clone(id: u64, out: *mut u64) -> cukeep_status;
    pub fn cukeep_depend(child: u64, parent: u64) -> cukeep_status;
    pub fn cukeep_undepend(child: u64, parent: u64) -> cukeep_status;
    pub fn cukeep_get_device(id: u64, out: *mut i32) -> cukeep_status;
    pub fn cukeep_hold_create(out: *mut cukeep_hold) -> cukeep_status;
    pub fn cukeep_hold_destroy(hold: cukeep_hold) -> cukeep_status;
    pub fn cukeep_runtime_create(name: *const c_char, flags: u32, out: *mut cukeep_runtime) -> cukeep_status;
    pub fn cukeep_runtime_create_in(outer: cukeep_runtime, name: *const c_char, flags: u32, out: *mut cukeep_runtime) -> cukeep_status;
    pub fn cukeep_runtime_destroy(runtime: cukeep_runtime) -> cukeep_status;
    pub fn cukeep_runtime_shutdown(runtime: cukeep_runtime, mode: u32) -> cukeep_status;
    pub fn cukeep_runtime_enter(runtime: cukeep_runtime) -> cukeep_status;
    pub fn cukeep_runtime_leave(runtime: cukeep_runtime) -> cukeep_status;
    pub fn cukeep_device_count(out: *mut i32) -> cukeep_status;
    pub fn cukeep_device_runtime(device: i32, out: *mut cukeep_runtime) -> cukeep_status;
    pub fn cukeep_device_check(device: i32) -> cukeep_status;
    pub fn cukeep_device_trim(device: i32) -> cukeep_status;
    pub fn cukeep_handle_create(device: i32, library: *const c_char, out: *mut cukeep_handle) -> cukeep_status;
    pub fn cukeep_handle_lease(device: i32, library: *const c_char, out: *mut cukeep_handle) -> cukeep_status;
    pub fn cukeep_handle_adopt(runtime: cukeep_runtime, native: *mut c_void, destructor: cukeep_destructor, flags: u32, out: *mut cukeep_handle) -> cukeep_status;
    pub fn cukeep_handle_adopt_with(runtime: cukeep_runtime, native: *mut c_void, destructor: Option<unsafe extern "C" fn(native: *mut c_void, context: *mut c_void) -> i32>, context: *mut c_void, flags: u32, out: *mut cukeep_handle) -> cukeep_status;
    pub fn cukeep_handle_set_interpreter(handle: cukeep_handle, interpreter: cukeep_runtime) -> cukeep_status;
    pub fn cukeep_handle_use_on(handle: cukeep_handle, stream: cukeep_stream) -> cukeep_status;
    pub fn cukeep_handle_destroy(handle: cukeep_handle) -> cukeep_status;
    pub fn cukeep_handle_detach(handle: cukeep_handle, out: *mut *mut c_void) -> cukeep_status;
    pub fn cukeep_handle_native(handle: cukeep_handle, out: *mut *mut c_void) -> cukeep_status;
    pub fn cukeep_handle_set_stream(handle: cukeep_handle, stream: cukeep_stream) -> cukeep_status;
    pub fn cukeep_handle_set_workspace(handle: cukeep_handle, buffer: cukeep_buffer) -> cukeep_status;
    pub fn cukeep_handle_set_allocator(handle: cukeep_handle, allocator: cukeep_allocator) -> cukeep_status;
    pub fn cukeep_library_set_path(library: *const c_char, path: *const c_char) -> cukeep_status;
    pub fn cukeep_stream_create(device: i32, flags: u32, priority: i32, out: *mut cukeep_stream) -> cukeep_status;
    pub fn cukeep_stream_lease(device: i32, flags: u32, priority: i32, out: *mut cukeep_stream) -> cukeep_status;
    pub fn cukeep_stream_borrow(device: i32, native: *mut c_void, flags: u32, out: *mut cukeep_stream) -> cukeep_status;
    pub fn cukeep_stream_adopt(device: i32, native: *mut c_void, flags: u32, out: *mut cukeep_stream) -> cukeep_status;
    pub fn cukeep_stream_destroy(stream: cukeep_stream) -> cukeep_status;
    pub fn cukeep_stream_native(stream: cukeep_stream, out: *mut *mut c_void) -> cukeep_status;
    pub fn cukeep_stream_synchronize(stream: cukeep_stream) -> cukeep_status;
    pub fn cukeep_stream_query(stream: cukeep_stream, done: *mut i32) -> cukeep_status;
    pub fn cukeep_stream_enqueue(stream: cukeep_stream, runtime: cukeep_runtime, function: Option<unsafe extern "C" fn(argument: *mut c_void)>, argument: *mut c_void) -> cukeep_status;
    pub fn cukeep_stream_wait_event(stream: cukeep_stream, event: cukeep_event) -> cukeep_status;
    pub fn cukeep_stream_copy(stream: cukeep_stream, destination: *mut c_void, source: *const c_void, size: usize) -> cukeep_status;
    pub fn cukeep_stream_fill(stream: cukeep_stream, destination: *mut c_void, value: u8, size: usize) -> cukeep_status;
    pub fn cukeep_event_create(device: i32, flags: u32, out: *mut cukeep_event) -> cukeep_status;
    pub fn cukeep_event_borrow(device: i32, native: *mut c_void, flags: u32, out: *mut cukeep_event) -> cukeep_status;
    pub fn cukeep_event_adopt(device: i32, native: *mut c_void, flags: u32, out: *mut cukeep_event) -> cukeep_status;
    pub fn cukeep_event_destroy(event: cukeep_event) -> cukeep_status;
    pub fn cukeep_event_native(event: cukeep_event, out: *mut *mut c_void) -> cukeep_status;
    pub fn cukeep_event_record(event: cukeep_event, stream: cukeep_stream) -> cukeep_status;
    pub fn cukeep_event_synchronize(event: cukeep_event) -> cukeep_status;
    pub fn cukeep_event_query(event: cukeep_event, done: *mut i32) -> cukeep_status;
    pub fn cukeep_event_elapsed(start: cukeep_event, end: cukeep_event, milliseconds: *mut f32) -> cukeep_status;
    pub fn cukeep_buffer_create(allocator: cukeep_allocator, size: usize, stream: cukeep_stream, out: *mut cukeep_buffer) -> cukeep_status;
    pub fn cukeep_buffer_destroy(buffer: cukeep_buffer) -> cukeep_status;
    pub fn cukeep_buffer_data(buffer: cukeep_buffer, out: *mut *mut c_void) -> cukeep_status;
    pub fn cukeep_buffer_size(buffer: cukeep_buffer, out: *mut usize) -> cukeep_status;
    pub fn cukeep_buffer_memory_kind(buffer: cukeep_buffer, out: *mut u32) -> cukeep_status;
    pub fn cukeep_buffer_stream(buffer: cukeep_buffer, out: *mut cukeep_stream) -> cukeep_status;
    pub fn cukeep_buffer_use_on(buffer: cukeep_buffer, stream: cukeep_stream) -> cukeep_status;
    pub fn cukeep_malloc(allocator: cukeep_allocator, size: usize, stream: cukeep_stream, out: *mut *mut c_void) -> cukeep_status;
    pub fn cukeep_free(pointer: *mut c_void, stream: cukeep_stream) -> cukeep_status;
    pub fn cukeep_free_later(pointer: *mut c_void, stream: cukeep_stream) -> cukeep_status;
    pub fn cukeep_use_on(pointer: *mut c_void, stream: cukeep_stream) -> cukeep_status;
    pub fn cukeep_set_out_of_memory_hook(runtime: cukeep_runtime, hook: Option<unsafe extern "C" fn(context: *mut c_void)>, context: *mut c_void) -> cukeep_status;
    pub fn cukeep_allocator_create(device: i32, out: *mut cukeep_allocator) -> cukeep_status;
    pub fn cukeep_allocator_create_pinned(device: i32, out: *mut cukeep_allocator) -> cukeep_status;
    pub fn cukeep_allocator_create_managed(device: i32, out: *mut cukeep_allocator) -> cukeep_status;
    pub fn cukeep_allocator_create_virtual(device: i32, out: *mut cukeep_allocator) -> cukeep_status;
    pub fn cukeep_allocator_create_driver_pool(device: i32, release_threshold: usize, out: *mut cukeep_allocator) -> cukeep_status;
    pub fn cukeep_allocator_create_callback(device: i32, runtime: cukeep_runtime, allocate: Option<unsafe extern "C" fn(context: *mut c_void, size: usize, stream: *mut c_void) -> *mut c_void>, deallocate: Option<unsafe extern "C" fn(context: *mut c_void, pointer: *mut c_void, size: usize, stream: *mut c_void)>, context: *mut c_void, flags: u32, out: *mut cukeep_allocator) -> cukeep_status;
    pub fn cukeep_allocator_create_pool(upstream: cukeep_allocator, initial: usize, maximum: usize, out: *mut cukeep_allocator) -> cukeep_status;
    pub fn cukeep_allocator_create_arena(upstream: cukeep_allocator, size: usize, out: *mut cukeep_allocator) -> cukeep_status;
    pub fn cukeep_allocator_create_fixed_size(upstream: cukeep_allocator, block_size: usize, blocks_per_chunk: usize, out: *mut cukeep_allocator) -> cukeep_status;
    pub fn cukeep_allocator_create_binning(upstream: cukeep_allocator, bins: *const cukeep_bin, count: usize, out: *mut cukeep_allocator) -> cukeep_status;
    pub fn cukeep_allocator_create_from_description(device: i32, description: *const c_char, out: *mut cukeep_allocator) -> cukeep_status;
    pub fn cukeep_allocator_destroy(allocator: cukeep_allocator) -> cukeep_status;
    pub fn cukeep_allocator_trim(allocator: cukeep_allocator, keep: usize) -> cukeep_status;
    pub fn cukeep_device_get_allocator(device: i32, out: *mut cukeep_allocator) -> cukeep_status;
    pub fn cukeep_device_borrow_allocator(device: i32, out: *mut cukeep_allocator) -> cukeep_status;
    pub fn cukeep_device_set_allocator(device: i32, allocator: cukeep_allocator) -> cukeep_status;
    pub fn cukeep_parse_size(device: i32, text: *const c_char, out: *mut usize) -> cukeep_status;
    pub fn cukeep_allocator_create_limiting(upstream: cukeep_allocator, limit: usize, out: *mut cukeep_allocator) -> cukeep_status;
    pub fn cukeep_allocator_create_statistics(upstream: cukeep_allocator, out: *mut cukeep_allocator) -> cukeep_status;
    pub fn cukeep_allocator_create_tracking(upstream: cukeep_allocator, flags: u32, out: *mut cukeep_allocator) -> cukeep_status;
    pub fn cukeep_allocator_create_logging(upstream: cukeep_allocator, path: *const c_char, out: *mut cukeep_allocator) -> cukeep_status;
    pub fn cukeep_allocator_create_failure_callback(upstream: cukeep_allocator, runtime: cukeep_runtime, callback: Option<unsafe extern "C" fn(context: *mut c_void, size: usize) -> i32>, context: *mut c_void, out: *mut cukeep_allocator) -> cukeep_status;
    pub fn cukeep_allocator_create_aligned(upstream: cukeep_allocator, alignment: usize, threshold: usize, out: *mut cukeep_allocator) -> cukeep_status;
    pub fn cukeep_allocator_create_prefetch(upstream: cukeep_allocator, out: *mut cukeep_allocator) -> cukeep_status;
    pub fn cukeep_allocator_create_fallback(upstream: cukeep_allocator, to: cukeep_allocator, out: *mut cukeep_allocator) -> cukeep_status;
    pub fn cukeep_allocator_get_pool_usage(allocator: cukeep_allocator, out: *mut cukeep_pool_usage) -> cukeep_status;
    pub fn cukeep_allocator_list_chunks(allocator: cukeep_allocator, list: *mut cukeep_allocation, capacity: usize, count: *mut usize) -> cukeep_status;
    pub fn cukeep_allocator_get_statistics(allocator: cukeep_allocator, out: *mut cukeep_statistics) -> cukeep_status;
    pub fn cukeep_allocator_push_statistics(allocator: cukeep_allocator) -> cukeep_status;
    pub fn cukeep_allocator_pop_statistics(allocator: cukeep_allocator, out: *mut cukeep_statistics) -> cukeep_status;
    pub fn cukeep_allocator_list_outstanding(allocator: cukeep_allocator, list: *mut cukeep_allocation, capacity: usize, count: *mut usize) -> cukeep_status;
    pub fn cukeep_allocator_describe_outstanding(allocator: cukeep_allocator, text: *mut c_char, capacity: usize, length: *mut usize) -> cukeep_status;
    pub fn cukeep_allocator_flush_log(allocator: cukeep_allocator) -> cukeep_status;
    pub fn cukeep_allocator_unbuffer_log(allocator: cukeep_allocator) -> cukeep_status;
    pub fn cukeep_set_diagnostics(flags: u32) -> cukeep_status;
    pub fn cukeep_get_diagnostics() -> u32;
    pub fn cukeep_set_label(id: u64, label: *const c_char) -> cukeep_status;
    pub fn cukeep_get_label(id: u64, text: *mut c_char, capacity: usize, length: *mut usize) -> cukeep_status;
    pub fn cukeep_set_origin(id: u64, origin: *const c_char) -> cukeep_status;
    pub fn cukeep_get_first_id(id: u64, out: *mut u64) -> cukeep_status;
    pub fn cukeep_snapshot_create(out: *mut cukeep_handle) -> cukeep_status;
    pub fn cukeep_why_alive(id: u64, text: *mut c_char, capacity: usize, length: *mut usize) -> cukeep_status;
    pub fn cukeep_describe_leaks(since: cukeep_handle, text: *mut c_char, capacity: usize, length: *mut usize) -> cukeep_status;
}
