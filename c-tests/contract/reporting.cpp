// Counters, errors and names.
#include "kinds.h"

namespace {

// In the order live, released, queued, abandoned, failed, stale destroys.
std::string tally() {
    const cukeep_counters now = counters();
    std::string text;
    for (uint64_t count : {now.live, now.released, now.queued, now.abandoned, now.failed, now.stale_destroys}) {
        text += (text.empty() ? "" : " ") + std::to_string(count);
    }
    return text;
}

cukeep_vendor_error first_vendor_error() {
    cukeep_vendor_error error;
    std::memset(&error, 0xa5, sizeof error);
    error.struct_size = sizeof error;
    CHECK_OK(cukeep_get_first_vendor_error(&error));
    CHECK(std::memchr(error.message, 0, sizeof error.message));
    return error;
}

void destroy_with_result(int32_t result) {
    const auto destructor = +[](void *native, void *) { return *static_cast<int32_t *>(native); };
    CHECK_OK(cukeep_handle_destroy(GET(cukeep_handle_adopt_with, PROCESS, &result, destructor, nullptr, 0)));
}

} // namespace

CASE(counters_count_objects_and_not_ids_runtimes_holds_or_chunks) {
    CHECK_EQ(tally(), "0 0 0 0 0 0");
    const Objects objects;
    CHECK_EQ(tally(), "5 0 0 0 0 0");
    for (uint64_t id : objects.ids()) CHECK_OK(cukeep_destroy(GET(cukeep_clone, id)));
    CHECK_EQ(tally(), "5 0 0 0 0 0");
    const cukeep_allocator pool = GET(cukeep_allocator_create_pool, objects.allocator, MIB, 0);
    void *pointer = GET(cukeep_malloc, pool, KIB, DEFAULT_STREAM);
    CHECK_EQ(tally(), "7 0 0 0 0 0");
    CHECK_OK(cukeep_free(pointer, DEFAULT_STREAM));
    CHECK_OK(cukeep_allocator_destroy(pool));
    check_unharmed(objects);
    CHECK_EQ(tally(), "0 7 0 0 0 0");
}

CASE(each_fate_has_its_counter) {
    const cukeep_runtime runtime = new_runtime();
    const uint64_t queued = noted('q'), abandoned = noted('a', runtime);
    const cukeep_hold hold = GET(cukeep_hold_create);
    CHECK_OK(cukeep_destroy(queued));
    CHECK_EQ(tally(), "2 0 1 0 0 0");
    CHECK_OK(cukeep_hold_destroy(hold));
    CHECK_OK(cukeep_flush());
    CHECK_EQ(tally(), "1 1 0 0 0 0");
    CHECK_OK(cukeep_runtime_shutdown(runtime, CUKEEP_SHUTDOWN_ABANDON));
    CHECK_EQ(tally(), "0 1 0 1 0 0");
    CHECK_OK(cukeep_destroy(abandoned));
    destroy_with_result(7);
    CHECK_EQ(tally(), "0 1 0 1 1 0");
    CHECK_STATUS(cukeep_destroy(queued), CUKEEP_ERROR_STALE);
    CHECK_STATUS(cukeep_destroy_later(abandoned), CUKEEP_ERROR_STALE);
    CHECK_STATUS(cukeep_destroy(1), CUKEEP_ERROR_INVALID_ID);
    CHECK_REFUSED(CUKEEP_ERROR_STALE, cukeep_clone, queued);
    CHECK_EQ(tally(), "0 1 0 1 1 2");
}

CASE(counters_keep_the_work_of_threads_that_have_ended) {
    for (int round = 0; round < 25; ++round) {
        uint64_t ids[4];
        on_threads(4, [&](int thread) {
            for (int index = 0; index < 100; ++index) CHECK_OK(cukeep_destroy(adopt([] {})));
            ids[thread] = adopt([] {});
        });
        CHECK_OK(cukeep_destroy(ids[0]));
    }
    CHECK_EQ(tally(), "75 10025 0 0 0 0");
}

CASE(a_struct_is_written_no_further_than_its_size) {
    noted('a');
    cukeep_counters older;
    std::memset(&older, 0xff, sizeof older);
    older.struct_size = offsetof(cukeep_counters, released);
    // A library may serve a shorter struct or refuse it.
    CHECK(cukeep_get_counters(&older) == CUKEEP_OK ? older.live == 1 : older.live == UINT64_MAX);
    CHECK_EQ(older.released, UINT64_MAX);

    cukeep_counters newer[2] = {};
    newer[0].struct_size = sizeof newer;
    CHECK_OK(cukeep_get_counters(newer));
    CHECK_EQ(newer[0].live, 1);

    cukeep_counters unset{};
    CHECK_STATUS(cukeep_get_counters(&unset), CUKEEP_ERROR_INVALID_ARGUMENT);
    CHECK_EQ(unset.live, 0);
}

