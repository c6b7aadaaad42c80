// What the files of the stand-in runtime share. It is libcudart.so.13 for the simulated driver: the part of the public
// API that PyTorch imports, made of driver calls. Streams, events, graphs and error numbers are the driver's own.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

namespace cusim::runtime {

constexpr int MAX_DEVICES = 16;

// Makes a failure this thread's last error.
cudaError_t finish(CUresult result);

// Initializes the driver once, and returns what that gave.
CUresult start_driver();

// The device of the current context, or 0 on a thread that has none.
int current_device();

// Makes the primary context of the current device current.
CUresult bind_context();

// The whole of most runtime functions: one driver function, in the thread's context.
template <class Function, class... Arguments> cudaError_t forward(Function function, Arguments... arguments) {
    const CUresult bound = bind_context();
    return finish(bound == CUDA_SUCCESS ? function(arguments...) : bound);
}

} // namespace cusim::runtime
