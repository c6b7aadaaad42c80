// dlclose of cukeep itself. The twin, a library that can be unloaded, is in ../loader/unload_runtime.cpp.
#include "../libraries/paths.h"

CASE(the_library_stays_mapped_and_does_not_take_unload_for_exit, each("LOADER", {"main", "thread"})) {
    static Latch releasing, resume;
    static std::atomic<int> releases;
    void *cukeep;
    const auto load_cukeep = [&] { cukeep = load(cukeep_path()); };
    parameter("LOADER") == "main" ? load_cukeep() : on_thread(load_cukeep);
    const auto adopt = SYMBOL(cukeep, cukeep_handle_adopt);
    const auto destroy = SYMBOL(cukeep, cukeep_destroy), destroy_later = SYMBOL(cukeep, cukeep_destroy_later);
    const auto is_exiting = SYMBOL(cukeep, cukeep_is_exiting);
    cukeep_handle kept, queued;
    on_thread([&] {
        CHECK_EQ(adopt({0}, &kept, [](void *) { ++releases; }, 0, &kept), CUKEEP_OK);
        const auto stall = +[](void *) { releasing.open(), resume.wait(), ++releases; };
        CHECK_EQ(adopt({0}, &queued, stall, 0, &queued), CUKEEP_OK);
        CHECK_EQ(destroy_later(queued.id), CUKEEP_OK);
    });
    releasing.wait();

    CHECK_EQ(dlclose(cukeep), 0);
    resume.open();
    CHECK(eventually([] { return thread_count() == 1; }));
    CHECK_EQ(dlclose(load(cukeep_path())), 0);
    CHECK_EQ(is_exiting(), 0);
    CHECK_EQ(destroy(kept.id), CUKEEP_OK);
    CHECK_EQ(releases, 2);
}

// No thread-local destructor is pending here, which by itself would keep the library loaded.
CASE(the_library_stays_mapped_when_it_was_never_called) {
    void *cukeep;
    on_thread([&] { cukeep = load(cukeep_path()); });
    CHECK_EQ(dlclose(cukeep), 0);
    CHECK(is_loaded(cukeep_path()));
}
