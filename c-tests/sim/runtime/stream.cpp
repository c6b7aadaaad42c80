// Streams and events.
#include "runtime.h"

using namespace cusim::runtime;

extern "C" {

cudaError_t cudaStreamCreate(cudaStream_t *out) { return forward(cuStreamCreate, out, CU_STREAM_DEFAULT); }

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *out, unsigned flags, int priority) {
    return forward(cuStreamCreateWithPriority, out, flags, priority);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return forward(cuStreamDestroy, stream); }

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int *out) { return forward(cuStreamGetPriority, stream, out); }

cudaError_t cudaStreamQuery(cudaStream_t stream) { return forward(cuStreamQuery, stream); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return forward(cuStreamSynchronize, stream); }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    return forward(cuStreamWaitEvent, stream, event, flags);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *argument) {
    return forward(cuLaunchHostFunc, stream, function, argument);
}

cudaError_t cudaEventCreate(cudaEvent_t *out) { return cudaEventCreateWithFlags(out, cudaEventDefault); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *out, unsigned flags) { return forward(cuEventCreate, out, flags); }

cudaError_t cudaEventDestroy(cudaEvent_t event) { return forward(cuEventDestroy, event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { return forward(cuEventRecord, event, stream); }

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
    return forward(cuEventRecordWithFlags, event, stream, flags);
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return forward(cuEventQuery, event); }

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return forward(cuEventSynchronize, event); }

cudaError_t cudaEventElapsedTime(float *out, cudaEvent_t start, cudaEvent_t end) {
    return forward(cuEventElapsedTime, out, start, end);
}

} // extern "C"
