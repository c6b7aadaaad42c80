// Frees that wait for every stream of a device, as cuMemFree does, for a framework that names no stream.
#ifndef CUKEEP_HOOKS_WHOLE_DEVICE_H
#define CUKEEP_HOOKS_WHOLE_DEVICE_H

#include <cukeep.hpp>

namespace hooks {

// Makes `owner`, a background handle, keep the buffer. Once that is dropped, the free waits for all the work that the
// device has by the next poll, flush or drain on any thread; or at once, if the buffer's allocator has no pool.
// `stream` does that waiting. It is non-blocking, and has no other work. A failure is an exception.
void use_on_device(cukeep_buffer buffer, cukeep_allocator allocator, cukeep_stream stream, cukeep_handle owner);

} // namespace hooks

#endif
