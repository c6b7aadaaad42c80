// The fake runtime's objects in cukeep's care.
#ifndef CUKEEP_TESTS_FAKE_H
#define CUKEEP_TESTS_FAKE_H

#include "libraries/fake_runtime.h"
#include "objects.h"

inline cukeep_handle adopt_fake(void *native) { return GET(cukeep_handle_adopt, PROCESS, native, fake_destroy, 0); }

// An allocator that is all that keeps its context, an object of the fake runtime, alive.
inline cukeep_allocator fake_memory() {
    void *context = fake_create(nullptr);
    const cukeep_allocator allocator =
        GET(cukeep_allocator_create_callback, CUKEEP_HOST, PROCESS, fake_allocate, fake_free, context, 0);
    hand_over(adopt_fake(context).id, allocator.id);
    return allocator;
}

#endif
