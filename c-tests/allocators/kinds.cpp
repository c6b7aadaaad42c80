// Each source and adaptor, and each stacked on each other.
#include "support.h"

namespace {

std::vector<std::string> sources() {
    if (is_host()) return {"plain", "pinned", "managed"};
    return {"plain", "pinned", "managed", "driver_pool"};
}

std::string report_of(cukeep_allocator tracking) {
    size_t length = 0;
    CHECK_OK(cukeep_allocator_describe_outstanding(tracking, nullptr, 0, &length));
    std::string text(length, '?');
    CHECK_OK(cukeep_allocator_describe_outstanding(tracking, text.data(), length + 1, &length));
    CHECK_EQ(std::strlen(text.c_str()), length);
    return text;
}

std::string figures(const cukeep_statistics &of) {
    std::string text;
    for (int64_t figure :
         {of.current_bytes, of.peak_bytes, of.total_bytes, of.current_count, of.peak_count, of.total_count}) {
        text += ' ' + std::to_string(figure);
    }
    return text.substr(1);
}

} // namespace

CASE(every_kind_stacks_on_every_other, on_both,
     each("LOWER", {"pool", "arena(4M)", "fixed_size(1M)", "binning", "limiting(8M)", "statistics", "tracking",
                    "logging(log.csv)", "aligned(4K)", "prefetch", "fallback(pinned)"})) {
    const cukeep_stream stream = new_stream();
    for (const std::string &source : sources()) {
        for (const char *upper : {"pool", "arena(64K)", "fixed_size(8K)", "binning", "limiting(1M)", "statistics",
                                  "tracking", "logging(log.csv)", "aligned(1K)", "prefetch", "fallback(pool)"}) {
            const cukeep_allocator top = stack(source + '|' + parameter("LOWER") + '|' + upper);
            char *first = allocate(top, 5000, stream), *second = allocate(top, 300, stream);
            CHECK_OK(cukeep_allocator_destroy(top));
            CHECK(is_aligned(first, 256) && is_aligned(second, 256));
            CHECK_OK(cukeep_stream_fill(stream, first, 1, 5000));
            CHECK_OK(cukeep_stream_fill(stream, second, 2, 300));
            CHECK_EQ(read_byte(stream, first) + read_byte(stream, first + 4999), 2);
            release(first);
            release(second);
        }
    }
    CHECK_OK(cukeep_stream_destroy(stream));
    check_all_released();
}

CASE(each_source_gives_its_kind_of_memory, on_sim) {
    const std::tuple<cukeep_allocator, const char *, int> all[] = {
        {GET(cukeep_allocator_create, 0), "plain", CUSIM_DEVICE_MEMORY},
        {GET(cukeep_allocator_create_pinned, 0), "pinned", CUSIM_PINNED_MEMORY},
        {GET(cukeep_allocator_create_managed, 0), "managed", CUSIM_MANAGED_MEMORY},
        {GET(cukeep_allocator_create_driver_pool, 0, 0), "driver_pool", CUSIM_POOL_MEMORY}};
    for (auto [created, name, kind] : all) {
        for (cukeep_allocator source : {created, stack(name)}) {
            char *block = allocate(source, 100);
            CHECK(cusim_is_alive(kind, block));
            release(block);
            CHECK_OK(cukeep_allocator_destroy(source));
        }
    }
    check_all_released();
    CHECK_REFUSED(CUKEEP_ERROR_UNAVAILABLE, cukeep_allocator_create_driver_pool, CUKEEP_HOST, 0);
}

CASE(upstreams_and_streams_of_another_device_are_refused, on_sim) {
    const cukeep_allocator here = stack("plain");
    for (int32_t other : {1, CUKEEP_HOST}) {
        const cukeep_bin there{KIB, GET(cukeep_allocator_create, other)};
        CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_allocator_create_fallback, here, there.allocator);
        CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_allocator_create_binning, here, &there, 1);
        CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_malloc, there.allocator, 1, new_stream());
        CHECK_STATUS(cukeep_device_set_allocator(0, there.allocator), CUKEEP_ERROR_INVALID_ARGUMENT);
    }
}

