// cukeep and RMM, in both directions. It needs RMM's headers and libraries, and is tested with RMM 26.02 and 26.10.
//
//     cukeep::rmm_resource memory(0);               // device 0's default allocator
//     rmm::mr::set_current_device_resource(memory); // before RMM 26.06: &memory, which must stay alive
//
//     cukeep::allocator upstream = cukeep::from_rmm(0, rmm::mr::cuda_memory_resource{});
//
// With RMM 26.04 and 26.06 this header compiles, and nothing has run. RMM 26.10 needs C++20.
#ifndef CUKEEP_RMM_HPP
#define CUKEEP_RMM_HPP

#include "cukeep.hpp"

#include <cuda/memory_resource>
#include <cuda/stream>
#include <cuda_runtime_api.h>
#include <rmm/aligned.hpp>
#include <rmm/error.hpp>
#include <rmm/version_config.hpp>

#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <unordered_set>

// All that differs between the versions: before 26.06, RMM has its own stream type and a base class for resources.
#if RMM_VERSION_MAJOR * 100 + RMM_VERSION_MINOR < 2606
#include <rmm/mr/device_memory_resource.hpp>

namespace cukeep::detail {
using rmm_stream = rmm::cuda_stream_view;
template <class Resource> class rmm_base : public rmm::mr::device_memory_resource {
    void *do_allocate(std::size_t size, rmm_stream on) final {
        return static_cast<Resource *>(this)->allocate(on, size);
    }
    void do_deallocate(void *pointer, std::size_t size, rmm_stream on) noexcept final {
        static_cast<Resource *>(this)->deallocate(on, pointer, size);
    }
    bool do_is_equal(const device_memory_resource &other) const noexcept final {
        const auto *ours = dynamic_cast<const Resource *>(&other);
        return ours && *ours == static_cast<const Resource &>(*this);
    }
};
} // namespace cukeep::detail
#else
namespace cukeep::detail {
using rmm_stream = cuda::stream_ref;
template <class Resource> class rmm_base {};
} // namespace cukeep::detail
#endif

namespace cukeep {

// A cukeep allocator as an RMM resource. Copies are equal, and each keeps the allocator. Failures are
// rmm::out_of_memory or rmm::bad_alloc, as is an alignment above 256. Deallocating and destroying are safe at exit and
// in a forked child.
//
// RMM lets a stream die before what was allocated on it, so no allocation may depend on the caller's stream. Each is
// made on a shadow instead: a stream of our own, tied to the caller's by events. A stream's address only chooses the
// shadow, so that it gets its own blocks back; if the address is reused, the events still order everything.
//
// Off the default stream, that costs an event for each call while the stream is busy. After deallocating older memory
// during a capture, call cukeep_flush before you destroy that stream.
class rmm_resource final : public detail::rmm_base<rmm_resource> {
public:
    explicit rmm_resource(std::int32_t device) : rmm_resource(make<cukeep_device_get_allocator>(device).get()) {}

    // The caller keeps its id.
    explicit rmm_resource(cukeep_allocator source) : device_(get<cukeep_get_device>(source.id)) {
        if (device_ == CUKEEP_HOST) {
            throw error(CUKEEP_ERROR_INVALID_ARGUMENT, "cukeep::rmm_resource: the allocator is not a CUDA device's");
        }
        shared_->source = allocator(cukeep_allocator{get<cukeep_clone>(source.id)});
    }

    // A move copies, so that no resource is ever empty.
    rmm_resource(const rmm_resource &) = default;
    rmm_resource &operator=(const rmm_resource &) = default;

    void *allocate(detail::rmm_stream on, std::size_t size, std::size_t alignment = natural_alignment) try {
        if (alignment > natural_alignment || !rmm::is_supported_alignment(alignment)) {
            throw error(CUKEEP_ERROR_INVALID_ARGUMENT, "the alignment is not a power of two up to 256");
        }
        const allocator &source = shared_->source;
        const cudaStream_t native = resolve(on);
        if (size == 0 || native == cudaStreamLegacy) return get<cukeep_malloc>(source, size, cukeep_stream{0});
        const stream caller = make<cukeep_stream_borrow>(device_, native, 0);
        if (is_capturing(native)) return allocate_in_capture(native, caller, size);
        const stream shadow = shadow_of(native);
        owned_block block(get<cukeep_malloc>(source, size, shadow), free_on_its_own);
        order(shadow, caller);
        return block.release();
    } catch (const error &failure) {
        throw_as_rmm(failure);
    }

