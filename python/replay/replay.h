// What cukeep/_commands/replay/trial.py calls, and mirrors in ctypes. It is no public interface.
#pragma once

#include <cukeep.h>

// What one description has taken from the driver. Sizes are in bytes, and include the rest of a page that is charged.
struct Account {
    // The most that may be on the device. Managed and pinned memory do not count against it.
    uint64_t capacity;
    uint64_t on_device;
    uint64_t reserved;
    uint64_t peak;
    // The peak since the loop last set it.
    uint64_t recent_peak;
    uint64_t allocations;
    uint64_t frees;
    uint64_t nanoseconds;
};

struct Step {
    // Where the pointer is kept between its allocation and its free.
    uint64_t slot;
    // 0 for a free.
    uint64_t size;
    // An index into the streams.
    uint64_t stream;
    // For the report and the plot.
    uint64_t place, live;
};

// Charges the allocations from now on to an account. A free goes to the account of its allocation.
void charge(Account *account);

#pragma GCC visibility push(default)
extern "C" {

// A new account, which is charged from now on and lives as long as the process.
Account *cukeep_replay_open(uint64_t capacity);

// Takes the steps up to the first that fails, and returns its status. `taken` counts those that succeeded, and
// `footprints` gets the most that was reserved during each.
cukeep_status cukeep_replay_run(Account *account, cukeep_allocator allocator, const cukeep_stream *streams,
                                void **slots, const Step *steps, size_t count, uint64_t *footprints, size_t *taken);

int cuGetProcAddress_v2(const char *name, void **out, int version, uint64_t flags, int *found);
}
#pragma GCC visibility pop
