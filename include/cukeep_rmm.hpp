// cukeep and RMM, in both directions. It needs RMM's headers and libraries, and was written against RMM 26.02.
//
//     cukeep::rmm_resource memory(0); // device 0's default allocator
//     rmm::mr::set_current_device_resource(&memory);
//
//     cukeep::allocator upstream = cukeep::from_rmm(0, std::make_shared<rmm::mr::cuda_async_memory_resource>());
#ifndef CUKEEP_RMM_HPP
#define CUKEEP_RMM_HPP

#include "cukeep.hpp"

#include <cuda_runtime_api.h>
#include <rmm/cuda_stream_view.hpp>
#include <rmm/error.hpp>
#include <rmm/mr/device_memory_resource.hpp>

#include <memory>
#include <mutex>
#include <unordered_map>

namespace cukeep {

// A cukeep allocator as an RMM resource. Failures are rmm::out_of_memory or rmm::bad_alloc. Deallocating is safe at
// exit and in a forked child.
//
// RMM lets a stream die before what was allocated on it, so no allocation may depend on the caller's stream. Each is
// made on a shadow instead: a stream of our own, tied to the caller's by events. A stream's address only chooses the
// shadow, so that it gets its own blocks back; if the address is reused, the events still order everything.
class rmm_resource final : public rmm::mr::device_memory_resource {
public:
    explicit rmm_resource(std::int32_t device) : rmm_resource(make<cukeep_device_get_allocator>(device).get()) {}

    // The caller keeps its id.
    explicit rmm_resource(cukeep_allocator source)
        : allocator_(cukeep_allocator{get<cukeep_clone>(source.id)}), device_(get<cukeep_get_device>(source.id)) {
        if (device_ == CUKEEP_HOST) {
            throw error(CUKEEP_ERROR_INVALID_ARGUMENT, "cukeep::rmm_resource: the allocator is not a CUDA device's");
        }
    }

private:
    static constexpr std::size_t most_shadows = 256;

    void *do_allocate(std::size_t size, rmm::cuda_stream_view view) override try {
        const cudaStream_t native = resolve(view);
        if (size == 0 || native == cudaStreamLegacy) return get<cukeep_malloc>(allocator_, size, cukeep_stream{0});
        const stream caller = make<cukeep_stream_borrow>(device_, native, 0);
        if (is_capturing(native)) {
            throw error(CUKEEP_ERROR_INVALID_ARGUMENT, "the stream is capturing; allocate before the capture");
        }
        const stream shadow = shadow_of(native);
        std::unique_ptr<void, void (*)(void *)> block(get<cukeep_malloc>(allocator_, size, shadow), free_on_its_own);
        order(shadow, caller);
        return block.release();
    } catch (const error &failure) {
        if (failure.status() == CUKEEP_ERROR_OUT_OF_MEMORY) throw rmm::out_of_memory(failure.what());
        throw rmm::bad_alloc(failure.what());
    }

    void do_deallocate(void *pointer, std::size_t, rmm::cuda_stream_view view) noexcept override try {
        if (!pointer) return;
        const cudaStream_t native = resolve(view);
        const stream caller = make<cukeep_stream_borrow>(device_, native, 0);
        // During a capture the free is queued, and the stream must live until it has run.
        if (native == cudaStreamLegacy || is_capturing(native)) return check(cukeep_free(pointer, caller));
        const stream shadow = shadow_of(native);
        order(caller, shadow);
        check(cukeep_free(pointer, shadow));
    } catch (const std::exception &) {
        // The free cannot be ordered, so the memory stays: the process is exiting or forked, or the device has failed.
    }

    static cudaStream_t resolve(rmm::cuda_stream_view view) noexcept {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
        return view.value() ? view.value() : cudaStreamPerThread;
#else
        return view.value() ? view.value() : cudaStreamLegacy;
#endif
    }

    static bool is_capturing(cudaStream_t native) {
        check(cukeep_runtime_enter(cukeep_runtime{0}));
        cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
        const cudaError_t code = cudaStreamIsCapturing(native, &status);
        static_cast<void>(cukeep_runtime_leave(cukeep_runtime{0}));
        if (code != cudaSuccess) throw error(CUKEEP_ERROR_VENDOR, "cudaStreamIsCapturing failed", code);
        return status != cudaStreamCaptureStatusNone;
    }

    void order(cukeep_stream first, cukeep_stream then) const {
        if (get<cukeep_stream_query>(first) != 0) return;
        const event point = make<cukeep_event_create>(device_, 0);
        check(cukeep_event_record(point, first));
        check(cukeep_stream_wait_event(then, point));
    }

    stream shadow_of(cudaStream_t native) {
        std::unordered_map<cudaStream_t, stream> forgotten;
        const std::lock_guard<std::mutex> guard(lock_);
        if (shadows_.size() > most_shadows) forgotten.swap(shadows_);
        stream &shadow = shadows_[native];
        if (!shadow) shadow = make<cukeep_stream_create>(device_, CUKEEP_STREAM_NON_BLOCKING, 0);
        return shadow.clone();
    }

    static void free_on_its_own(void *block) noexcept { static_cast<void>(cukeep_free(block, cukeep_stream{0})); }

    allocator allocator_;
    std::int32_t device_;
    std::mutex lock_;
    std::unordered_map<cudaStream_t, stream> shadows_;
};

// An RMM resource of a CUDA device as a cukeep allocator, on which others can be stacked. It keeps the resource until
// its last allocation is freed, and never calls or destroys it once exit has begun. An exception from the resource
// counts as running out of memory.
inline allocator from_rmm(std::int32_t device, std::shared_ptr<rmm::mr::device_memory_resource> resource) {
    using Resource = rmm::mr::device_memory_resource;
    using Shared = std::shared_ptr<Resource>;
    if (!resource) throw error(CUKEEP_ERROR_INVALID_ARGUMENT, "cukeep::from_rmm: the resource is null");
    const auto allocate = [](void *context, std::size_t size, void *on) noexcept -> void * {
        try {
            return static_cast<Resource *>(context)->allocate(static_cast<cudaStream_t>(on), size);
        } catch (...) {
            return nullptr;
        }
    };
    const auto deallocate = [](void *context, void *pointer, std::size_t size, void *on) noexcept {
        static_cast<Resource *>(context)->deallocate(static_cast<cudaStream_t>(on), pointer, size);
    };
    const auto let_go = [](void *shared) noexcept { delete static_cast<Shared *>(shared); };

    const runtime context = make<cukeep_device_runtime>(device);
    auto shared = std::make_unique<Shared>(resource);
    const handle keeper = make<cukeep_handle_adopt>(context, shared.get(), let_go, 0);
    static_cast<void>(shared.release());
    allocator made = make<cukeep_allocator_create_callback>(device, context, allocate, deallocate, resource.get(),
                                                            CUKEEP_CALLBACK_STREAM_ORDERED);
    check(cukeep_depend(made.id(), keeper.id()));
    return made;
}

} // namespace cukeep

#endif