    void deallocate(detail::rmm_stream on, void *pointer, std::size_t, std::size_t = natural_alignment) noexcept try {
        if (!pointer) return;
        const cudaStream_t native = resolve(on);
        const stream caller = make<cukeep_stream_borrow>(device_, native, 0);
        if (free_in_capture(native, pointer)) return;
        // For older memory the free during a capture may be queued, and the stream must live until it has run.
        if (native == cudaStreamLegacy || is_capturing(native)) return check(cukeep_free(pointer, caller));
        const stream shadow = shadow_of(native);
        order(caller, shadow);
        check(cukeep_free(pointer, shadow));
    } catch (const std::exception &) {
        // The free cannot be ordered, so the memory stays: the process is exiting or forked, or the device has failed.
    }

    // These two use the default stream. The first waits for it, so that the memory is ready for any stream.
    void *allocate_sync(std::size_t size, std::size_t alignment = natural_alignment) try {
        owned_block block(allocate(cudaStream_t{}, size, alignment), free_on_its_own);
        if (block) check(cukeep_stream_synchronize(make<cukeep_stream_borrow>(device_, resolve(cudaStream_t{}), 0)));
        return block.release();
    } catch (const error &failure) {
        throw_as_rmm(failure);
    }

    void deallocate_sync(void *pointer, std::size_t size, std::size_t alignment = natural_alignment) noexcept {
        deallocate(cudaStream_t{}, pointer, size, alignment);
    }

    friend bool operator==(const rmm_resource &a, const rmm_resource &b) noexcept { return a.shared_ == b.shared_; }
    friend bool operator!=(const rmm_resource &a, const rmm_resource &b) noexcept { return !(a == b); }
    friend void get_property(const rmm_resource &, cuda::mr::device_accessible) noexcept {}

private:
    static constexpr std::size_t natural_alignment = 256, most_shadows = 256;

    using owned_block = std::unique_ptr<void, void (*)(void *)>;

    // A shadow that has joined a stream's capture, and what has been allocated on it there. It does no other work.
    struct capture {
        stream shadow;
        std::unordered_set<void *> blocks;
    };

    // The per-thread token names another stream on each thread.
    using capture_key = std::pair<cudaStream_t, std::thread::id>;

    struct state {
        allocator source;
        std::mutex lock;
        std::unordered_map<cudaStream_t, stream> shadows;
        std::map<capture_key, capture> captures;
    };

    [[noreturn]] static void throw_as_rmm(const error &failure) {
        if (failure.status() == CUKEEP_ERROR_OUT_OF_MEMORY) throw rmm::out_of_memory(failure.what());
        throw rmm::bad_alloc(failure.what());
    }

    static cudaStream_t resolve(cuda::stream_ref on) noexcept {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
        return on.get() ? on.get() : cudaStreamPerThread;
#else
        return on.get() ? on.get() : cudaStreamLegacy;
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
        const std::lock_guard<std::mutex> guard(shared_->lock);
        if (shared_->shadows.size() > most_shadows) forgotten.swap(shared_->shadows);
        stream &shadow = shared_->shadows[native];
        if (!shadow) shadow = make<cukeep_stream_create>(device_, CUKEEP_STREAM_NON_BLOCKING, 0);
        return shadow.clone();
    }

    static capture_key key_of(cudaStream_t native) {
        return {native, native == cudaStreamPerThread ? std::this_thread::get_id() : std::thread::id{}};
    }

