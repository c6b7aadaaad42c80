// Neither framework starts on the simulated driver, so these call the hooks through the types that they cast them to.
#include "support.h"

#include <hooks.h>

#include <stdexcept>

template <class Function> static Function *hook(const char *name) {
    return reinterpret_cast<Function *>(find_symbol(RTLD_DEFAULT, name));
}

static const auto torch_malloc = hook<void *(size_t, int, CUstream)>("cukeep_torch_malloc");
static const auto torch_free = hook<void(void *, size_t, int, CUstream)>("cukeep_torch_free");
static const auto record_stream = hook<void(void *, CUstream)>("cukeep_torch_record_stream");
static const auto empty_cache = hook<void()>("cukeep_torch_empty_cache");
static const auto cupy_malloc = hook<void *(void *, size_t, int)>("cukeep_cupy_malloc");
static const auto cupy_free = hook<void(void *, void *, int)>("cukeep_cupy_free");

#define EACH_FRAMEWORK simulated_driver(), each("FRAMEWORK", {"torch", "cupy"})

static void *allocate(size_t size, CUstream stream, int device = 0) {
    return parameter("FRAMEWORK") == "cupy" ? cupy_malloc(stream, size, device) : torch_malloc(size, device, stream);
}

static void release(void *memory, CUstream stream, int device = 0) {
    parameter("FRAMEWORK") == "cupy" ? cupy_free(stream, memory, device) : torch_free(memory, 0, device, stream);
}

static CUstream stream_of(int device) {
    use_device(device);
    return raw_stream();
}

CASE(both_share_the_default_pool_of_each_device, simulated_driver()) {
    void *tensor = torch_malloc(KIB, 1, nullptr), *array = cupy_malloc(nullptr, 2 * KIB, 1);
    CHECK_EQ(default_pool(1).in_use, 3 * KIB);
    torch_free(tensor, KIB, 1, nullptr);
    CHECK_EQ(cupy_malloc(nullptr, KIB, 1), tensor);
    cupy_free(nullptr, tensor, 1);
    cupy_free(nullptr, array, 1);
    empty_cache();
    CHECK_OK(cukeep_flush());
    CHECK_EQ(cusim_bytes_in_use(1), 0);
    CHECK(!cusim_context_was_created(0));
}

CASE(size_zero_is_null, EACH_FRAMEWORK) {
    CHECK_EQ(allocate(0, nullptr), nullptr);
    release(nullptr, nullptr);
    record_stream(nullptr, nullptr);
    CHECK_EQ(counters().live, 0);
}

CASE(torch_throws_when_memory_runs_out, simulated_driver(), ONE_BLOCK) {
    const std::string words = thrown_by<std::runtime_error>([] { torch_malloc(2 * MIB, 0, nullptr); });
    CHECK_CONTAINS(words, "CUDA out of memory. ");
    CHECK_CONTAINS(words, "requested 2097152 bytes");
    CHECK(torch_malloc(MIB, 0, nullptr));
    CHECK_CONTAINS(thrown_by<std::runtime_error>([] { torch_malloc(KIB, 9, nullptr); }), "device");
}

CASE(cupy_gets_null_and_the_reason, simulated_driver(), ONE_BLOCK) {
    CHECK_EQ(cupy_malloc(nullptr, 2 * MIB, 0), nullptr);
    const char *words;
    CHECK_STATUS(cukeep_hooks_failure(&words), CUKEEP_ERROR_OUT_OF_MEMORY);
    CHECK_CONTAINS(words, "requested 2097152 bytes");
}

static bool is_aligned(void *memory) { return reinterpret_cast<uintptr_t>(memory) % 512 == 0; }

CASE(alignment_costs_a_pool_of_their_own_no_padding, EACH_FRAMEWORK) {
    CHECK(is_aligned(allocate(2 * MIB, nullptr)));
    CHECK_EQ(default_pool(0).reserved, 2 * MIB);
    for (size_t size : {1, 256, 257, 513, 1000}) CHECK(is_aligned(allocate(size, nullptr)));
    CHECK_EQ(default_pool(0).in_use, 2 * MIB + 3 * 512 + 2 * KIB);
    CHECK(!cupy_malloc(nullptr, SIZE_MAX - 9, 0));
}

CASE(a_misaligned_block_is_padded_and_still_follows_streams, EACH_FRAMEWORK, ONE_BLOCK) {
    const CUstream own = stream_of(0), other = raw_stream();
    char *odd = static_cast<char *>(GET(cukeep_malloc, GET(cukeep_device_get_allocator, 0), 256, DEFAULT_STREAM));
    const size_t size = MIB - 512;
    void *block = allocate(size, own);
    CHECK(is_aligned(block) && block == odd + 512);
    CHECK_EQ(default_pool(0).in_use, MIB);
    Stall &stall = stall_native(other);
    record_stream(block, other);
    release(block, own);
    CHECK(for_a_while([] { return default_pool(0).in_use == MIB; }));
    stall.resume.open();
    CHECK(eventually([] { return default_pool(0).in_use == 256; }));
}

