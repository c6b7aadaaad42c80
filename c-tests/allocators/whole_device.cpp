// CUKEEP_STREAM_WHOLE_DEVICE: a freed block goes to another stream only after all the device's work, declared or not.
#include "probes.h"

namespace {

constexpr size_t BLOCK = 64 * KIB;

cukeep_stream borrow_with(uint32_t flags) {
    CUstream stream = nullptr;
    make_device_current();
    if (parameter("STREAM") == "created") CHECK_CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return GET(cukeep_stream_borrow, 0, stream, flags);
}

const Option each_stream = each("STREAM", {"created", "legacy"});

// A block that was freed while a stream that nobody declared has yet to write it.
struct Freed {
    const cukeep_allocator arena = stack("arena(64K)");
    const cukeep_stream own, undeclared = new_stream();
    char *const block = allocate(arena, BLOCK, own);
    Stall &stall = stall_with_write(undeclared, block, BLOCK);

    explicit Freed(uint32_t flags) : own(borrow_with(flags)) {
        release(block);
        CHECK_OK(cukeep_stream_synchronize(own));
    }
};

} // namespace

CASE(another_stream_gets_the_block_behind_undeclared_work, on_sim, each_stream) {
    Freed freed(CUKEEP_STREAM_WHOLE_DEVICE);
    const cukeep_stream third = new_stream();
    check_writes_after(freed.stall, third, allocate(freed.arena, BLOCK, third), BLOCK);
}

CASE(without_the_flag_another_stream_overtakes_undeclared_work, on_sim, each_stream) {
    Freed freed(0);
    const cukeep_stream third = new_stream();
    CHECK(allocate(freed.arena, BLOCK, third) == freed.block);
    CHECK_OK(cukeep_stream_synchronize(third));
    CHECK(!is_done(freed.undeclared));
    freed.stall.resume.open();
}

CASE(its_own_stream_gets_the_block_at_once, on_sim, each_stream) {
    Freed freed(CUKEEP_STREAM_WHOLE_DEVICE);
    CHECK(allocate(freed.arena, BLOCK, freed.own) == freed.block);
    CHECK_OK(cukeep_stream_synchronize(freed.own));
    CHECK(!is_done(freed.undeclared));
    freed.stall.resume.open();
}

CASE(a_steady_loop_on_two_such_streams_records_no_event, on_sim, env("STREAM", "created")) {
    const cukeep_allocator pool = stack("pool");
    const cukeep_stream streams[] = {borrow_with(CUKEEP_STREAM_WHOLE_DEVICE), borrow_with(CUKEEP_STREAM_WHOLE_DEVICE)};
    char *blocks[] = {allocate(pool, BLOCK, streams[0]), allocate(pool, BLOCK, streams[1])};
    const auto records = [] { return cusim_call_count("cuEventRecord") + cusim_call_count("cuCtxRecordEvent"); };
    const uint64_t before = records();
    for (int round = 0; round < 1000; ++round) {
        release(blocks[round % 2]);
        blocks[round % 2] = allocate(pool, BLOCK, streams[round % 2]);
    }
    CHECK_EQ(records() - before, 0);
}

CASE(a_pool_that_grows_leaves_an_unseen_capture_valid, on_sim, env("STREAM", "created")) {
    const cukeep_allocator pool = stack("pool");
    const cukeep_stream first = borrow_with(CUKEEP_STREAM_WHOLE_DEVICE);
    const cukeep_stream second = borrow_with(CUKEEP_STREAM_WHOLE_DEVICE);
    for (cukeep_stream stream : {first, second}) release(allocate(pool, 4 * MIB, stream));
    CUstream unseen;
    CUgraph graph;
    CHECK_CUDA(cuStreamCreate(&unseen, CU_STREAM_NON_BLOCKING));
    CHECK_CUDA(cuStreamBeginCapture(unseen, CU_STREAM_CAPTURE_MODE_RELAXED));
    allocate(pool, 64 * MIB, second);
    CHECK_CUDA(cuStreamEndCapture(unseen, &graph));
}

CASE(the_flag_is_only_for_borrowing_a_single_cuda_stream, on_sim) {
    constexpr uint32_t FLAG = CUKEEP_STREAM_WHOLE_DEVICE;
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_stream_borrow, CUKEEP_HOST, nullptr, FLAG);
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_stream_borrow, 0, CU_STREAM_PER_THREAD, FLAG);
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_stream_adopt, 0, native(new_stream()), FLAG);
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_stream_create, 0, FLAG, 0);
}
