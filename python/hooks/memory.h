// Memory from the default allocator that a device has at the moment, with a free that does not wait for the device.
//
// All of it works on any thread, in a forked child and at exit. It never reads the memory, which a shutdown may have
// released.
#ifndef CUKEEP_HOOKS_MEMORY_H
#define CUKEEP_HOOKS_MEMORY_H

#include <cukeep.hpp>

#include <memory>

namespace hooks {

// A device's default allocator, for as long as the hooks have allocations from it.
struct Source;
using SharedSource = std::shared_ptr<const Source>;

bool has_pool(cukeep_allocator allocator) noexcept;
// This is also when cukeep notices that the device was reset.
SharedSource default_source(int device);
// `size` is not 0, and a failure is an exception.
void *allocate(const SharedSource &source, size_t size, cukeep_stream stream);
// The same, aligned to 512 bytes, as PyTorch's and CuPy's own allocators are.
void *allocate_for_textures(const SharedSource &source, size_t size, cukeep_stream stream);
// In the order of the allocation's stream.
void release(int device, void *pointer) noexcept;
// False for memory that is not cukeep's, or that cukeep will never hand out again.
bool is_live(void *pointer) noexcept;
// Declares a further stream, as cukeep_use_on does.
cukeep_status use_on(void *pointer, cukeep_stream stream) noexcept;

} // namespace hooks

#endif