CASE(a_busy_stream_gets_its_own_block_back, EACH_FRAMEWORK, each("OTHER_BYTES", {"0", "1024"})) {
    const CUstream stream = stream_of(0);
    void *weights = allocate(std::stoul(parameter("OTHER_BYTES")), stream), *first = allocate(4 * MIB, stream);
    Stall &stall = stall_native(stream);
    for (int round = 0; round < 10; ++round) {
        write_on(stream, first);
        release(first, stream);
        CHECK_EQ(allocate(4 * MIB, stream), first);
    }
    stall.resume.open();
    release(weights, stream);
    CHECK_CU(cuStreamSynchronize(stream));
}

// The pool has one block, so the second stream must get it, and must be made to wait.
static void reuse_on_another_stream(CUstream told, CUstream used, CUstream second) {
    void *block = allocate(MIB, told);
    Stall &stall = stall_native(used);
    write_on(used, block);
    release(block, told);
    CHECK_EQ(allocate(MIB, second), block);
    cusim_touch(second, block, KIB, 1);
    stall.resume.open();
    CHECK_CU(cuCtxSynchronize());
}

CASE(another_stream_waits_for_the_block, EACH_FRAMEWORK, ONE_BLOCK, each("FIRST", {"created", "null", "per-thread"})) {
    const CUstream created = stream_of(0);
    const std::string kind = parameter("FIRST");
    const CUstream first = kind == "created" ? created : kind == "null" ? nullptr : CU_STREAM_PER_THREAD;
    reuse_on_another_stream(first, first, raw_stream());
}

CASE(a_hook_that_is_told_no_stream_races, simulated_driver(), ONE_BLOCK, twin("violation: race")) {
    const CUstream first = stream_of(0);
    reuse_on_another_stream(nullptr, first, raw_stream());
}

CASE(a_new_stream_at_a_dead_ones_address_is_another, EACH_FRAMEWORK, ONE_BLOCK) {
    const CUstream old = stream_of(0);
    void *block = allocate(MIB, old);
    Stall &stall = stall_native(old);
    write_on(old, block);
    release(block, old);
    CHECK_CU(cuStreamDestroy(old));
    // This release looks for captures on every stream that cukeep still knows.
    destroy(new_stream());
    const CUstream newcomer = raw_stream();
    CHECK_EQ(newcomer, old);
    CHECK_EQ(allocate(MIB, newcomer), block);
    write_on(newcomer, block);
    stall.resume.open();
    CHECK_CU(cuCtxSynchronize());
}

CASE(record_stream_holds_the_block_back, simulated_driver(), each("OWN", {"null", "created"}),
     each("OTHER", {"0", "1"})) {
    const CUstream other = stream_of(std::stoi(parameter("OTHER")));
    const CUstream own = parameter("OWN") == "null" ? nullptr : stream_of(0);
    void *block = torch_malloc(KIB, 0, own);
    Stall &stall = stall_native(other);
    record_stream(block, other);
    record_stream(block, other);
    torch_free(block, KIB, 0, own);
    CHECK(for_a_while([] { return default_pool(0).in_use == KIB; }));
    stall.resume.open();
    CHECK(eventually([] { return default_pool(0).in_use == 0; }));
}

CASE(record_stream_takes_the_default_stream_and_foreign_memory, simulated_driver()) {
    const CUstream own = stream_of(0);
    record_stream(pointer(raw_memory(KIB)), own);
    void *block = torch_malloc(KIB, 0, own);
    Stall &stall = stall_native(nullptr);
    record_stream(block, nullptr);
    torch_free(block, KIB, 0, own);
    CHECK(for_a_while([] { return default_pool(0).in_use == KIB; }));
    stall.resume.open();
    CHECK(eventually([] { return default_pool(0).in_use == 0; }));
}

CASE(record_stream_takes_the_per_thread_stream, simulated_driver()) {
    use_device(0);
    void *block = torch_malloc(KIB, 0, nullptr);
    Stall &stall = stall_native(CU_STREAM_PER_THREAD);
    record_stream(block, CU_STREAM_PER_THREAD);
    torch_free(block, KIB, 0, nullptr);
    CHECK(for_a_while([] { return default_pool(0).in_use == KIB; }));
    stall.resume.open();
    CHECK(eventually([] { return default_pool(0).in_use == 0; }));
}

