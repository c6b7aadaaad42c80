// A library that stands for a vendor's runtime. When it is misused it prints "fake runtime: " and one of these, and
// ends the process:
//
//   call after teardown, call overlaps teardown
//   call in a forked child     with an object that the parent made
//   call in a callback         inside fake_run_callback
//   dead object                one that was destroyed; addresses are reused, the lowest first
//   parent before child
//
// The environment variable TEARDOWN says when it registers its teardown: "load", "first_use" (the default), "late" (in
// fake_finish_starting), or "fini" for an entry in .fini_array. Unloading it tears it down too.
#ifndef CUKEEP_TESTS_FAKE_RUNTIME_H
#define CUKEEP_TESTS_FAKE_RUNTIME_H

#include <cstddef>

extern "C" {

// `parent` is an object that must outlive the new one, or null.
void *fake_create(void *parent);
void fake_destroy(void *object);
// A call that takes a while.
void fake_use(void *object);
// Objects and blocks that have not been destroyed or freed. This is no call.
int fake_live_count();

// For cukeep_allocator_create_callback. The context is an object, which is the parent of each block.
void *fake_allocate(void *context, size_t size, void *stream);
void fake_free(void *context, void *pointer, size_t size, void *stream);

// Runs a function as the driver runs a stream's host function, which may not call the runtime.
void fake_run_callback(void (*function)(void *), void *argument);
void fake_finish_starting();
}

#endif
