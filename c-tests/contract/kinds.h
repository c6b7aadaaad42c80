// One object of each kind, and every call that takes an id, for the rules that hold for them all.
#ifndef CUKEEP_TESTS_KINDS_H
#define CUKEEP_TESTS_KINDS_H

#include "objects.h"

enum Kind { RUNTIME, HANDLE, STREAM, EVENT, ALLOCATOR, BUFFER, HOLD, KINDS };

struct Objects {
    cukeep_runtime runtime = new_runtime();
    cukeep_handle handle{noted('h')};
    cukeep_stream stream = host_stream();
    cukeep_event event = GET(cukeep_event_create, CUKEEP_HOST, CUKEEP_EVENT_TIMING);
    cukeep_allocator allocator = host_memory();
    cukeep_buffer buffer = GET(cukeep_buffer_create, allocator, KIB, stream);
    cukeep_hold hold = GET(cukeep_hold_create);

    // Indexed by Kind.
    std::vector<uint64_t> ids() const {
        return {runtime.id, handle.id, stream.id, event.id, allocator.id, buffer.id, hold.id};
    }
};

// Passes `id` for each parameter of this kind, destroy's aside, and checks that the call is refused with `status`.
// The other arguments are good.
void check_uses_refused(Kind kind, uint64_t id, cukeep_status status, const Objects &good);
// The same for the parameters that take any kind.
void check_untyped_uses_refused(uint64_t id, cukeep_status status, const Objects &good);
// Checks that each call that creates an object from no other is refused with `status`.
void check_creation_refused(cukeep_status status);
// cukeep_<kind>_destroy
cukeep_status destroy_as(Kind kind, uint64_t id);
// Checks that all of the objects work and that each id can be destroyed, and destroys them.
void check_unharmed(const Objects &objects);

#endif
