// The allocations that the frameworks hold, by address, and the streams that those share.
//
// All of it works on any thread, in a forked child and at exit. It never reads the memory, which a shutdown may have
// released. Failures are exceptions.
#ifndef CUKEEP_HOOKS_LEDGER_H
#define CUKEEP_HOOKS_LEDGER_H

#include "interpreter.h"

#include <cukeep.hpp>

#include <atomic>
#include <memory>
#include <optional>

namespace hooks {

// One id for all the live allocations on a raw stream, so that the pool sees one stream and reuses its blocks at once.
// It goes with the last of them: the owner may then destroy the stream, and a new one at that address gets a new id.
struct SharedStream {
    SharedStream(int device, void *native);
    ~SharedStream();

    const int device;
    void *const native;
    cukeep::stream id;
    std::atomic<bool> is_claimed{false};
};

struct Allocated {
    void *pointer;
    cukeep_stream stream; // borrowed from the allocation
};

// On the host there is no raw stream: all allocations are on one stream of the ledger's own, which is given no work.
// With `gil`, that is given up if memory runs out, before cukeep drains the release queue.
Allocated allocate(int device, size_t size, void *stream, Gil *gil = nullptr);
// Memory from the C library, for when cukeep can give none.
void *allocate_outside(size_t size);
// Does nothing for an unknown pointer.
void release(void *pointer) noexcept;

struct Facts {
    int device;
    size_t size;
};

std::optional<Facts> find(void *pointer) noexcept;
// Declares a further stream, which is on `device`.
void use_on(void *pointer, int device, void *stream);
// One of the allocation's streams, or null.
std::shared_ptr<SharedStream> stream_of(void *pointer, void *stream) noexcept;

} // namespace hooks

#endif
