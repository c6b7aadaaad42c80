// The part of the CUDA driver's API that the check and the kit use. c-tests/nvidia compares it with cuda.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

struct CUctx_st;
struct CUdevResource_st;
struct CUdevResourceDesc_st;
struct CUevent_st;
struct CUfunc_st;
struct CUgraph_st;
struct CUgraphExec_st;
struct CUgraphNode_st;
struct CUgreenCtx_st;
struct CUmemAccessDesc_st;
struct CUmemAllocationProp_st;
struct CUmemLocation_st;
struct CUmemPoolHandle_st;
struct CUmemPoolProps_st;
struct CUmod_st;
struct CUstream_st;
struct CUuserObject_st;

namespace gpu {

using Address = unsigned long long;
using Context = CUctx_st *;
using Event = CUevent_st *;
using Graph = CUgraph_st *;
using GraphInstance = CUgraphExec_st *;
using GreenContext = CUgreenCtx_st *;
using PhysicalMemory = unsigned long long;
using Pool = CUmemPoolHandle_st *;
using Stream = CUstream_st *;

constexpr int CUDA_ERROR_INVALID_VALUE = 1;
constexpr int CUDA_ERROR_OUT_OF_MEMORY = 2;
constexpr int CUDA_ERROR_STUB_LIBRARY = 34;
constexpr int CUDA_ERROR_INVALID_DEVICE = 101;
constexpr int CUDA_ERROR_INVALID_CONTEXT = 201;
constexpr int CUDA_ERROR_JIT_COMPILER_NOT_FOUND = 221;
constexpr int CUDA_ERROR_JIT_COMPILATION_DISABLED = 223;
constexpr int CUDA_ERROR_INVALID_HANDLE = 400;
constexpr int CUDA_ERROR_NOT_READY = 600;
constexpr int CUDA_ERROR_CONTEXT_IS_DESTROYED = 709;
constexpr int CUDA_ERROR_NOT_SUPPORTED = 801;
constexpr int CUDA_ERROR_STREAM_CAPTURE_IMPLICIT = 906;
constexpr int CU_DEV_RESOURCE_TYPE_SM = 1;
constexpr int CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED = 110;
constexpr int CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY = 83;
constexpr int CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED = 115;
constexpr int CU_DEVICE_ATTRIBUTE_MPS_ENABLED = 133;
constexpr int CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED = 102;
constexpr int CU_EVENT_BLOCKING_SYNC = 1;
constexpr int CU_EVENT_DEFAULT = 0;
constexpr int CU_EVENT_DISABLE_TIMING = 2;
constexpr int CU_EVENT_WAIT_EXTERNAL = 1;
constexpr int CU_GRAPH_USER_OBJECT_MOVE = 1;
constexpr int CU_GREEN_CTX_DEFAULT_STREAM = 1;
constexpr int CU_MEM_ACCESS_FLAGS_PROT_NONE = 0;
constexpr int CU_MEM_ACCESS_FLAGS_PROT_READWRITE = 3;
constexpr int CU_MEM_ALLOC_GRANULARITY_MINIMUM = 0;
constexpr int CU_MEM_ALLOC_GRANULARITY_RECOMMENDED = 1;
constexpr int CU_MEM_ALLOCATION_TYPE_PINNED = 1;
constexpr int CU_MEM_ATTACH_GLOBAL = 1;
constexpr int CU_MEM_LOCATION_TYPE_DEVICE = 1;
constexpr int CU_MEMPOOL_ATTR_RELEASE_THRESHOLD = 4;
constexpr int CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT = 5;
constexpr int CU_STREAM_CAPTURE_MODE_GLOBAL = 0;
constexpr int CU_STREAM_CAPTURE_MODE_RELAXED = 2;
constexpr int CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1;
constexpr int CU_STREAM_CAPTURE_STATUS_ACTIVE = 1;
constexpr int CU_STREAM_CAPTURE_STATUS_NONE = 0;
constexpr int CU_STREAM_DEFAULT = 0;
constexpr int CU_STREAM_NON_BLOCKING = 1;
constexpr int CU_USER_OBJECT_NO_DESTRUCTOR_SYNC = 1;

inline const Stream LEGACY_STREAM = nullptr;
inline const Stream PER_THREAD_STREAM = reinterpret_cast<Stream>(2);

struct PoolProperties {
    int allocation_type, handle_types, location_type, location_id;
    void *security_attributes;
    unsigned char rest[64];
};

struct Location {
    int type, id;
};

struct Access {
    Location location;
    int flags;
};

struct AllocationProperties {
    int type, handle_types;
    Location location;
    void *windows_metadata;
    unsigned char compression, is_rdma_capable, other_flags[6];
};

// Only the driver looks inside.
struct alignas(8) DeviceResource {
    unsigned char bytes[144];
};

// Passes one of the structs above as the driver's own, which is only declared here.
template <class Theirs, class Ours> Theirs *as(Ours &ours) { return reinterpret_cast<Theirs *>(&ours); }

// As of CUDA 12.0.
#define GPU_ENTRY_POINTS(X)                                                                                            \
    X(cuCtxEnablePeerAccess, Context, unsigned)                                                                        \
    X(cuCtxGetCurrent, Context *)                                                                                      \
    X(cuCtxGetDevice, int *)                                                                                           \
    X(cuCtxGetId, Context, unsigned long long *)                                                                       \
    X(cuCtxPopCurrent, Context *)                                                                                      \
    X(cuCtxPushCurrent, Context)                                                                                       \
    X(cuCtxSetCurrent, Context)                                                                                        \
    X(cuCtxSynchronize, void)                                                                                          \
    X(cuDeviceCanAccessPeer, int *, int, int)                                                                          \
    X(cuDeviceGet, int *, int)                                                                                         \
    X(cuDeviceGetAttribute, int *, int, int)                                                                           \
    X(cuDeviceGetCount, int *)                                                                                         \
    X(cuDeviceGetDefaultMemPool, Pool *, int)                                                                          \
    X(cuDeviceGetName, char *, int, int)                                                                               \
    X(cuDevicePrimaryCtxGetState, int, unsigned *, int *)                                                              \
    X(cuDevicePrimaryCtxReset, int)                                                                                    \
    X(cuDevicePrimaryCtxRetain, Context *, int)                                                                        \
    X(cuDeviceTotalMem, size_t *, int)                                                                                 \
    X(cuDriverGetVersion, int *)                                                                                       \
    X(cuEventCreate, Event *, unsigned)                                                                                \
    X(cuEventDestroy, Event)                                                                                           \
    X(cuEventElapsedTime, float *, Event, Event)                                                                       \
    X(cuEventQuery, Event)                                                                                             \
    X(cuEventRecord, Event, Stream)                                                                                    \
    X(cuEventSynchronize, Event)                                                                                       \
    X(cuGetErrorName, int, const char **)                                                                              \
    X(cuGraphClone, Graph *, Graph)                                                                                    \
    X(cuGraphDestroy, Graph)                                                                                           \
    X(cuGraphExecDestroy, GraphInstance)                                                                               \
    X(cuGraphGetNodes, Graph, CUgraphNode_st **, size_t *)                                                             \
    X(cuGraphInstantiateWithFlags, GraphInstance *, Graph, unsigned long long)                                         \
    X(cuGraphLaunch, GraphInstance, Stream)                                                                            \
    X(cuGraphRetainUserObject, Graph, CUuserObject_st *, unsigned, unsigned)                                           \
    X(cuInit, unsigned)                                                                                                \
    X(cuLaunchHostFunc, Stream, void (*)(void *), void *)                                                              \
    X(cuLaunchKernel, CUfunc_st *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream,       \
      void **, void **)                                                                                                \
    X(cuMemAddressFree, Address, size_t)                                                                               \
    X(cuMemAddressReserve, Address *, size_t, size_t, Address, unsigned long long)                                     \
    X(cuMemAlloc, Address *, size_t)                                                                                   \
    X(cuMemAllocAsync, Address *, size_t, Stream)                                                                      \
    X(cuMemAllocFromPoolAsync, Address *, size_t, Pool, Stream)                                                        \
    X(cuMemAllocManaged, Address *, size_t, unsigned)                                                                  \
    X(cuMemCreate, PhysicalMemory *, size_t, const CUmemAllocationProp_st *, unsigned long long)                       \
    X(cuMemFree, Address)                                                                                              \
    X(cuMemFreeAsync, Address, Stream)                                                                                 \
    X(cuMemFreeHost, void *)                                                                                           \
    X(cuMemGetAccess, unsigned long long *, const CUmemLocation_st *, Address)                                         \
    X(cuMemGetAddressRange, Address *, size_t *, Address)                                                              \
    X(cuMemGetAllocationGranularity, size_t *, const CUmemAllocationProp_st *, int)                                    \
    X(cuMemGetInfo, size_t *, size_t *)                                                                                \
    X(cuMemHostAlloc, void **, size_t, unsigned)                                                                       \
    X(cuMemMap, Address, size_t, size_t, PhysicalMemory, unsigned long long)                                           \
    X(cuMemPoolCreate, Pool *, const CUmemPoolProps_st *)                                                              \
    X(cuMemPoolDestroy, Pool)                                                                                          \
    X(cuMemPoolGetAccess, int *, Pool, CUmemLocation_st *)                                                             \
    X(cuMemPoolGetAttribute, Pool, int, void *)                                                                        \
    X(cuMemPoolSetAccess, Pool, const CUmemAccessDesc_st *, size_t)                                                    \
    X(cuMemPoolSetAttribute, Pool, int, void *)                                                                        \
    X(cuMemPoolTrimTo, Pool, size_t)                                                                                   \
    X(cuMemPrefetchAsync, Address, size_t, int, Stream)                                                                \
    X(cuMemRelease, PhysicalMemory)                                                                                    \
    X(cuMemSetAccess, Address, size_t, const CUmemAccessDesc_st *, size_t)                                             \
    X(cuMemUnmap, Address, size_t)                                                                                     \
    X(cuMemcpyAsync, Address, Address, size_t, Stream)                                                                 \
    X(cuMemcpyDtoH, void *, Address, size_t)                                                                           \
    X(cuMemsetD8Async, Address, unsigned char, size_t, Stream)                                                         \
    X(cuModuleGetFunction, CUfunc_st **, CUmod_st *, const char *)                                                     \
    X(cuModuleLoadData, CUmod_st **, const void *)                                                                     \
    X(cuModuleUnload, CUmod_st *)                                                                                      \
    X(cuStreamBeginCapture, Stream, int)                                                                               \
    X(cuStreamCreate, Stream *, unsigned)                                                                              \
    X(cuStreamCreateWithPriority, Stream *, unsigned, int)                                                             \
    X(cuStreamDestroy, Stream)                                                                                         \
    X(cuStreamEndCapture, Stream, Graph *)                                                                             \
    X(cuStreamGetCaptureInfo, Stream, int *, uint64_t *, Graph *, CUgraphNode_st *const **, size_t *)                  \
    X(cuStreamGetCtx, Stream, Context *)                                                                               \
    X(cuStreamGetId, Stream, unsigned long long *)                                                                     \
    X(cuStreamIsCapturing, Stream, int *)                                                                              \
    X(cuStreamQuery, Stream)                                                                                           \
    X(cuStreamSynchronize, Stream)                                                                                     \
    X(cuStreamWaitEvent, Stream, Event, unsigned)                                                                      \
    X(cuThreadExchangeStreamCaptureMode, int *)                                                                        \
    X(cuUserObjectCreate, CUuserObject_st **, void *, void (*)(void *), unsigned, unsigned)                            \
    X(cuUserObjectRelease, CUuserObject_st *, unsigned)

// Each with the version that added it. On an older driver it returns CUDA_ERROR_NOT_SUPPORTED.
#define GPU_LATER_ENTRY_POINTS(LATER)                                                                                  \
    LATER(cuCtxFromGreenCtx, 12040, Context *, GreenContext)                                                           \
    LATER(cuCtxRecordEvent, 12050, Context, Event)                                                                     \
    LATER(cuDevResourceGenerateDesc, 12040, CUdevResourceDesc_st **, CUdevResource_st *, unsigned)                     \
    LATER(cuDevSmResourceSplitByCount, 12040, CUdevResource_st *, unsigned *, const CUdevResource_st *,                \
      CUdevResource_st *, unsigned, unsigned)                                                                          \
    LATER(cuDeviceGetDevResource, 12040, int, CUdevResource_st *, int)                                                 \
    LATER(cuGreenCtxCreate, 12040, GreenContext *, CUdevResourceDesc_st *, int, unsigned)                              \
    LATER(cuGreenCtxStreamCreate, 12050, Stream *, GreenContext, unsigned, int)                                        \
    LATER(cuStreamGetGreenCtx, 12040, Stream, GreenContext *)

struct Driver {
#define GPU_DECLARE(name, ...) int (*name)(__VA_ARGS__);
    GPU_ENTRY_POINTS(GPU_DECLARE)
#define GPU_DECLARE_LATER(name, version, ...) GPU_DECLARE(name, __VA_ARGS__)
    GPU_LATER_ENTRY_POINTS(GPU_DECLARE_LATER)
#undef GPU_DECLARE_LATER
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

// The same for a feature that a driver may lack: CUDA_ERROR_NOT_SUPPORTED skips the check.
void succeed_or_skip(int result, const char *call);
#define NEED(call) ::gpu::succeed_or_skip(::gpu::driver().call, #call)

} // namespace gpu
