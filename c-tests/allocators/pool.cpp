// The pool's books: coalescing, growth, the maximum and trimming; and the arena and the fixed-size allocator.
#include "support.h"

#include <sys/mman.h>

namespace {

// Allocates until the pool is full.
std::vector<char *> exhaust(cukeep_allocator pool, size_t size, cukeep_stream stream = DEFAULT_STREAM) {
    std::vector<char *> blocks;
    void *block;
    cukeep_status status;
    while ((status = cukeep_malloc(pool, size, stream, &block)) == CUKEEP_OK)
        blocks.push_back(static_cast<char *>(block));
    CHECK_STATUS(status, CUKEEP_ERROR_OUT_OF_MEMORY);
    return blocks;
}

void release_all(const std::vector<char *> &blocks) { std::for_each(blocks.begin(), blocks.end(), release); }

} // namespace

CASE(the_initial_size_is_reserved_at_once_in_one_piece, on_both) {
    Source &source = Source::create();
    const cukeep_allocator pool = pool_over(source.allocator, 3 * MIB, 0);
    CHECK_EQ(source.bytes.load(), 3 * MIB);
    CHECK_EQ(usage(pool).largest_free, 3 * MIB);
    allocate(pool, 1);
    CHECK_EQ(usage(pool).in_use, 256);
    CHECK_EQ(usage(pool).reserved, 3 * MIB);
    CHECK_EQ(usage(pool).largest_free, 3 * MIB - 256);
    allocate(pool, 3 * MIB - 256);
    CHECK_EQ(source.calls.load(), 1);
}

CASE(an_initial_size_that_cannot_be_had_leaves_nothing_behind, on_both) {
    Source &source = Source::create(MIB);
    CHECK_REFUSED(CUKEEP_ERROR_OUT_OF_MEMORY, cukeep_allocator_create_pool, source.allocator, 2 * MIB, 0);
    CHECK_REFUSED(CUKEEP_ERROR_OUT_OF_MEMORY, cukeep_allocator_create_arena, source.allocator, 2 * MIB);
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_allocator_create_pool, source.allocator, MIB, KIB);
    CHECK_OK(cukeep_allocator_destroy(source.allocator));
    check_all_released();
}

CASE(blocks_freed_in_any_order_coalesce, on_both, each("STREAMS", {"1", "3"})) {
    const cukeep_allocator arena = stack("arena(1M)");
    std::vector<cukeep_stream> streams(std::stoi(parameter("STREAMS")));
    std::generate(streams.begin(), streams.end(), new_stream);
    std::mt19937 random(1);
    for (int round = 0; round < 20; ++round) {
        std::vector<char *> blocks;
        for (size_t left = MIB; left > 0;) {
            const size_t size = std::min<size_t>(left, 256 * (1 + random() % 64));
            blocks.push_back(allocate(arena, size, streams[random() % streams.size()]));
            left -= size;
        }
        std::shuffle(blocks.begin(), blocks.end(), random);
        release_all(blocks);
        CHECK_EQ(usage(arena).in_use, 0);
        CHECK_EQ(usage(arena).largest_free, MIB);
        release(allocate(arena, MIB, streams[0]));
    }
}

CASE(a_hole_of_exactly_the_size_is_found, on_host) {
    for (size_t size = 256; size < 8 * MIB; size += 256 * (1 + size / 1500)) {
        const cukeep_allocator arena = stack("arena(" + std::to_string(2 * size + 256) + ")");
        char *hole = allocate(arena, size), *wall = allocate(arena, 256), *rest = allocate(arena, size);
        release(hole);
        CHECK(allocate(arena, size) == hole);
        release_all({hole, wall, rest});
        CHECK_OK(cukeep_allocator_destroy(arena));
    }
}

