// A static's destructor lets go of a handle and a pool after the runtime's teardown may have begun.
#include "../libraries/paths.h"
#include "../main_thread.h"

namespace {

#ifdef NOTHING_LINKED
const Option every_load_order = each("LOAD", {"cukeep_first", "cukeep_last", "cukeep_on_a_thread"});
#else
const Option every_load_order{};
#endif

void *cukeep, *runtime;
void (*let_go)();

struct Owner {
    bool owns = false;
    ~Owner() {
        if (owns) let_go();
    }
} global;

// Each static is constructed before the runtime's first use, as an empty owner that is filled later is.
void set_up(void (*destructor)()) {
    let_go = destructor;
    void *plugin = load(plugin_path());
    const std::string kind = parameter("STATIC"), order = parameter("LOAD");
    if (kind == "global") global.owns = true;
    if (kind == "in_a_library") SYMBOL(plugin, plugin_set_static_destructor)(destructor);
    if (kind == "function_local") {
        static Owner local;
        local.owns = true;
    }
    if (order == "cukeep_first") load(cukeep_path());
    if (order == "cukeep_on_a_thread") on_thread([] { load(cukeep_path()); });
    runtime = load(fake_runtime_path());
    cukeep = load(cukeep_path());
}

void end_process() {
    const std::string way = parameter("WAY");
    if (way == "exit") std::exit(0);
    if (way == "exit_on_a_stranger") on_thread([] { std::exit(0); });
    if (way == "pthread_exit") pthread_exit(nullptr);
    const auto call_cukeep = [] {
        cukeep_handle handle;
        CHECK_EQ(SYMBOL(cukeep, cukeep_handle_adopt)({0}, &handle, [](void *) {}, 0, &handle), CUKEEP_OK);
        CHECK_EQ(SYMBOL(cukeep, cukeep_handle_destroy)(handle), CUKEEP_OK);
    };
    if (way == "exit_on_a_caller") on_thread([=] { call_cukeep(), std::exit(0); });
    if (way == "last_thread_ends") {
        std::thread([=, main_thread = pthread_self()] {
            call_cukeep();
            join_main_thread(main_thread);
        }).detach();
        pthread_exit(nullptr);
    }
}

} // namespace

CASE(no_call_reaches_the_runtime, every_load_order, each("TEARDOWN", {"load", "first_use", "late", "fini"}),
     each("STATIC", {"global", "function_local", "in_a_library"}),
     each("WAY", {"return", "exit", "exit_on_a_caller", "exit_on_a_stranger", "pthread_exit", "last_thread_ends"})) {
    static cukeep_handle handle;
    static cukeep_allocator upstream, pool;
    set_up([] {
        for (uint64_t id : {pool.id, upstream.id, handle.id}) CHECK_EQ(SYMBOL(cukeep, cukeep_destroy)(id), CUKEEP_OK);
        CHECK(SYMBOL(cukeep, cukeep_is_exiting)());
        CHECK_EQ(SYMBOL(runtime, fake_live_count)(), 2);
    });
    void *native = SYMBOL(runtime, fake_create)(nullptr);
    CHECK_EQ(SYMBOL(cukeep, cukeep_handle_adopt)({0}, native, SYMBOL(runtime, fake_destroy), 0, &handle), CUKEEP_OK);
    CHECK_EQ(SYMBOL(cukeep, cukeep_allocator_create_callback)(CUKEEP_HOST, {0}, SYMBOL(runtime, fake_allocate),
                                                              SYMBOL(runtime, fake_free), native, 0, &upstream),
             CUKEEP_OK);
    CHECK_EQ(SYMBOL(cukeep, cukeep_allocator_create_pool)(upstream, 1 << 20, 0, &pool), CUKEEP_OK);
    SYMBOL(runtime, fake_finish_starting)();
    end_process();
}

static void own_without_cukeep() {
    static void *native;
    set_up([] { SYMBOL(runtime, fake_destroy)(native); });
    native = SYMBOL(runtime, fake_create)(nullptr);
    SYMBOL(runtime, fake_finish_starting)();
    end_process();
}

CASE(without_cukeep, twin("call after teardown"), each("TEARDOWN", {"first_use", "late"}),
     each("STATIC", {"global", "function_local", "in_a_library"})) {
    own_without_cukeep();
}

// Whether these two styles of teardown come before a static's destructor depends on the order of the libraries.
#ifdef NOTHING_LINKED
CASE(without_cukeep_by_load_order, twin("call after teardown"), env("TEARDOWN", "load"), env("STATIC", "global"),
     each("WAY", {"return", "exit", "exit_on_a_caller", "exit_on_a_stranger", "pthread_exit", "last_thread_ends"})) {
    own_without_cukeep();
}
#else
CASE(without_cukeep_by_link_order, twin("call after teardown"), each("TEARDOWN", {"load", "fini"}),
     env("STATIC", "in_a_library")) {
    own_without_cukeep();
}
#endif