CASE(record_stream_throws_for_a_stream_that_cannot_be_followed, simulated_driver()) {
    void *block = torch_malloc(KIB, 0, stream_of(0)), *foreign = pointer(raw_memory(KIB));
    CUgreenCtx green;
    CUcontext context;
    CHECK_CU(cuGreenCtxCreate(&green, nullptr, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    CHECK_CU(cuCtxFromGreenCtx(&context, green));
    CHECK_CU(cuCtxSetCurrent(context));
    for (CUstream stream : {CUstream{}, raw_stream()}) {
        CHECK_CONTAINS(thrown_by<std::runtime_error>([&] { record_stream(block, stream); }), "green");
        record_stream(foreign, stream);
    }
}

// The stream is borrowed only during captures, and only while it has an allocation.
CASE(a_capture_reuses_its_blocks_and_a_server_that_recaptures_stays_flat, EACH_FRAMEWORK,
     env("CUKEEP_ALLOCATOR", "arena(1M)")) {
    const CUstream stream = stream_of(0);
    for (int round = 0; round < 40; ++round) {
        CHECK_CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        for (int step = 0; step < 3; ++step) {
            void *block = allocate(MIB, stream);
            CHECK_CU(cusim_touch(stream, block, MIB, 1));
            release(block, stream);
        }
        CUgraph graph;
        CHECK_CU(cuStreamEndCapture(stream, &graph));
        CHECK_EQ(default_pool(0).in_use, MIB);
        CHECK_CU(cuGraphDestroy(graph));
        CHECK(eventually([] { return default_pool(0).in_use == 0; }));
    }
}

CASE(a_graph_keeps_what_is_recorded_on_its_stream_even_a_second_time, simulated_driver()) {
    const CUstream stream = stream_of(0);
    void *recorded = torch_malloc(KIB, 0, nullptr), *other = torch_malloc(KIB, 0, stream);
    record_stream(recorded, stream);
    CHECK_CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    record_stream(recorded, stream);
    torch_free(recorded, KIB, 0, nullptr);
    torch_free(other, KIB, 0, stream);
    CUgraph graph;
    CHECK_CU(cuStreamEndCapture(stream, &graph));
    CHECK_OK(cukeep_flush());
    CHECK_EQ(default_pool(0).in_use, KIB);
    CHECK_CU(cuGraphDestroy(graph));
    CHECK(eventually([] { return default_pool(0).in_use == 0; }));
}

CASE(free_leaves_the_drivers_free_to_another_thread, EACH_FRAMEWORK, env("CUKEEP_ALLOCATOR", "plain")) {
    void *block = allocate(KIB, nullptr);
    Stall &stall = Stall::create();
    on_call("cuMemFree", [&stall] { stall.stop(); });
    release(block, nullptr);
    stall.reached.wait();
    stall.resume.open();
    CHECK_OK(cukeep_flush());
    CHECK_EQ(cusim_bytes_in_use(0), 0);
}

CASE(frees_reach_no_driver_in_a_child_or_after_teardown, EACH_FRAMEWORK) {
    static void *block;
    static CUstream stream;
    static const auto let_go = [] {
        const uint64_t calls = cusim_call_count(nullptr);
        record_stream(block, nullptr);
        release(block, stream);
        CHECK_EQ(cusim_call_count(nullptr), calls);
    };
    std::atexit(+let_go);
    stream = stream_of(0);
    block = allocate(KIB, stream);
    in_child(let_go);
}

CASE(a_free_from_before_a_reset_spares_the_newcomer, EACH_FRAMEWORK) {
    void *old = allocate(KIB, stream_of(0));
    CHECK_CU(cuDevicePrimaryCtxReset(0));
    const CUstream stream = stream_of(0);
    void *newcomer = allocate(KIB, stream);
    CHECK_EQ(newcomer, old);
    release(old, nullptr);
    CHECK_EQ(default_pool(0).in_use, KIB);
    release(newcomer, stream);
    CHECK_EQ(default_pool(0).in_use, 0);
}

CASE(a_free_from_before_a_second_reset_spares_the_newcomer, EACH_FRAMEWORK, each("OLDEST", {"live", "freed"})) {
    void *const address = allocate(KIB, nullptr);
    CHECK_CU(cuDevicePrimaryCtxReset(0));
    CHECK_EQ(allocate(KIB, nullptr), address);
    if (parameter("OLDEST") == "freed") release(address, nullptr);
    CHECK_CU(cuDevicePrimaryCtxReset(0));
    CHECK_EQ(allocate(KIB, nullptr), address);
    const CUstream other = stream_of(0);
    Stall &stall = stall_native(other);
    record_stream(address, other);
    if (parameter("OLDEST") == "live") release(address, nullptr);
    release(address, nullptr);
    release(address, nullptr);
    CHECK(for_a_while([] { return default_pool(0).in_use == KIB; }));
    stall.resume.open();
    CHECK(eventually([] { return default_pool(0).in_use == 0; }));
}

CASE(a_free_from_before_a_reset_spares_another_callers_pointer, EACH_FRAMEWORK) {
    void *old = allocate(KIB, nullptr);
    CHECK_CU(cuDevicePrimaryCtxReset(0));
    CHECK_EQ(GET(cukeep_malloc, GET(cukeep_device_get_allocator, 0), KIB, DEFAULT_STREAM), old);
    release(old, nullptr);
    CHECK_EQ(default_pool(0).in_use, KIB);
    CHECK_OK(cukeep_free(old, DEFAULT_STREAM));
    CHECK_EQ(default_pool(0).in_use, 0);
}

CASE(a_further_allocation_on_a_stream_is_one_more_object, EACH_FRAMEWORK) {
    const CUstream stream = stream_of(0);
    CHECK(allocate(KIB, stream));
    const uint64_t live = counters().live, released = counters().released;
    release(allocate(KIB, stream), stream);
    CHECK(allocate(KIB, stream));
    CHECK_EQ(counters().live, live + 1);
    CHECK_EQ(counters().released, released + 1);
}

CASE(each_free_suits_the_default_that_it_came_from, EACH_FRAMEWORK, each("FIRST", {"plain", "pool"})) {
    const CUstream stream = stream_of(0);
    const bool is_plain_first = parameter("FIRST") == "plain";
    const cukeep_allocator plain = GET(cukeep_allocator_create, 0);
    const cukeep_allocator pool = GET(cukeep_allocator_create_pool, plain, 0, 0);
    const auto from = [stream](cukeep_allocator allocator) {
        CHECK_OK(cukeep_device_set_allocator(0, allocator));
        return allocate(KIB, stream);
    };
    void *first = from(is_plain_first ? plain : pool), *second = from(is_plain_first ? pool : plain);
    Stall &stall = Stall::create();
    on_call("cuMemFree", [&stall] { stall.stop(); });
    release(is_plain_first ? first : second, stream);
    stall.reached.wait();
    release(is_plain_first ? second : first, stream);
    CHECK_EQ(from(pool), is_plain_first ? second : first);
    stall.resume.open();
    CHECK_OK(cukeep_flush());
}

CASE(a_log_delays_no_free, EACH_FRAMEWORK, env("CUKEEP_ALLOCATOR", "pool | logging(log.csv)")) {
    const CUstream stream = stream_of(0);
    for (int round = 0; round < 100; ++round) {
        release(allocate(KIB, stream), stream);
        CHECK_EQ(default_pool(0).in_use, 0);
    }
    CHECK_CU(cuStreamDestroy(stream));
    CHECK_OK(cukeep_flush());
}

CASE(recording_a_stream_again_keeps_nothing_more, simulated_driver()) {
    const CUstream other = stream_of(0);
    void *weights = torch_malloc(KIB, 0, nullptr);
    record_stream(weights, other);
    const uint64_t live = counters().live;
    for (int step = 0; step < 100; ++step) record_stream(weights, other);
    CHECK_OK(cukeep_flush());
    CHECK_EQ(counters().live, live);
}

CASE(the_next_tensor_at_an_address_is_recorded_anew, simulated_driver(), each("FIRST", {"tensor", "pointer"})) {
    const CUstream other = stream_of(0);
    const bool is_tensor = parameter("FIRST") == "tensor";
    void *first = is_tensor ? torch_malloc(KIB, 0, nullptr)
                            : GET(cukeep_malloc, GET(cukeep_device_get_allocator, 0), KIB, DEFAULT_STREAM);
    record_stream(first, other);
    is_tensor ? torch_free(first, KIB, 0, nullptr) : CHECK_OK(cukeep_free(first, DEFAULT_STREAM));
    CHECK_OK(cukeep_flush());
    CHECK_EQ(torch_malloc(KIB, 0, nullptr), first);
    Stall &stall = stall_native(other);
    record_stream(first, other);
    torch_free(first, KIB, 0, nullptr);
    CHECK(for_a_while([] { return default_pool(0).in_use == KIB; }));
    stall.resume.open();
    CHECK_OK(cukeep_flush());
}

CASE(threads_share_streams, EACH_FRAMEWORK) {
    const CUstream streams[] = {stream_of(0), raw_stream(), nullptr};
    on_threads(4, [&](int index) {
        use_device(0);
        for (int round = 0; round < 300; ++round) {
            const CUstream stream = streams[(index + round / 7) % 3];
            void *block = allocate(KIB, stream);
            write_on(stream, block);
            release(block, stream);
        }
    });
    for (CUstream stream : {streams[0], streams[1]}) CHECK_CU(cuStreamDestroy(stream));
    CHECK_OK(cukeep_device_set_allocator(0, cukeep_allocator{0}));
    CHECK_OK(cukeep_flush());
    CHECK_EQ(counters().live, 0);
    CHECK_EQ(cusim_bytes_in_use(0), 0);
}
