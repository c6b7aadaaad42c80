// Where one device's tensors come from: the default allocator that cukeep has for it, and PyTorch's streams there.
#ifndef CUKEEP_TORCH_SOURCE_H
#define CUKEEP_TORCH_SOURCE_H

#include "ledger.h"

#include <c10/util/flat_hash_map.h>
#include <cukeep.hpp>

namespace cukeep_torch {

class Source {
public:
    // It keeps one id of the allocator and of each stream, since cukeep finds a heap by that pair.
    Source(cukeep::allocator allocator, uint64_t first_id) : first_id(first_id), allocator_(std::move(allocator)) {}

    // Sizes in multiples of ALIGNMENT keep a pool aligned, so only one that has other users ever needs the padding.
    std::pair<cukeep::buffer, uintptr_t> allocate(size_t size, cukeep_stream stream) const {
        for (size_t padding = 0;; padding = ALIGNMENT) {
            cukeep::buffer buffer = cukeep::make<cukeep_buffer_create>(allocator_, round_up(size) + padding, stream);
            const auto address = reinterpret_cast<uintptr_t>(cukeep::get<cukeep_buffer_data>(buffer));
            if (padding || address % ALIGNMENT == 0) return {std::move(buffer), round_up(address)};
        }
    }

    // By address. There are none without a pool, or once a shutdown has taken it.
    std::vector<Range> chunks() const {
        std::vector<cukeep_allocation> list;
        size_t count = 256;
        while (count > list.size()) {
            list.resize(count);
            if (cukeep_allocator_list_chunks(allocator_, list.data(), list.size(), &count) != CUKEEP_OK) count = 0;
        }
        std::vector<Range> chunks;
        list.resize(count);
        for (const auto &[pointer, size] : list) chunks.push_back({reinterpret_cast<uintptr_t>(pointer), size});
        return chunks;
    }

    size_t reserved() const { return usage(offsetof(cukeep_pool_usage, largest_free)).reserved; }
    size_t largest_free() const { return usage(sizeof(cukeep_pool_usage)).largest_free; }

    const uint64_t first_id;
    // PyTorch never destroys its own streams, so these are borrowed for good. The allocator's lock guards the map.
    ska::flat_hash_map<void *, cukeep::stream> streams;

private:
    // All zeros if there is no pool.
    cukeep_pool_usage usage(size_t struct_size) const {
        cukeep_pool_usage usage{struct_size, 0, 0, 0};
        cukeep_allocator_get_pool_usage(allocator_, &usage);
        return usage;
    }

    cukeep::allocator allocator_;
};

} // namespace cukeep_torch

#endif
