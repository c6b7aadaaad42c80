"""The C API for ctypes, ready declared, on the copy of the library that the package uses.

Generated from src/ffi by `cargo run --example generate`. cukeep.h is the reference.
"""

# fmt: off
# ruff: noqa: E501

import ctypes as _c

_library = _c.CDLL("libcukeep.so.1")

CUKEEP_HOST = -1
CUKEEP_CURRENT_DEVICE = -3
CUKEEP_VERSION_MAJOR = 0
CUKEEP_VERSION_MINOR = 2
CUKEEP_VERSION_PATCH = 0
CUKEEP_VERSION = 2000
CUKEEP_SHUTDOWN_ABANDON = 0
CUKEEP_SHUTDOWN_RELEASE = 1
CUKEEP_RELEASE_INLINE = 1
CUKEEP_RELEASE_THIS_THREAD = 2
CUKEEP_RELEASE_EXPLICIT = 4
CUKEEP_STREAM_NON_BLOCKING = 1
CUKEEP_STREAM_FIND_DEVICE = 2
CUKEEP_STREAM_WHOLE_DEVICE = 4
CUKEEP_EVENT_TIMING = 1
CUKEEP_EVENT_BLOCKING = 2
CUKEEP_MEMORY_HOST = 0
CUKEEP_MEMORY_DEVICE = 1
CUKEEP_MEMORY_PINNED = 2
CUKEEP_MEMORY_MANAGED = 3
CUKEEP_CALLBACK_STREAM_ORDERED = 1
CUKEEP_TRACKING_BACKTRACES = 1
CUKEEP_DIAGNOSTICS_ORIGINS = 1
CUKEEP_DIAGNOSTICS_LEAKS = 2
CUKEEP_DIAGNOSTICS_STRICT = 4

cukeep_status = _c.c_int32

class cukeep_vendor_error(_c.Structure):
    _fields_ = (("struct_size", _c.c_size_t), ("code", _c.c_int32), ("message", _c.c_char * 256),)

class cukeep_counters(_c.Structure):
    _fields_ = (("struct_size", _c.c_size_t), ("live", _c.c_uint64), ("released", _c.c_uint64), ("queued", _c.c_uint64), ("abandoned", _c.c_uint64), ("failed", _c.c_uint64), ("stale_destroys", _c.c_uint64),)

class cukeep_hold(_c.Structure):
    _fields_ = (("id", _c.c_uint64),)

class cukeep_runtime(_c.Structure):
    _fields_ = (("id", _c.c_uint64),)

class cukeep_handle(_c.Structure):
    _fields_ = (("id", _c.c_uint64),)

cukeep_destructor = _c.c_void_p

class cukeep_stream(_c.Structure):
    _fields_ = (("id", _c.c_uint64),)

class cukeep_buffer(_c.Structure):
    _fields_ = (("id", _c.c_uint64),)

class cukeep_allocator(_c.Structure):
    _fields_ = (("id", _c.c_uint64),)

class cukeep_event(_c.Structure):
    _fields_ = (("id", _c.c_uint64),)

class cukeep_bin(_c.Structure):
    _fields_ = (("size", _c.c_size_t), ("allocator", cukeep_allocator),)

class cukeep_pool_usage(_c.Structure):
    _fields_ = (("struct_size", _c.c_size_t), ("in_use", _c.c_uint64), ("reserved", _c.c_uint64), ("largest_free", _c.c_uint64),)

class cukeep_allocation(_c.Structure):
    _fields_ = (("pointer", _c.c_void_p), ("size", _c.c_size_t),)

class cukeep_statistics(_c.Structure):
    _fields_ = (("struct_size", _c.c_size_t), ("current_bytes", _c.c_int64), ("peak_bytes", _c.c_int64), ("total_bytes", _c.c_int64), ("current_count", _c.c_int64), ("peak_count", _c.c_int64), ("total_count", _c.c_int64),)
