// Declaring an allocation's own stream delays its reuse only if the host can write the memory.
#include "probes.h"

namespace {

constexpr size_t BLOCK = 64 * KIB;
const Option each_form = each("FORM", {"buffer", "pointer"});

// A block that was declared as used on its own stream, and freed with a write pending behind a stall.
std::pair<void *, Stall &> free_declared_block(cukeep_allocator pool, cukeep_stream stream) {
    const bool is_buffer = parameter("FORM") == "buffer";
    const cukeep_buffer buffer = is_buffer ? GET(cukeep_buffer_create, pool, BLOCK, stream) : cukeep_buffer{0};
    void *block = is_buffer ? GET(cukeep_buffer_data, buffer) : allocate(pool, BLOCK, stream);
    CHECK_OK(is_buffer ? cukeep_buffer_use_on(buffer, stream) : cukeep_use_on(block, stream));
    Stall &stall = stall_with_write(stream, block, BLOCK);
    CHECK_OK(is_buffer ? cukeep_buffer_destroy(buffer) : cukeep_free(block, stream));
    return {block, stall};
}

void check_reuse_waits_for_the_stream(const std::string &source) {
    const cukeep_allocator pool = stack(source + " | pool(64K, 128K)");
    const cukeep_stream stream = new_stream();
    const auto [block, stall] = free_declared_block(pool, stream);
    CHECK(allocate(pool, BLOCK, stream) != block);
    stall.resume.open();
    CHECK_OK(cukeep_stream_synchronize(stream));
    CHECK(allocate(pool, BLOCK, stream) == block);
}

} // namespace

CASE(device_memory_is_reused_at_once, on_sim, each_form) {
    const cukeep_allocator pool = stack("pool(64K)");
    const cukeep_stream stream = new_stream();
    const uint64_t touches = stream_touches();
    const auto [block, stall] = free_declared_block(pool, stream);
    CHECK(allocate(pool, BLOCK, stream) == block);
    CHECK_EQ(stream_touches() - touches, 0);
    check_writes_after(stall, stream, block, BLOCK);
}

CASE(pinned_and_managed_memory_wait_for_the_stream, on_sim, each_form, each("SOURCE", {"pinned", "managed"})) {
    check_reuse_waits_for_the_stream(parameter("SOURCE"));
}

CASE(the_host_devices_memory_waits_for_the_stream, on_host, each_form) { check_reuse_waits_for_the_stream("plain"); }

CASE(a_callbacks_memory_waits_for_the_stream_since_it_may_be_pinned, on_sim, each_form) {
    const cukeep_allocator pool = pool_over(Source::create().allocator, BLOCK, 0);
    const cukeep_stream stream = new_stream();
    const auto [block, stall] = free_declared_block(pool, stream);
    CHECK(allocate(pool, BLOCK, stream) != block);
    stall.resume.open();
}

CASE(a_free_on_another_stream_waits_for_the_declared_one, on_sim) {
    const cukeep_allocator pool = stack("pool(64K)");
    const cukeep_stream own = new_stream(), other = new_stream();
    char *block = allocate(pool, BLOCK, own);
    CHECK_OK(cukeep_use_on(block, own));
    Stall &stall = stall_with_write(own, block, BLOCK);
    CHECK_OK(cukeep_free(block, other));
    CHECK(allocate(pool, BLOCK, other) != block);
    stall.resume.open();
}

CASE(further_borrows_of_a_declared_stream_are_kept_only_for_their_dependencies, on_sim) {
    const cukeep_buffer buffer = GET(cukeep_buffer_create, stack("pool"), BLOCK, DEFAULT_STREAM);
    const CUstream shared = native(new_stream());
    const auto declare = [&](bool has_owner) {
        const cukeep_stream stream = borrow(shared);
        if (has_owner) hand_over(noted('o'), stream.id);
        CHECK_OK(cukeep_buffer_use_on(buffer, stream));
        CHECK_OK(cukeep_stream_destroy(stream));
        CHECK_OK(cukeep_flush());
        return counters().live;
    };
    const uint64_t live = declare(false);
    CHECK_EQ(declare(false), live);
    CHECK_EQ(declare(true), live + 2);
    CHECK_EQ(notes(), "");
    CHECK_OK(cukeep_buffer_destroy(buffer));
    CHECK_OK(cukeep_flush());
    CHECK_EQ(notes(), "o");
}
