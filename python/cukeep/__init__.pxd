# Generated from src/ffi by `cargo run --example generate`. cukeep.h is the reference.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

cdef extern from "cukeep.h" nogil:
    const int32_t CUKEEP_HOST # = -1
    const int32_t CUKEEP_CURRENT_DEVICE # = -3
    const uint32_t CUKEEP_VERSION_MAJOR # = 0
    const uint32_t CUKEEP_VERSION_MINOR # = 2
    const uint32_t CUKEEP_VERSION_PATCH # = 0
    const uint32_t CUKEEP_VERSION # = 2000
    const uint32_t CUKEEP_SHUTDOWN_ABANDON # = 0
    const uint32_t CUKEEP_SHUTDOWN_RELEASE # = 1
    const uint32_t CUKEEP_RELEASE_INLINE # = 1
    const uint32_t CUKEEP_RELEASE_THIS_THREAD # = 2
    const uint32_t CUKEEP_RELEASE_EXPLICIT # = 4
    const uint32_t CUKEEP_STREAM_NON_BLOCKING # = 1
    const uint32_t CUKEEP_STREAM_FIND_DEVICE # = 2
    const uint32_t CUKEEP_STREAM_WHOLE_DEVICE # = 4
    const uint32_t CUKEEP_EVENT_TIMING # = 1
    const uint32_t CUKEEP_EVENT_BLOCKING # = 2
    const uint32_t CUKEEP_MEMORY_HOST # = 0
    const uint32_t CUKEEP_MEMORY_DEVICE # = 1
    const uint32_t CUKEEP_MEMORY_PINNED # = 2
    const uint32_t CUKEEP_MEMORY_MANAGED # = 3
    const uint32_t CUKEEP_CALLBACK_STREAM_ORDERED # = 1
    const uint32_t CUKEEP_TRACKING_BACKTRACES # = 1
    const uint32_t CUKEEP_DIAGNOSTICS_ORIGINS # = 1
    const uint32_t CUKEEP_DIAGNOSTICS_LEAKS # = 2
    const uint32_t CUKEEP_DIAGNOSTICS_STRICT # = 4
    ctypedef int32_t cukeep_status;
    ctypedef struct cukeep_vendor_error:
        size_t struct_size;
        int32_t code;
        char message[256];
    ctypedef struct cukeep_counters:
        size_t struct_size;
        uint64_t live;
        uint64_t released;
        uint64_t queued;
        uint64_t abandoned;
        uint64_t failed;
        uint64_t stale_destroys;
    ctypedef struct cukeep_hold:
        uint64_t id;
    ctypedef struct cukeep_runtime:
        uint64_t id;
    ctypedef struct cukeep_handle:
        uint64_t id;
    ctypedef void (*cukeep_destructor)(void *native);
    ctypedef struct cukeep_stream:
        uint64_t id;
    ctypedef struct cukeep_buffer:
        uint64_t id;
    ctypedef struct cukeep_allocator:
        uint64_t id;
    ctypedef struct cukeep_event:
        uint64_t id;
    ctypedef struct cukeep_bin:
        size_t size;
        cukeep_allocator allocator;
    ctypedef struct cukeep_pool_usage:
        size_t struct_size;
        uint64_t in_use;
        uint64_t reserved;
        uint64_t largest_free;
    ctypedef struct cukeep_allocation:
        void *pointer;
        size_t size;
    ctypedef struct cukeep_statistics:
        size_t struct_size;
        int64_t current_bytes;
        int64_t peak_bytes;
        int64_t total_bytes;
        int64_t current_count;
        int64_t peak_count;
        int64_t total_count;
    const cukeep_status CUKEEP_OK # = 0
    const cukeep_status CUKEEP_ERROR_STALE # = 1
    const cukeep_status CUKEEP_ERROR_INVALID_ID # = 2
    const cukeep_status CUKEEP_ERROR_INVALID_ARGUMENT # = 3
    const cukeep_status CUKEEP_ERROR_EXITING # = 4
    const cukeep_status CUKEEP_ERROR_FORKED # = 5
    const cukeep_status CUKEEP_ERROR_RUNTIME_DOWN # = 6
    const cukeep_status CUKEEP_ERROR_UNAVAILABLE # = 7
    const cukeep_status CUKEEP_ERROR_OUT_OF_MEMORY # = 8
    const cukeep_status CUKEEP_ERROR_VENDOR # = 9
    const cukeep_status CUKEEP_ERROR_BUSY # = 10
    const cukeep_status CUKEEP_ERROR_INTERNAL # = 11
    uint32_t cukeep_version();
    const char *cukeep_status_name(cukeep_status status);
    const char *cukeep_last_error();
    int32_t cukeep_last_vendor_code();
    cukeep_status cukeep_get_first_vendor_error(cukeep_vendor_error *out);
    cukeep_status cukeep_get_counters(cukeep_counters *out);
    cukeep_status cukeep_set_wait_limit(uint32_t milliseconds);
    cukeep_status cukeep_set_wait_hook(int32_t (*hook)());
    int32_t cukeep_is_exiting();
    cukeep_status cukeep_destroy(uint64_t id);
    cukeep_status cukeep_drop(uint64_t id);
    cukeep_status cukeep_destroy_later(uint64_t id);
    void cukeep_finalize(void *id);
    cukeep_status cukeep_poll();
    cukeep_status cukeep_flush();
    cukeep_status cukeep_flush_for(uint32_t milliseconds);
    cukeep_status cukeep_clone(uint64_t id, uint64_t *out);
    cukeep_status cukeep_depend(uint64_t child, uint64_t parent);
    cukeep_status cukeep_undepend(uint64_t child, uint64_t parent);
    cukeep_status cukeep_get_device(uint64_t id, int32_t *out);
    cukeep_status cukeep_hold_create(cukeep_hold *out);
    cukeep_status cukeep_hold_destroy(cukeep_hold hold);
    cukeep_status cukeep_runtime_create(const char *name, uint32_t flags, cukeep_runtime *out);
    cukeep_status cukeep_runtime_create_in(cukeep_runtime outer, const char *name, uint32_t flags, cukeep_runtime *out);
    cukeep_status cukeep_runtime_destroy(cukeep_runtime runtime);
    cukeep_status cukeep_runtime_shutdown(cukeep_runtime runtime, uint32_t mode);
    cukeep_status cukeep_runtime_enter(cukeep_runtime runtime);
    cukeep_status cukeep_runtime_leave(cukeep_runtime runtime);
    cukeep_status cukeep_device_count(int32_t *out);
    cukeep_status cukeep_device_runtime(int32_t device, cukeep_runtime *out);
    cukeep_status cukeep_device_check(int32_t device);
    cukeep_status cukeep_device_trim(int32_t device);
    cukeep_status cukeep_handle_create(int32_t device, const char *library, cukeep_handle *out);
    cukeep_status cukeep_handle_lease(int32_t device, const char *library, cukeep_handle *out);
    cukeep_status cukeep_handle_adopt(cukeep_runtime runtime,
                                      void *native,
                                      cukeep_destructor destructor,
                                      uint32_t flags,
                                      cukeep_handle *out);
    cukeep_status cukeep_handle_adopt_with(cukeep_runtime runtime,
                                           void *native,
                                           int32_t (*destructor)(void *native, void *context),
                                           void *context,
                                           uint32_t flags,
                                           cukeep_handle *out);
    cukeep_status cukeep_handle_set_interpreter(cukeep_handle handle, cukeep_runtime interpreter);
    cukeep_status cukeep_handle_use_on(cukeep_handle handle, cukeep_stream stream);
    cukeep_status cukeep_handle_destroy(cukeep_handle handle);
    cukeep_status cukeep_handle_detach(cukeep_handle handle, void **out);
    cukeep_status cukeep_handle_native(cukeep_handle handle, void **out);
    cukeep_status cukeep_handle_set_stream(cukeep_handle handle, cukeep_stream stream);
    cukeep_status cukeep_handle_set_workspace(cukeep_handle handle, cukeep_buffer buffer);
    cukeep_status cukeep_handle_set_allocator(cukeep_handle handle, cukeep_allocator allocator);
    cukeep_status cukeep_library_set_path(const char *library, const char *path);
    cukeep_status cukeep_stream_create(int32_t device, uint32_t flags, int32_t priority, cukeep_stream *out);
    cukeep_status cukeep_stream_lease(int32_t device, uint32_t flags, int32_t priority, cukeep_stream *out);
    cukeep_status cukeep_stream_borrow(int32_t device, void *native, uint32_t flags, cukeep_stream *out);
    cukeep_status cukeep_stream_adopt(int32_t device, void *native, uint32_t flags, cukeep_stream *out);
    cukeep_status cukeep_stream_destroy(cukeep_stream stream);
    cukeep_status cukeep_stream_native(cukeep_stream stream, void **out);
    cukeep_status cukeep_stream_synchronize(cukeep_stream stream);
    cukeep_status cukeep_stream_query(cukeep_stream stream, int32_t *done);
    cukeep_status cukeep_stream_enqueue(cukeep_stream stream,
                                        cukeep_runtime runtime,
                                        void (*function)(void *argument),
                                        void *argument);
    cukeep_status cukeep_stream_wait_event(cukeep_stream stream, cukeep_event event);
    cukeep_status cukeep_stream_copy(cukeep_stream stream, void *destination, const void *source, size_t size);
    cukeep_status cukeep_stream_fill(cukeep_stream stream, void *destination, uint8_t value, size_t size);
    cukeep_status cukeep_event_create(int32_t device, uint32_t flags, cukeep_event *out);
    cukeep_status cukeep_event_borrow(int32_t device, void *native, uint32_t flags, cukeep_event *out);
    cukeep_status cukeep_event_adopt(int32_t device, void *native, uint32_t flags, cukeep_event *out);
    cukeep_status cukeep_event_destroy(cukeep_event event);
    cukeep_status cukeep_event_native(cukeep_event event, void **out);
    cukeep_status cukeep_event_record(cukeep_event event, cukeep_stream stream);
    cukeep_status cukeep_event_synchronize(cukeep_event event);
    cukeep_status cukeep_event_query(cukeep_event event, int32_t *done);
    cukeep_status cukeep_event_elapsed(cukeep_event start, cukeep_event end, float *milliseconds);
    cukeep_status cukeep_buffer_create(cukeep_allocator allocator,
                                       size_t size,
                                       cukeep_stream stream,
                                       cukeep_buffer *out);
    cukeep_status cukeep_buffer_destroy(cukeep_buffer buffer);
    cukeep_status cukeep_buffer_data(cukeep_buffer buffer, void **out);
    cukeep_status cukeep_buffer_size(cukeep_buffer buffer, size_t *out);
    cukeep_status cukeep_buffer_memory_kind(cukeep_buffer buffer, uint32_t *out);
    cukeep_status cukeep_buffer_stream(cukeep_buffer buffer, cukeep_stream *out);
    cukeep_status cukeep_buffer_use_on(cukeep_buffer buffer, cukeep_stream stream);
    cukeep_status cukeep_malloc(cukeep_allocator allocator, size_t size, cukeep_stream stream, void **out);
    cukeep_status cukeep_free(void *pointer, cukeep_stream stream);
    cukeep_status cukeep_free_later(void *pointer, cukeep_stream stream);
    cukeep_status cukeep_use_on(void *pointer, cukeep_stream stream);
    cukeep_status cukeep_set_out_of_memory_hook(cukeep_runtime runtime, void (*hook)(void *context), void *context);
    cukeep_status cukeep_allocator_create(int32_t device, cukeep_allocator *out);
    cukeep_status cukeep_allocator_create_pinned(int32_t device, cukeep_allocator *out);
    cukeep_status cukeep_allocator_create_managed(int32_t device, cukeep_allocator *out);
    cukeep_status cukeep_allocator_create_virtual(int32_t device, cukeep_allocator *out);
    cukeep_status cukeep_allocator_create_driver_pool(int32_t device, size_t release_threshold, cukeep_allocator *out);
    cukeep_status cukeep_allocator_create_callback(int32_t device,
                                                   cukeep_runtime runtime,
                                                   void *(*allocate)(void *context, size_t size, void *stream),
                                                   void (*deallocate)(void *context,
                                                                      void *pointer,
                                                                      size_t size,
                                                                      void *stream),
                                                   void *context,
                                                   uint32_t flags,
                                                   cukeep_allocator *out);
    cukeep_status cukeep_allocator_create_pool(cukeep_allocator upstream,
                                               size_t initial,
                                               size_t maximum,
                                               cukeep_allocator *out);
    cukeep_status cukeep_allocator_create_arena(cukeep_allocator upstream, size_t size, cukeep_allocator *out);
    cukeep_status cukeep_allocator_create_fixed_size(cukeep_allocator upstream,
                                                     size_t block_size,
                                                     size_t blocks_per_chunk,
                                                     cukeep_allocator *out);
    cukeep_status cukeep_allocator_create_binning(cukeep_allocator upstream,
                                                  const cukeep_bin *bins,
                                                  size_t count,
                                                  cukeep_allocator *out);
    cukeep_status cukeep_allocator_create_from_description(int32_t device,
                                                           const char *description,
                                                           cukeep_allocator *out);
    cukeep_status cukeep_allocator_destroy(cukeep_allocator allocator);
    cukeep_status cukeep_allocator_trim(cukeep_allocator allocator, size_t keep);
    cukeep_status cukeep_device_get_allocator(int32_t device, cukeep_allocator *out);
    cukeep_status cukeep_device_borrow_allocator(int32_t device, cukeep_allocator *out);
    cukeep_status cukeep_device_set_allocator(int32_t device, cukeep_allocator allocator);
    cukeep_status cukeep_parse_size(int32_t device, const char *text, size_t *out);
    cukeep_status cukeep_allocator_create_limiting(cukeep_allocator upstream, size_t limit, cukeep_allocator *out);
    cukeep_status cukeep_allocator_create_statistics(cukeep_allocator upstream, cukeep_allocator *out);
    cukeep_status cukeep_allocator_create_tracking(cukeep_allocator upstream, uint32_t flags, cukeep_allocator *out);
    cukeep_status cukeep_allocator_create_logging(cukeep_allocator upstream, const char *path, cukeep_allocator *out);
    cukeep_status cukeep_allocator_create_failure_callback(cukeep_allocator upstream,
                                                           cukeep_runtime runtime,
                                                           int32_t (*callback)(void *context, size_t size),
                                                           void *context,
                                                           cukeep_allocator *out);
    cukeep_status cukeep_allocator_create_aligned(cukeep_allocator upstream,
                                                  size_t alignment,
                                                  size_t threshold,
                                                  cukeep_allocator *out);
    cukeep_status cukeep_allocator_create_prefetch(cukeep_allocator upstream, cukeep_allocator *out);
    cukeep_status cukeep_allocator_create_fallback(cukeep_allocator upstream,
                                                   cukeep_allocator to,
                                                   cukeep_allocator *out);
    cukeep_status cukeep_allocator_get_pool_usage(cukeep_allocator allocator, cukeep_pool_usage *out);
    cukeep_status cukeep_allocator_list_chunks(cukeep_allocator allocator,
                                               cukeep_allocation *list,
                                               size_t capacity,
                                               size_t *count);
    cukeep_status cukeep_allocator_get_statistics(cukeep_allocator allocator, cukeep_statistics *out);
    cukeep_status cukeep_allocator_push_statistics(cukeep_allocator allocator);
    cukeep_status cukeep_allocator_pop_statistics(cukeep_allocator allocator, cukeep_statistics *out);
    cukeep_status cukeep_allocator_list_outstanding(cukeep_allocator allocator,
                                                    cukeep_allocation *list,
                                                    size_t capacity,
                                                    size_t *count);
    cukeep_status cukeep_allocator_describe_outstanding(cukeep_allocator allocator,
                                                        char *text,
                                                        size_t capacity,
                                                        size_t *length);
    cukeep_status cukeep_allocator_flush_log(cukeep_allocator allocator);
    cukeep_status cukeep_allocator_unbuffer_log(cukeep_allocator allocator);
    cukeep_status cukeep_set_diagnostics(uint32_t flags);
    uint32_t cukeep_get_diagnostics();
    cukeep_status cukeep_set_label(uint64_t id, const char *label);
    cukeep_status cukeep_get_label(uint64_t id, char *text, size_t capacity, size_t *length);
    cukeep_status cukeep_set_origin(uint64_t id, const char *origin);
    cukeep_status cukeep_get_first_id(uint64_t id, uint64_t *out);
    cukeep_status cukeep_snapshot_create(cukeep_handle *out);
    cukeep_status cukeep_why_alive(uint64_t id, char *text, size_t capacity, size_t *length);
    cukeep_status cukeep_describe_leaks(cukeep_handle since, char *text, size_t capacity, size_t *length);
