// Sizes, one-line descriptions and the default allocator.
#include "support.h"

namespace {

void check_refused(const std::string &description, const std::string &message) {
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_allocator_create_from_description, device(),
                  description.c_str());
    CHECK_CONTAINS(cukeep_last_error(), message);
}

cukeep_allocator default_allocator() { return GET(cukeep_device_get_allocator, device()); }

} // namespace

CASE(sizes_as_people_type_them, on_host) {
    const std::pair<const char *, size_t> sizes[] = {{"4GiB", 4096 * MIB},
                                                     {"4 gb", 4'000'000'000},
                                                     {"512M", 512 * MIB},
                                                     {"512m", 512 * MIB},
                                                     {"4gIb", 4096 * MIB},
                                                     {"2Gi", 2048 * MIB},
                                                     {"1kB", 1000},
                                                     {"1KiB", 1024},
                                                     {"1T", MIB * MIB},
                                                     {"1 TB", 1'000'000'000'000},
                                                     {"1.5 MiB", 1536 * KIB},
                                                     {".5k", 512},
                                                     {" 4096\t", 4096},
                                                     {"12 bytes", 12},
                                                     {"7B", 7},
                                                     {"1_000", 1000},
                                                     {"0", 0},
                                                     {"18446744073709551615", SIZE_MAX}};
    for (auto [text, size] : sizes) CHECK_EQ(GET(cukeep_parse_size, 99, text), size);
    for (const char *text : {"", " ", "GiB", "-1", "4 gigs", "1,5G", "1.5", "1.2.3M", "1e9", "0x10", "4 G iB", "101%",
                             "%", "nan%", "18446744073709551616", "99999999999T", "4\xff", "4\xc3\xa9"}) {
        CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_parse_size, CUKEEP_HOST, text);
    }
}

CASE(a_percentage_is_of_the_devices_memory, on_both, env("CUSIM_DEVICE_MEMORY", "67108864")) {
    const size_t total = is_host() ? sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) : 64 * MIB;
    CHECK_EQ(GET(cukeep_parse_size, device(), "100%"), total);
    CHECK_EQ(GET(cukeep_parse_size, device(), "12.5 %"), total / 8);
    CHECK_REFUSED(CUKEEP_ERROR_UNAVAILABLE, cukeep_parse_size, 99, "50%");
    check_full(stack("pool(maximum=50%)"), total / 2 + 1);
}

CASE(settings_by_position_or_name_in_any_case, on_both) {
    for (const char *text :
         {"pool(1M,2M)", "POOL(1m, MAXIMUM = 2MIB)", " Plain() | Pool ( maximum=2M , initial='1 MiB' ) "}) {
        const cukeep_allocator pool = stack(text);
        CHECK_EQ(usage(pool).reserved, MIB);
        allocate(pool, 2 * MIB);
        check_full(pool, 1);
    }
    const cukeep_allocator fixed = stack("Fixed-Size(blocks_per_chunk=3, block_size=1k)");
    allocate(fixed, 1);
    CHECK_EQ(usage(fixed).reserved, 3 * KIB);

    const cukeep_allocator two = stack("arena(1K) | fallback(to = pinned | pool(0, 4K) | statistics)");
    allocate(two, KIB);
    allocate(two, 4 * KIB);
    CHECK_EQ(statistics(two).current_bytes, 4 * KIB);

    SKIP_ON_WINDOWS("a file's name cannot hold a bar");
    stack("logging(\"Odd (name), | =.csv\")");
    CHECK_EQ(access("Odd (name), | =.csv", F_OK), 0);
}

CASE(binning_has_a_bin_for_each_doubling, on_host) {
    const cukeep_allocator binning = stack("statistics | binning(1K, 4K)");
    for (size_t size : {1, 1024, 1025, 2048, 2049, 4096, 4097}) allocate(binning, size);
    CHECK_EQ(statistics(binning).current_bytes, 3 * 2 * MIB + 4097);
}

CASE(an_error_points_at_the_word, on_host) {
    const std::pair<const char *, const char *> errors[] = {
        {"plain | pol", "\"pol\" at column 9"},
        {"pool(4 gigs)", "\"4 gigs\" at column 6"},
        {"pool(1M, max=2M)", "\"max\" at column 10"},
        {"pool(1M, 2M, 3M)", "\"3M\" at column 14"},
        {"pool(1M, initial=2M)", "\"initial\" at column 10"},
        {"pool(2M, 1M)", "\"pool\" at column 1"},
        {"pool | managed", "\"managed\" at column 8"},
        {"pool 1GiB", "\"1GiB\" at column 6"},
        {"pool, statistics", "column 5"},
        {"pool(1M", "\"(\" at column 5"},
        {"pool)", "\")\" at column 5"},
        {"arena", "\"arena\" at column 1"},
        {"pool ||", "column 7"},
        {"", "column 1"},
        {"pool | aligned(300)", "\"aligned\" at column 8"},
        {"tracking(maybe)", "\"maybe\" at column 10"},
        {"fixed_size(1K, many)", "\"many\" at column 16"},
        {"fallback(pool | limitng(1M))", "\"limitng\" at column 17"},
        {"logging(\xc3\xa9) | x", "\"x\" at column 14"},
        {"logging(no/such/folder)", "no/such/folder"}};
    for (auto [description, message] : errors) check_refused(description, message);
    check_all_released();
}

