// RMM's pool and binning resources. The CUDA runtime's functions that their headers call are the null driver's.
#include <rmm/mr/binning_memory_resource.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

#include <string_view>

#include "peers.h"

// librmm.so has a CUDA runtime of its own, which needs a GPU. These replace its functions that would reach it.
rmm::cuda_device_id rmm::get_current_cuda_device() { return cuda_device_id{0}; }
int rmm::get_num_cuda_devices() { return 1; }
void rmm::cuda_stream_view::synchronize() const {}
void rmm::cuda_stream_view::synchronize_no_throw() const noexcept {}

using Resource = rmm::mr::device_memory_resource;

void *rmm_create(const char *kind) {
    static rmm::mr::cuda_memory_resource upstream;
    if (std::string_view(kind) == "pool") {
        return static_cast<Resource *>(new rmm::mr::pool_memory_resource<Resource>(&upstream, 0));
    }
    // A bin for each power of two from 256 B to 256 KiB, so that no request misses the bins.
    return static_cast<Resource *>(new rmm::mr::binning_memory_resource<Resource>(&upstream, 8, 18));
}

void *rmm_allocate(void *resource, size_t size, void *stream) {
    return static_cast<Resource *>(resource)->allocate(static_cast<cudaStream_t>(stream), size);
}

void rmm_free(void *resource, void *pointer, size_t size, void *stream) {
    static_cast<Resource *>(resource)->deallocate(static_cast<cudaStream_t>(stream), pointer, size);
}
