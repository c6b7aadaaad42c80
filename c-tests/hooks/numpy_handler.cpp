// What NumPy cannot be made to do on demand. python/tests has the cases with NumPy itself.
#include "support.h"

#include <hooks.h>

static const cukeep_numpy_functions &numpy = cukeep_numpy_handler.functions;

static char *filled(size_t size, char value) {
    return static_cast<char *>(std::memset(numpy.malloc(nullptr, size), value, size));
}

static bool is_all(const void *memory, size_t size, char value) {
    return std::string(static_cast<const char *>(memory), size) == std::string(size, value);
}

CASE(free_takes_null_and_ignores_the_size) {
    numpy.free(nullptr, nullptr, 8);
    for (size_t claimed : {size_t{0}, size_t{1}, MIB}) {
        void *memory = numpy.malloc(nullptr, 4 * KIB);
        CHECK_EQ(default_pool(CUKEEP_HOST).in_use, 4 * KIB);
        numpy.free(nullptr, memory, claimed);
        CHECK_EQ(default_pool(CUKEEP_HOST).in_use, 0);
    }
}

CASE(calloc_zeroes_a_used_block) {
    char *used = filled(KIB, 7);
    numpy.free(nullptr, used, KIB);
    CHECK_EQ(numpy.calloc(nullptr, 4, KIB / 4), static_cast<void *>(used));
    CHECK(is_all(used, KIB, 0));
}

CASE(a_large_calloc_zeroes_its_own_bytes_and_no_others, ONE_BLOCK) {
    const size_t size = 512 * KIB + 256;
    char *before = filled(768, 7), *used = filled(size, 7), *after = filled(256 * KIB + 256, 7);
    // Only the last byte of its page is dirty.
    std::memset(used + 8 * KIB, 0, 64 * KIB);
    *reinterpret_cast<char *>(reinterpret_cast<uintptr_t>(used + 16 * KIB) | 4095) = 7;
    numpy.free(nullptr, used, size);
    CHECK_EQ(numpy.calloc(nullptr, 1, size), static_cast<void *>(used));
    CHECK(is_all(used, size, 0) && is_all(before, 768, 7) && is_all(after, 256 * KIB + 256, 7));
}

CASE(null_means_failure_and_nothing_else, ONE_BLOCK) {
    CHECK(numpy.malloc(nullptr, 0) && numpy.calloc(nullptr, 0, 8) && numpy.realloc(nullptr, nullptr, 8));
    CHECK(!numpy.malloc(nullptr, SIZE_MAX) && !numpy.calloc(nullptr, SIZE_MAX / 2 + 2, 2));
    char *kept = filled(KIB, 7);
    CHECK(!numpy.realloc(nullptr, kept, 2 * MIB));
    CHECK(is_all(numpy.realloc(nullptr, kept, 100), 100, 7));
    CHECK_EQ(default_pool(CUKEEP_HOST).in_use, 4 * 256);
}

CASE(it_works_at_exit) {
    static char *early;
    std::atexit([] {
        CHECK(cukeep_is_exiting());
        void *grown = numpy.realloc(nullptr, early, MIB);
        CHECK(is_all(numpy.realloc(nullptr, grown, 2 * MIB), KIB, 7));
        void *zeros = numpy.calloc(nullptr, 1, KIB);
        CHECK(is_all(zeros, KIB, 0));
        numpy.free(nullptr, zeros, KIB);
    });
    early = filled(KIB, 7);
}

CASE(free_does_not_touch_memory_that_a_shutdown_has_released) {
    void *unmapped = numpy.malloc(nullptr, 64 * MIB);
    CHECK_OK(cukeep_runtime_shutdown(GET(cukeep_device_runtime, CUKEEP_HOST), CUKEEP_SHUTDOWN_RELEASE));
    void *newcomer = numpy.malloc(nullptr, 64 * MIB);
    numpy.free(nullptr, unmapped, 0);
    CHECK_EQ(default_pool(CUKEEP_HOST).in_use, 64 * MIB);
    numpy.free(nullptr, newcomer, 0);
    CHECK_EQ(default_pool(CUKEEP_HOST).in_use, 0);
}

CASE(a_further_array_is_one_more_object) {
    CHECK(numpy.malloc(nullptr, KIB));
    const uint64_t live = counters().live, released = counters().released;
    numpy.free(nullptr, numpy.malloc(nullptr, KIB), KIB);
    CHECK(numpy.malloc(nullptr, KIB));
    CHECK_EQ(counters().live, live + 1);
    CHECK_EQ(counters().released, released + 1);
}

CASE(a_fork_amid_other_threads_calls_leaves_the_child_working) {
    char *inherited = filled(KIB, 7);
    std::atomic<bool> is_done{false};
    on_threads(3, [&](int index) {
        while (index > 0 && !is_done) numpy.free(nullptr, numpy.malloc(nullptr, KIB), KIB);
        for (int round = 0; index == 0 && round < 30; ++round) {
            in_child([&] {
                CHECK(is_all(numpy.realloc(nullptr, inherited, MIB), KIB, 7));
                CHECK_EQ(default_pool(CUKEEP_HOST).in_use, MIB);
            });
        }
        is_done = true;
    });
}

CASE(a_block_that_a_stream_still_writes_is_waited_for, ONE_BLOCK, each("STREAM", {"default", "created"})) {
    const cukeep_stream stream =
        parameter("STREAM") == "created" ? host_stream() : GET(cukeep_stream_borrow, CUKEEP_HOST, nullptr, 0);
    Stall &stall = lend_busy_block(GET(cukeep_device_get_allocator, CUKEEP_HOST), stream);
    CHECK_EQ(numpy.malloc(nullptr, MIB), nullptr);
    stall.resume.open();
    void *zeros = numpy.calloc(nullptr, 1, MIB);
    CHECK_OK(cukeep_stream_synchronize(stream));
    CHECK(is_all(zeros, MIB, 0));
}

// The allocator's own free blocks. It is reached by the array's free, or by the release of the replaced pool above it.
CASE(free_does_not_wait, each("DEFAULT", {"callback", "replaced pool"})) {
    static Stall &stall = Stall::create();
    const auto allocate = [](void *, size_t size, void *) { return std::aligned_alloc(256, size); };
    const auto deallocate = [](void *, void *memory, size_t, void *) { stall.stop(), std::free(memory); };
    cukeep_allocator allocator =
        GET(cukeep_allocator_create_callback, CUKEEP_HOST, PROCESS, +allocate, +deallocate, nullptr, 0);
    if (parameter("DEFAULT") == "replaced pool") allocator = pool_over(allocator, 0, 0);
    CHECK_OK(cukeep_device_set_allocator(CUKEEP_HOST, allocator));
    destroy(allocator);
    void *memory = numpy.malloc(nullptr, KIB);
    CHECK_OK(cukeep_device_set_allocator(CUKEEP_HOST, cukeep_allocator{0}));
    numpy.free(nullptr, memory, KIB);
    stall.reached.wait();
    stall.resume.open();
    CHECK_OK(cukeep_flush());
}
