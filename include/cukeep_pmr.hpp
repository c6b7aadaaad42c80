// A cukeep allocator as a std::pmr::memory_resource, for C++17.
//
//     cukeep::pmr_resource memory; // the host's default allocator
//     std::pmr::vector<float> values(1024, &memory);
//
// The memory can be used as soon as it is allocated, and must be idle when it is deallocated, as with any resource.
// At exit and in a forked child, deallocating does nothing and allocating throws.
//
// It serves any alignment, and running out is std::bad_alloc.
#ifndef CUKEEP_PMR_HPP
#define CUKEEP_PMR_HPP

#include "cukeep.hpp"

#include <cstring>
#include <limits>
#include <memory>
#include <memory_resource>
#include <new>

namespace cukeep {

class pmr_resource final : public std::pmr::memory_resource {
public:
    pmr_resource() : pmr_resource(make<cukeep_device_get_allocator>(CUKEEP_HOST)) {}

    // The caller keeps its id. Throws unless the host can address the allocator's memory: a CUDA device's must be
    // pinned or managed. To find that out it allocates one byte.
    explicit pmr_resource(cukeep_allocator source)
        : allocator_(cukeep_allocator{get<cukeep_clone>(source.id)}),
          stream_(make<cukeep_stream_create>(get<cukeep_get_device>(source.id), CUKEEP_STREAM_NON_BLOCKING, 0)) {
        if (get<cukeep_buffer_memory_kind>(make<cukeep_buffer_create>(allocator_, 1, stream_)) == CUKEEP_MEMORY_DEVICE) {
            throw error(CUKEEP_ERROR_INVALID_ARGUMENT, "cukeep::pmr_resource: the host cannot address this "
                                                       "allocator's memory; use a pinned or managed source");
        }
    }

private:
    // What cukeep guarantees. For more, the block is larger, and its address is kept just ahead of the result.
    static constexpr std::size_t natural_alignment = 256;

    // Throws std::bad_alloc if memory runs out, and cukeep::error for any other failure.
    void *do_allocate(std::size_t size, std::size_t alignment) override {
        const std::size_t padding = alignment > natural_alignment ? alignment : 0;
        if (size > std::numeric_limits<std::size_t>::max() - padding) throw std::bad_alloc();
        void *block = nullptr;
        const cukeep_status status = cukeep_malloc(allocator_, (size == 0 ? 1 : size) + padding, stream_, &block);
        if (status == CUKEEP_ERROR_OUT_OF_MEMORY) throw std::bad_alloc();
        check(status);
        std::unique_ptr<void, void (*)(void *)> unless_ready(block, free_block);
        // The stream has work only if a full pool has made it wait for another stream's block.
        check(cukeep_stream_synchronize(stream_));
        static_cast<void>(unless_ready.release());
        if (padding == 0) return block;
        char *aligned = static_cast<char *>(block) + alignment - reinterpret_cast<std::uintptr_t>(block) % alignment;
        std::memcpy(aligned - sizeof block, &block, sizeof block);
        return aligned;
    }

    void do_deallocate(void *pointer, std::size_t, std::size_t alignment) override {
        if (alignment > natural_alignment) {
            // A shutdown or a reset may have taken the memory, which is then not to be read.
            if (void *native; cukeep_stream_native(stream_, &native) != CUKEEP_OK) return;
            std::memcpy(&pointer, static_cast<char *>(pointer) - sizeof pointer, sizeof pointer);
        }
        free_block(pointer);
    }

    bool do_is_equal(const std::pmr::memory_resource &other) const noexcept override { return this == &other; }

    static void free_block(void *block) noexcept { static_cast<void>(cukeep_free(block, cukeep_stream{0})); }

    allocator allocator_;
    stream stream_;
};

} // namespace cukeep

#endif