CUKEEP_OK = 0
CUKEEP_ERROR_STALE = 1
CUKEEP_ERROR_INVALID_ID = 2
CUKEEP_ERROR_INVALID_ARGUMENT = 3
CUKEEP_ERROR_EXITING = 4
CUKEEP_ERROR_FORKED = 5
CUKEEP_ERROR_RUNTIME_DOWN = 6
CUKEEP_ERROR_UNAVAILABLE = 7
CUKEEP_ERROR_OUT_OF_MEMORY = 8
CUKEEP_ERROR_VENDOR = 9
CUKEEP_ERROR_BUSY = 10
CUKEEP_ERROR_INTERNAL = 11

cukeep_version = _library.cukeep_version
cukeep_version.argtypes = []
cukeep_version.restype = _c.c_uint32

cukeep_status_name = _library.cukeep_status_name
cukeep_status_name.argtypes = [cukeep_status]
cukeep_status_name.restype = _c.c_char_p

cukeep_last_error = _library.cukeep_last_error
cukeep_last_error.argtypes = []
cukeep_last_error.restype = _c.c_char_p

cukeep_last_vendor_code = _library.cukeep_last_vendor_code
cukeep_last_vendor_code.argtypes = []
cukeep_last_vendor_code.restype = _c.c_int32

cukeep_get_first_vendor_error = _library.cukeep_get_first_vendor_error
cukeep_get_first_vendor_error.argtypes = [_c.POINTER(cukeep_vendor_error)]
cukeep_get_first_vendor_error.restype = cukeep_status

cukeep_get_counters = _library.cukeep_get_counters
cukeep_get_counters.argtypes = [_c.POINTER(cukeep_counters)]
cukeep_get_counters.restype = cukeep_status

cukeep_set_wait_limit = _library.cukeep_set_wait_limit
cukeep_set_wait_limit.argtypes = [_c.c_uint32]
cukeep_set_wait_limit.restype = cukeep_status

cukeep_set_wait_hook = _library.cukeep_set_wait_hook
cukeep_set_wait_hook.argtypes = [_c.c_void_p]
cukeep_set_wait_hook.restype = cukeep_status

cukeep_is_exiting = _library.cukeep_is_exiting
cukeep_is_exiting.argtypes = []
cukeep_is_exiting.restype = _c.c_int32

cukeep_destroy = _library.cukeep_destroy
cukeep_destroy.argtypes = [_c.c_uint64]
cukeep_destroy.restype = cukeep_status

cukeep_drop = _library.cukeep_drop
cukeep_drop.argtypes = [_c.c_uint64]
cukeep_drop.restype = cukeep_status

cukeep_destroy_later = _library.cukeep_destroy_later
cukeep_destroy_later.argtypes = [_c.c_uint64]
cukeep_destroy_later.restype = cukeep_status

cukeep_finalize = _library.cukeep_finalize
cukeep_finalize.argtypes = [_c.c_void_p]
cukeep_finalize.restype = None

cukeep_poll = _library.cukeep_poll
cukeep_poll.argtypes = []
cukeep_poll.restype = cukeep_status

cukeep_flush = _library.cukeep_flush
cukeep_flush.argtypes = []
cukeep_flush.restype = cukeep_status

cukeep_flush_for = _library.cukeep_flush_for
cukeep_flush_for.argtypes = [_c.c_uint32]
cukeep_flush_for.restype = cukeep_status

cukeep_clone = _library.cukeep_clone
cukeep_clone.argtypes = [_c.c_uint64, _c.POINTER(_c.c_uint64)]
cukeep_clone.restype = cukeep_status

cukeep_depend = _library.cukeep_depend
cukeep_depend.argtypes = [_c.c_uint64, _c.c_uint64]
cukeep_depend.restype = cukeep_status

cukeep_undepend = _library.cukeep_undepend
cukeep_undepend.argtypes = [_c.c_uint64, _c.c_uint64]
cukeep_undepend.restype = cukeep_status

cukeep_get_device = _library.cukeep_get_device
cukeep_get_device.argtypes = [_c.c_uint64, _c.POINTER(_c.c_int32)]
cukeep_get_device.restype = cukeep_status

cukeep_hold_create = _library.cukeep_hold_create
cukeep_hold_create.argtypes = [_c.POINTER(cukeep_hold)]
cukeep_hold_create.restype = cukeep_status

