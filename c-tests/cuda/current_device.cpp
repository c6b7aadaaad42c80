// CUKEEP_CURRENT_DEVICE in every export that takes a device. abi/test_abi.py checks that none is missing here.
#include "support.h"

#include <map>

namespace {

constexpr int CURRENT = CUKEEP_CURRENT_DEVICE;

template <class Object> int device_of(Object object) {
    const int device = GET(cukeep_get_device, object.id);
    destroy(object);
    return device;
}

// On another thread, so that this one's context stays as it is.
void *raw_object(int device, bool is_stream) {
    CUevent event = nullptr;
    CUstream stream = nullptr;
    on_thread([&] {
        use_device(device);
        CHECK_CU(is_stream ? cuStreamCreate(&stream, 0) : cuEventCreate(&event, 0));
    });
    return is_stream ? static_cast<void *>(stream) : event;
}

void *allocate_nothing(void *, size_t, void *) { return nullptr; }
void free_nothing(void *, void *, size_t, void *) {}

int which_is_checked(int) {
    const cukeep_stream streams[] = {new_stream(0), new_stream(1)};
    cusim_inject_fault(1, CUDA_ERROR_ILLEGAL_ADDRESS);
    const cukeep_status status = cukeep_device_check(CURRENT);
    CHECK(status == CUKEEP_OK || status == CUKEEP_ERROR_VENDOR);
    CHECK_CU(cuDevicePrimaryCtxReset(1));
    destroy(streams[0], streams[1]);
    return status == CUKEEP_ERROR_VENDOR;
}

int which_is_trimmed(int) {
    CUstream cached[2];
    for (int device : {0, 1}) {
        const cukeep_stream stream = GET(cukeep_stream_lease, device, 0, 0);
        cached[device] = native(stream);
        destroy(stream);
    }
    CHECK_OK(cukeep_device_trim(CURRENT));
    CHECK(cusim_is_alive(CUSIM_STREAM, cached[0]) != cusim_is_alive(CUSIM_STREAM, cached[1]));
    return cusim_is_alive(CUSIM_STREAM, cached[0]);
}

// Allocates from the default allocator of a device.
uint64_t managed_allocations_after_using(int device) {
    const cukeep_allocator allocator = GET(cukeep_device_get_allocator, device);
    const cukeep_buffer buffer = buffer_from(allocator, DEFAULT_STREAM);
    const uint64_t calls = cusim_call_count("cuMemAllocManaged");
    destroy(buffer);
    return calls;
}

int whose_default_is_set(int expected) {
    const cukeep_allocator managed = GET(cukeep_allocator_create_managed, expected);
    CHECK_OK(cukeep_device_set_allocator(CURRENT, managed));
    CHECK_EQ(managed_allocations_after_using(1 - expected), 0);
    CHECK_EQ(managed_allocations_after_using(expected), 1);
    CHECK_EQ(managed_allocations_after_using(CURRENT), 2);
    CHECK_OK(cukeep_device_set_allocator(CURRENT, {0}));
    CHECK_EQ(managed_allocations_after_using(expected), 2);
    return device_of(managed);
}

int whose_memory_is_measured(int) {
    cusim_set_device_memory(0, 100 * MIB);
    cusim_set_device_memory(1, 200 * MIB);
    return static_cast<int>(GET(cukeep_parse_size, CURRENT, "1%") / MIB) - 1;
}

#define CREATES(function, ...) \
    { #function, []([[maybe_unused]] int expected) { return device_of(GET(function, __VA_ARGS__)); } }

// Each is given the device that it should act on, and returns the one that it did.
const std::map<std::string, int (*)(int)> EXPORTS{
    CREATES(cukeep_allocator_create, CURRENT),
    CREATES(cukeep_allocator_create_callback, CURRENT, PROCESS, allocate_nothing, free_nothing, nullptr, 0),
    CREATES(cukeep_allocator_create_driver_pool, CURRENT, 0),
    CREATES(cukeep_allocator_create_from_description, CURRENT, "pool(1%) | statistics"),
    CREATES(cukeep_allocator_create_managed, CURRENT),
    CREATES(cukeep_allocator_create_pinned, CURRENT),
    CREATES(cukeep_allocator_create_virtual, CURRENT),
    CREATES(cukeep_device_get_allocator, CURRENT),
    CREATES(cukeep_device_runtime, CURRENT),
    CREATES(cukeep_event_adopt, CURRENT, raw_object(expected, false), 0),
    CREATES(cukeep_event_borrow, CURRENT, raw_object(expected, false), 0),
    CREATES(cukeep_event_create, CURRENT, 0),
    CREATES(cukeep_handle_create, CURRENT, "cublas"),
    CREATES(cukeep_handle_lease, CURRENT, "cublas"),
    CREATES(cukeep_stream_adopt, CURRENT, raw_object(expected, true), 0),
    CREATES(cukeep_stream_borrow, CURRENT, nullptr, CUKEEP_STREAM_FIND_DEVICE),
    CREATES(cukeep_stream_create, CURRENT, 0, 0),
    CREATES(cukeep_stream_lease, CURRENT, 0, 0),
    {"cukeep_device_borrow_allocator",
     [](int) { return GET(cukeep_get_device, GET(cukeep_device_borrow_allocator, CURRENT).id); }},
    {"cukeep_device_check", which_is_checked},
    {"cukeep_device_set_allocator", whose_default_is_set},
    {"cukeep_device_trim", which_is_trimmed},
    {"cukeep_parse_size", whose_memory_is_measured},
};

} // namespace

CASE(every_export_takes_it, simulated_driver(), each("SELECTED", {"none", "0", "1"})) {
    const std::string selected = parameter("SELECTED");
    for (const auto &entry : EXPORTS) {
        in_child([&] {
            CHECK_CU(cuInit(0));
            if (selected != "none") use_device(std::stoi(selected));
            const CUcontext before = current_context();
            const int expected = selected == "1", found = entry.second(expected);
            CHECK_EQ(entry.first + " on " + std::to_string(found), entry.first + " on " + std::to_string(expected));
            CHECK_EQ(current_context(), before);
        });
    }
}

CASE(each_call_asks_its_own_thread_anew, simulated_driver()) {
    use_device(1);
    CHECK_EQ(device_of(new_stream(CURRENT)), 1);
    CHECK(!cusim_context_was_created(0));
    on_thread([] { CHECK_EQ(device_of(new_stream(CURRENT)), 0); });
    use_device(0);
    CHECK_EQ(device_of(new_stream(CURRENT)), 0);
    check_clean();
}

CASE(a_creation_runs_the_queued_releases_of_that_device, simulated_driver()) {
    use_device(1);
    Stall &stall = stall_helper();
    const cukeep_handle old = GET(cukeep_handle_lease, 1, "cublas");
    void *const address = native(old);
    CHECK_OK(cukeep_destroy_later(old.id));
    CHECK_EQ(native(GET(cukeep_handle_lease, CURRENT, "cublas")), address);
    CHECK_EQ(cusim_call_count("cublasCreate"), 1);
    stall.resume.open();
}

CASE(a_device_that_was_reset_stays_current, simulated_driver()) {
    use_device(1);
    destroy(new_stream(1));
    CHECK_CU(cuDevicePrimaryCtxReset(1));
    CHECK_EQ(device_of(new_stream(CURRENT)), 1);
    check_clean();
}

CASE(a_dead_context_that_cukeep_never_used_is_not_guessed_at, simulated_driver(), each("CUSIM_DEVICES", {"1", "2"})) {
    use_device(0);
    CHECK_CU(cuDevicePrimaryCtxReset(0));
    if (parameter("CUSIM_DEVICES") == "1") {
        CHECK_EQ(device_of(new_stream(CURRENT)), 0);
    } else {
        CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_stream_create, CURRENT, 0, 0);
        CHECK_CONTAINS(cukeep_last_error(), "CUKEEP_CURRENT_DEVICE names no device");
    }
    CHECK_EQ(first_vendor_error().code, 0);
}

CASE(without_a_device_it_is_not_the_host, simulated_driver(), env("CUSIM_DEVICES", "0")) {
    CHECK_EQ(GET(cukeep_parse_size, CURRENT, "1KiB"), KIB);
    CHECK_EQ(cusim_call_count(nullptr), 0);
    CHECK_REFUSED(CUKEEP_ERROR_UNAVAILABLE, cukeep_stream_create, CURRENT, 0, 0);
}
