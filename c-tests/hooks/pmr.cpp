// cukeep_pmr.hpp.
#include "support.h"

#include "../../include/cukeep_pmr.hpp" // not as a system header, whose warnings are hidden

#include <map>

CASE(containers_use_the_hosts_default_pool) {
    cukeep::pmr_resource memory;
    {
        std::pmr::vector<int> values(1024, 7, &memory);
        CHECK_EQ(default_pool(CUKEEP_HOST).in_use, 4 * KIB);
        // This asks its upstream for chunks that are aligned to their blocks' size.
        std::pmr::unsynchronized_pool_resource small(&memory);
        std::pmr::map<int, std::pmr::string> texts(&small);
        for (int size = 0; size < 3000; size += 10) texts[size].assign(size, 'x');
        for (const auto &[size, text] : texts) CHECK_EQ(std::string(text), std::string(size, 'x'));
    }
    CHECK_EQ(default_pool(CUKEEP_HOST).in_use, 0);
}

CASE(every_alignment_and_size_zero) {
    cukeep::pmr_resource memory;
    for (size_t alignment = 1; alignment <= MIB; alignment *= 2) {
        for (size_t size : {0, 1, 1000}) {
            void *first = memory.allocate(size, alignment), *second = memory.allocate(size, alignment);
            CHECK(first != second);
            for (void *block : {first, second}) {
                CHECK_EQ(reinterpret_cast<uintptr_t>(block) % alignment, 0);
                memory.deallocate(std::memset(block, 7, size), size, alignment);
            }
        }
    }
    CHECK_EQ(default_pool(CUKEEP_HOST).in_use, 0);
}

CASE(running_out_is_bad_alloc, ONE_BLOCK) {
    cukeep::pmr_resource memory;
    for (size_t size : {2 * MIB, SIZE_MAX - 100}) {
        thrown_by<std::bad_alloc>([&] { static_cast<void>(memory.allocate(size, 4096)); });
    }
    memory.deallocate(memory.allocate(MIB), MIB);
}

CASE(a_block_that_a_stream_still_writes_is_waited_for, ONE_BLOCK) {
    cukeep::pmr_resource memory;
    Stall &stall = lend_busy_block(GET(cukeep_device_get_allocator, CUKEEP_HOST), host_stream());
    check_waits_for(stall, [&] { CHECK_EQ(static_cast<char *>(memory.allocate(MIB))[MIB - 1], 7); });
}

CASE(a_cuda_allocator_must_be_pinned_or_managed, simulated_driver()) {
    const auto described = [](const char *text) {
        return cukeep::make<cukeep_allocator_create_from_description>(1, text);
    };
    CHECK_CONTAINS(thrown_by<cukeep::error>([&] { cukeep::pmr_resource refused(described("pool")); }), "pinned");
    for (const char *text : {"pinned | pool", "managed"}) {
        cukeep::pmr_resource memory(described(text));
        CHECK_EQ(std::pmr::vector<int>(1024, 7, &memory).back(), 7);
    }
    CHECK_OK(cukeep_flush());
    CHECK_EQ(counters().live, 0);
}

CASE(a_static_container_outlives_the_driver, simulated_driver()) {
    static std::unique_ptr<cukeep::pmr_resource> memory;
    static std::unique_ptr<std::pmr::vector<int>> values;
    memory = std::make_unique<cukeep::pmr_resource>(cukeep::make<cukeep_allocator_create_pinned>(0));
    values = std::make_unique<std::pmr::vector<int>>(1024, 7, memory.get());
    CHECK_EQ(cusim_live_count(CUSIM_PINNED_MEMORY), 1);
}

CASE(deallocate_does_not_read_what_a_shutdown_has_released) {
    cukeep::pmr_resource memory;
    void *unmapped = memory.allocate(64 * MIB, 4096);
    CHECK_OK(cukeep_runtime_shutdown(GET(cukeep_device_runtime, CUKEEP_HOST), CUKEEP_SHUTDOWN_RELEASE));
    memory.deallocate(unmapped, 64 * MIB, 4096);
    CHECK_CONTAINS(thrown_by<cukeep::error>([&] { static_cast<void>(memory.allocate(1)); }), "shut down");
}