CASE(a_long_word_leaves_room_for_the_complaint, on_host) {
    check_refused("pool | " + std::string(1499, 'x'), "x\"... at column 8 ");
    const std::string message = cukeep_last_error();
    CHECK_EQ(message.substr(message.size() - 5), "x\"...");
}

CASE(a_typing_error_reserves_nothing_and_replaces_no_log, on_sim) {
    std::ofstream("log.csv") << "kept\n";
    check_refused("pool(1M) | logging(log.csv) | statistic", "statistic");
    CHECK_EQ(cusim_call_count("cuMemAlloc"), 0);
    CHECK_EQ(lines_of("log.csv").at(0), "kept");
}

CASE(descriptions_have_limits, on_host) {
    stack("pool" + std::string(4092, ' '));
    check_refused("pool" + std::string(4093, ' '), "4096");
    std::string nested = "plain", deep = "plain";
    for (int depth = 0; depth < 8; ++depth) nested = "fallback(" + nested + ")";
    stack(nested);
    check_refused("fallback(" + nested + ")", "nested");
    for (int depth = 1; depth < 64; ++depth) deep += "|pool";
    check_refused(deep + "|pool", "64");
    release(allocate(stack(deep), 1));
}

CASE(garbage_is_built_or_refused_and_leaves_nothing, on_host) {
    const char *const pieces[] = {"pool",
                                  "arena",
                                  "fixed_size",
                                  "binning",
                                  "aligned",
                                  "limiting",
                                  "fallback",
                                  "plain",
                                  "|",
                                  "|",
                                  "(",
                                  "(",
                                  ")",
                                  ")",
                                  ",",
                                  "=",
                                  "'",
                                  "\"",
                                  " ",
                                  "0",
                                  "1",
                                  "4K",
                                  "maximum",
                                  "\xff",
                                  "\xe2\x80\x83",
                                  "(18446744073709551615)",
                                  "(1K,18446744073709551615)",
                                  "(0)",
                                  "(4K)",
                                  "(0.001%)"};
    std::mt19937 random(1);
    int built = 0;
    for (int round = 0; round < 30'000; ++round) {
        std::string text = pieces[random() % 8];
        for (int count = random() % 6; count > 0; --count) text += pieces[random() % std::size(pieces)];
        cukeep_allocator allocator;
        const cukeep_status status = cukeep_allocator_create_from_description(CUKEEP_HOST, text.c_str(), &allocator);
        if (status == CUKEEP_ERROR_INVALID_ARGUMENT || status == CUKEEP_ERROR_OUT_OF_MEMORY) continue;
        CHECK_OK(status);
        CHECK_OK(cukeep_allocator_destroy(allocator));
        ++built;
    }
    CHECK(built > 1000);
    check_all_released();
}

// ---- The default allocator ----

CASE(the_default_is_one_pool_for_all_threads, on_both, each("CUKEEP_ALLOCATOR", {"", "pool(1M)"})) {
    on_threads(4, [](int) { allocate(default_allocator(), KIB); });
    CHECK_EQ(usage(default_allocator()).in_use, 4 * KIB);
}

// Only one such pool fits. A second caller that outwaits the limit builds it, and the first then fails to.
CASE(racing_first_callers_share_a_default_that_fits_only_once, on_sim, env("CUKEEP_ALLOCATOR", "pool(60%)"),
     env("CUSIM_DEVICE_MEMORY", "67108864"), each("CUKEEP_WAIT_LIMIT_MS", {"20", "20000"})) {
    static Stall &stall = Stall::create();
    cusim_set_hook("cuMemAlloc", [](void *) { stall.reached.is_open() ? void() : stall.stop(); }, nullptr);
    const Action use_default = [] { allocate(default_allocator(), KIB); };
    std::thread first(use_default);
    stall.reached.wait();
    if (parameter("CUKEEP_WAIT_LIMIT_MS") == "20") {
        use_default();
        stall.resume.open();
    } else {
        check_waits_for(stall, use_default);
        CHECK_EQ(cusim_call_count("cuMemAlloc"), 1);
    }
    first.join();
    CHECK_EQ(usage(default_allocator()).in_use, 2 * KIB);
}

