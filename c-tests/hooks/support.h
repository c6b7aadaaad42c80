// What the cases of the hooks share.
#ifndef CUKEEP_TESTS_HOOKS_SUPPORT_H
#define CUKEEP_TESTS_HOOKS_SUPPORT_H

#include "../cuda/support.h"

// The words of the exception that the action must throw.
template <class Exception> std::string thrown_by(const Action &action) {
    try {
        action();
    } catch (const Exception &exception) {
        return exception.what();
    }
    harness::fail(__FILE__, __LINE__, "nothing was thrown");
}

inline cukeep_pool_usage default_pool(int device) {
    const cukeep_allocator allocator = GET(cukeep_device_get_allocator, device);
    cukeep_pool_usage usage{sizeof usage, 0, 0, 0};
    CHECK_OK(cukeep_allocator_get_pool_usage(allocator, &usage));
    destroy(allocator);
    return usage;
}

// A kernel that writes the memory. The simulated driver reports it if it races with another.
inline void write_on(CUstream stream, void *memory) { CHECK_CU(cusim_touch(stream, memory, KIB, 1)); }

// Fills a host pool of 1 MiB with a block that has been freed, on a stream that writes it once the stall is over.
inline Stall &lend_busy_block(cukeep_allocator pool, cukeep_stream stream) {
    void *block = GET(cukeep_malloc, pool, MIB, stream);
    Stall &stall = stall_stream(stream);
    CHECK_OK(cukeep_stream_fill(stream, block, 7, MIB));
    CHECK_OK(cukeep_free(block, stream));
    return stall;
}

#define ONE_BLOCK env("CUKEEP_ALLOCATOR", "arena(1M)")

#endif
