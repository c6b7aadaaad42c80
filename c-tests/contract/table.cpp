// The table of ids at its limits.
#include "objects.h"

CASE(sixteen_million_ids_live_at_once_and_one_past_the_limit_is_refused, time_limit(120)) {
    const cukeep_allocator memory = host_memory();
    const auto count_release = +[](void *releases) { ++*static_cast<size_t *>(releases); };
    size_t made = 0, releases = 0;
    std::vector<cukeep_handle> samples;
    for (cukeep_handle next; cukeep_handle_adopt(PROCESS, &releases, count_release, 0, &next) == CUKEEP_OK; ++made) {
        CHECK(uint32_t(next.id) != 0 && made < 1 << 25);
        if (made % 1024 == 0) samples.push_back(next);
    }
    CHECK(made >= 16 * 1024 * 1024);

    CHECK_REFUSED(CUKEEP_ERROR_OUT_OF_MEMORY, cukeep_handle_adopt, PROCESS, &releases, count_release, 0);
    CHECK_CONTAINS(cukeep_last_error(), "ids");
    CHECK_REFUSED(CUKEEP_ERROR_OUT_OF_MEMORY, cukeep_clone, samples[0].id);
    CHECK_REFUSED(CUKEEP_ERROR_OUT_OF_MEMORY, cukeep_hold_create);
    CHECK_REFUSED(CUKEEP_ERROR_OUT_OF_MEMORY, cukeep_stream_create, CUKEEP_HOST, 0, 0);
    CHECK_REFUSED(CUKEEP_ERROR_OUT_OF_MEMORY, cukeep_buffer_create, memory, KIB, DEFAULT_STREAM);
    CHECK_EQ(releases, 0);
    CHECK_EQ(counters().live, made + 1);

    // The slots that a thread has freed are not lost with it.
    on_thread([&] {
        for (cukeep_handle handle : samples) CHECK_OK(cukeep_handle_destroy(handle));
    });
    CHECK_EQ(releases, samples.size());
    for (cukeep_handle handle : samples) {
        GET(cukeep_handle_adopt, PROCESS, &releases, count_release, 0);
        CHECK_STATUS(cukeep_handle_destroy(handle), CUKEEP_ERROR_STALE);
    }
}

// Beside 25 bits of slot, the kind and a tag, an id has room for fewer generations than this.
CASE(a_slot_that_is_reused_millions_of_times_revives_no_old_id, time_limit(120)) {
    int native;
    cukeep_handle first = GET(cukeep_handle_adopt, PROCESS, &native, nullptr, 0), handle;
    CHECK_OK(cukeep_handle_destroy(first));
    for (uint32_t round = 0; round < 1 << 26; ++round) {
        CHECK(cukeep_handle_adopt(PROCESS, &native, nullptr, 0, &handle) == CUKEEP_OK);
        CHECK(handle.id != first.id && uint32_t(handle.id) != 0);
        if (round % 4096 == 0) CHECK_STATUS(cukeep_handle_destroy(first), CUKEEP_ERROR_STALE);
        CHECK(cukeep_handle_destroy(handle) == CUKEEP_OK);
        if (round % 4096 == 4095 || round % 4096 == 4094) CHECK_STATUS(cukeep_destroy(handle.id), CUKEEP_ERROR_STALE);
    }
}

CASE(ids_issued_on_racing_and_short_lived_threads_are_all_distinct) {
    std::vector<uint64_t> issued[4], all;
    for (int round = 0; round < 50; ++round) {
        on_threads(4, [&](int thread) {
            for (int index = 0; index < 300; ++index) {
                issued[thread].push_back(adopt([] {}));
                if (index % 3) CHECK_OK(cukeep_destroy(issued[thread].back()));
            }
        });
    }
    for (const auto &some : issued) all.insert(all.end(), some.begin(), some.end());
    std::sort(all.begin(), all.end());
    CHECK(std::adjacent_find(all.begin(), all.end()) == all.end());
}