// The upstream's chunks are neighbours, and nothing may read or write them.
CASE(the_books_are_outside_the_memory_and_chunks_never_merge, on_host) {
    static char *next = static_cast<char *>(mmap(nullptr, 64 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    const auto bump = +[](void *, size_t size, void *) -> void * { return std::exchange(next, next + size); };
    const auto keep = +[](void *, void *, size_t, void *) {};
    const cukeep_allocator pool =
        pool_over(GET(cukeep_allocator_create_callback, CUKEEP_HOST, PROCESS, bump, keep, nullptr, 0), 0, 0);
    char *first = allocate(pool, 4 * MIB), *second = allocate(pool, 4 * MIB);
    CHECK(second == first + 4 * MIB);
    release_all({first, second});
    CHECK_EQ(usage(pool).largest_free, 4 * MIB);
    CHECK(allocate(pool, 8 * MIB) > second);
}

CASE(growth_takes_few_calls_and_little_to_spare, on_both) {
    Source &source = Source::create();
    const cukeep_allocator pool = pool_over(source.allocator, 0, 0);
    CHECK_EQ(source.calls.load(), 0);
    for (int count = 0; count < 4000; ++count) allocate(pool, 4 * KIB);
    CHECK_EQ(usage(pool).reserved, source.bytes.load());
    CHECK_EQ(source.bytes.load(), 16 * MIB);
    CHECK_EQ(source.calls.load(), 8);
}

CASE(a_pool_can_hand_out_all_that_its_upstream_has, on_both) {
    CHECK_EQ(exhaust(pool_over(Source::create(3 * MIB).allocator, 0, 0), 64 * KIB).size(), 48);
}

CASE(all_of_the_maximum_is_handed_out_at_each_size_in_turn, on_both, each("INITIAL", {"0", "1048576"})) {
    Source &source = Source::create();
    const cukeep_allocator pool = pool_over(source.allocator, std::stoul(parameter("INITIAL")), 6 * MIB);
    for (size_t size : {4 * KIB, MIB, 6 * MIB, 48 * KIB, 3 * MIB, 2 * MIB, 1536 * KIB}) {
        const std::vector<char *> blocks = exhaust(pool, size, new_stream());
        CHECK_EQ(blocks.size() * size, 6 * MIB);
        CHECK_EQ(source.bytes.load(), 6 * MIB);
        release_all(blocks);
    }
}

CASE(a_block_never_spans_chunks, on_both) {
    for (const char *description : {"pool(0, 4M)", "pool(4M, 4M)"}) {
        const cukeep_allocator pool = stack(description);
        const bool has_one_chunk = usage(pool).reserved > 0;
        allocate(pool, 256);
        CHECK_EQ(exhaust(pool, 3 * MIB).size(), has_one_chunk);
    }
}

CASE(all_of_the_maximum_is_handed_out_to_two_threads, on_both, each("STREAMS", {"shared", "own"})) {
    const cukeep_stream streams[] = {new_stream(), new_stream()};
    for (int round = 0; round < 200; ++round) {
        const cukeep_allocator pool = stack("pool(0, 4M)");
        const size_t count = 1 << round % 5;
        std::vector<char *> blocks[2];
        on_threads(2, [&](int thread) {
            const cukeep_stream stream = streams[parameter("STREAMS") == "own" ? thread : 0];
            while (blocks[thread].size() < count) blocks[thread].push_back(allocate(pool, 2 * MIB / count, stream));
        });
        CHECK_EQ(usage(pool).reserved, 4 * MIB);
        for (const auto &half : blocks) release_all(half);
        CHECK_OK(cukeep_allocator_destroy(pool));
    }
}

CASE(trim_gives_back_idle_chunks_only_and_keeps_what_it_is_told, on_both) {
    Source &source = Source::create();
    const cukeep_allocator pool = pool_over(source.allocator, 0, 0);
    const cukeep_stream stream = new_stream();
    char *busy = allocate(pool, 4 * MIB, stream);
    release_all({allocate(pool, 4 * MIB, stream), allocate(pool, 4 * MIB, stream), allocate(pool, 4 * MIB, stream)});
    const std::pair<size_t, size_t> steps[] = {
        {SIZE_MAX, 16 * MIB}, {9 * MIB, 12 * MIB}, {8 * MIB, 8 * MIB}, {0, 4 * MIB}};
    for (auto [keep, left] : steps) {
        CHECK_OK(cukeep_allocator_trim(pool, keep));
        CHECK_EQ(source.bytes.load(), left);
        CHECK_EQ(usage(pool).reserved, left);
    }
    release(busy);
    CHECK_OK(cukeep_device_trim(device()));
    CHECK_EQ(source.bytes.load(), 0);
    allocate(pool, 1);
}

CASE(trim_reaches_through_a_stack_of_pools, on_both, each("TRIM", {"allocator", "device"})) {
    Source &source = Source::create();
    const cukeep_allocator pool = pool_over(pool_over(pool_over(source.allocator, 4 * MIB, 0), MIB, 0), 0, 0);
    release(allocate(pool, 3 * MIB, new_stream()));
    CHECK_OK(parameter("TRIM") == "device" ? cukeep_device_trim(device()) : cukeep_allocator_trim(pool, 0));
    CHECK_EQ(source.bytes.load(), 0);
}

CASE(a_trimmed_chunk_waits_for_the_work_that_is_pending_on_it, on_both) {
    Source &source = Source::create();
    const cukeep_allocator pool = pool_over(source.allocator, MIB, 0);
    const cukeep_stream stream = new_stream();
    char *block = allocate(pool, KIB, stream);
    Stall &stall = stall_with_write(stream, block, KIB);
    release(block);
    CHECK_OK(cukeep_allocator_trim(pool, 0));
    CHECK(for_a_while([&] { return source.bytes == MIB; }));
    stall.resume.open();
    CHECK(eventually([&] { return source.bytes == 0; }));
}

CASE(an_arena_is_never_grown_or_trimmed, on_both) {
    Source &source = Source::create();
    const cukeep_allocator arena = GET(cukeep_allocator_create_arena, source.allocator, MIB);
    check_full(arena, MIB + 1);
    CHECK_OK(cukeep_allocator_trim(arena, 0));
    CHECK_OK(cukeep_device_trim(device()));
    CHECK_EQ(exhaust(arena, KIB).size(), 1024);
    CHECK_EQ(source.calls.load(), 1);
}

CASE(fixed_size_blocks_come_in_chunks, on_both) {
    Source &source = Source::create();
    const cukeep_allocator fixed = GET(cukeep_allocator_create_fixed_size, source.allocator, KIB, 4);
    for (size_t size : {1, 300, 1024, 1000}) allocate(fixed, size);
    CHECK_EQ(usage(fixed).in_use, 4 * KIB);
    CHECK_EQ(source.bytes.load(), 4 * KIB);
    allocate(fixed, 1);
    CHECK_EQ(source.bytes.load(), 8 * KIB);
    check_full(fixed, KIB + 1);
    CHECK_EQ(exhaust(stack("limiting(2M) | fixed_size(4K)"), 1).size(), 512);
}

CASE(unknown_and_freed_pointers_leave_the_books_alone, on_both) {
    const cukeep_allocator arena = stack("arena(4K)");
    char *live = allocate(arena, KIB), *freed = allocate(arena, KIB);
    const cukeep_buffer buffer = GET(cukeep_buffer_create, arena, KIB, DEFAULT_STREAM);
    release(freed);
    char local;
    for (void *bad : std::vector<void *>{freed, live + 256, live + 1, GET(cukeep_buffer_data, buffer), &local}) {
        CHECK_STATUS(cukeep_free(bad, DEFAULT_STREAM), CUKEEP_ERROR_INVALID_ARGUMENT);
        CHECK_STATUS(cukeep_use_on(bad, DEFAULT_STREAM), CUKEEP_ERROR_INVALID_ARGUMENT);
    }
    CHECK_EQ(exhaust(arena, KIB).size(), 2);
}
