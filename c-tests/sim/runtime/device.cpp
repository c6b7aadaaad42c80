// What a device says about itself. The driver has none of the limits from which PyTorch sizes its launches, so these
// are added, with the values of an A100.
#include "runtime.h"

using namespace cusim::runtime;

namespace {

cudaDeviceProp limits() {
    cudaDeviceProp device{};
    device.major = 8;
    device.unifiedAddressing = 1;
    device.warpSize = 32;
    device.multiProcessorCount = 108;
    device.l2CacheSize = 40 << 20;
    device.maxThreadsPerBlock = device.maxThreadsDim[0] = device.maxThreadsDim[1] = 1024;
    device.maxThreadsDim[2] = 64;
    device.maxGridSize[0] = 0x7fffffff;
    device.maxGridSize[1] = device.maxGridSize[2] = 0xffff;
    device.maxThreadsPerMultiProcessor = 2048;
    device.maxBlocksPerMultiProcessor = 32;
    device.regsPerBlock = device.regsPerMultiprocessor = 64 << 10;
    device.sharedMemPerBlock = 48 << 10;
    device.sharedMemPerBlockOptin = 163 << 10;
    device.sharedMemPerMultiprocessor = 164 << 10;
    return device;
}

// 0 for an attribute that is left to the driver.
int limit(cudaDeviceAttr attribute) {
    static const cudaDeviceProp device = limits();
    switch (attribute) {
    case cudaDevAttrMultiProcessorCount: return device.multiProcessorCount;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return device.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxGridDimX: return device.maxGridSize[0];
    case cudaDevAttrMaxGridDimY: return device.maxGridSize[1];
    case cudaDevAttrMaxGridDimZ: return device.maxGridSize[2];
    case cudaDevAttrMaxSharedMemoryPerBlock: return device.sharedMemPerBlock;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return device.sharedMemPerBlockOptin;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return device.sharedMemPerMultiprocessor;
    default: return 0;
    }
}

} // namespace

extern "C" {

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *out, int device) {
    *out = limits();
    CUresult result = start_driver();
    if (result == CUDA_SUCCESS) result = cuDeviceGetName(out->name, sizeof out->name, device);
    return finish(result == CUDA_SUCCESS ? cuDeviceTotalMem(&out->totalGlobalMem, device) : result);
}

cudaError_t cudaDeviceGetAttribute(int *out, cudaDeviceAttr attribute, int device) {
    CUresult result = start_driver();
    if (result == CUDA_SUCCESS) result = cuDeviceGetAttribute(out, static_cast<CUdevice_attribute>(attribute), device);
    if (result == CUDA_SUCCESS && limit(attribute)) *out = limit(attribute);
    return finish(result);
}

// The driver has no peer access between contexts.
cudaError_t cudaDeviceCanAccessPeer(int *out, int, int) {
    *out = 0;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    return forward(cuCtxGetStreamPriorityRange, least, greatest);
}

} // extern "C"
