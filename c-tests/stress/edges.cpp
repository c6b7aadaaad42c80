// Exits and forks while other threads do a little of everything, on the host and on the simulated driver.
#include "../hazards/fake.h"
#include "stress.h"

namespace {

void *native;
std::atomic<int> steps;

// Whether the call succeeded. Exit is the only excuse.
bool done(cukeep_status status) {
    ++steps;
    if (status != CUKEEP_ERROR_EXITING) CHECK_OK(status);
    return status == CUKEEP_OK;
}

void one_round(int32_t device, cukeep_allocator pool, bool later) {
    cukeep_runtime runtime{};
    cukeep_handle handle{};
    cukeep_stream stream{};
    cukeep_buffer buffer{};
    void *pointer = nullptr;
    const bool is_whole = done(cukeep_runtime_create("busy", 0, &runtime)) &&
                          done(cukeep_handle_adopt(later ? PROCESS : runtime, native, fake_use, 0, &handle)) &&
                          done(cukeep_stream_create(device, 0, 0, &stream)) &&
                          done(cukeep_buffer_create(pool, KIB, stream, &buffer)) &&
                          done(cukeep_malloc(pool, 4 * KIB, stream, &pointer)) &&
                          done(cukeep_depend(buffer.id, handle.id)) &&
                          done(cukeep_stream_fill(stream, pointer, 1, 4 * KIB)) &&
                          done(cukeep_stream_enqueue(stream, PROCESS, fake_use, native)) &&
                          done(cukeep_stream_synchronize(stream));
    CHECK_OK(later ? cukeep_free_later(pointer, stream) : cukeep_free(pointer, stream));
    for (uint64_t id : {stream.id, handle.id, buffer.id}) CHECK_OK((later ? cukeep_destroy_later : cukeep_destroy)(id));
    if (is_whole) done(later ? cukeep_flush() : cukeep_runtime_shutdown(runtime, CUKEEP_SHUTDOWN_RELEASE));
    CHECK_OK(cukeep_destroy(runtime.id));
    if (!is_whole) usleep(50);
}

cukeep_allocator start_busy_threads() {
    cukeep_set_wait_limit(60'000);
    const int32_t device = std::stoi(parameter("DEVICE"));
    const cukeep_allocator pool = pool_over(GET(cukeep_allocator_create, device), 0, 0);
    native = fake_create(nullptr);
    one_round(device, pool, false);
    fake_finish_starting();
    std::thread([=] {
        for (;;) one_round(device, pool, false);
    }).detach();
    std::thread([=] {
        for (;;) one_round(device, pool, true);
    }).detach();
    std::thread([=] {
        for (;;) on_thread([=] { one_round(device, pool, false); });
    }).detach();
    return pool;
}

const Option both_devices = each("DEVICE", {"-1", "0"});

} // namespace

// 2 devices, 4 kinds of teardown, 1,250 times: 10,000 exits.
CASE(exits_with_busy_threads, simulated_driver(), both_devices, each("TEARDOWN", {"load", "first_use", "late", "fini"}),
     repeat(scaled(1250))) {
    start_busy_threads();
    for (const int enough = steps + 1 + getpid() % 60; steps < enough;) usleep(20);
}

// 2 devices, 1,000 times: 2,000 forks.
CASE(forks_under_load, simulated_driver(), both_devices, time_limit(600)) {
    const cukeep_allocator pool = start_busy_threads();
    const cukeep_handle handle = adopt_fake(fake_create(nullptr));
    void *pointer = GET(cukeep_malloc, pool, KIB, DEFAULT_STREAM);
    const int steps_before = steps;
    for (int round = 0; round < scaled(1000); ++round) {
        in_child([=] {
            CHECK_OK(cukeep_free(pointer, DEFAULT_STREAM));
            for (uint64_t id : {handle.id, pool.id}) CHECK_OK(cukeep_destroy(id));
            native = fake_create(nullptr);
            one_round(CUKEEP_HOST, pool_over(host_memory(), 0, 0), round % 2);
        });
    }
    CHECK(eventually([=] { return steps > steps_before; }));
    CHECK_OK(cukeep_free(pointer, DEFAULT_STREAM));
    CHECK_OK(cukeep_handle_destroy(handle));
    CHECK_EQ(fake_live_count(), 1);
}
