// Bad arguments get their status, leave outputs unwritten and harm nothing.
#include "kinds.h"

namespace {

constexpr cukeep_status INVALID_ID = CUKEEP_ERROR_INVALID_ID, INVALID_ARGUMENT = CUKEEP_ERROR_INVALID_ARGUMENT;

void must_not_run(void *) { CHECK(!"a refused object was destroyed"); }
int32_t must_not_run_with(void *native, void *) { return must_not_run(native), 0; }
void *allocate_nothing(void *, size_t, void *) { return nullptr; }
void must_not_free(void *, void *pointer, size_t, void *) { must_not_run(pointer); }

void check_never_issued(uint64_t id, const Objects &good) {
    CHECK_STATUS(cukeep_destroy(id), INVALID_ID);
    CHECK_STATUS(cukeep_destroy_later(id), INVALID_ID);
    cukeep_finalize(reinterpret_cast<void *>(id));
    check_untyped_uses_refused(id, INVALID_ID, good);
    for (int kind = 0; kind < KINDS; ++kind) {
        CHECK_STATUS(destroy_as(Kind(kind), id), INVALID_ID);
        check_uses_refused(Kind(kind), id, INVALID_ID, good);
    }
}

// The objects work, and no refused call has left another behind.
void check_no_trace(const Objects &good) {
    check_unharmed(good);
    CHECK_EQ(counters().live, 0);
}

} // namespace

CASE(a_million_random_ids) {
    const Objects good;
    std::mt19937_64 random(1);
    for (int round = 0; round < 1'000'000; ++round) {
        const uint64_t id = random();
        CHECK_STATUS(cukeep_destroy(id), INVALID_ID);
        CHECK_REFUSED(INVALID_ID, cukeep_clone, id);
        if (round % 500 == 0) check_never_issued(id, good);
    }
    check_no_trace(good);
}

CASE(small_numbers_addresses_and_extremes) {
    const Objects good;
    for (uint64_t id = 1; id < 300; ++id) check_never_issued(id, good), check_never_issued(0 - id, good);
    for (int bit = 0; bit < 64; ++bit) check_never_issued(uint64_t{1} << bit, good);
    check_never_issued(reinterpret_cast<uint64_t>(&good), good);
    check_no_trace(good);
}

CASE(ids_cut_to_32_bits, repeat(20)) {
    const Objects good;
    for (uint64_t id : good.ids()) {
        CHECK(uint32_t(id) != 0);
        check_never_issued(uint32_t(id), good);
        check_never_issued(int64_t{int32_t(id)}, good);
    }
    check_no_trace(good);
}

// One flipped bit may name a neighbour or an earlier generation, but with one object there is no other to name.
CASE(an_id_with_one_bit_flipped_names_nothing) {
    const uint64_t id = noted('a');
    for (int bit = 0; bit < 64; ++bit) {
        const cukeep_status status = cukeep_destroy(id ^ uint64_t{1} << bit);
        CHECK(status == INVALID_ID || status == CUKEEP_ERROR_STALE);
    }
    CHECK_EQ(notes(), "");
    CHECK_OK(cukeep_destroy(id));
}

CASE(ids_of_the_wrong_kind) {
    const Objects good;
    for (int actual = 0; actual < KINDS; ++actual) {
        for (int wanted = 0; wanted < KINDS; ++wanted) {
            if (actual == wanted) continue;
            CHECK_STATUS(destroy_as(Kind(wanted), good.ids()[actual]), INVALID_ID);
            check_uses_refused(Kind(wanted), good.ids()[actual], INVALID_ID, good);
        }
    }
    check_no_trace(good);
}

// The contract gives no meaning to these, and does not say which of the two statuses they get.
CASE(null_ids_where_null_means_nothing) {
    const Objects good;
    void *pointer = nullptr;
    cukeep_buffer buffer{};
    for (cukeep_status status :
         {cukeep_handle_native({0}, &pointer), cukeep_buffer_data({0}, &pointer), cukeep_event_synchronize({0}),
          cukeep_malloc({0}, KIB, good.stream, &pointer), cukeep_buffer_create({0}, KIB, good.stream, &buffer),
          cukeep_stream_wait_event(good.stream, {0}), cukeep_depend(0, good.handle.id)}) {
        CHECK(status == INVALID_ID || status == INVALID_ARGUMENT);
    }
    CHECK(!pointer && !buffer.id);
    check_no_trace(good);
}

