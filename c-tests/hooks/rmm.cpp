// cukeep_rmm.hpp with the headers and the library of the real librmm wheel, on the simulated driver.
#include "support.h"

#include "../../include/cukeep_rmm.hpp" // not as a system header, whose warnings are hidden

#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/per_device_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

// The CUDA runtime needs a GPU. These stand in for the calls that RMM's headers and ours make, and for the functions
// of librmm.so that would reach its own copy.
#define FORWARD(name, parameters, call) \
    extern "C" cudaError_t name parameters { return static_cast<cudaError_t>(call); }
FORWARD(cudaEventCreateWithFlags, (cudaEvent_t * out, unsigned flags), cuEventCreate(out, flags))
FORWARD(cudaEventDestroy, (cudaEvent_t event), cuEventDestroy(event))
FORWARD(cudaEventRecord, (cudaEvent_t event, cudaStream_t stream), cuEventRecord(event, stream))
FORWARD(cudaEventSynchronize, (cudaEvent_t event), cuEventSynchronize(event))
FORWARD(cudaFree, (void *memory), cuMemFree(reinterpret_cast<CUdeviceptr>(memory)))
FORWARD(cudaGetLastError, (), 0)
FORWARD(cudaMalloc, (void **out, size_t size), cuMemAlloc(reinterpret_cast<CUdeviceptr *>(out), size))
FORWARD(cudaStreamIsCapturing, (cudaStream_t stream, cudaStreamCaptureStatus *out),
        cuStreamIsCapturing(stream, reinterpret_cast<CUstreamCaptureStatus *>(out)))
FORWARD(cudaStreamWaitEvent, (cudaStream_t stream, cudaEvent_t event, unsigned flags),
        cuStreamWaitEvent(stream, event, flags))
extern "C" const char *cudaGetErrorName(cudaError_t) { return "an error"; }
extern "C" const char *cudaGetErrorString(cudaError_t) { return "an error"; }
rmm::cuda_device_id rmm::get_current_cuda_device() { return cuda_device_id{0}; }
int rmm::get_num_cuda_devices() { return 1; }
void rmm::cuda_stream_view::synchronize() const { CHECK_CU(cuStreamSynchronize(value())); }
void rmm::cuda_stream_view::synchronize_no_throw() const noexcept { synchronize(); }

using RmmPool = rmm::mr::pool_memory_resource<rmm::mr::device_memory_resource>;

static CUstream stream_named(const std::string &kind) {
    use_device(0);
    return kind == "created" ? raw_stream() : kind == "null" ? nullptr : CU_STREAM_PER_THREAD;
}

// ---- cukeep as RMM's resource ----

CASE(it_serves_as_the_current_resource_and_under_rmms_pool, simulated_driver()) {
    const CUstream stream = stream_named("created");
    cukeep::rmm_resource memory(0);
    rmm::mr::set_current_device_resource(&memory);
    rmm::device_async_resource_ref current = rmm::mr::get_current_device_resource_ref();
    void *block = current.allocate(rmm::cuda_stream_view(stream), KIB);
    CHECK_EQ(default_pool(0).in_use, KIB);
    current.deallocate(rmm::cuda_stream_view(stream), block, KIB);
    CHECK_EQ(memory.allocate(stream, 0), nullptr);
    {
        RmmPool pool(&memory, MIB);
        block = pool.allocate(stream, KIB);
        CHECK_EQ(default_pool(0).in_use, MIB);
        pool.deallocate(stream, block, KIB);
    }
    CHECK_EQ(default_pool(0).in_use, 0);
}

CASE(failures_are_rmms_exceptions, simulated_driver(), ONE_BLOCK) {
    const CUstream stream = stream_named("created");
    cukeep::rmm_resource memory(0);
    CHECK_CONTAINS(thrown_by<rmm::out_of_memory>([&] { memory.allocate(stream, 2 * MIB); }), "requested 2097152");
    use_device(1);
    CHECK_CONTAINS(thrown_by<rmm::bad_alloc>([&] { memory.allocate(raw_stream(), KIB); }), "primary context");
    CHECK_CONTAINS(thrown_by<cukeep::error>([] { cukeep::rmm_resource refused(CUKEEP_HOST); }), "CUDA device");
}

CASE(a_busy_stream_gets_its_own_block_back, simulated_driver()) {
    const CUstream stream = stream_named("created");
    cukeep::rmm_resource memory(0);
    void *block = memory.allocate(stream, 4 * MIB);
    Stall &stall = stall_native(stream);
    for (int round = 0; round < 10; ++round) {
        write_on(stream, block);
        memory.deallocate(stream, block, 4 * MIB);
        CHECK_EQ(memory.allocate(stream, 4 * MIB), block);
    }
    stall.resume.open();
    CHECK_CU(cuCtxSynchronize());
}

CASE(reuse_follows_the_stream_of_the_free_though_the_first_is_dead, simulated_driver(), ONE_BLOCK,
     each("FREE", {"created", "null", "per-thread"}), each("NEXT", {"created", "null", "per-thread"})) {
    const CUstream first = stream_named("created"), second = stream_named(parameter("FREE"));
    cukeep::rmm_resource memory(0);
    void *block = memory.allocate(first, MIB);
    CHECK_CU(cuStreamDestroy(first));
    // This release looks for captures on every stream that cukeep still knows.
    destroy(new_stream());
    Stall &stall = stall_native(second);
    write_on(second, block);
    memory.deallocate(second, block, MIB);
    const CUstream next = stream_named(parameter("NEXT"));
    CHECK_EQ(memory.allocate(next, MIB), block);
    write_on(next, block);
    stall.resume.open();
    CHECK_CU(cuCtxSynchronize());
}