cukeep_hold_destroy = _library.cukeep_hold_destroy
cukeep_hold_destroy.argtypes = [cukeep_hold]
cukeep_hold_destroy.restype = cukeep_status

cukeep_runtime_create = _library.cukeep_runtime_create
cukeep_runtime_create.argtypes = [_c.c_char_p, _c.c_uint32, _c.POINTER(cukeep_runtime)]
cukeep_runtime_create.restype = cukeep_status

cukeep_runtime_create_in = _library.cukeep_runtime_create_in
cukeep_runtime_create_in.argtypes = [cukeep_runtime, _c.c_char_p, _c.c_uint32, _c.POINTER(cukeep_runtime)]
cukeep_runtime_create_in.restype = cukeep_status

cukeep_runtime_destroy = _library.cukeep_runtime_destroy
cukeep_runtime_destroy.argtypes = [cukeep_runtime]
cukeep_runtime_destroy.restype = cukeep_status

cukeep_runtime_shutdown = _library.cukeep_runtime_shutdown
cukeep_runtime_shutdown.argtypes = [cukeep_runtime, _c.c_uint32]
cukeep_runtime_shutdown.restype = cukeep_status

cukeep_runtime_enter = _library.cukeep_runtime_enter
cukeep_runtime_enter.argtypes = [cukeep_runtime]
cukeep_runtime_enter.restype = cukeep_status

cukeep_runtime_leave = _library.cukeep_runtime_leave
cukeep_runtime_leave.argtypes = [cukeep_runtime]
cukeep_runtime_leave.restype = cukeep_status

cukeep_device_count = _library.cukeep_device_count
cukeep_device_count.argtypes = [_c.POINTER(_c.c_int32)]
cukeep_device_count.restype = cukeep_status

cukeep_device_runtime = _library.cukeep_device_runtime
cukeep_device_runtime.argtypes = [_c.c_int32, _c.POINTER(cukeep_runtime)]
cukeep_device_runtime.restype = cukeep_status

cukeep_device_check = _library.cukeep_device_check
cukeep_device_check.argtypes = [_c.c_int32]
cukeep_device_check.restype = cukeep_status

cukeep_device_trim = _library.cukeep_device_trim
cukeep_device_trim.argtypes = [_c.c_int32]
cukeep_device_trim.restype = cukeep_status

cukeep_handle_create = _library.cukeep_handle_create
cukeep_handle_create.argtypes = [_c.c_int32, _c.c_char_p, _c.POINTER(cukeep_handle)]
cukeep_handle_create.restype = cukeep_status

cukeep_handle_lease = _library.cukeep_handle_lease
cukeep_handle_lease.argtypes = [_c.c_int32, _c.c_char_p, _c.POINTER(cukeep_handle)]
cukeep_handle_lease.restype = cukeep_status

cukeep_handle_adopt = _library.cukeep_handle_adopt
cukeep_handle_adopt.argtypes = [cukeep_runtime, _c.c_void_p, cukeep_destructor, _c.c_uint32, _c.POINTER(cukeep_handle)]
cukeep_handle_adopt.restype = cukeep_status

cukeep_handle_adopt_with = _library.cukeep_handle_adopt_with
cukeep_handle_adopt_with.argtypes = [cukeep_runtime, _c.c_void_p, _c.c_void_p, _c.c_void_p, _c.c_uint32, _c.POINTER(cukeep_handle)]
cukeep_handle_adopt_with.restype = cukeep_status

cukeep_handle_set_interpreter = _library.cukeep_handle_set_interpreter
cukeep_handle_set_interpreter.argtypes = [cukeep_handle, cukeep_runtime]
cukeep_handle_set_interpreter.restype = cukeep_status

cukeep_handle_use_on = _library.cukeep_handle_use_on
cukeep_handle_use_on.argtypes = [cukeep_handle, cukeep_stream]
cukeep_handle_use_on.restype = cukeep_status

cukeep_handle_destroy = _library.cukeep_handle_destroy
cukeep_handle_destroy.argtypes = [cukeep_handle]
cukeep_handle_destroy.restype = cukeep_status