CASE(binning_takes_256_bins_and_a_stack_4096_allocators, on_host) {
    std::vector<cukeep_bin> bins;
    const cukeep_allocator plain = host_memory();
    for (size_t size = 1; size <= 257; ++size) bins.push_back({size, plain});
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_allocator_create_binning, plain, bins.data(), 257);
    const cukeep_allocator wide = GET(cukeep_allocator_create_binning, plain, bins.data(), 256);
    for (cukeep_bin &bin : bins) bin.allocator = wide;
    GET(cukeep_allocator_create_binning, plain, bins.data(), 15);
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_allocator_create_binning, plain, bins.data(), 16);
}

CASE(a_stack_is_at_most_64_deep, on_host) {
    cukeep_allocator top = host_memory();
    for (int depth = 1; depth < 64; ++depth) top = GET(cukeep_allocator_create_statistics, top);
    release(allocate(top, 1));
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_allocator_create_statistics, top);
}

CASE(the_driver_pool_keeps_up_to_its_release_threshold, on_sim, each("THRESHOLD", {"0", "64M"})) {
    const cukeep_allocator pool = stack("driver_pool(" + parameter("THRESHOLD") + ")");
    const cukeep_stream stream = new_stream();
    release(allocate(pool, MIB, stream));
    CHECK_OK(cukeep_stream_synchronize(stream));
    CHECK_EQ(cusim_bytes_in_use(0) > 0, parameter("THRESHOLD") != "0");
    CHECK_OK(cukeep_allocator_trim(pool, 0));
    CHECK_EQ(cusim_bytes_in_use(0), 0);
}

CASE(the_driver_pools_memory_survives_a_reset_and_is_still_freed, on_sim,
     each("STACK", {"driver_pool", "driver_pool | pool"})) {
    const cukeep_allocator pool = stack(parameter("STACK"));
    const cukeep_stream stream = new_stream();
    const cukeep_buffer buffer = GET(cukeep_buffer_create, pool, MIB, stream);
    char *block = allocate(pool, MIB);
    CHECK_CUDA(cuDevicePrimaryCtxReset(0));
    CHECK(cusim_live_count(CUSIM_POOL_MEMORY) > 0);
    CHECK_REFUSED(CUKEEP_ERROR_RUNTIME_DOWN, cukeep_malloc, pool, MIB, DEFAULT_STREAM);
    release(block);
    for (uint64_t id : {buffer.id, pool.id, stream.id}) CHECK_OK(cukeep_destroy(id));
    CHECK_OK(cukeep_allocator_destroy(stack("driver_pool")));
    CHECK_OK(cukeep_flush());
    CHECK_EQ(std::string(cusim_leaks()), "");
    CHECK_EQ(cusim_bytes_in_use(0), 0);
}

CASE(a_callback_gets_the_stream_and_its_own_pointer_and_size_back, on_both, each("SKEW", {"0", "16"})) {
    Source &source = Source::create(SIZE_MAX, std::stoul(parameter("SKEW")));
    const cukeep_stream own = new_stream(), other = new_stream();
    for (size_t size : {1, 256, 1000}) {
        char *block = allocate(source.allocator, size, own);
        CHECK(is_aligned(block, 256) && source.last_stream == native(own));
        CHECK_OK(cukeep_stream_fill(other, block, 1, size));
        CHECK_OK(cukeep_free(block, other));
        CHECK_OK(cukeep_flush());
        CHECK(source.bytes == 0 && source.last_stream == native(other));
    }
}

CASE(only_a_stream_ordered_callback_gets_a_block_back_early, on_both, each("FLAGS", {"0", "1"})) {
    Source &source = Source::create(SIZE_MAX, 0, std::stoul(parameter("FLAGS")));
    const cukeep_stream stream = new_stream();
    char *block = allocate(source.allocator, KIB, stream);
    Stall &stall = stall_stream(stream);
    release(block);
    CHECK(for_a_while([&] { return source.bytes == (parameter("FLAGS") == "0" ? KIB : 0); }));
    stall.resume.open();
    CHECK(eventually([&] { return source.bytes == 0; }));
}

