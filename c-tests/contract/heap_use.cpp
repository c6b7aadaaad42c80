// The library's use of the heap, seen by a program that puts its own malloc in front of glibc's.
#include "objects.h"

#include <malloc.h>

namespace {

std::atomic<size_t> allocations;

// Bytes that the process has taken from malloc.
size_t heap_size() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

} // namespace

extern "C" {

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *pointer, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

void *malloc(size_t size) noexcept { return ++allocations, __libc_malloc(size); }
void *calloc(size_t count, size_t size) noexcept { return ++allocations, __libc_calloc(count, size); }
void *realloc(void *pointer, size_t size) noexcept { return ++allocations, __libc_realloc(pointer, size); }
void *aligned_alloc(size_t alignment, size_t size) noexcept { return ++allocations, __libc_memalign(alignment, size); }

int posix_memalign(void **out, size_t alignment, size_t size) noexcept {
    *out = aligned_alloc(alignment, size);
    return *out ? 0 : ENOMEM;
}
}

CASE(the_steady_path_of_adopt_clone_and_destroy_allocates_nothing, each("RUNTIME", {"process", "own"})) {
    const size_t at_start = allocations;
    const cukeep_runtime own = new_runtime();
    CHECK(allocations > at_start); // The library's allocations do come through here.
    const cukeep_runtime runtime = parameter("RUNTIME") == "own" ? own : PROCESS;
    const auto with_context = +[](void *, void *) -> int32_t { return 0; };
    const auto round = [=] {
        uint64_t ids[3000];
        for (int index = 0; index < 3000; index += 3) {
            ids[index] = GET(cukeep_handle_adopt, runtime, ids, do_nothing, 0).id;
            ids[index + 1] = GET(cukeep_handle_adopt_with, runtime, ids, with_context, nullptr, 0).id;
            ids[index + 2] = GET(cukeep_clone, ids[index]);
        }
        for (uint64_t id : ids) {
            GET(cukeep_handle_native, cukeep_handle{id});
            CHECK_OK(cukeep_destroy(id));
        }
    };
    for (int warm_up = 0; warm_up < 3; ++warm_up) round();
    const size_t before = allocations;
    for (int index = 0; index < 30; ++index) round();
    CHECK_EQ(allocations - before, 0);
}

CASE(the_heap_does_not_grow_with_objects_and_threads_that_are_gone) {
    const cukeep_allocator pool = pool_over(host_memory(), MIB, MIB);
    const auto round = [=] {
        const cukeep_runtime runtime = new_runtime();
        const cukeep_stream stream = host_stream();
        const cukeep_event event = host_event();
        const uint64_t handle = adopt([] {}, runtime);
        hand_over(GET(cukeep_buffer_create, pool, KIB, stream).id, handle);
        CHECK_OK(cukeep_free(GET(cukeep_malloc, pool, KIB, stream), stream));
        CHECK_OK(cukeep_event_record(event, stream));
        for (uint64_t id : {runtime.id, stream.id, event.id, handle}) CHECK_OK(cukeep_destroy(id));
    };
    const auto rounds = [&] {
        for (int thread = 0; thread < 500; ++thread) {
            on_thread([&] {
                for (int index = 0; index < 10; ++index) round();
            });
        }
        CHECK_OK(cukeep_flush());
    };
    rounds();
    const size_t before = heap_size();
    rounds();
    CHECK_EQ(std::max(heap_size(), before + 32 * KIB), before + 32 * KIB);
}