cukeep_handle_detach = _library.cukeep_handle_detach
cukeep_handle_detach.argtypes = [cukeep_handle, _c.POINTER(_c.c_void_p)]
cukeep_handle_detach.restype = cukeep_status

cukeep_handle_native = _library.cukeep_handle_native
cukeep_handle_native.argtypes = [cukeep_handle, _c.POINTER(_c.c_void_p)]
cukeep_handle_native.restype = cukeep_status

cukeep_handle_set_stream = _library.cukeep_handle_set_stream
cukeep_handle_set_stream.argtypes = [cukeep_handle, cukeep_stream]
cukeep_handle_set_stream.restype = cukeep_status

cukeep_handle_set_workspace = _library.cukeep_handle_set_workspace
cukeep_handle_set_workspace.argtypes = [cukeep_handle, cukeep_buffer]
cukeep_handle_set_workspace.restype = cukeep_status

cukeep_handle_set_allocator = _library.cukeep_handle_set_allocator
cukeep_handle_set_allocator.argtypes = [cukeep_handle, cukeep_allocator]
cukeep_handle_set_allocator.restype = cukeep_status

cukeep_library_set_path = _library.cukeep_library_set_path
cukeep_library_set_path.argtypes = [_c.c_char_p, _c.c_char_p]
cukeep_library_set_path.restype = cukeep_status

cukeep_stream_create = _library.cukeep_stream_create
cukeep_stream_create.argtypes = [_c.c_int32, _c.c_uint32, _c.c_int32, _c.POINTER(cukeep_stream)]
cukeep_stream_create.restype = cukeep_status

cukeep_stream_lease = _library.cukeep_stream_lease
cukeep_stream_lease.argtypes = [_c.c_int32, _c.c_uint32, _c.c_int32, _c.POINTER(cukeep_stream)]
cukeep_stream_lease.restype = cukeep_status

cukeep_stream_borrow = _library.cukeep_stream_borrow
cukeep_stream_borrow.argtypes = [_c.c_int32, _c.c_void_p, _c.c_uint32, _c.POINTER(cukeep_stream)]
cukeep_stream_borrow.restype = cukeep_status

cukeep_stream_adopt = _library.cukeep_stream_adopt
cukeep_stream_adopt.argtypes = [_c.c_int32, _c.c_void_p, _c.c_uint32, _c.POINTER(cukeep_stream)]
cukeep_stream_adopt.restype = cukeep_status

cukeep_stream_destroy = _library.cukeep_stream_destroy
cukeep_stream_destroy.argtypes = [cukeep_stream]
cukeep_stream_destroy.restype = cukeep_status

cukeep_stream_native = _library.cukeep_stream_native
cukeep_stream_native.argtypes = [cukeep_stream, _c.POINTER(_c.c_void_p)]
cukeep_stream_native.restype = cukeep_status

cukeep_stream_synchronize = _library.cukeep_stream_synchronize
cukeep_stream_synchronize.argtypes = [cukeep_stream]
cukeep_stream_synchronize.restype = cukeep_status

cukeep_stream_query = _library.cukeep_stream_query
cukeep_stream_query.argtypes = [cukeep_stream, _c.POINTER(_c.c_int32)]
cukeep_stream_query.restype = cukeep_status

cukeep_stream_enqueue = _library.cukeep_stream_enqueue
cukeep_stream_enqueue.argtypes = [cukeep_stream, cukeep_runtime, _c.c_void_p, _c.c_void_p]
cukeep_stream_enqueue.restype = cukeep_status

cukeep_stream_wait_event = _library.cukeep_stream_wait_event
cukeep_stream_wait_event.argtypes = [cukeep_stream, cukeep_event]
cukeep_stream_wait_event.restype = cukeep_status

cukeep_stream_copy = _library.cukeep_stream_copy
cukeep_stream_copy.argtypes = [cukeep_stream, _c.c_void_p, _c.c_void_p, _c.c_size_t]
cukeep_stream_copy.restype = cukeep_status

