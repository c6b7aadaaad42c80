// Captures and graphs.
#include "runtime.h"

using namespace cusim::runtime;

extern "C" {

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
    return forward(cuStreamBeginCapture, stream, static_cast<CUstreamCaptureMode>(mode));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *out) {
    return forward(cuStreamEndCapture, stream, out);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *out) {
    return forward(cuStreamIsCapturing, stream, reinterpret_cast<CUstreamCaptureStatus *>(out));
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus *status, unsigned long long *id,
                                     cudaGraph_t *graph, const cudaGraphNode_t **nodes, const cudaGraphEdgeData **edges,
                                     size_t *count) {
    return forward(cuStreamGetCaptureInfo, stream, reinterpret_cast<CUstreamCaptureStatus *>(status),
                   reinterpret_cast<cuuint64_t *>(id), graph, nodes, reinterpret_cast<const CUgraphEdgeData **>(edges),
                   count);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode) {
    return forward(cuThreadExchangeStreamCaptureMode, reinterpret_cast<CUstreamCaptureMode *>(mode));
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) {
    return forward(cuGraphGetNodes, graph, nodes, count);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *out, cudaGraph_t graph, unsigned long long flags) {
    return forward(cuGraphInstantiateWithFlags, out, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t exec, cudaStream_t stream) { return forward(cuGraphLaunch, exec, stream); }

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return forward(cuGraphDestroy, graph); }

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t exec) { return forward(cuGraphExecDestroy, exec); }

} // extern "C"