CASE(null_outputs) {
    const Objects good;
    int native;
    CHECK_OK(cukeep_event_record(good.event, good.stream));
    CHECK_OK(cukeep_event_synchronize(good.event));
#define CHECK_NEEDS_OUTPUT(function, ...) CHECK_STATUS(function(__VA_ARGS__, nullptr), INVALID_ARGUMENT)
    CHECK_NEEDS_OUTPUT(cukeep_clone, good.handle.id);
    CHECK_NEEDS_OUTPUT(cukeep_get_device, good.stream.id);
    CHECK_NEEDS_OUTPUT(cukeep_runtime_create, "test", 0);
    CHECK_NEEDS_OUTPUT(cukeep_device_runtime, CUKEEP_HOST);
    CHECK_NEEDS_OUTPUT(cukeep_handle_create, 0, "cublas");
    CHECK_NEEDS_OUTPUT(cukeep_handle_adopt, PROCESS, &native, must_not_run, 0);
    CHECK_NEEDS_OUTPUT(cukeep_handle_adopt_with, PROCESS, &native, must_not_run_with, nullptr, 0);
    CHECK_NEEDS_OUTPUT(cukeep_handle_native, good.handle);
    CHECK_NEEDS_OUTPUT(cukeep_stream_create, CUKEEP_HOST, 0, 0);
    CHECK_NEEDS_OUTPUT(cukeep_stream_borrow, CUKEEP_HOST, nullptr, 0);
    CHECK_NEEDS_OUTPUT(cukeep_stream_native, good.stream);
    CHECK_NEEDS_OUTPUT(cukeep_stream_query, good.stream);
    CHECK_NEEDS_OUTPUT(cukeep_event_create, CUKEEP_HOST, 0);
    CHECK_NEEDS_OUTPUT(cukeep_event_native, good.event);
    CHECK_NEEDS_OUTPUT(cukeep_event_query, good.event);
    CHECK_NEEDS_OUTPUT(cukeep_event_elapsed, good.event, good.event);
    CHECK_NEEDS_OUTPUT(cukeep_allocator_create, CUKEEP_HOST);
    CHECK_NEEDS_OUTPUT(cukeep_allocator_create_pool, good.allocator, MIB, 0);
    CHECK_NEEDS_OUTPUT(cukeep_allocator_create_limiting, good.allocator, MIB);
    CHECK_NEEDS_OUTPUT(cukeep_allocator_create_fallback, good.allocator, good.allocator);
    CHECK_NEEDS_OUTPUT(cukeep_allocator_create_callback, CUKEEP_HOST, PROCESS, allocate_nothing, must_not_free, &native,
                       0);
    CHECK_NEEDS_OUTPUT(cukeep_buffer_create, good.allocator, KIB, good.stream);
    CHECK_NEEDS_OUTPUT(cukeep_buffer_data, good.buffer);
    CHECK_NEEDS_OUTPUT(cukeep_buffer_size, good.buffer);
    CHECK_NEEDS_OUTPUT(cukeep_malloc, good.allocator, KIB, good.stream);
    CHECK_STATUS(cukeep_hold_create(nullptr), INVALID_ARGUMENT);
    CHECK_STATUS(cukeep_device_count(nullptr), INVALID_ARGUMENT);
    CHECK_STATUS(cukeep_get_counters(nullptr), INVALID_ARGUMENT);
    CHECK_STATUS(cukeep_get_first_vendor_error(nullptr), INVALID_ARGUMENT);
    check_no_trace(good);
}

CASE(null_functions_names_and_memory) {
    const Objects good;
    char byte;
    CHECK_STATUS(cukeep_stream_enqueue(good.stream, PROCESS, nullptr, nullptr), INVALID_ARGUMENT);
    CHECK_STATUS(cukeep_stream_fill(good.stream, nullptr, 0, 1), INVALID_ARGUMENT);
    CHECK_STATUS(cukeep_stream_copy(good.stream, nullptr, &byte, 1), INVALID_ARGUMENT);
    CHECK_STATUS(cukeep_stream_copy(good.stream, &byte, nullptr, 1), INVALID_ARGUMENT);
    CHECK_OK(cukeep_stream_fill(good.stream, nullptr, 0, 0));
    CHECK_OK(cukeep_stream_copy(good.stream, nullptr, nullptr, 0));
    CHECK_REFUSED(INVALID_ARGUMENT, cukeep_handle_create, 0, nullptr);
    CHECK_REFUSED(INVALID_ARGUMENT, cukeep_allocator_create_callback, CUKEEP_HOST, PROCESS, nullptr, must_not_free,
                  nullptr, 0);
    check_no_trace(good);
}

