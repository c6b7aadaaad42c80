// Captures a CUDA graph that allocates a temporary, again and again, and replays each one beside other memory.
#include <cuda.h>
#include <cukeep.hpp>

#include <algorithm>
#include <iostream>
#include <string>

constexpr int graphs = 100;
constexpr std::size_t size = 4 << 20;

static void require(CUresult result) {
    if (result != CUDA_SUCCESS) throw std::runtime_error("the driver failed with " + std::to_string(result));
}

static void *data(cukeep_buffer buffer) { return cukeep::get<cukeep_buffer_data>(buffer); }

// Fills `output` by way of a temporary, which only the graph keeps once this returns.
static CUgraphExec capture(cukeep_allocator pool, cukeep_stream stream, cukeep_buffer output, std::uint8_t value) {
    const auto native = static_cast<CUstream>(cukeep::get<cukeep_stream_native>(stream));
    cukeep::hold hold = cukeep::make<cukeep_hold_create>(); // no release is running while the capture begins
    require(cuStreamBeginCapture(native, CU_STREAM_CAPTURE_MODE_GLOBAL));
    hold.reset();
    const cukeep::buffer temporary = cukeep::make<cukeep_buffer_create>(pool, size, stream);
    cukeep::check(cukeep_stream_fill(stream, data(temporary), value, size));
    cukeep::check(cukeep_stream_copy(stream, data(output), data(temporary), size));
    CUgraph graph;
    CUgraphExec instance;
    require(cuStreamEndCapture(native, &graph));
    require(cuGraphInstantiateWithFlags(&instance, graph, 0));
    require(cuGraphDestroy(graph));
    return instance;
}

static int first_byte(cukeep_stream stream, cukeep_buffer buffer) {
    std::uint8_t byte;
    cukeep::check(cukeep_stream_copy(stream, &byte, data(buffer), 1));
    cukeep::check(cukeep_stream_synchronize(stream));
    return byte;
}

int main() try {
    const cukeep::allocator pool = cukeep::make<cukeep_allocator_create_from_description>(0, "pool");
    const cukeep::stream stream = cukeep::make<cukeep_stream_create>(0, CUKEEP_STREAM_NON_BLOCKING, 0);
    CUcontext context;
    require(cuDevicePrimaryCtxRetain(&context, 0));
    require(cuCtxSetCurrent(context));

    const cukeep::buffer output = cukeep::make<cukeep_buffer_create>(pool, size, stream);
    int right = 0;
    std::size_t most_reserved = 0;
    for (std::uint8_t value = 1; value <= graphs; ++value) {
        const CUgraphExec instance = capture(pool, stream, output, value);
        const cukeep::buffer other = cukeep::make<cukeep_buffer_create>(pool, size, stream);
        cukeep::check(cukeep_stream_fill(stream, data(other), 0, size));
        require(cuGraphLaunch(instance, static_cast<CUstream>(cukeep::get<cukeep_stream_native>(stream))));
        right += first_byte(stream, output) == value && first_byte(stream, other) == 0;
        require(cuGraphExecDestroy(instance));
        most_reserved = std::max(most_reserved, cukeep::get<cukeep_allocator_get_pool_usage>(pool).reserved);
    }
    std::cout << "Captured and destroyed " << graphs << " graphs, each of which allocates " << (size >> 20)
              << " MiB:\n  " << right << " replays were right and left other memory alone\n  the pool reserved at most "
              << (most_reserved >> 20) << " MiB\n";
    return right == graphs ? 0 : 1;
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