cukeep_stream_fill = _library.cukeep_stream_fill
cukeep_stream_fill.argtypes = [cukeep_stream, _c.c_void_p, _c.c_uint8, _c.c_size_t]
cukeep_stream_fill.restype = cukeep_status

cukeep_event_create = _library.cukeep_event_create
cukeep_event_create.argtypes = [_c.c_int32, _c.c_uint32, _c.POINTER(cukeep_event)]
cukeep_event_create.restype = cukeep_status

cukeep_event_borrow = _library.cukeep_event_borrow
cukeep_event_borrow.argtypes = [_c.c_int32, _c.c_void_p, _c.c_uint32, _c.POINTER(cukeep_event)]
cukeep_event_borrow.restype = cukeep_status

cukeep_event_adopt = _library.cukeep_event_adopt
cukeep_event_adopt.argtypes = [_c.c_int32, _c.c_void_p, _c.c_uint32, _c.POINTER(cukeep_event)]
cukeep_event_adopt.restype = cukeep_status

cukeep_event_destroy = _library.cukeep_event_destroy
cukeep_event_destroy.argtypes = [cukeep_event]
cukeep_event_destroy.restype = cukeep_status

cukeep_event_native = _library.cukeep_event_native
cukeep_event_native.argtypes = [cukeep_event, _c.POINTER(_c.c_void_p)]
cukeep_event_native.restype = cukeep_status

cukeep_event_record = _library.cukeep_event_record
cukeep_event_record.argtypes = [cukeep_event, cukeep_stream]
cukeep_event_record.restype = cukeep_status

cukeep_event_synchronize = _library.cukeep_event_synchronize
cukeep_event_synchronize.argtypes = [cukeep_event]
cukeep_event_synchronize.restype = cukeep_status

cukeep_event_query = _library.cukeep_event_query
cukeep_event_query.argtypes = [cukeep_event, _c.POINTER(_c.c_int32)]
cukeep_event_query.restype = cukeep_status

cukeep_event_elapsed = _library.cukeep_event_elapsed
cukeep_event_elapsed.argtypes = [cukeep_event, cukeep_event, _c.POINTER(_c.c_float)]
cukeep_event_elapsed.restype = cukeep_status

cukeep_buffer_create = _library.cukeep_buffer_create
cukeep_buffer_create.argtypes = [cukeep_allocator, _c.c_size_t, cukeep_stream, _c.POINTER(cukeep_buffer)]
cukeep_buffer_create.restype = cukeep_status

cukeep_buffer_destroy = _library.cukeep_buffer_destroy
cukeep_buffer_destroy.argtypes = [cukeep_buffer]
cukeep_buffer_destroy.restype = cukeep_status

cukeep_buffer_data = _library.cukeep_buffer_data
cukeep_buffer_data.argtypes = [cukeep_buffer, _c.POINTER(_c.c_void_p)]
cukeep_buffer_data.restype = cukeep_status

cukeep_buffer_size = _library.cukeep_buffer_size
cukeep_buffer_size.argtypes = [cukeep_buffer, _c.POINTER(_c.c_size_t)]
cukeep_buffer_size.restype = cukeep_status

cukeep_buffer_memory_kind = _library.cukeep_buffer_memory_kind
cukeep_buffer_memory_kind.argtypes = [cukeep_buffer, _c.POINTER(_c.c_uint32)]
cukeep_buffer_memory_kind.restype = cukeep_status

cukeep_buffer_stream = _library.cukeep_buffer_stream
cukeep_buffer_stream.argtypes = [cukeep_buffer, _c.POINTER(cukeep_stream)]
cukeep_buffer_stream.restype = cukeep_status

cukeep_buffer_use_on = _library.cukeep_buffer_use_on
cukeep_buffer_use_on.argtypes = [cukeep_buffer, cukeep_stream]
cukeep_buffer_use_on.restype = cukeep_status

cukeep_malloc = _library.cukeep_malloc
cukeep_malloc.argtypes = [cukeep_allocator, _c.c_size_t, cukeep_stream, _c.POINTER(_c.c_void_p)]
cukeep_malloc.restype = cukeep_status

