// Allocations, copies and fills.
#include "runtime.h"

#include <iterator>

using namespace cusim::runtime;

namespace {

CUdeviceptr address(const void *pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

// cudaFree takes any device's memory and waits for that device. The simulated cuMemFree does neither.
CUresult wait_and_free(CUdeviceptr memory) {
    if (!memory) return CUDA_SUCCESS;
    CUcontext owner = nullptr;
    // The driver reports what is wrong with an address that no context owns.
    if (cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, memory) || !owner) return cuMemFree(memory);
    if (const CUresult result = cuCtxPushCurrent(owner)) return result;
    cuCtxSynchronize();
    const CUresult result = cuMemFree(memory);
    cuCtxPopCurrent(&owner);
    return result;
}

} // namespace

extern "C" {

cudaError_t cudaMalloc(void **out, size_t size) {
    return forward(cuMemAlloc, reinterpret_cast<CUdeviceptr *>(out), size);
}

cudaError_t cudaFree(void *pointer) { return forward(wait_and_free, address(pointer)); }

cudaError_t cudaHostAlloc(void **out, size_t size, unsigned flags) { return forward(cuMemHostAlloc, out, size, flags); }

cudaError_t cudaFreeHost(void *pointer) { return forward(cuMemFreeHost, pointer); }

cudaError_t cudaMemGetInfo(size_t *available, size_t *total) { return forward(cuMemGetInfo, available, total); }

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *out, const void *pointer) {
    *out = {};
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                        CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_HOST_POINTER};
    void *fields[] = {&out->type, &out->device, &out->devicePointer, &out->hostPointer};
    return forward(cuPointerGetAttributes, std::size(fields), attributes, fields, address(pointer));
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, cudaMemcpyKind) {
    return forward(cuMemcpy, address(to), address(from), size);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, cudaMemcpyKind, cudaStream_t stream) {
    return forward(cuMemcpyAsync, address(to), address(from), size, stream);
}

cudaError_t cudaMemcpyPeerAsync(void *to, int, const void *from, int, size_t size, cudaStream_t stream) {
    return cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream);
}

cudaError_t cudaMemset(void *pointer, int value, size_t size) { return cudaMemsetAsync(pointer, value, size, nullptr); }

cudaError_t cudaMemsetAsync(void *pointer, int value, size_t size, cudaStream_t stream) {
    return forward(cuMemsetD8Async, address(pointer), value, size, stream);
}

} // extern "C"
