// Paths and logs.
#include "support.h"

#include "objects.h"

static cukeep_allocator log_to(const char *path) { return GET(cukeep_allocator_create_logging, host_memory(), path); }

CASE(a_path_is_utf8) {
    CHECK_OK(cukeep_allocator_destroy(log_to("\xe8\xa8\x98\xe9\x8c\xb2.csv")));
    CHECK_EQ(count_lines(L"\u8a18\u9332.csv"), 1);
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_allocator_create_logging, host_memory(), "\xe9.csv");
    CHECK_CONTAINS(cukeep_last_error(), "UTF-8");
    CHECK_STATUS(cukeep_library_set_path("cublas", "\xe9.dll"), CUKEEP_ERROR_INVALID_ARGUMENT);
}

CASE(an_open_log_can_be_read_and_the_next_takes_a_numbered_file) {
    const cukeep_allocator first = log_to("log.csv");
    const cukeep_buffer buffer = GET(cukeep_buffer_create, first, KIB, DEFAULT_STREAM);
    CHECK_OK(cukeep_allocator_flush_log(first));
    CHECK_OK(cukeep_allocator_destroy(log_to("log.csv")));
    CHECK_EQ(count_lines(L"log.csv"), 2);
    CHECK_EQ(count_lines(L"log.csv.1"), 1);
    for (uint64_t id : {buffer.id, first.id}) CHECK_OK(cukeep_destroy(id));
    CHECK_OK(cukeep_allocator_destroy(log_to("log.csv")));
    CHECK_EQ(count_lines(L"log.csv"), 1);
}