cukeep_free = _library.cukeep_free
cukeep_free.argtypes = [_c.c_void_p, cukeep_stream]
cukeep_free.restype = cukeep_status

cukeep_free_later = _library.cukeep_free_later
cukeep_free_later.argtypes = [_c.c_void_p, cukeep_stream]
cukeep_free_later.restype = cukeep_status

cukeep_use_on = _library.cukeep_use_on
cukeep_use_on.argtypes = [_c.c_void_p, cukeep_stream]
cukeep_use_on.restype = cukeep_status

cukeep_set_out_of_memory_hook = _library.cukeep_set_out_of_memory_hook
cukeep_set_out_of_memory_hook.argtypes = [cukeep_runtime, _c.c_void_p, _c.c_void_p]
cukeep_set_out_of_memory_hook.restype = cukeep_status

cukeep_allocator_create = _library.cukeep_allocator_create
cukeep_allocator_create.argtypes = [_c.c_int32, _c.POINTER(cukeep_allocator)]
cukeep_allocator_create.restype = cukeep_status

cukeep_allocator_create_pinned = _library.cukeep_allocator_create_pinned
cukeep_allocator_create_pinned.argtypes = [_c.c_int32, _c.POINTER(cukeep_allocator)]
cukeep_allocator_create_pinned.restype = cukeep_status

cukeep_allocator_create_managed = _library.cukeep_allocator_create_managed
cukeep_allocator_create_managed.argtypes = [_c.c_int32, _c.POINTER(cukeep_allocator)]
cukeep_allocator_create_managed.restype = cukeep_status

cukeep_allocator_create_virtual = _library.cukeep_allocator_create_virtual
cukeep_allocator_create_virtual.argtypes = [_c.c_int32, _c.POINTER(cukeep_allocator)]
cukeep_allocator_create_virtual.restype = cukeep_status

cukeep_allocator_create_driver_pool = _library.cukeep_allocator_create_driver_pool
cukeep_allocator_create_driver_pool.argtypes = [_c.c_int32, _c.c_size_t, _c.POINTER(cukeep_allocator)]
cukeep_allocator_create_driver_pool.restype = cukeep_status

cukeep_allocator_create_callback = _library.cukeep_allocator_create_callback
cukeep_allocator_create_callback.argtypes = [_c.c_int32, cukeep_runtime, _c.c_void_p, _c.c_void_p, _c.c_void_p, _c.c_uint32, _c.POINTER(cukeep_allocator)]
cukeep_allocator_create_callback.restype = cukeep_status

cukeep_allocator_create_pool = _library.cukeep_allocator_create_pool
cukeep_allocator_create_pool.argtypes = [cukeep_allocator, _c.c_size_t, _c.c_size_t, _c.POINTER(cukeep_allocator)]
cukeep_allocator_create_pool.restype = cukeep_status

cukeep_allocator_create_arena = _library.cukeep_allocator_create_arena
cukeep_allocator_create_arena.argtypes = [cukeep_allocator, _c.c_size_t, _c.POINTER(cukeep_allocator)]
cukeep_allocator_create_arena.restype = cukeep_status

cukeep_allocator_create_fixed_size = _library.cukeep_allocator_create_fixed_size
cukeep_allocator_create_fixed_size.argtypes = [cukeep_allocator, _c.c_size_t, _c.c_size_t, _c.POINTER(cukeep_allocator)]
cukeep_allocator_create_fixed_size.restype = cukeep_status

cukeep_allocator_create_binning = _library.cukeep_allocator_create_binning
cukeep_allocator_create_binning.argtypes = [cukeep_allocator, _c.POINTER(cukeep_bin), _c.c_size_t, _c.POINTER(cukeep_allocator)]
cukeep_allocator_create_binning.restype = cukeep_status

cukeep_allocator_create_from_description = _library.cukeep_allocator_create_from_description
cukeep_allocator_create_from_description.argtypes = [_c.c_int32, _c.c_char_p, _c.POINTER(cukeep_allocator)]
cukeep_allocator_create_from_description.restype = cukeep_status

cukeep_allocator_destroy = _library.cukeep_allocator_destroy
cukeep_allocator_destroy.argtypes = [cukeep_allocator]
cukeep_allocator_destroy.restype = cukeep_status