CASE(binning_uses_the_smallest_bin_that_holds_the_size, on_both) {
    Source &small = Source::create(), &large = Source::create(), &rest = Source::create();
    cukeep_bin bins[] = {{4000, large.allocator}, {1000, small.allocator}};
    const cukeep_allocator binning = GET(cukeep_allocator_create_binning, rest.allocator, bins, 2);
    std::vector<char *> blocks;
    for (size_t size : {1, 1000, 1001, 4000, 4001}) blocks.push_back(allocate(binning, size));
    CHECK(small.bytes == 1001 && large.bytes == 5001 && rest.bytes == 4001);
    std::for_each(blocks.begin(), blocks.end(), release);
    CHECK_EQ(small.bytes + large.bytes + rest.bytes, 0);
    bins[0].size = 1000;
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_allocator_create_binning, rest.allocator, bins, 2);
}

CASE(limiting_counts_rounded_sizes_and_not_its_upstreams_failures, on_both) {
    const cukeep_allocator limited = GET(cukeep_allocator_create_limiting, stack("plain"), 1000);
    char *most = allocate(limited, 513);
    check_full(limited, 257);
    allocate(limited, 1);
    check_full(limited, 1);
    release(most);
    allocate(limited, 768);

    const cukeep_allocator over_less = stack("arena(1K) | limiting(2K)");
    check_full(over_less, 2 * KIB);
    allocate(over_less, KIB);
}

CASE(statistics_count_in_nested_scopes, on_both) {
    const cukeep_allocator counted = stack("arena(4K) | statistics | prefetch");
    const auto pop = [&] { return figures(filled(cukeep_allocator_pop_statistics, counted)); };
    char *old = allocate(counted, 1000);
    CHECK_OK(cukeep_allocator_push_statistics(counted));
    allocate(counted, 10);
    CHECK_OK(cukeep_allocator_push_statistics(counted));
    release(allocate(counted, 200));
    check_full(counted, MIB);
    release(old);
    CHECK_EQ(figures(statistics(counted)), "10 1210 1210 1 3 3");
    CHECK_EQ(pop(), "-1000 200 200 -1 1 1");
    CHECK_EQ(pop(), "-990 210 210 0 2 2");
    CHECK_EQ(figures(statistics(counted)), "10 1210 1210 1 3 3");

    cukeep_statistics unused = statistics(counted);
    CHECK_STATUS(cukeep_allocator_pop_statistics(counted, &unused), CUKEEP_ERROR_INVALID_ARGUMENT);
    CHECK_STATUS(cukeep_allocator_get_statistics(stack("pool"), &unused), CUKEEP_ERROR_INVALID_ARGUMENT);
    for (int depth = 0; depth < 1024; ++depth) CHECK_OK(cukeep_allocator_push_statistics(counted));
    CHECK_STATUS(cukeep_allocator_push_statistics(counted), CUKEEP_ERROR_INVALID_ARGUMENT);
}

CASE(statistics_lose_nothing_between_threads, on_host) {
    const cukeep_allocator counted = stack("pool | statistics");
    on_threads(4, [&](int) {
        for (int round = 0; round < 5000; ++round) release(allocate(counted, 10));
    });
    const cukeep_statistics all = statistics(counted);
    CHECK(all.current_bytes == 0 && all.total_bytes == 200'000 && all.total_count == 20'000 && all.peak_count <= 4);
}

CASE(tracking_lists_what_is_outstanding, on_both) {
    const cukeep_allocator tracking = stack("pool | tracking");
    char *first = allocate(tracking, 10), *freed = allocate(tracking, 20), *last = allocate(tracking, 30);
    release(freed);
    cukeep_allocation list[3] = {};
    CHECK_EQ(GET(cukeep_allocator_list_outstanding, tracking, list, 1), 2);
    CHECK(list[0].pointer == first && list[0].size == 10 && !list[1].pointer);
    CHECK_EQ(GET(cukeep_allocator_list_outstanding, tracking, list, 3), 2);
    CHECK(list[1].pointer == last && list[1].size == 30 && !list[2].pointer);

    const std::string report = report_of(tracking);
    CHECK_CONTAINS(report, harness::show(list[1].pointer) + ": 30 bytes");
    char cut[] = "???????";
    CHECK_EQ(GET(cukeep_allocator_describe_outstanding, tracking, cut, 5), report.size());
    CHECK_EQ(std::string(cut, 7), report.substr(0, 4) + '\0' + "??");
    release(first);
    release(last);
    CHECK_EQ(report_of(tracking), "");
}