CASE(a_capture_refuses_allocations_and_survives_frees, simulated_driver()) {
    const CUstream stream = stream_named("created");
    cukeep::rmm_resource memory(0);
    void *block = memory.allocate(stream, KIB);
    CHECK_CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK_CONTAINS(thrown_by<rmm::bad_alloc>([&] { memory.allocate(stream, KIB); }), "capturing");
    memory.deallocate(stream, block, KIB);
    CUgraph graph;
    CHECK_CU(cuStreamEndCapture(stream, &graph));
    CHECK_OK(cukeep_flush());
    CHECK_EQ(default_pool(0).in_use, 0);
}

CASE(deallocate_reaches_no_driver_in_a_child_or_after_teardown, simulated_driver()) {
    static cukeep::rmm_resource *memory;
    static void *block;
    static CUstream stream;
    static const auto let_go = [] {
        const uint64_t calls = cusim_call_count(nullptr);
        memory->deallocate(stream, block, KIB);
        CHECK_EQ(cusim_call_count(nullptr), calls);
    };
    std::atexit(+let_go);
    stream = stream_named("created");
    memory = new cukeep::rmm_resource(0);
    block = memory->allocate(stream, KIB);
    in_child(let_go);
}

// ---- RMM as cukeep's upstream ----

static std::shared_ptr<RmmPool> rmm_pool() {
    static rmm::mr::device_memory_resource &plain = *new rmm::mr::cuda_memory_resource;
    use_device(0);
    return std::make_shared<RmmPool>(plain, 4 * MIB, 4 * MIB);
}

CASE(an_upstream_lives_until_its_last_allocation, simulated_driver()) {
    auto resource = rmm_pool();
    const std::weak_ptr<RmmPool> watch = resource;
    const cukeep_allocator pool = pool_over(cukeep::from_rmm(0, std::move(resource)).release(), 0, 0);
    const cukeep_buffer buffer = buffer_from(pool, DEFAULT_STREAM);
    CHECK(!watch.expired());
    CHECK_EQ(cusim_call_count("cuMemAlloc"), 1);
    // With no context current, as on any other thread.
    on_thread([&] { destroy(buffer); });
    CHECK_OK(cukeep_flush());
    CHECK(watch.expired());
    CHECK_EQ(cusim_bytes_in_use(0), 0);
}

CASE(an_upstreams_exception_is_out_of_memory, simulated_driver()) {
    const cukeep::allocator upstream = cukeep::from_rmm(0, std::make_shared<rmm::mr::cuda_memory_resource>());
    CHECK_REFUSED(CUKEEP_ERROR_OUT_OF_MEMORY, cukeep_malloc, upstream.get(), 2048 * MIB, DEFAULT_STREAM);
    CHECK_OK(cukeep_free(GET(cukeep_malloc, upstream.get(), KIB, DEFAULT_STREAM), DEFAULT_STREAM));
    CHECK_EQ(cusim_bytes_in_use(0), 0);
    CHECK_CONTAINS(thrown_by<cukeep::error>([] { cukeep::from_rmm(0, nullptr); }), "null");
}

CASE(an_upstream_may_throw_anything, simulated_driver()) {
    struct Thrower final : rmm::mr::device_memory_resource {
        void *do_allocate(size_t, rmm::cuda_stream_view) override { throw 7; }
        void do_deallocate(void *, size_t, rmm::cuda_stream_view) noexcept override {}
    };
    const cukeep::allocator upstream = cukeep::from_rmm(0, std::make_shared<Thrower>());
    CHECK_REFUSED(CUKEEP_ERROR_OUT_OF_MEMORY, cukeep_malloc, upstream.get(), KIB, DEFAULT_STREAM);
}

CASE(an_upstream_is_given_the_streams, simulated_driver()) {
    const cukeep::allocator upstream = cukeep::from_rmm(0, rmm_pool());
    const cukeep_stream first = new_stream(), second = new_stream();
    void *block = GET(cukeep_malloc, upstream.get(), 4 * MIB, first);
    Stall &stall = stall_native(native(first));
    write_on(native(first), block);
    CHECK_OK(cukeep_free(block, first));
    CHECK_EQ(GET(cukeep_malloc, upstream.get(), 4 * MIB, second), block);
    write_on(native(second), block);
    stall.resume.open();
    CHECK_CU(cuCtxSynchronize());
}

CASE(a_static_pool_of_rmms_outlives_the_driver_behind_cukeep, simulated_driver()) {
    static cukeep::allocator upstream;
    upstream = cukeep::from_rmm(0, rmm_pool());
    CHECK_EQ(cusim_bytes_in_use(0), 4 * MIB);
}

CASE(and_does_not_on_its_own, simulated_driver(), twin("violation: teardown")) {
    static std::shared_ptr<RmmPool> pool;
    pool = rmm_pool();
}
