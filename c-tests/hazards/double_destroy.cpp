// An object is destroyed twice, through a copy, or by someone who only borrowed it.
#include "fake.h"

CASE(after_reuse_without_cukeep, twin("dead object")) {
    void *old = fake_create(nullptr);
    fake_destroy(old);
    void *newcomer = fake_create(nullptr);
    CHECK_EQ(newcomer, old);
    fake_destroy(old);
    fake_use(newcomer);
}

CASE(after_reuse_it_is_stale_and_the_newcomer_is_unharmed) {
    std::vector<uint64_t> old;
    for (int round = 0; round < 100; ++round) {
        const cukeep_handle newcomer = adopt_fake(fake_create(nullptr));
        const cukeep_stream of_another_kind = host_stream();
        for (uint64_t id : old) {
            CHECK_STATUS(cukeep_destroy(id), CUKEEP_ERROR_STALE);
            CHECK_STATUS(cukeep_destroy_later(id), CUKEEP_ERROR_STALE);
        }
        fake_use(GET(cukeep_handle_native, newcomer));
        for (uint64_t id : {newcomer.id, of_another_kind.id}) {
            CHECK_OK(cukeep_destroy(id));
            old.push_back(id);
        }
        CHECK_EQ(fake_live_count(), 0);
    }
}

CASE(a_shared_count_without_cukeep, twin("dead object")) {
    void *native = fake_create(nullptr);
    int owners = 2;
    for (int destroy_by_first_owner = 0; destroy_by_first_owner < 2; ++destroy_by_first_owner) {
        if (--owners == 0) fake_destroy(native);
    }
    fake_use(native);
}

CASE(it_cannot_spend_the_reference_of_a_clone) {
    const cukeep_handle original = adopt_fake(fake_create(nullptr)), copy{GET(cukeep_clone, original.id)};
    CHECK_OK(cukeep_handle_destroy(original));
    CHECK_STATUS(cukeep_handle_destroy(original), CUKEEP_ERROR_STALE);
    fake_use(GET(cukeep_handle_native, copy));
    CHECK_OK(cukeep_handle_destroy(copy));
    CHECK_EQ(fake_live_count(), 0);
}

CASE(a_borrowed_handle_is_never_destroyed) {
    void *native = fake_create(nullptr);
    const cukeep_runtime runtime = new_runtime();
    const cukeep_handle borrowed = GET(cukeep_handle_adopt, runtime, native, nullptr, 0);
    GET(cukeep_handle_adopt_with, runtime, native, nullptr, nullptr, 0);
    CHECK_EQ(GET(cukeep_handle_native, borrowed), native);
    CHECK_OK(cukeep_handle_destroy(borrowed));
    CHECK_OK(cukeep_runtime_shutdown(runtime, CUKEEP_SHUTDOWN_RELEASE));
    fake_destroy(native);
}

CASE(a_borrowed_or_default_stream_is_never_destroyed, each("STREAM", {"created", "default"})) {
    void *native = parameter("STREAM") == "created" ? GET(cukeep_stream_native, host_stream()) : nullptr;
    for (int round = 0; round < 3; ++round) {
        const cukeep_stream borrowed = GET(cukeep_stream_borrow, CUKEEP_HOST, native, 0);
        enqueue(borrowed, noting('a'));
        CHECK_OK(cukeep_stream_synchronize(borrowed));
        CHECK_OK(cukeep_stream_destroy(borrowed));
        CHECK_OK(cukeep_stream_destroy(DEFAULT_STREAM));
    }
    CHECK_EQ(notes(), "aaa");
}