CASE(each_device_builds_its_own_from_the_environment, on_sim,
     env("CUKEEP_ALLOCATOR", "Managed | Pool(1 MiB) | Statistics")) {
    CHECK(cusim_is_alive(CUSIM_MANAGED_MEMORY, allocate(default_allocator(), 10)));
    CHECK_EQ(statistics(default_allocator()).current_bytes, 10);
    CHECK(!cusim_context_was_created(1));
    CHECK_EQ(statistics(GET(cukeep_device_get_allocator, 1)).current_bytes, 0);
    CHECK_CUDA(cuDevicePrimaryCtxReset(0));
    CHECK_EQ(statistics(default_allocator()).current_bytes, 0);
    allocate(default_allocator(), 10);
}

CASE(an_error_in_the_environment_is_reported_and_can_be_overridden, on_both, env("CUKEEP_ALLOCATOR", "pool(1 gig)")) {
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_device_get_allocator, device());
    CHECK_CONTAINS(cukeep_last_error(), "CUKEEP_ALLOCATOR: \"1 gig\" at column 6");
    CHECK_OK(cukeep_device_set_allocator(device(), stack("plain")));
    allocate(default_allocator(), 1);
    CHECK_OK(cukeep_device_set_allocator(device(), {0}));
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_device_get_allocator, device());
}

// The default is the only owner of its pool, so replacing it frees the chunk under a live block.
CASE(the_default_is_replaced_under_a_live_allocation_without_cukeep, on_sim, twin("violation: bad-access")) {
    make_device_current();
    CUdeviceptr chunk_of_the_default;
    CHECK_CUDA(cuMemAlloc(&chunk_of_the_default, MIB));
    void *block = reinterpret_cast<void *>(chunk_of_the_default);
    CUdeviceptr replacement;
    CHECK_CUDA(cuMemAlloc(&replacement, MIB));
    CHECK_CUDA(cuMemFree(std::exchange(chunk_of_the_default, replacement)));
    cusim_touch(nullptr, block, KIB, 1);
}

CASE(the_default_is_replaced_under_live_allocations, on_both) {
    Source &source = Source::create();
    const cukeep_allocator pool = pool_over(source.allocator, MIB, 0);
    CHECK_OK(cukeep_device_set_allocator(device(), pool));
    CHECK_OK(cukeep_allocator_destroy(pool));
    const cukeep_allocator old = default_allocator();
    char *block = allocate(old, KIB);
    const cukeep_buffer buffer = GET(cukeep_buffer_create, old, KIB, DEFAULT_STREAM);
    CHECK_OK(cukeep_allocator_destroy(old));

    CHECK_OK(cukeep_device_set_allocator(device(), stack("statistics")));
    release(block);
    CHECK_EQ(source.bytes.load(), MIB);
    CHECK_OK(cukeep_buffer_destroy(buffer));
    CHECK_EQ(source.bytes.load(), 0);
    CHECK_EQ(statistics(default_allocator()).current_count, 0);
}

CASE(a_borrowed_default_works_until_it_is_replaced_and_keeps_nothing_alive, on_both) {
    const cukeep_allocator first = GET(cukeep_device_borrow_allocator, device());
    CHECK_EQ(GET(cukeep_device_borrow_allocator, device()).id, first.id);
    char *const block = allocate(first, KIB);
    CHECK_OK(cukeep_device_set_allocator(device(), {0}));
    void *unused;
    CHECK_EQ(cukeep_malloc(first, KIB, DEFAULT_STREAM, &unused), CUKEEP_ERROR_STALE);
    release(block);
    CHECK_OK(cukeep_flush());
    CHECK_EQ(counters().live, 0);
    // Even the mistake of destroying it only makes the next call build another.
    CHECK_OK(cukeep_allocator_destroy(GET(cukeep_device_borrow_allocator, device())));
    release(allocate(GET(cukeep_device_borrow_allocator, device()), KIB));
    CHECK_OK(cukeep_device_set_allocator(device(), {0}));
}

CASE(the_default_is_replaced_while_other_threads_allocate, on_both) {
    on_threads(3, [](int thread) {
        for (int round = 0; round < 500; ++round) {
            const cukeep_allocator allocator = thread == 0 ? stack("pool(4K)") : default_allocator();
            if (thread == 0)
                CHECK_OK(cukeep_device_set_allocator(device(), round % 2 ? allocator : cukeep_allocator{0}));
            char *block = allocate(allocator, KIB);
            CHECK_OK(cukeep_allocator_destroy(allocator));
            release(block);
        }
    });
    CHECK_OK(cukeep_device_set_allocator(device(), {0}));
    check_all_released();
}
