// The functions that PyTorch imports and the stand-in lacks. Each says so, and fails. Without NVIDIA's headers, one
// signature serves them all.
#include <cstdio>

namespace {

int refuse(const char *name) {
    constexpr int NOT_SUPPORTED = 801;
    fprintf(stderr, "cusim: the stand-in runtime has no %s\n", name);
    return NOT_SUPPORTED;
}

} // namespace

#define MISSING(name) \
    extern "C" int name() { return refuse(#name); }

MISSING(cudaDeviceEnablePeerAccess)
MISSING(cudaDeviceGetDefaultMemPool)
MISSING(cudaDeviceGetPCIBusId)
MISSING(cudaFreeAsync)
MISSING(cudaGetSymbolAddress)
MISSING(cudaGraphDebugDotPrint)
MISSING(cudaGraphNodeGetDependencies)
MISSING(cudaHostRegister)
MISSING(cudaHostUnregister)
MISSING(cudaIpcCloseMemHandle)
MISSING(cudaIpcGetEventHandle)
MISSING(cudaIpcGetMemHandle)
MISSING(cudaIpcOpenEventHandle)
MISSING(cudaIpcOpenMemHandle)
MISSING(cudaMallocAsync)
MISSING(cudaMemPoolGetAttribute)
MISSING(cudaMemPoolSetAccess)
MISSING(cudaMemPoolSetAttribute)
MISSING(cudaMemPoolTrimTo)
MISSING(cudaMemcpy2DAsync)
MISSING(cudaMemcpyToSymbol)
MISSING(cudaProfilerStart)
MISSING(cudaProfilerStop)
MISSING(cudaStreamAddCallback)

// Triton links these of the driver's, and calls them only to load a kernel. It finds them here.
MISSING(cuCtxGetLimit)
MISSING(cuCtxSetLimit)
MISSING(cuFuncGetAttribute)
MISSING(cuFuncSetAttribute)
MISSING(cuFuncSetCacheConfig)
