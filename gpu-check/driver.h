// The part of the CUDA driver's API that the check uses, as of CUDA 12.0. c-tests/nvidia compares it with cuda.h.
#pragma once

#include <cstddef>
#include <string>

struct CUctx_st;
struct CUevent_st;
struct CUfunc_st;
struct CUgraph_st;
struct CUgraphNode_st;
struct CUmemPoolHandle_st;
struct CUmemPoolProps_st;
struct CUmod_st;
struct CUstream_st;

namespace gpu {

using Address = unsigned long long;
using Context = CUctx_st *;
using Event = CUevent_st *;
using Pool = CUmemPoolHandle_st *;
using Stream = CUstream_st *;

constexpr int CUDA_ERROR_STUB_LIBRARY = 34;
constexpr int CUDA_ERROR_JIT_COMPILER_NOT_FOUND = 221;
constexpr int CUDA_ERROR_JIT_COMPILATION_DISABLED = 223;
constexpr int CUDA_ERROR_NOT_READY = 600;
constexpr int CUDA_ERROR_STREAM_CAPTURE_IMPLICIT = 906;
constexpr int CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY = 83;
constexpr int CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED = 115;
constexpr int CU_DEVICE_ATTRIBUTE_MPS_ENABLED = 133;
constexpr int CU_EVENT_DISABLE_TIMING = 2;
constexpr int CU_MEM_ALLOCATION_TYPE_PINNED = 1;
constexpr int CU_MEM_ATTACH_GLOBAL = 1;
constexpr int CU_MEM_LOCATION_TYPE_DEVICE = 1;
constexpr int CU_MEMPOOL_ATTR_RELEASE_THRESHOLD = 4;
constexpr int CU_STREAM_CAPTURE_MODE_GLOBAL = 0;
constexpr int CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1;
constexpr int CU_STREAM_CAPTURE_MODE_RELAXED = 2;
constexpr int CU_STREAM_DEFAULT = 0;
constexpr int CU_STREAM_NON_BLOCKING = 1;

inline const Stream LEGACY_STREAM = nullptr;
inline const Stream PER_THREAD_STREAM = reinterpret_cast<Stream>(2);

struct PoolProperties {
    int allocation_type, handle_types, location_type, location_id;
    void *security_attributes;
    unsigned char rest[64];
};

#define GPU_ENTRY_POINTS(X)                                                                                            \
    X(cuCtxGetCurrent, Context *)                                                                                      \
    X(cuCtxGetId, Context, unsigned long long *)                                                                       \
    X(cuCtxPopCurrent, Context *)                                                                                      \
    X(cuCtxPushCurrent, Context)                                                                                       \
    X(cuCtxSetCurrent, Context)                                                                                        \
    X(cuDeviceGet, int *, int)                                                                                         \
    X(cuDeviceGetAttribute, int *, int, int)                                                                           \
    X(cuDeviceGetCount, int *)                                                                                         \
    X(cuDeviceGetName, char *, int, int)                                                                               \
    X(cuDevicePrimaryCtxGetState, int, unsigned *, int *)                                                              \
    X(cuDevicePrimaryCtxReset, int)                                                                                    \
    X(cuDevicePrimaryCtxRetain, Context *, int)                                                                        \
    X(cuDriverGetVersion, int *)                                                                                       \
    X(cuEventCreate, Event *, unsigned)                                                                                \
    X(cuEventDestroy, Event)                                                                                           \
    X(cuEventQuery, Event)                                                                                             \
    X(cuEventRecord, Event, Stream)                                                                                    \
    X(cuEventSynchronize, Event)                                                                                       \
    X(cuGetErrorName, int, const char **)                                                                              \
    X(cuGraphDestroy, CUgraph_st *)                                                                                    \
    X(cuGraphGetNodes, CUgraph_st *, CUgraphNode_st **, size_t *)                                                      \
    X(cuInit, unsigned)                                                                                                \
    X(cuLaunchHostFunc, Stream, void (*)(void *), void *)                                                              \
    X(cuLaunchKernel, CUfunc_st *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream,       \
      void **, void **)                                                                                                \
    X(cuMemAlloc, Address *, size_t)                                                                                   \
    X(cuMemAllocFromPoolAsync, Address *, size_t, Pool, Stream)                                                        \
    X(cuMemAllocManaged, Address *, size_t, unsigned)                                                                  \
    X(cuMemFree, Address)                                                                                              \
    X(cuMemFreeAsync, Address, Stream)                                                                                 \
    X(cuMemFreeHost, void *)                                                                                           \
    X(cuMemGetInfo, size_t *, size_t *)                                                                                \
    X(cuMemHostAlloc, void **, size_t, unsigned)                                                                       \
    X(cuMemPoolCreate, Pool *, const CUmemPoolProps_st *)                                                              \
    X(cuMemPoolDestroy, Pool)                                                                                          \
    X(cuMemPoolSetAttribute, Pool, int, void *)                                                                        \
    X(cuMemPoolTrimTo, Pool, size_t)                                                                                   \
    X(cuMemsetD8Async, Address, unsigned char, size_t, Stream)                                                         \
    X(cuModuleGetFunction, CUfunc_st **, CUmod_st *, const char *)                                                     \
    X(cuModuleLoadData, CUmod_st **, const void *)                                                                     \
    X(cuStreamBeginCapture, Stream, int)                                                                               \
    X(cuStreamCreate, Stream *, unsigned)                                                                              \
    X(cuStreamDestroy, Stream)                                                                                         \
    X(cuStreamEndCapture, Stream, CUgraph_st **)                                                                       \
    X(cuStreamGetCtx, Stream, Context *)                                                                               \
    X(cuStreamIsCapturing, Stream, int *)                                                                              \
    X(cuStreamQuery, Stream)                                                                                           \
    X(cuStreamSynchronize, Stream)                                                                                     \
    X(cuStreamWaitEvent, Stream, Event, unsigned)                                                                      \
    X(cuThreadExchangeStreamCaptureMode, int *)

struct Driver {
#define GPU_DECLARE(name, ...) int (*name)(__VA_ARGS__);
    GPU_ENTRY_POINTS(GPU_DECLARE)
#undef GPU_DECLARE
    const char *file;
};

// Loads and initializes the driver on first use, or fails the check. It has no destructor, so it works at exit.
const Driver &driver();

// "CUDA_ERROR_NOT_READY (600)"
std::string result_name(int result);

// Fails the check unless the result is success.
void succeed(int result, const char *call);
#define MUST(call) ::gpu::succeed(::gpu::driver().call, #call)

} // namespace gpu
