// Each thread's last error, and the names of errors.
#include "runtime.h"

#include <utility>

namespace {

thread_local cudaError_t last_error = cudaSuccess;

} // namespace

cudaError_t cusim::runtime::finish(CUresult result) {
    const auto error = static_cast<cudaError_t>(result);
    if (error != cudaSuccess && error != cudaErrorNotReady) last_error = error;
    return error;
}

extern "C" {

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaPeekAtLastError() { return last_error; }

// The driver's name stands in for the runtime's.
const char *cudaGetErrorName(cudaError_t error) {
    const char *name = nullptr;
    return cuGetErrorName(static_cast<CUresult>(error), &name) == CUDA_SUCCESS ? name : "unrecognized error code";
}

// Programs look for the two texts that are spelled out.
const char *cudaGetErrorString(cudaError_t error) {
    switch (error) {
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInitializationError: return "initialization error";
    default: return cudaGetErrorName(error);
    }
}

} // extern "C"