CASE(the_first_vendor_error_is_kept) {
    CHECK_STATUS(cukeep_destroy(1), CUKEEP_ERROR_INVALID_ID);
    CHECK_EQ(cukeep_last_vendor_code(), 0);
    destroy_with_result(0);
    CHECK_EQ(first_vendor_error().code, 0);
    on_thread([] { destroy_with_result(-17); });
    destroy_with_result(99);
    CHECK_EQ(first_vendor_error().code, -17);
    CHECK_CONTAINS(first_vendor_error().message, "-17");
    CHECK_EQ(counters().failed, 2);
}

CASE(the_last_error_is_this_threads_latest_failure) {
    CHECK_EQ(std::string(cukeep_last_error()), "");
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_stream_create, CUKEEP_HOST, 1u << 31, 0);
    const std::string first = cukeep_last_error();
    CHECK_CONTAINS(first, "cukeep_stream_create");
    on_thread([] {
        CHECK_EQ(std::string(cukeep_last_error()), "");
        CHECK_STATUS(cukeep_destroy(1), CUKEEP_ERROR_INVALID_ID);
    });
    host_stream();
    CHECK_EQ(cukeep_last_error(), first);
    CHECK_STATUS(cukeep_destroy(1), CUKEEP_ERROR_INVALID_ID);
    CHECK_CONTAINS(cukeep_last_error(), "cukeep_destroy");
}

CASE(a_message_survives_a_long_or_malformed_name) {
    for (const std::string &letter : {std::string("x"), std::string("\xe2\x82\xac"), std::string("\xff%s%n")}) {
        std::string name;
        while (name.size() < 10'000) name += letter;
        CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_handle_create, 0, name.c_str());
        CHECK_CONTAINS(cukeep_last_error(), "cukeep_handle_create");
    }
}

CASE(statuses_have_their_fixed_numbers_and_names) {
    int number = 0;
#define CHECK_NEXT(status) CHECK_EQ(status, number++), CHECK_EQ(std::string(cukeep_status_name(status)), #status)
    CHECK_NEXT(CUKEEP_OK);
    CHECK_NEXT(CUKEEP_ERROR_STALE);
    CHECK_NEXT(CUKEEP_ERROR_INVALID_ID);
    CHECK_NEXT(CUKEEP_ERROR_INVALID_ARGUMENT);
    CHECK_NEXT(CUKEEP_ERROR_EXITING);
    CHECK_NEXT(CUKEEP_ERROR_FORKED);
    CHECK_NEXT(CUKEEP_ERROR_RUNTIME_DOWN);
    CHECK_NEXT(CUKEEP_ERROR_UNAVAILABLE);
    CHECK_NEXT(CUKEEP_ERROR_OUT_OF_MEMORY);
    CHECK_NEXT(CUKEEP_ERROR_VENDOR);
    CHECK_NEXT(CUKEEP_ERROR_BUSY);
    CHECK_NEXT(CUKEEP_ERROR_INTERNAL);
    for (cukeep_status unknown : {-1, INT32_MIN, INT32_MAX}) CHECK(cukeep_status_name(unknown));
    CHECK(CUKEEP_HOST == -1 && CUKEEP_SHUTDOWN_ABANDON == 0 && CUKEEP_SHUTDOWN_RELEASE == 1);
}

#if CUKEEP_VERSION != CUKEEP_VERSION_MAJOR * 1000000 + CUKEEP_VERSION_MINOR * 1000 + CUKEEP_VERSION_PATCH
#error "the version macros disagree"
#endif

CASE(the_version_is_the_projects) {
    CHECK_EQ(cukeep_version(), EXPECTED_VERSION);
    CHECK_EQ(CUKEEP_VERSION, EXPECTED_VERSION);
    CHECK_EQ((CUKEEP_VERSION_MAJOR * 1000 + CUKEEP_VERSION_MINOR) * 1000 + CUKEEP_VERSION_PATCH, EXPECTED_VERSION);
}

CASE(objects_know_their_device) {
    const Objects objects;
    for (int kind = STREAM; kind <= BUFFER; ++kind) CHECK_EQ(GET(cukeep_get_device, objects.ids()[kind]), CUKEEP_HOST);
}