    // The shadow that is in the same capture as the stream, or none.
    stream capturing_shadow(cudaStream_t native) const {
        std::unique_lock<std::mutex> guard(shared_->lock);
        const auto found = shared_->captures.find(key_of(native));
        if (found == shared_->captures.end()) return {};
        stream shadow = found->second.shadow.clone();
        guard.unlock();
        if (is_capturing(static_cast<cudaStream_t>(get<cukeep_stream_native>(shadow)))) return shadow;
        guard.lock();
        const auto ended = shared_->captures.extract(key_of(native));
        guard.unlock();
        return {};
    }

    void *allocate_in_capture(cudaStream_t native, cukeep_stream caller, std::size_t size) {
        stream shadow = capturing_shadow(native);
        if (!shadow) {
            shadow = make<cukeep_stream_create>(device_, CUKEEP_STREAM_NON_BLOCKING, 0);
            // It joins the capture and is joined back, which adds no node.
            order(caller, shadow);
            order(shadow, caller);
            std::map<capture_key, capture> forgotten;
            const std::lock_guard<std::mutex> guard(shared_->lock);
            if (shared_->captures.size() > most_shadows) forgotten.swap(shared_->captures);
            shared_->captures[key_of(native)].shadow = shadow.clone();
        }
        owned_block block(get<cukeep_malloc>(shared_->source, size, shadow), free_on_its_own);
        const std::lock_guard<std::mutex> guard(shared_->lock);
        const auto found = shared_->captures.find(key_of(native));
        if (found != shared_->captures.end()) found->second.blocks.insert(block.get());
        return block.release();
    }

    // False unless the block was allocated on this stream, in a capture that is still going on.
    bool free_in_capture(cudaStream_t native, void *pointer) {
        const stream shadow = capturing_shadow(native);
        if (!shadow) return false;
        std::unique_lock<std::mutex> guard(shared_->lock);
        const auto found = shared_->captures.find(key_of(native));
        if (found == shared_->captures.end() || found->second.blocks.erase(pointer) == 0) return false;
        guard.unlock();
        check(cukeep_free(pointer, shadow));
        return true;
    }

    static void free_on_its_own(void *block) noexcept { static_cast<void>(cukeep_free(block, cukeep_stream{0})); }

    std::int32_t device_;
    std::shared_ptr<state> shared_ = std::make_shared<state>();
};

// An RMM resource of a CUDA device as a cukeep allocator, on which others can be stacked. It keeps the resource until
// its last allocation is freed, and never calls or destroys it once exit has begun. An exception from the resource
// counts as running out of memory.
template <class Resource> allocator from_rmm(std::int32_t device, std::shared_ptr<Resource> resource) {
    using Shared = std::shared_ptr<Resource>;
    if (!resource) throw error(CUKEEP_ERROR_INVALID_ARGUMENT, "cukeep::from_rmm: the resource is null");
    const auto allocate = [](void *context, std::size_t size, void *on) noexcept -> void * {
        try {
            const cuda::stream_ref ref(static_cast<cudaStream_t>(on));
            return static_cast<Resource *>(context)->allocate(ref, size, rmm::CUDA_ALLOCATION_ALIGNMENT);
        } catch (...) {
            return nullptr;
        }
    };
    const auto deallocate = [](void *context, void *pointer, std::size_t size, void *on) noexcept {
        const cuda::stream_ref ref(static_cast<cudaStream_t>(on));
        static_cast<Resource *>(context)->deallocate(ref, pointer, size, rmm::CUDA_ALLOCATION_ALIGNMENT);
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

template <class Resource> allocator from_rmm(std::int32_t device, std::unique_ptr<Resource> resource) {
    return from_rmm(device, std::shared_ptr<Resource>(std::move(resource)));
}

// The same for a resource by value, of which it keeps a copy. For an rmm::device_async_resource_ref that is a copy of
// what the reference names, except before RMM 26.06: there the caller must keep that alive.
template <class Resource> allocator from_rmm(std::int32_t device, Resource resource) {
    // Not the parameter's type, since CCCL fails to compile when it is merely offered a smart pointer.
    using Any = cuda::mr::any_resource<cuda::mr::device_accessible>;
    Any kept = std::move(resource);
    return from_rmm(device, kept.has_value() ? std::make_shared<Any>(std::move(kept)) : std::shared_ptr<Any>());
}

} // namespace cukeep

#endif