cukeep_allocator_trim = _library.cukeep_allocator_trim
cukeep_allocator_trim.argtypes = [cukeep_allocator, _c.c_size_t]
cukeep_allocator_trim.restype = cukeep_status

cukeep_device_get_allocator = _library.cukeep_device_get_allocator
cukeep_device_get_allocator.argtypes = [_c.c_int32, _c.POINTER(cukeep_allocator)]
cukeep_device_get_allocator.restype = cukeep_status

cukeep_device_borrow_allocator = _library.cukeep_device_borrow_allocator
cukeep_device_borrow_allocator.argtypes = [_c.c_int32, _c.POINTER(cukeep_allocator)]
cukeep_device_borrow_allocator.restype = cukeep_status

cukeep_device_set_allocator = _library.cukeep_device_set_allocator
cukeep_device_set_allocator.argtypes = [_c.c_int32, cukeep_allocator]
cukeep_device_set_allocator.restype = cukeep_status

cukeep_parse_size = _library.cukeep_parse_size
cukeep_parse_size.argtypes = [_c.c_int32, _c.c_char_p, _c.POINTER(_c.c_size_t)]
cukeep_parse_size.restype = cukeep_status

cukeep_allocator_create_limiting = _library.cukeep_allocator_create_limiting
cukeep_allocator_create_limiting.argtypes = [cukeep_allocator, _c.c_size_t, _c.POINTER(cukeep_allocator)]
cukeep_allocator_create_limiting.restype = cukeep_status

cukeep_allocator_create_statistics = _library.cukeep_allocator_create_statistics
cukeep_allocator_create_statistics.argtypes = [cukeep_allocator, _c.POINTER(cukeep_allocator)]
cukeep_allocator_create_statistics.restype = cukeep_status

cukeep_allocator_create_tracking = _library.cukeep_allocator_create_tracking
cukeep_allocator_create_tracking.argtypes = [cukeep_allocator, _c.c_uint32, _c.POINTER(cukeep_allocator)]
cukeep_allocator_create_tracking.restype = cukeep_status

cukeep_allocator_create_logging = _library.cukeep_allocator_create_logging
cukeep_allocator_create_logging.argtypes = [cukeep_allocator, _c.c_char_p, _c.POINTER(cukeep_allocator)]
cukeep_allocator_create_logging.restype = cukeep_status

cukeep_allocator_create_failure_callback = _library.cukeep_allocator_create_failure_callback
cukeep_allocator_create_failure_callback.argtypes = [cukeep_allocator, cukeep_runtime, _c.c_void_p, _c.c_void_p, _c.POINTER(cukeep_allocator)]
cukeep_allocator_create_failure_callback.restype = cukeep_status

cukeep_allocator_create_aligned = _library.cukeep_allocator_create_aligned
cukeep_allocator_create_aligned.argtypes = [cukeep_allocator, _c.c_size_t, _c.c_size_t, _c.POINTER(cukeep_allocator)]
cukeep_allocator_create_aligned.restype = cukeep_status

cukeep_allocator_create_prefetch = _library.cukeep_allocator_create_prefetch
cukeep_allocator_create_prefetch.argtypes = [cukeep_allocator, _c.POINTER(cukeep_allocator)]
cukeep_allocator_create_prefetch.restype = cukeep_status

cukeep_allocator_create_fallback = _library.cukeep_allocator_create_fallback
cukeep_allocator_create_fallback.argtypes = [cukeep_allocator, cukeep_allocator, _c.POINTER(cukeep_allocator)]
cukeep_allocator_create_fallback.restype = cukeep_status

cukeep_allocator_get_pool_usage = _library.cukeep_allocator_get_pool_usage
cukeep_allocator_get_pool_usage.argtypes = [cukeep_allocator, _c.POINTER(cukeep_pool_usage)]
cukeep_allocator_get_pool_usage.restype = cukeep_status

