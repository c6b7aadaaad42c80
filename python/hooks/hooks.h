// What libcukeep_hooks.so exports. It is private to the wheel: the signatures are the frameworks', or cukeep.hooks's.
//
// Every allocation comes from the default allocator that its device has at that moment. A stream is a raw CUstream
// unless it is called an id, and must outlive what was allocated or used on it. A free is given the device and the
// stream that the allocation was given.
#ifndef CUKEEP_HOOKS_H
#define CUKEEP_HOOKS_H

#include <cukeep.h>

#pragma GCC visibility push(default)
extern "C" {

// ---- PyTorch's pluggable allocator. It checks nothing, so a failure is a std::runtime_error. ----

void *cukeep_torch_malloc(size_t size, int device, void *stream);
void cukeep_torch_free(void *pointer, size_t size, int device, void *stream) noexcept;
void cukeep_torch_record_stream(void *pointer, void *stream);
void cukeep_torch_empty_cache();

// ---- CuPy's CFunctionAllocator, whose `param` carries the stream. ----
//
// CuPy calls with the GIL. These give it up, since a host function may hold a driver lock and wait for the GIL.

// Aligned to 512 bytes, as PyTorch's is. NULL for size 0, and on failure.
void *cukeep_cupy_malloc(void *stream, size_t size, int device) noexcept;
void cukeep_cupy_free(void *stream, void *pointer, int device) noexcept;

// ---- What cukeep.hooks calls, without the GIL. ----

// NULL for size 0, and on failure.
void *cukeep_hooks_malloc(void *stream, size_t size, int device) noexcept;
void cukeep_hooks_free(void *stream, void *pointer, int device) noexcept;
// Makes the free wait for the stream with this id too. False on failure.
bool cukeep_hooks_use_on(void *pointer, uint64_t stream) noexcept;
// hooks::use_on_device, which whole_device.h describes. All four are ids. False on failure.
bool cukeep_hooks_use_on_device(uint64_t buffer, uint64_t allocator, uint64_t stream, uint64_t owner) noexcept;
// The status and the words of this thread's latest failure in any of these.
cukeep_status cukeep_hooks_failure(const char **message) noexcept;
// The id that the allocations on a stream share, for the first caller only, and 0 for the others. It is borrowed from
// an allocation of the caller's. Not for a default stream.
uint64_t cukeep_hooks_claim_stream(void *stream) noexcept;
// Gives the borrowed stream with this id one reference to the Python object that owns it. The stream's release drops
// that, with the device's context current, if the interpreter's runtime is still up. False on failure.
bool cukeep_hooks_keep_owner(uint64_t stream, void *owner, uint64_t interpreter) noexcept;

// ---- NumPy's PyDataMem_Handler, version 1, and the name of the capsule that carries one. ----

struct cukeep_numpy_functions {
    void *context;
    void *(*malloc)(void *context, size_t size);
    void *(*calloc)(void *context, size_t count, size_t size);
    void *(*realloc)(void *context, void *pointer, size_t size);
    void (*free)(void *context, void *pointer, size_t size);
};

struct cukeep_numpy_policy {
    char name[127];
    uint8_t version;
    cukeep_numpy_functions functions;
};

extern const cukeep_numpy_policy cukeep_numpy_handler;
extern const char cukeep_numpy_capsule_name[];

} // extern "C"
#pragma GCC visibility pop

#endif
