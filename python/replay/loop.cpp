// Calls an allocator for a batch of rows, so that the time is the allocator's and not Python's.
#include <chrono>

#include "replay.h"

cukeep_status cukeep_replay_run(Account *account, cukeep_allocator allocator, const cukeep_stream *streams,
                                void **slots, const Step *steps, size_t count, uint64_t *footprints, size_t *taken) {
    charge(account);
    cukeep_status status = CUKEEP_OK;
    size_t index = 0;
    const auto start = std::chrono::steady_clock::now();
    for (; index < count; ++index) {
        const Step &step = steps[index];
        account->recent_peak = account->reserved;
        status = step.size ? cukeep_malloc(allocator, step.size, streams[step.stream], &slots[step.slot])
                           : cukeep_free(slots[step.slot], streams[step.stream]);
        if (status != CUKEEP_OK) break;
        footprints[index] = step.size ? account->recent_peak : account->reserved;
    }
    account->nanoseconds += std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
    *taken = index;
    return status;
}