cukeep_allocator_list_chunks = _library.cukeep_allocator_list_chunks
cukeep_allocator_list_chunks.argtypes = [cukeep_allocator, _c.POINTER(cukeep_allocation), _c.c_size_t, _c.POINTER(_c.c_size_t)]
cukeep_allocator_list_chunks.restype = cukeep_status

cukeep_allocator_get_statistics = _library.cukeep_allocator_get_statistics
cukeep_allocator_get_statistics.argtypes = [cukeep_allocator, _c.POINTER(cukeep_statistics)]
cukeep_allocator_get_statistics.restype = cukeep_status

cukeep_allocator_push_statistics = _library.cukeep_allocator_push_statistics
cukeep_allocator_push_statistics.argtypes = [cukeep_allocator]
cukeep_allocator_push_statistics.restype = cukeep_status

cukeep_allocator_pop_statistics = _library.cukeep_allocator_pop_statistics
cukeep_allocator_pop_statistics.argtypes = [cukeep_allocator, _c.POINTER(cukeep_statistics)]
cukeep_allocator_pop_statistics.restype = cukeep_status

cukeep_allocator_list_outstanding = _library.cukeep_allocator_list_outstanding
cukeep_allocator_list_outstanding.argtypes = [cukeep_allocator, _c.POINTER(cukeep_allocation), _c.c_size_t, _c.POINTER(_c.c_size_t)]
cukeep_allocator_list_outstanding.restype = cukeep_status

cukeep_allocator_describe_outstanding = _library.cukeep_allocator_describe_outstanding
cukeep_allocator_describe_outstanding.argtypes = [cukeep_allocator, _c.c_char_p, _c.c_size_t, _c.POINTER(_c.c_size_t)]
cukeep_allocator_describe_outstanding.restype = cukeep_status

cukeep_allocator_flush_log = _library.cukeep_allocator_flush_log
cukeep_allocator_flush_log.argtypes = [cukeep_allocator]
cukeep_allocator_flush_log.restype = cukeep_status

cukeep_allocator_unbuffer_log = _library.cukeep_allocator_unbuffer_log
cukeep_allocator_unbuffer_log.argtypes = [cukeep_allocator]
cukeep_allocator_unbuffer_log.restype = cukeep_status

cukeep_set_diagnostics = _library.cukeep_set_diagnostics
cukeep_set_diagnostics.argtypes = [_c.c_uint32]
cukeep_set_diagnostics.restype = cukeep_status

cukeep_get_diagnostics = _library.cukeep_get_diagnostics
cukeep_get_diagnostics.argtypes = []
cukeep_get_diagnostics.restype = _c.c_uint32

cukeep_set_label = _library.cukeep_set_label
cukeep_set_label.argtypes = [_c.c_uint64, _c.c_char_p]
cukeep_set_label.restype = cukeep_status

cukeep_get_label = _library.cukeep_get_label
cukeep_get_label.argtypes = [_c.c_uint64, _c.c_char_p, _c.c_size_t, _c.POINTER(_c.c_size_t)]
cukeep_get_label.restype = cukeep_status

cukeep_set_origin = _library.cukeep_set_origin
cukeep_set_origin.argtypes = [_c.c_uint64, _c.c_char_p]
cukeep_set_origin.restype = cukeep_status

cukeep_get_first_id = _library.cukeep_get_first_id
cukeep_get_first_id.argtypes = [_c.c_uint64, _c.POINTER(_c.c_uint64)]
cukeep_get_first_id.restype = cukeep_status

cukeep_snapshot_create = _library.cukeep_snapshot_create
cukeep_snapshot_create.argtypes = [_c.POINTER(cukeep_handle)]
cukeep_snapshot_create.restype = cukeep_status

cukeep_why_alive = _library.cukeep_why_alive
cukeep_why_alive.argtypes = [_c.c_uint64, _c.c_char_p, _c.c_size_t, _c.POINTER(_c.c_size_t)]
cukeep_why_alive.restype = cukeep_status

cukeep_describe_leaks = _library.cukeep_describe_leaks
cukeep_describe_leaks.argtypes = [cukeep_handle, _c.c_char_p, _c.c_size_t, _c.POINTER(_c.c_size_t)]
cukeep_describe_leaks.restype = cukeep_status