CASE(backtraces_name_the_caller_and_only_on_request, on_host) {
    for (uint32_t flags : {0, CUKEEP_TRACKING_BACKTRACES}) {
        const cukeep_allocator tracking = GET(cukeep_allocator_create_tracking, host_memory(), flags);
        allocate(tracking, 1);
        CHECK_EQ(report_of(tracking).find("allocators") != std::string::npos, flags != 0);
    }
}

CASE(aligned_applies_from_its_threshold, on_both) {
    const cukeep_allocator aligned = GET(cukeep_allocator_create_aligned, stack("pool"), 64 * KIB, 1000);
    for (int round = 0; round < 20; ++round) {
        const uint64_t before = usage(aligned).in_use;
        allocate(aligned, 999);
        CHECK_EQ(usage(aligned).in_use - before, KIB);
        CHECK(is_aligned(allocate(aligned, 1000 + 256 * round), 64 * KIB));
    }
    for (size_t alignment : {size_t(0), size_t(768), 2048 * MIB}) {
        CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_allocator_create_aligned, aligned, alignment, 0);
    }
}

CASE(prefetch_moves_managed_memory_and_lets_other_memory_pass, on_sim, each("SOURCE", {"managed", "plain", "pinned"})) {
    const cukeep_allocator prefetch = GET(cukeep_allocator_create_prefetch, stack(parameter("SOURCE") + " | pool"));
    allocate(prefetch, KIB, new_stream());
    if (parameter("SOURCE") == "managed") CHECK_EQ(cusim_call_count("cuMemPrefetchAsync"), 1);
    CHECK_EQ(first_vendor_error().code, 0);
}

CASE(fallback_turns_to_its_second_upstream_only_while_the_first_is_full, on_both) {
    Source &first = Source::create(KIB), &second = Source::create(KIB);
    const cukeep_allocator fallback = GET(cukeep_allocator_create_fallback, first.allocator, second.allocator);
    char *one = allocate(fallback, 1000), *two = allocate(fallback, 900);
    CHECK(first.bytes == 1000 && second.bytes == 900);
    check_full(fallback, 800);
    release(two);
    release(one);
    allocate(fallback, 800);
    CHECK(first.bytes == 800 && second.bytes == 0);
}

CASE(a_failure_callback_is_asked_until_it_gives_up_or_makes_room, on_both, each("FREE", {"free", "free_later"})) {
    static char *hog;
    const auto callback = +[](void *asked, size_t size) -> int32_t {
        CHECK_EQ(size, KIB);
        if (++*static_cast<int *>(asked) < 3) return 1;
        if (!hog) return 0;
        CHECK_OK((parameter("FREE") == "free" ? cukeep_free : cukeep_free_later)(std::exchange(hog, nullptr), {}));
        return 1;
    };
    int asked = 0;
    const cukeep_allocator top =
        GET(cukeep_allocator_create_failure_callback, stack("arena(1K)"), PROCESS, callback, &asked);
    hog = allocate(top, KIB);
    CHECK_EQ(asked, 0);
    allocate(top, KIB);
    CHECK_EQ(asked, 3);
    check_full(top, KIB);
}

CASE(a_pool_lists_the_chunks_that_it_has_reserved, on_sim, each("STACK", {"pool | statistics", "virtual | pool"})) {
    const cukeep_allocator pool = stack(parameter("STACK"));
    CHECK_EQ(GET(cukeep_allocator_list_chunks, pool, nullptr, 0), 0);
    char *const blocks[] = {allocate(pool, KIB), allocate(pool, 100 * MIB)};
    cukeep_allocation list[16] = {};
    const size_t count = GET(cukeep_allocator_list_chunks, pool, list, 16);
    size_t total = 0, found = 0;
    char *end = nullptr;
    for (size_t i = 0; i < count; ++i) {
        char *const start = static_cast<char *>(list[i].pointer);
        CHECK(start >= end);
        end = start + list[i].size, total += list[i].size;
        for (char *block : blocks) found += start <= block && block < end;
    }
    CHECK_EQ(total, usage(pool).reserved);
    CHECK_EQ(found, 2);
    for (char *block : blocks) release(block);
    CHECK_OK(cukeep_allocator_trim(pool, 0));
    CHECK_EQ(GET(cukeep_allocator_list_chunks, pool, list, 16), 0);
    size_t unused;
    CHECK_EQ(cukeep_allocator_list_chunks(stack("plain"), list, 16, &unused), CUKEEP_ERROR_INVALID_ARGUMENT);
}