CASE(impossible_sizes, each("ALLOCATOR", {"plain", "pool", "limiting"})) {
    const Objects good;
    cukeep_allocator allocator{GET(cukeep_clone, good.allocator.id)};
    if (parameter("ALLOCATOR") == "pool") allocator = pool_over(allocator, 0, 0);
    if (parameter("ALLOCATOR") == "limiting") {
        CHECK_OK(cukeep_allocator_destroy(allocator));
        allocator = GET(cukeep_allocator_create_limiting, good.allocator, SIZE_MAX);
    }
    constexpr size_t half = SIZE_MAX / 2 + 1;
    for (size_t size : {SIZE_MAX, SIZE_MAX - 255, SIZE_MAX - 4096, half, half - 256, half / 4}) {
        CHECK_REFUSED(CUKEEP_ERROR_OUT_OF_MEMORY, cukeep_malloc, allocator, size, good.stream);
        CHECK_REFUSED(CUKEEP_ERROR_OUT_OF_MEMORY, cukeep_buffer_create, allocator, size, good.stream);
        CHECK_REFUSED(CUKEEP_ERROR_OUT_OF_MEMORY, cukeep_allocator_create_pool, allocator, size, 0);
    }
    const cukeep_allocator unbounded = pool_over(allocator, 0, SIZE_MAX);
    CHECK_OK(cukeep_free(GET(cukeep_malloc, unbounded, KIB, good.stream), good.stream));
    CHECK_OK(cukeep_allocator_destroy(unbounded));
    check_no_trace(good);
}

// The contract does not say which status this gets. To accept it is to crash later, on another thread.
CASE(a_copy_or_fill_that_wraps_around_the_address_space) {
    const Objects good;
    char bytes[2];
    CHECK(cukeep_stream_fill(good.stream, bytes, 0, SIZE_MAX) != CUKEEP_OK);
    CHECK(cukeep_stream_copy(good.stream, bytes, bytes + 1, SIZE_MAX) != CUKEEP_OK);
    check_no_trace(good);
}

CASE(unknown_flags_and_modes) {
    const Objects good;
    int native;
    for (int bit = 0; bit < 32; ++bit) {
        // Each of the lowest three is a release policy, and is refused only beside another.
        const uint32_t flag = 1u << bit, policies = bit < 3 ? flag | 1u << (bit + 1) % 3 : flag;
        CHECK_REFUSED(INVALID_ARGUMENT, cukeep_runtime_create, "test", flag);
        CHECK_REFUSED(INVALID_ARGUMENT, cukeep_handle_adopt, PROCESS, &native, must_not_run, policies);
        CHECK_REFUSED(INVALID_ARGUMENT, cukeep_handle_adopt_with, PROCESS, &native, must_not_run_with, nullptr,
                      policies);
        CHECK_REFUSED(INVALID_ARGUMENT, cukeep_stream_borrow, CUKEEP_HOST, nullptr, flag);
        if (bit == 0) continue; // STREAM_ORDERED, NON_BLOCKING, TIMING and RELEASE
        CHECK_REFUSED(INVALID_ARGUMENT, cukeep_allocator_create_callback, CUKEEP_HOST, PROCESS, allocate_nothing,
                      must_not_free, nullptr, flag);
        CHECK_REFUSED(INVALID_ARGUMENT, cukeep_stream_create, CUKEEP_HOST, flag, 0);
        if (flag != CUKEEP_EVENT_BLOCKING) CHECK_REFUSED(INVALID_ARGUMENT, cukeep_event_create, CUKEEP_HOST, flag);
        CHECK_STATUS(cukeep_runtime_shutdown(good.runtime, flag), INVALID_ARGUMENT);
        CHECK_STATUS(cukeep_runtime_shutdown(PROCESS, flag | 1), INVALID_ARGUMENT);
    }
    check_no_trace(good);
}

CASE(other_senseless_arguments) {
    const Objects good;
    int not_a_stream = 0;
    for (const char *name : {"", "blas", "../cublas"}) CHECK_REFUSED(INVALID_ARGUMENT, cukeep_handle_create, 0, name);
    CHECK_REFUSED(INVALID_ARGUMENT, cukeep_allocator_create_pool, good.allocator, 2 * MIB, MIB);
    CHECK_REFUSED(INVALID_ARGUMENT, cukeep_stream_borrow, CUKEEP_HOST, &not_a_stream, 0);
    cukeep_stream stream{};
    cukeep_handle handle{};
    for (cukeep_status status :
         {cukeep_stream_create(-2, 0, 0, &stream), cukeep_stream_create(INT32_MIN, 0, 0, &stream),
          cukeep_handle_create(CUKEEP_HOST, "cublas", &handle)}) {
        CHECK(status == INVALID_ARGUMENT || status == CUKEEP_ERROR_UNAVAILABLE);
    }
    CHECK(!stream.id && !handle.id);
    check_no_trace(good);
}
