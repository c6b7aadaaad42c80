/* The part of the CUDA runtime that cudart.c stands in for. */
#ifndef CUKEEP_TESTS_CUDART_H
#define CUKEEP_TESTS_CUDART_H

#include <cuda.h>

#ifdef __cplusplus
extern "C" {
#endif

int cudaGetDevice(int *device);
int cudaSetDevice(int device);
int cudaMalloc(void **pointer, size_t size);
int cudaFree(void *pointer);
int cudaStreamCreate(CUstream *stream);
int cudaStreamSynchronize(CUstream stream);
int cudaStreamDestroy(CUstream stream);
int cudaEventCreate(CUevent *event);
int cudaEventRecord(CUevent event, CUstream stream);
int cudaEventSynchronize(CUevent event);
int cudaEventDestroy(CUevent event);

#ifdef __cplusplus
}
#endif

#endif
