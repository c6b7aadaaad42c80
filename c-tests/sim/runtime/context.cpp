// Starting the driver, and each thread's current device.
#include "runtime.h"

#include <mutex>

using namespace cusim::runtime;

namespace {

// The runtime retains a device's primary context at its first use, and never releases it.
CUresult select_device(int ordinal) {
    static std::mutex lock;
    static CUcontext retained[MAX_DEVICES];
    CUdevice device;
    if (const CUresult result = start_driver()) return result;
    if (const CUresult result = cuDeviceGet(&device, ordinal)) return result;
    const std::lock_guard guard(lock);
    const CUresult result = retained[device] ? CUDA_SUCCESS : cuDevicePrimaryCtxRetain(&retained[device], device);
    return result == CUDA_SUCCESS ? cuCtxSetCurrent(retained[device]) : result;
}

} // namespace

namespace cusim::runtime {

CUresult start_driver() {
    static const CUresult result = cuInit(0);
    return result;
}

int current_device() {
    CUcontext context = nullptr;
    CUdevice device = 0;
    if (start_driver() == CUDA_SUCCESS && cuCtxGetCurrent(&context) == CUDA_SUCCESS && context) cuCtxGetDevice(&device);
    return device;
}

// A context that another library made current is retained too, so that it outlives that library's use of it.
CUresult bind_context() {
    thread_local CUcontext bound = nullptr;
    CUcontext context = nullptr;
    if (const CUresult result = start_driver()) return result;
    if (const CUresult result = cuCtxGetCurrent(&context)) return result;
    if (context && context == bound) return CUDA_SUCCESS;
    if (const CUresult result = select_device(current_device())) return result;
    return cuCtxGetCurrent(&bound);
}

} // namespace cusim::runtime

extern "C" {

cudaError_t cudaSetDevice(int device) { return finish(select_device(device)); }

cudaError_t cudaGetDevice(int *out) {
    *out = current_device();
    return finish(start_driver());
}

cudaError_t cudaGetDeviceCount(int *out) {
    const CUresult started = start_driver();
    return finish(started == CUDA_SUCCESS ? cuDeviceGetCount(out) : started);
}

cudaError_t cudaDeviceSynchronize() { return forward(cuCtxSynchronize); }

cudaError_t cudaDriverGetVersion(int *out) { return finish(cuDriverGetVersion(out)); }

cudaError_t cudaRuntimeGetVersion(int *out) {
    *out = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **out, unsigned version, unsigned long long flags,
                                             cudaDriverEntryPointQueryResult *status) {
    const auto found = reinterpret_cast<CUdriverProcAddressQueryResult *>(status);
    return finish(cuGetProcAddress(name, out, version, flags, found));
}

} // extern "C"
