// The owner keeps a fence, and the fence keeps the buffer. The fence is a handle whose destructor makes a stream wait
// for the whole context. The buffer is declared on that stream, so its free waits in turn.
//
// An event for a context stops no stream, where one on the legacy stream makes every blocking stream wait for every
// other. But it invalidates any capture, so a helper must not record it at a moment of its own. The fence is therefore
// inline, and since a helper lets it go, it is left to whichever thread of the program's asks first.
#include "whole_device.h"

#include "driver.h"
#include "memory.h"

namespace hooks {

namespace {

// The device's context is current. The result is the driver's.
int32_t wait_for_context(void *stream, void *) noexcept {
    static const auto get_context = driver_function<void **>("cuCtxGetCurrent");
    static const auto synchronize = driver_function<>("cuCtxSynchronize");
    static const auto record_context = driver_function<void *, void *>("cuCtxRecordEvent");
    static const auto create_event = driver_function<void **, unsigned>("cuEventCreate");
    static const auto record_stream = driver_function<void *, void *>("cuEventRecord");
    static const auto wait_event = driver_function<void *, void *, unsigned>("cuStreamWaitEvent");
    static const auto destroy_event = driver_function<void *>("cuEventDestroy_v2");
    constexpr unsigned DISABLE_TIMING = 2;

    void *context, *event;
    // Drivers before CUDA 12.5 have no such event.
    if (!record_context || get_context(&context) || create_event(&event, DISABLE_TIMING)) return synchronize();
    const int error = record_context(context, event) || wait_event(stream, event, 0) ? synchronize() : 0;
    // A capture refuses both. The free cannot be called off, so it waits at least for the blocking streams.
    if (error && record_stream(event, nullptr) == 0) wait_event(stream, event, 0);
    destroy_event(event);
    return error;
}

} // namespace

void use_on_device(cukeep_buffer buffer, cukeep_allocator allocator, cukeep_stream stream, cukeep_handle owner) {
    const auto context = cukeep::make<cukeep_device_runtime>(cukeep::get<cukeep_get_device>(stream.id));
    // Without a pool, others are waiting for the memory, and a helper's cuMemFree is no safer for a capture.
    const uint32_t policy = has_pool(allocator) ? CUKEEP_RELEASE_INLINE : 0;
    cukeep::check(cukeep_buffer_use_on(buffer, stream));
    const cukeep::handle fence = cukeep::make<cukeep_handle_adopt_with>(
        context, cukeep::get<cukeep_stream_native>(stream), wait_for_context, nullptr, policy);
    cukeep::check(cukeep_depend(fence.id(), buffer.id));
    cukeep::check(cukeep_depend(owner.id, fence.id()));
}

} // namespace hooks
