// The last id goes in a stream's host function, which may neither call the runtime nor wait for its stream.
#include "fake.h"

namespace {

void as_callback(const Action &function) { fake_run_callback(run_action, new Action(function)); }

} // namespace

CASE(a_handle_without_cukeep, twin("call in a callback")) {
    void *native = fake_create(nullptr);
    as_callback([=] { fake_destroy(native); });
}

// The usual owner of a stream waits for its work before it lets go.
CASE(its_own_stream_without_cukeep, twin(SIGALRM)) {
    struct Stream {
        Latch idle;
        ~Stream() { idle.wait(); }
    } *stream = new Stream;
    hang_ahead();
    on_thread([=] { as_callback([=] { delete stream; }); });
}

CASE(everything_is_released_soon_after_and_the_streams_own_id_too, repeat(20)) {
    const cukeep_stream stream = host_stream();
    const cukeep_allocator memory = fake_memory(), pool = pool_over(fake_memory(), MIB, 0);
    const cukeep_handle handle = adopt_fake(fake_create(nullptr));
    const cukeep_buffer buffer = GET(cukeep_buffer_create, pool, KIB, stream);
    void *pointer = GET(cukeep_malloc, memory, KIB, stream);
    hand_over(adopt_fake(fake_create(nullptr)).id, stream.id);
    Stall &stall = stall_stream(stream);
    enqueue(stream, [=] {
        as_callback([=] {
            CHECK_OK(cukeep_free(pointer, stream));
            for (uint64_t id : {handle.id, buffer.id, pool.id, memory.id, stream.id}) CHECK_OK(cukeep_destroy(id));
        });
    });
    enqueue(stream, noting('a'));
    stall.resume.open();
    CHECK(eventually([] { return notes() == "a" && fake_live_count() == 0 && counters().live == 0; }));
}

CASE(the_release_is_not_run_by_the_callbacks_thread_inside_it) {
    const cukeep_stream stream = host_stream();
    Latch callback_went_on;
    const uint64_t id = adopt([&] { callback_went_on.wait(), note('a'); });
    enqueue(stream, [&] { CHECK_OK(cukeep_destroy(id)), callback_went_on.open(); });
    CHECK_OK(cukeep_stream_synchronize(stream));
    CHECK_OK(cukeep_flush());
    CHECK_EQ(notes(), "a");
}

CASE(a_destructor_may_wait_for_the_stream_whose_callback_destroyed_it) {
    const cukeep_stream stream = host_stream();
    const uint64_t id = adopt([=] { CHECK_OK(cukeep_stream_synchronize(stream)), note('a'); });
    enqueue(stream, [=] { CHECK_OK(cukeep_destroy(id)); });
    CHECK(eventually([] { return notes() == "a"; }));
}

CASE(destroy_later_serves_a_callback_that_cukeep_does_not_know_of) {
    const cukeep_allocator memory = fake_memory();
    void *pointer = GET(cukeep_malloc, memory, KIB, DEFAULT_STREAM);
    const cukeep_handle handle = adopt_fake(fake_create(nullptr));
    on_thread([=] {
        as_callback([=] {
            CHECK_OK(cukeep_free_later(pointer, DEFAULT_STREAM));
            for (uint64_t id : {handle.id, memory.id}) CHECK_OK(cukeep_destroy_later(id));
        });
    });
    CHECK(eventually([] { return fake_live_count() == 0; }));
}
