// The functions that PyTorch imports and the stand-in lacks. Each says so, and fails. Without the runtime's header,
// one signature serves them all.
#include <cuda.h>

#include <cstdio>

namespace {

CUresult refuse(const char *name) {
    fprintf(stderr, "cusim: the stand-in runtime has no %s\n", name);
    return CUDA_ERROR_NOT_SUPPORTED;
}

} // namespace

#define MISSING(name) \
    extern "C" CUresult name() { return refuse(#name); }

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
