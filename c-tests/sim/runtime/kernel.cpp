// Kernels. A launch takes its place in the stream and computes nothing. The one exception is the kernel of
// torch.cuda._sleep, which keeps its stream busy as on a card of 2 GHz.
#include "runtime.h"

#include <chrono>
#include <cstring>
#include <mutex>
#include <thread>

using namespace cusim::runtime;

namespace {

constexpr intptr_t CYCLES_PER_NANOSECOND = 2;

const void *sleep_kernel = nullptr;

// What <<<...>>> was given, on its way to the kernel's stub.
thread_local struct {
    dim3 grid, block;
    size_t shared_bytes;
    cudaStream_t stream;
} configuration;

void sleep_for(void *cycles) {
    std::this_thread::sleep_for(std::chrono::nanoseconds(reinterpret_cast<intptr_t>(cycles) / CYCLES_PER_NANOSECOND));
}

// NVIDIA's runtime also loads a kernel at its first launch, which may be during a capture.
CUresult load_empty_kernel(CUfunction *out) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    CUmodule module;
    cuThreadExchangeStreamCaptureMode(&mode);
    const CUresult result = cuModuleLoadData(&module, ".version 8.0\n.target sm_80\n.entry empty() { ret; }");
    cuThreadExchangeStreamCaptureMode(&mode);
    return result == CUDA_SUCCESS ? cuModuleGetFunction(out, module, "empty") : result;
}

CUresult find_empty_kernel(CUfunction *out) {
    static std::mutex lock;
    static CUfunction loaded[MAX_DEVICES];
    const std::lock_guard guard(lock);
    CUfunction &function = loaded[current_device()];
    const CUresult result = function ? CUDA_SUCCESS : load_empty_kernel(&function);
    *out = function;
    return result;
}

CUresult launch(const void *kernel, void **arguments, cudaStream_t stream) {
    if (kernel && kernel == sleep_kernel) {
        return cuLaunchHostFunc(stream, sleep_for, reinterpret_cast<void *>(*static_cast<int64_t *>(arguments[0])));
    }
    CUfunction function;
    if (const CUresult result = find_empty_kernel(&function)) return result;
    return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr);
}

} // namespace

extern "C" {

cudaError_t cudaLaunchKernel(const void *kernel, dim3, dim3, void **arguments, size_t, cudaStream_t stream) {
    return forward(launch, kernel, arguments, stream);
}

cudaError_t cudaLaunchCooperativeKernel(const void *kernel, dim3, dim3, void **arguments, size_t, cudaStream_t stream) {
    return forward(launch, kernel, arguments, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *launched, const void *kernel, void **arguments) {
    return forward(launch, kernel, arguments, launched->stream);
}

cudaError_t cudaFuncSetAttribute(const void *, cudaFuncAttribute, int) { return cudaSuccess; }

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *out, const void *) {
    *out = {};
    out->binaryVersion = out->ptxVersion = 80;
    out->maxThreadsPerBlock = 1024;
    out->numRegs = 32;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *out, const void *kernel, int threads, size_t bytes) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(out, kernel, threads, bytes, cudaOccupancyDefault);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *out, const void *, int, size_t, unsigned) {
    *out = 2;
    return cudaSuccess;
}

// The rest is called by the host code that nvcc generates. The toolkit's crt/ headers declare it.

void **__cudaRegisterFatBinary(void *) {
    static void *binary;
    return &binary;
}

void __cudaRegisterFatBinaryEnd(void **) {}
void __cudaUnregisterFatBinary(void **) {}
void __cudaRegisterVar(void **) {}
char __cudaInitModule(void **) { return 1; }

void __cudaRegisterFunction(void **, const char *stub, char *, const char *name) {
    if (strstr(name, "_Sleep_cu_") && strstr(name, "spin_kernel")) sleep_kernel = stub;
}

cudaError_t __cudaGetKernel(const void **out, const void *stub) {
    *out = stub;
    return cudaSuccess;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
    configuration = {grid, block, shared_bytes, stream};
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes, cudaStream_t *stream) {
    *grid = configuration.grid;
    *block = configuration.block;
    *shared_bytes = configuration.shared_bytes;
    *stream = configuration.stream;
    return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void *kernel, dim3, dim3, void **arguments, size_t, cudaStream_t stream) {
    return forward(launch, kernel, arguments, stream);
}

} // extern "C"
