// Long runs in which memory must stay flat.
#include "stress.h"

namespace {

std::atomic<uint64_t> releases;

void count_release(void *) { ++releases; }

uint64_t counted() {
    cukeep_handle handle;
    CHECK(cukeep_handle_adopt(PROCESS, nullptr, count_release, 0, &handle) == CUKEEP_OK);
    return handle.id;
}

// Runs a tenth of the work ten times. After the first, resident memory may grow by a mebibyte in all. At full size
// that is 12 bytes for each thread, and a hundredth of a byte for each object.
void check_flat(const Action &tenth) {
    tenth();
    const size_t warm = footprint().resident;
    for (int round = 1; round < 10; ++round) tenth();
    CHECK_EQ(std::max(footprint().resident, warm + MIB), warm + MIB);
}

} // namespace

CASE(a_hundred_million_creates_and_destroys, time_limit(1200)) {
    const cukeep_allocator pool = pool_over(host_memory(), MIB, 0);
    const int batches = scaled(5000);
    // Two threads, 1,000 handles a batch, and some of each other kind on top.
    check_flat([=] {
        on_threads(2, [=](int) {
            for (int batch = 0; batch < batches; ++batch) {
                uint64_t ids[1000];
                for (uint64_t &id : ids) id = counted();
                const cukeep_stream stream = host_stream();
                hand_over(GET(cukeep_buffer_create, pool, KIB, stream).id, ids[0]);
                hand_over(host_event().id, ids[1]);
                hand_over(new_runtime().id, ids[2]);
                hand_over(stream.id, ids[3]);
                CHECK_OK(cukeep_destroy_later(GET(cukeep_clone, ids[4])));
                for (int index = 0; index < 1000; ++index) {
                    CHECK((index % 100 ? cukeep_destroy : cukeep_destroy_later)(ids[index]) == CUKEEP_OK);
                }
                CHECK_OK(cukeep_flush());
            }
        });
    });
    CHECK_EQ(releases.load(), scaled(100'000'000));
    CHECK_EQ(counters().live, 2);
}

CASE(a_hundred_thousand_short_lived_threads, time_limit(1200)) {
    const cukeep_allocator pool = pool_over(host_memory(), MIB, 0);
    const cukeep_runtime runtime = new_runtime();
    check_flat([=] {
        for (int round = 0; round < scaled(2500); ++round) {
            on_threads(4, [=](int thread) {
                CHECK_OK(cukeep_free(GET(cukeep_malloc, pool, KIB, DEFAULT_STREAM), DEFAULT_STREAM));
                CHECK_OK((thread ? cukeep_destroy : cukeep_destroy_later)(counted()));
                CHECK_STATUS(cukeep_destroy(1), CUKEEP_ERROR_INVALID_ID);
                CHECK_OK(cukeep_runtime_enter(runtime)); // It ends without leaving.
            });
        }
        CHECK_OK(cukeep_flush());
    });
    CHECK_EQ(releases.load(), scaled(100'000));
    CHECK_OK(cukeep_runtime_shutdown(runtime, CUKEEP_SHUTDOWN_RELEASE));
}
