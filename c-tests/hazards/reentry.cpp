// A destructor, a callback allocator or the out-of-memory hook calls back into the pool that is calling it.
#include "fake.h"

namespace {

cukeep_allocator pool;

void allocate_and_free() { CHECK_OK(cukeep_free(GET(cukeep_malloc, pool, KIB, DEFAULT_STREAM), DEFAULT_STREAM)); }

// Here and on another thread that is waited for, which a recursive lock would not survive either.
void reenter() {
    allocate_and_free();
    on_thread(allocate_and_free);
    note('r');
}

Action on_allocate, on_free;

// Plain memory that runs on_allocate or on_free, once, inside the next such call.
cukeep_allocator watched_memory() {
    static const auto run_once = [](Action &action) {
        if (action) std::exchange(action, nullptr)();
    };
    const auto allocate = +[](void *, size_t size, void *) {
        run_once(on_allocate);
        return operator new(size, ALIGNMENT);
    };
    const auto release = +[](void *, void *pointer, size_t, void *) {
        run_once(on_free);
        operator delete(pointer, ALIGNMENT);
    };
    return GET(cukeep_allocator_create_callback, CUKEEP_HOST, PROCESS, allocate, release, nullptr, 0);
}

} // namespace

CASE(a_pool_that_keeps_its_lock_while_it_calls_out_without_cukeep, twin(SIGALRM)) {
    std::mutex lock;
    const auto allocate = [&](const Action &upstream) { std::lock_guard{lock}, upstream(); };
    hang_ahead();
    allocate([&] { allocate([] {}); });
}

CASE(from_a_destructor, each("FORM", {"destroy", "destroy_later"})) {
    pool = pool_over(fake_memory(), MIB, MIB);
    const cukeep_buffer buffer = GET(cukeep_buffer_create, pool, KIB, DEFAULT_STREAM);
    const uint64_t parent = adopt([=] {
        reenter();
        CHECK_OK(cukeep_allocator_destroy(pool));
    });
    hand_over(parent, buffer.id);
    CHECK_OK((parameter("FORM") == "destroy" ? cukeep_destroy : cukeep_destroy_later)(buffer.id));
    CHECK_OK(cukeep_flush());
    CHECK_EQ(notes(), "r");
    CHECK_EQ(fake_live_count(), 0);
}

CASE(from_the_upstream_as_the_pool_grows, each("INITIAL", {"0", "1048576"})) {
    pool = pool_over(watched_memory(), std::stoul(parameter("INITIAL")), 0);
    on_allocate = reenter;
    std::memset(GET(cukeep_malloc, pool, 2 * MIB, DEFAULT_STREAM), 1, 2 * MIB);
    CHECK_EQ(notes(), "r");
}

CASE(from_the_upstream_which_destroys_the_pools_last_id) {
    pool = pool_over(watched_memory(), 0, 0);
    on_allocate = [] { CHECK_OK(cukeep_allocator_destroy(pool)); };
    on_free = [] { CHECK_REFUSED(CUKEEP_ERROR_STALE, cukeep_malloc, pool, KIB, DEFAULT_STREAM), note('f'); };
    void *data = GET(cukeep_malloc, pool, MIB, DEFAULT_STREAM);
    CHECK_OK(cukeep_flush());
    std::memset(data, 1, MIB);
    CHECK_EQ(notes(), "");
    CHECK_OK(cukeep_free(data, DEFAULT_STREAM));
    CHECK_EQ(notes(), "f");
}

CASE(from_a_callback_allocator_into_itself) {
    pool = watched_memory();
    on_allocate = reenter;
    void *data = GET(cukeep_malloc, pool, KIB, DEFAULT_STREAM);
    on_free = reenter;
    CHECK_OK(cukeep_free(data, DEFAULT_STREAM));
    CHECK_EQ(notes(), "rr");
    CHECK_OK(cukeep_flush());
    CHECK_EQ(counters().live, 1);
}

CASE(from_the_hook_whose_frees_let_the_allocation_succeed, each("FORM", {"destroy", "destroy_later"})) {
    pool = pool_over(fake_memory(), 0, MIB);
    cukeep_buffer garbage = GET(cukeep_buffer_create, pool, MIB, DEFAULT_STREAM);
    const auto collect = +[](void *buffer) {
        const auto destroy = parameter("FORM") == "destroy" ? cukeep_destroy : cukeep_destroy_later;
        CHECK_OK(destroy(static_cast<cukeep_buffer *>(buffer)->id));
        note('h');
    };
    CHECK_OK(cukeep_set_out_of_memory_hook(PROCESS, collect, &garbage));
    GET(cukeep_buffer_create, pool, MIB, DEFAULT_STREAM);
    CHECK_EQ(notes(), "h");
}

CASE(from_the_hook_which_runs_out_of_memory_itself_and_removes_itself) {
    static const auto fail = [] {
        CHECK_REFUSED(CUKEEP_ERROR_OUT_OF_MEMORY, cukeep_malloc, pool, MIB, DEFAULT_STREAM);
    };
    pool = pool_over(fake_memory(), MIB, MIB);
    GET(cukeep_malloc, pool, KIB, DEFAULT_STREAM);
    const auto hook = +[](void *) {
        fail();
        reenter();
        CHECK_OK(cukeep_set_out_of_memory_hook(PROCESS, nullptr, nullptr));
    };
    CHECK_OK(cukeep_set_out_of_memory_hook(PROCESS, hook, nullptr));
    fail();
    fail();
    CHECK_EQ(notes(), "r");
}
