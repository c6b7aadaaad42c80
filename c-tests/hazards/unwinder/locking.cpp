// A fork while the unwinder holds the lock on the list of libraries, which glibc leaves locked in the child.
//
// Before glibc 2.35, libgcc takes that lock for each frame, and conda-forge's libgcc does with any glibc. This
// program's _Unwind_Backtrace takes it everywhere. c-tests/dist forks with the real libraries of such a system.
#include "library.h"
#include "objects.h"

#include <link.h>
#include <unwind.h>

namespace {

thread_local Stall *stall_under_lock;
std::atomic<int> walks;

void list_libraries() {
    const auto visit = [](dl_phdr_info *, size_t, void *) {
        if (Stall *stall = std::exchange(stall_under_lock, nullptr)) stall->stop();
        return 1;
    };
    dl_iterate_phdr(visit, nullptr);
}

// A thread that does this work, and has stopped at the first place where it holds the lock.
std::thread stalled_in(Stall &stall, const Action &work) {
    std::thread thread([&stall, work] { stall_under_lock = &stall, work(); });
    stall.reached.wait();
    return thread;
}

// Each way in which cukeep walks a stack: a thread's first call and its end, an inline drop, and a backtrace.
void use_cukeep() {
    on_thread([] {
        CHECK_OK(cukeep_drop(GET(cukeep_handle_adopt, PROCESS, nullptr, do_nothing, CUKEEP_RELEASE_INLINE).id));
        const cukeep_allocator tracking =
            GET(cukeep_allocator_create_tracking, host_memory(), CUKEEP_TRACKING_BACKTRACES);
        CHECK_OK(cukeep_free(GET(cukeep_malloc, tracking, KIB, DEFAULT_STREAM), DEFAULT_STREAM));
    });
}

// This is registered before any library's constructor runs, so at a fork it runs after cukeep's handler.
Action *last_before_fork;
void register_first() {
    pthread_atfork([] { last_before_fork ? (*last_before_fork)() : void(); }, nullptr, nullptr);
}
__attribute__((section(".preinit_array"), used)) void (*const preinit)() = register_first;

} // namespace

extern "C" _Unwind_Reason_Code _Unwind_Backtrace(_Unwind_Trace_Fn step, void *data) {
    static const auto system_backtrace = SYMBOL(RTLD_NEXT, _Unwind_Backtrace);
    ++walks;
    list_libraries();
    return system_backtrace(step, data);
}

// The program's thread holds the lock, as one does that throws an exception or loads a library.
CASE(a_child_that_inherits_the_lock_works_and_exits) {
    const uint64_t inherited = noted('a');
    Stall &stall = Stall::create();
    std::thread holder = stalled_in(stall, list_libraries);
    in_child([=] {
        CHECK_OK(cukeep_destroy(inherited));
        use_cukeep();
        in_child(use_cukeep);
        CHECK_EQ(notes(), "");
    });
    stall.resume.open();
    holder.join();
}

CASE(a_fork_waits_for_a_walk_so_that_cukeep_leaves_no_lock_in_the_child) {
    Stall &stall = Stall::create();
    std::thread walker = stalled_in(stall, [] { CHECK_OK(cukeep_destroy(adopt([] {}))); });
    static Latch forking, forked;
    pthread_atfork([] { forking.open(); }, [] { forked.open(); }, nullptr);
    std::thread forker([&] {
        in_child([] {
            list_libraries();
            const int before = walks;
            use_cukeep();
            CHECK(walks > before);
        });
    });
    forking.wait();
    CHECK(for_a_while([] { return !forked.is_open(); }));
    stall.resume.open();
    forker.join();
    walker.join();
}

// A thread's end walks its stack. If each walk waited long for the fork that is waiting for it, the case would time out.
CASE(a_fork_handler_can_join_threads_that_used_cukeep) {
    last_before_fork = new Action([] {
        for (int worker = 0; worker < 200; ++worker) use_cukeep();
    });
    in_child([] {});
}
