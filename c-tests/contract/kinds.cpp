#include "kinds.h"

namespace {

void *never_allocate(void *, size_t, void *) { return nullptr; }
void never_free(void *, void *, size_t, void *) {}
int32_t succeed(void *, void *) { return 0; }

void check_creation_in_runtime_refused(cukeep_runtime runtime, cukeep_status status) {
    CHECK_REFUSED(status, cukeep_handle_adopt, runtime, &runtime, do_nothing, 0);
    CHECK_REFUSED(status, cukeep_handle_adopt_with, runtime, &runtime, succeed, nullptr, 0);
    CHECK_REFUSED(status, cukeep_allocator_create_callback, CUKEEP_HOST, runtime, never_allocate, never_free, nullptr,
                  0);
    CHECK_REFUSED(status, cukeep_runtime_create_in, runtime, "inner", 0);
    CHECK_STATUS(cukeep_runtime_enter(runtime), status);
}

} // namespace

void check_uses_refused(Kind kind, uint64_t id, cukeep_status status, const Objects &good) {
    char bytes[2] = {};
    if (kind == RUNTIME) {
        const cukeep_runtime runtime{id};
        check_creation_in_runtime_refused(runtime, status);
        CHECK_STATUS(cukeep_stream_enqueue(good.stream, runtime, do_nothing, nullptr), status);
        CHECK_STATUS(cukeep_set_out_of_memory_hook(runtime, do_nothing, nullptr), status);
        if (status != CUKEEP_ERROR_RUNTIME_DOWN) {
            CHECK_STATUS(cukeep_runtime_shutdown(runtime, CUKEEP_SHUTDOWN_ABANDON), status);
        }
    } else if (kind == HANDLE) {
        CHECK_REFUSED(status, cukeep_handle_native, cukeep_handle{id});
        CHECK_REFUSED(status, cukeep_handle_detach, cukeep_handle{id});
    } else if (kind == STREAM) {
        const cukeep_stream stream{id};
        CHECK_REFUSED(status, cukeep_stream_native, stream);
        CHECK_REFUSED(status, cukeep_stream_query, stream);
        CHECK_REFUSED(status, cukeep_buffer_create, good.allocator, KIB, stream);
        CHECK_REFUSED(status, cukeep_malloc, good.allocator, KIB, stream);
        CHECK_STATUS(cukeep_stream_synchronize(stream), status);
        CHECK_STATUS(cukeep_stream_enqueue(stream, PROCESS, do_nothing, nullptr), status);
        CHECK_STATUS(cukeep_stream_wait_event(stream, good.event), status);
        CHECK_STATUS(cukeep_stream_copy(stream, bytes, bytes + 1, 1), status);
        CHECK_STATUS(cukeep_stream_fill(stream, bytes, 1, 1), status);
        CHECK_STATUS(cukeep_event_record(good.event, stream), status);
    } else if (kind == EVENT) {
        const cukeep_event event{id};
        CHECK_REFUSED(status, cukeep_event_native, event);
        CHECK_REFUSED(status, cukeep_event_query, event);
        CHECK_REFUSED(status, cukeep_event_elapsed, event, good.event);
        CHECK_REFUSED(status, cukeep_event_elapsed, good.event, event);
        CHECK_STATUS(cukeep_event_synchronize(event), status);
        CHECK_STATUS(cukeep_event_record(event, good.stream), status);
        CHECK_STATUS(cukeep_stream_wait_event(good.stream, event), status);
    } else if (kind == ALLOCATOR) {
        const cukeep_allocator allocator{id};
        CHECK_REFUSED(status, cukeep_buffer_create, allocator, KIB, good.stream);
        CHECK_REFUSED(status, cukeep_malloc, allocator, KIB, good.stream);
        CHECK_REFUSED(status, cukeep_allocator_create_pool, allocator, 0, 0);
        CHECK_REFUSED(status, cukeep_allocator_create_limiting, allocator, MIB);
        CHECK_REFUSED(status, cukeep_allocator_create_fallback, allocator, good.allocator);
        CHECK_REFUSED(status, cukeep_allocator_create_fallback, good.allocator, allocator);
    } else if (kind == BUFFER) {
        CHECK_REFUSED(status, cukeep_buffer_data, cukeep_buffer{id});
        CHECK_REFUSED(status, cukeep_buffer_size, cukeep_buffer{id});
    }
}

void check_untyped_uses_refused(uint64_t id, cukeep_status status, const Objects &good) {
    CHECK_REFUSED(status, cukeep_clone, id);
    CHECK_REFUSED(status, cukeep_get_device, id);
    CHECK_STATUS(cukeep_depend(id, good.handle.id), status);
    CHECK_STATUS(cukeep_depend(good.handle.id, id), status);
    CHECK_STATUS(cukeep_undepend(id, good.handle.id), status);
    CHECK_STATUS(cukeep_undepend(good.handle.id, id), status);
}

void check_creation_refused(cukeep_status status) {
    check_creation_in_runtime_refused(PROCESS, status);
    CHECK_REFUSED(status, cukeep_runtime_create, "test", 0);
    CHECK_REFUSED(status, cukeep_device_runtime, CUKEEP_HOST);
    CHECK_REFUSED(status, cukeep_hold_create);
    CHECK_REFUSED(status, cukeep_stream_create, CUKEEP_HOST, 0, 0);
    CHECK_REFUSED(status, cukeep_stream_create, 0, 0, 0);
    CHECK_REFUSED(status, cukeep_stream_borrow, CUKEEP_HOST, nullptr, 0);
    CHECK_REFUSED(status, cukeep_event_create, CUKEEP_HOST, 0);
    CHECK_REFUSED(status, cukeep_allocator_create, CUKEEP_HOST);
    CHECK_REFUSED(status, cukeep_handle_create, 0, "cublas");
}

cukeep_status destroy_as(Kind kind, uint64_t id) {
    switch (kind) {
    case RUNTIME: return cukeep_runtime_destroy({id});
    case HANDLE: return cukeep_handle_destroy({id});
    case STREAM: return cukeep_stream_destroy({id});
    case EVENT: return cukeep_event_destroy({id});
    case ALLOCATOR: return cukeep_allocator_destroy({id});
    case BUFFER: return cukeep_buffer_destroy({id});
    default: return cukeep_hold_destroy({id});
    }
}

void check_unharmed(const Objects &objects) {
    char *data = static_cast<char *>(GET(cukeep_buffer_data, objects.buffer));
    CHECK_OK(cukeep_stream_fill(objects.stream, data, 7, KIB));
    CHECK_OK(cukeep_event_record(objects.event, objects.stream));
    CHECK_OK(cukeep_event_synchronize(objects.event));
    CHECK_EQ(std::count(data, data + KIB, 7), KIB);
    CHECK_OK(cukeep_runtime_enter(objects.runtime));
    CHECK_OK(cukeep_runtime_leave(objects.runtime));
    const std::string before = notes();
    for (uint64_t id : objects.ids()) CHECK_OK(cukeep_destroy(id));
    CHECK_OK(cukeep_flush());
    CHECK_EQ(notes(), before + 'h');
}
