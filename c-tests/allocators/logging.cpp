// The logging adaptor: its columns, a full disk, fork and exit.
#include "support.h"

namespace {

const char *const HEADER = "Thread,Time,Action,Pointer,Size,Stream";

std::string hex(const void *pointer) { return pointer ? harness::show(pointer) : "0x0"; }

// Checks a row's thread and the form of its time, and gives the other columns.
std::string after_time(const std::string &row, pid_t thread) {
    const std::string start = std::to_string(thread) + ',', form = "00:00:00.000000,";
    CHECK_EQ(row.substr(0, start.size()), start);
    std::string time = row.substr(start.size(), form.size());
    std::replace_if(time.begin(), time.end(), [](char letter) { return std::isdigit(letter); }, '0');
    CHECK_EQ(time, form);
    return row.substr(start.size() + form.size());
}

void churn(cukeep_allocator allocator, int rounds) {
    for (int round = 0; round < rounds; ++round) release(allocate(allocator, 100));
}

} // namespace

CASE(rows_have_rmms_columns, on_both) {
    std::ofstream("log.csv") << std::string(10'000, 'x');
    const cukeep_allocator log = GET(cukeep_allocator_create_logging, stack("arena(4K)"), "log.csv");
    const cukeep_stream stream = new_stream(), other = new_stream();
    char *block = allocate(log, 1000, stream);
    CHECK_OK(cukeep_free(block, other));
    CHECK_OK(cukeep_allocator_flush_log(log));
    std::vector<std::string> rows = lines_of("log.csv");
    CHECK_EQ(rows.size(), 3);
    CHECK_EQ(rows[0], HEADER);
    CHECK_EQ(after_time(rows[1], gettid()), "allocate," + hex(block) + ",1000," + hex(native(stream)));
    CHECK_EQ(after_time(rows[2], gettid()), "free," + hex(block) + ",1000," + hex(native(other)));

    check_full(log, 5000, stream);
    CHECK_OK(cukeep_allocator_destroy(log));
    CHECK_EQ(after_time(lines_of("log.csv").at(3), gettid()), "allocate failure,0x0,5000," + hex(native(stream)));
}

CASE(rows_of_many_threads_are_whole_and_can_be_replayed, on_host) {
    const cukeep_allocator log = stack("pool | logging(log.csv)");
    on_threads(4, [&](int) { churn(log, 2000); });
    CHECK_OK(cukeep_allocator_destroy(log));
    const std::vector<std::string> rows = lines_of("log.csv");
    CHECK_EQ(rows.size(), 1 + 4 * 2 * 2000);
    std::map<void *, bool> is_live;
    for (size_t index = 1; index < rows.size(); ++index) {
        char action[16];
        void *pointer;
        const std::string rest = after_time(rows[index], std::stoi(rows[index]));
        CHECK_EQ(std::sscanf(rest.c_str(), "%15[a-z],%p,100,", action, &pointer), 2);
        CHECK_EQ(std::string(action), (is_live[pointer] ^= true) ? "allocate" : "free");
    }
}

CASE(a_full_disk_fails_no_allocation_and_is_reported, on_both, each("ROUNDS", {"1", "5000"})) {
    const cukeep_allocator log = stack("pool | logging(/dev/full)");
    churn(log, std::stoi(parameter("ROUNDS")));
    for (int repeat = 0; repeat < 2; ++repeat) {
        CHECK_STATUS(cukeep_allocator_flush_log(log), CUKEEP_ERROR_VENDOR);
        CHECK_EQ(cukeep_last_vendor_code(), ENOSPC);
        churn(log, 1);
    }
    const cukeep_vendor_error error = first_vendor_error();
    CHECK_EQ(error.code, ENOSPC);
    CHECK_CONTAINS(error.message, "/dev/full");
    CHECK_OK(cukeep_allocator_destroy(log));
    CHECK_EQ(counters().live, 0);
    CHECK_EQ(cusim_bytes_in_use(0), 0);
}

CASE(a_second_log_takes_a_numbered_file_only_while_the_first_is_open, on_host) {
    const cukeep_allocator first = stack("logging(log.csv)"), second = stack("logging(log.csv)");
    churn(first, 1);
    churn(second, 2);
    CHECK_OK(cukeep_allocator_destroy(first));
    CHECK_OK(cukeep_allocator_destroy(second));
    CHECK_EQ(lines_of("log.csv").size(), 3);
    CHECK_EQ(lines_of("log.csv.1").size(), 5);
    CHECK_OK(cukeep_allocator_destroy(stack("logging(log.csv)")));
    CHECK_EQ(lines_of("log.csv").size(), 1);
}

CASE(fork_without_cukeep, on_host, twin("is 2, not 1")) {
    FILE *log = std::fopen("log.csv", "w");
    std::fputs("row\n", log);
    in_child([] {});
    std::fclose(log);
    CHECK_EQ(lines_of("log.csv").size(), 1);
}

CASE(a_forked_child_does_not_repeat_or_replace_its_parents_rows, on_host,
     env("CUKEEP_ALLOCATOR", "pool | logging(log.csv)")) {
    const cukeep_allocator log = GET(cukeep_device_get_allocator, CUKEEP_HOST);
    char *block = allocate(log, 100);
    in_child([&] {
        release(block);
        CHECK_STATUS(cukeep_allocator_flush_log(log), CUKEEP_ERROR_FORKED);
        CHECK_OK(cukeep_allocator_destroy(log));
        churn(GET(cukeep_device_get_allocator, CUKEEP_HOST), 2);
    });
    CHECK_OK(cukeep_allocator_flush_log(log));
    CHECK_EQ(lines_of("log.csv").size(), 2);
    const std::vector<std::string> rows = lines_of("log.csv.1");
    CHECK_EQ(rows.size(), 5);
    CHECK(std::stoi(rows[1]) != gettid());
}

CASE(the_log_is_whole_however_its_allocator_ends, on_both,
     each("END", {"exit", "exit_on_a_thread", "abandon", "release"})) {
    static const auto check_whole = [] { CHECK_EQ(lines_of("log.csv").size(), 7); };
    std::atexit(check_whole);
    churn(stack("pool | logging(log.csv)"), 3);
    CHECK_EQ(lines_of("log.csv").size(), 0);
    const std::string end = parameter("END");
    if (end == "exit") return;
    if (end == "exit_on_a_thread") on_thread([] { std::exit(0); });
    CHECK_OK(cukeep_runtime_shutdown(PROCESS, end == "release"));
    check_whole();
}

CASE(a_forked_child_may_end_without_exit_handlers, on_host) {
    in_child([] {
        churn(stack("pool | logging(log.csv)"), 3);
        _exit(0);
    });
    CHECK_EQ(lines_of("log.csv").size(), 7);
}

CASE(an_unbuffered_log_has_each_row_at_once, on_host, each("WAY", {"description", "one", "all", "all_before"})) {
    const std::string way = parameter("WAY");
    if (way == "all_before") CHECK_OK(cukeep_allocator_unbuffer_log({0}));
    const cukeep_allocator other = stack("logging(other.csv, unbuffered=no)");
    const cukeep_allocator log =
        stack(way == "description" ? "logging(log.csv, unbuffered) | tracking" : "logging(log.csv) | tracking");
    char *block = allocate(log, 100);
    if (way == "one") CHECK_OK(cukeep_allocator_unbuffer_log(log));
    if (way == "all") CHECK_OK(cukeep_allocator_unbuffer_log({0}));
    CHECK_EQ(lines_of("log.csv").size(), 2);
    release(block);
    CHECK_EQ(lines_of("log.csv").size(), 3);
    churn(other, 1);
    CHECK_EQ(lines_of("other.csv").size(), way == "all" || way == "all_before" ? 3 : 0);
    CHECK_STATUS(cukeep_allocator_unbuffer_log(stack("pool")), CUKEEP_ERROR_INVALID_ARGUMENT);
}

CASE(the_log_is_whole_after_a_reset, on_sim) {
    std::atexit([] { CHECK_EQ(lines_of("log.csv").size(), 7); });
    const cukeep_allocator log = stack("pool | logging(log.csv)");
    churn(log, 3);
    CHECK_CUDA(cuDevicePrimaryCtxReset(0));
    CHECK_STATUS(cukeep_device_check(0), CUKEEP_ERROR_RUNTIME_DOWN);
    CHECK_OK(cukeep_allocator_destroy(log));
}

CASE(the_default_allocator_logs_to_another_file_after_a_reset, on_sim) {
    setenv("CUKEEP_ALLOCATOR", "pool | logging(log.csv, unbuffered=yes)", 1);
    for (int rounds : {3, 2, 1}) {
        const cukeep_allocator log = GET(cukeep_device_get_allocator, 0);
        churn(log, rounds);
        CHECK_OK(cukeep_allocator_destroy(log));
        CHECK_CUDA(cuDevicePrimaryCtxReset(0));
        CHECK_STATUS(cukeep_device_check(0), CUKEEP_ERROR_RUNTIME_DOWN);
    }
    CHECK_EQ(lines_of("log.csv").size(), 7);
    CHECK_EQ(lines_of("log.csv.1").size(), 5);
    CHECK_EQ(lines_of("log.csv.2").size(), 3);
}

CASE(the_default_allocators_of_two_devices_share_a_log_that_is_no_file, on_sim) {
    CHECK_EQ(symlink("/dev/null", "log.csv"), 0);
    setenv("CUKEEP_ALLOCATOR", "pool | logging(log.csv)", 1);
    for (int device : {0, 1}) CHECK_OK(cukeep_allocator_destroy(GET(cukeep_device_get_allocator, device)));
    CHECK(access("log.csv.1", F_OK) != 0);
}

// To exit quickly, a program leaks its allocator, and with it the rows that are still buffered.
CASE(exit_without_cukeep, on_host, twin("is 0, not 1")) {
    in_child([] { *new std::ofstream("log.csv") << "row\n"; });
    CHECK_EQ(lines_of("log.csv").size(), 1);
}

CASE(exit_releases_nothing_of_a_million_objects_and_the_log_is_whole, on_host, time_limit(120)) {
    constexpr size_t COUNT = 1'000'000;
    static std::vector<cukeep_buffer> buffers;
    static Source *source;
    std::atexit([] {
        for (cukeep_buffer buffer : buffers) CHECK_OK(cukeep_buffer_destroy(buffer));
        CHECK_EQ(counters().released, 0);
        CHECK(source->bytes >= COUNT * 256);
        const std::vector<std::string> rows = lines_of("log.csv");
        CHECK_EQ(rows.size(), 1 + COUNT);
        CHECK_CONTAINS(rows.back(), ",1,0x");
    });
    source = &Source::create();
    const cukeep_allocator log = GET(cukeep_allocator_create_logging, pool_over(source->allocator, 0, 0), "log.csv");
    buffers.resize(COUNT);
    for (cukeep_buffer &buffer : buffers) CHECK(cukeep_buffer_create(log, 1, DEFAULT_STREAM, &buffer) == CUKEEP_OK);
}
