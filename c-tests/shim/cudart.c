/* A stand-in for libcudart, which does not run on the simulated driver. Like NVIDIA's, it reaches the driver by
 * address, so a test passes only if the shim stops the runtime's own names. */
#include "cudart.h"

#include <stdint.h>

typedef void (*function)(void);

static function driver(const char *name) {
    void *address = NULL;
    cuGetProcAddress(name, &address, 12000, 0, NULL);
    return (function)(uintptr_t)address;
}

static int unreachable(void) { return CUDA_ERROR_NOT_INITIALIZED; }

static function or_error(function found) { return found ? found : (function)unreachable; }

#define DRIVER(name) ((__typeof__(&name))or_error(driver(#name)))

static _Thread_local int current = -1;

int cudaSetDevice(int device) {
    CUcontext context;
    int status = DRIVER(cuInit)(0);
    if (!status) status = DRIVER(cuDevicePrimaryCtxRetain)(&context, device);
    if (!status) status = DRIVER(cuCtxSetCurrent)(context);
    if (!status) current = device;
    return status;
}

/* Starts device 0 on a thread that has chosen none. */
#define FORWARD(call)                                      \
    const int status = current < 0 ? cudaSetDevice(0) : 0; \
    return status ? status : (int)call

int cudaGetDevice(int *device) { FORWARD(DRIVER(cuCtxGetDevice)(device)); }
int cudaMalloc(void **pointer, size_t size) { FORWARD(DRIVER(cuMemAlloc)((CUdeviceptr *)pointer, size)); }
int cudaFree(void *pointer) { FORWARD((pointer ? DRIVER(cuMemFree)((uintptr_t)pointer) : 0)); }
int cudaStreamCreate(CUstream *stream) { FORWARD(DRIVER(cuStreamCreate)(stream, 0)); }
int cudaStreamSynchronize(CUstream stream) { FORWARD(DRIVER(cuStreamSynchronize)(stream)); }
int cudaStreamDestroy(CUstream stream) { FORWARD(DRIVER(cuStreamDestroy)(stream)); }
int cudaEventCreate(CUevent *event) { FORWARD(DRIVER(cuEventCreate)(event, 0)); }
int cudaEventRecord(CUevent event, CUstream stream) { FORWARD(DRIVER(cuEventRecord)(event, stream)); }
int cudaEventSynchronize(CUevent event) { FORWARD(DRIVER(cuEventSynchronize)(event)); }
int cudaEventDestroy(CUevent event) { FORWARD(DRIVER(cuEventDestroy)(event)); }
