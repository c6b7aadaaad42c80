// Static destructors, of the program and of a DLL, against a runtime's teardown. The program loads cukeep itself.
#include "support.h"

namespace {

const Runtime *runtime;
void *cukeep, *native;
cukeep_handle handle;
void (*let_go)();

struct Owner {
    ~Owner() {
        if (let_go) let_go();
    }
} global;

// The plugin is loaded first, so it detaches last; or it is loaded between the others, so that it detaches after the
// runtime and before cukeep has heard of the exit.
void set_up(void (*destructor)()) {
    if (parameter("LOAD") == "cukeep_first") load(cukeep_path());
    parameter("STATIC") == "dll" ? void(load_plugin(destructor)) : void(let_go = destructor);
    runtime = new Runtime;
    cukeep = load(cukeep_path());
    native = runtime->create(nullptr);
}

void own_without_cukeep() {
    set_up([] { runtime->destroy(native), harness::end_process(0); });
    runtime->finish_starting();
}

void own_with_cukeep() {
    set_up([] {
        CHECK_EQ(SYMBOL(cukeep, cukeep_handle_destroy)(handle), CUKEEP_OK);
        CHECK(SYMBOL(cukeep, cukeep_is_exiting)());
        CHECK_EQ(runtime->live_count(), 1);
        harness::end_process(0);
    });
    CHECK_EQ(SYMBOL(cukeep, cukeep_handle_adopt)({0}, native, runtime->destroy, 0, &handle), CUKEEP_OK);
    if (parameter("STATIC") == "youngest") {
        static Owner younger_than_cukeeps_handler;
    }
    runtime->finish_starting();
}

const Option every_load_order = each("LOAD", {"cukeep_first", "cukeep_last"});
const Option every_teardown = each("TEARDOWN", {"load", "first_use", "late", "fini"});
const Option both_statics = each("STATIC", {"program", "dll"});

} // namespace

// ---- What Windows does ----

CASE(the_programs_statics_go_before_a_dlls_teardown, every_teardown, env("STATIC", "program")) {
    own_without_cukeep();
    end_process();
}

CASE(exit_process_destroys_none_of_the_programs_statics) {
    let_go = [] { CHECK(!"destroyed"); };
    ExitProcess(0);
}

CASE(a_dlls_static_without_cukeep, twin("call after teardown"), every_teardown, env("STATIC", "dll")) {
    own_without_cukeep();
    end_process();
}

CASE(the_programs_static_and_a_linked_runtime_without_cukeep, twin("call after teardown"), env("RUNTIME", "linked"),
     each("TEARDOWN", {"first_use", "late"}), env("STATIC", "program")) {
    own_without_cukeep();
    end_process();
}

// ---- What cukeep does ----

CASE(no_call_reaches_a_dll, every_load_order, every_teardown, both_statics,
     each("WAY", {"exit", "exit_on_a_stranger"})) {
    own_with_cukeep();
    end_process();
}

CASE(no_call_reaches_a_dll_after_exit_process, every_load_order, every_teardown, env("STATIC", "dll"),
     each("WAY", {"ExitProcess", "ExitProcess_on_a_stranger"})) {
    own_with_cukeep();
    end_process();
}

CASE(no_call_reaches_a_linked_runtime, env("RUNTIME", "linked"), every_teardown, both_statics,
     each("WAY", {"exit", "exit_on_a_stranger"})) {
    own_with_cukeep();
    end_process();
}

// The hole that docs/platforms.md states, and its remedy.
CASE(a_static_and_then_a_teardown_that_are_both_younger_than_cukeeps_handler, twin("call after teardown"),
     env("RUNTIME", "linked"), env("TEARDOWN", "late"), env("STATIC", "youngest")) {
    own_with_cukeep();
    end_process();
}

CASE(creating_a_runtime_afterwards_prevents_that, env("RUNTIME", "linked"), env("TEARDOWN", "late"),
     env("STATIC", "youngest")) {
    own_with_cukeep();
    cukeep_runtime any;
    CHECK_EQ(SYMBOL(cukeep, cukeep_runtime_create)("any", 0, &any), CUKEEP_OK);
    end_process();
}

// This program's C runtime is msvcrt. One that MSVC has built makes these calls instead.
CASE(the_gate_closes_in_the_exit_of_the_universal_c_runtime) {
    void *ucrt = load("ucrtbase.dll");
    using Register = int(void (*)());
    reinterpret_cast<Register *>(find_symbol(ucrt, "_crt_atexit"))([] {
        CHECK(SYMBOL(cukeep, cukeep_is_exiting)());
        CHECK_EQ(thread_count(), 2);
        harness::end_process(0);
    });
    cukeep = load(cukeep_path());
    std::thread([] { Latch().wait(); }).detach();
    reinterpret_cast<void (*)(int)>(find_symbol(ucrt, "exit"))(1);
}
