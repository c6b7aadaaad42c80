// Other threads call the runtime, directly or from their thread-locals, while the process exits.
#include "fake.h"
#include "main_thread.h"

namespace {

void *native;

// Runs `step` over and over on two threads, and returns at some point in the middle of that.
void start_workers(void (*step)()) {
    static std::atomic<int> steps;
    for (int worker = 0; worker < 2; ++worker) {
        std::thread([step] {
            for (;; ++steps) step();
        }).detach();
    }
    while (steps < 4) usleep(50);
    usleep(getpid() % 8 * 25);
}

// Null once exit has begun.
uint64_t try_adopt() {
    cukeep_handle handle{};
    const cukeep_status status = cukeep_handle_adopt(PROCESS, native, fake_use, 0, &handle);
    CHECK(status == CUKEEP_OK || status == CUKEEP_ERROR_EXITING);
    if (status != CUKEEP_OK) usleep(50);
    return handle.id;
}

struct Owner {
    uint64_t id = 0;
    ~Owner() { CHECK_OK(cukeep_destroy(id)); }
};

void protected_step() {
    static const char *work = std::getenv("WORK");
    const auto is = [](const char *name) { return std::strcmp(work, name) == 0; };
    if (is("destroy")) CHECK_OK(cukeep_destroy(try_adopt()));
    if (is("destroy_later")) CHECK_OK(cukeep_destroy_later(try_adopt())), usleep(100);
    if (is("thread_local")) {
        on_thread([] {
            thread_local Owner owner;
            owner.id = try_adopt();
        });
    }
    if (is("enqueue")) {
        cukeep_stream stream{};
        cukeep_stream_create(CUKEEP_HOST, 0, 0, &stream);
        cukeep_stream_enqueue(stream, PROCESS, fake_use, native);
        CHECK_OK(cukeep_stream_destroy(stream));
        usleep(100);
    }
    if (is("enter")) {
        if (cukeep_runtime_enter(PROCESS) != CUKEEP_OK) return void(usleep(50));
        fake_use(native);
        CHECK_OK(cukeep_runtime_leave(PROCESS));
    }
}

void start_protected_workers() {
    cukeep_set_wait_limit(20'000);
    native = fake_create(nullptr);
    CHECK_OK(cukeep_destroy(try_adopt()));
    fake_finish_starting();
    start_workers(protected_step);
}

const Option every_teardown = each("TEARDOWN", {"load", "first_use", "late", "fini"});
const Option every_work = each("WORK", {"destroy", "destroy_later", "thread_local", "enqueue", "enter"});

} // namespace

CASE(no_call_overlaps_teardown_when_main_returns, every_teardown, every_work, repeat(25)) { start_protected_workers(); }

// A teardown that is registered late is not covered here: that is one of the two known holes.
CASE(no_call_overlaps_teardown_when_a_thread_that_never_called_exits, each("TEARDOWN", {"load", "first_use", "fini"}),
     every_work, repeat(10)) {
    start_protected_workers();
    on_thread([] { std::exit(0); });
}

CASE(without_cukeep, twin("teardown"), every_teardown, repeat(100)) {
    native = fake_create(nullptr);
    fake_finish_starting();
    start_workers([] { fake_use(native); });
}

CASE(with_an_exit_flag_alone, twin("teardown"), every_teardown, repeat(100)) {
    static std::atomic<bool> exiting;
    native = fake_create(nullptr);
    fake_finish_starting();
    std::atexit([] { exiting = true; });
    start_workers([] {
        if (exiting) return void(usleep(50));
        // Work that has seen the flag clear, and lasts longer than the way from the flag to the teardown.
        for (int call = 0; call < 200; ++call) fake_use(native), usleep(50);
    });
}

CASE(an_ordinary_thread_exit_still_releases, each("END", {"return", "pthread_exit"}),
     each("OWNER", {"before_first_call", "after_first_call", "only_call", "pthread_key"})) {
    const std::string kind = parameter("OWNER");
    const uint64_t id = adopt_fake(fake_create(nullptr)).id;
    pthread_key_t key;
    CHECK_EQ(pthread_key_create(&key, [](void *id) { CHECK_OK(cukeep_destroy(reinterpret_cast<uint64_t>(id))); }), 0);
    on_thread([&] {
        const Action call = [] { CHECK_OK(cukeep_destroy(adopt([] {}))); };
        if (kind == "after_first_call") call();
        if (kind == "pthread_key") {
            CHECK_EQ(pthread_setspecific(key, reinterpret_cast<void *>(id)), 0);
        } else {
            thread_local Owner owner;
            owner.id = id;
        }
        if (kind != "only_call") call();
        if (parameter("END") == "pthread_exit") pthread_exit(nullptr);
    });
    CHECK_EQ(fake_live_count(), 0);
    CHECK_EQ(cukeep_is_exiting(), 0);
}

CASE(a_main_that_ends_in_pthread_exit_lets_the_librarys_threads_finish_and_the_process_end) {
    static const pthread_t main_thread = pthread_self();
    static Latch main_ended;
    std::atexit([] { CHECK_EQ(sorted_notes(), "rw"); });
    enqueue(host_stream(), [] { main_ended.wait(), note('w'); });
    CHECK_OK(cukeep_destroy_later(adopt([] { main_ended.wait(), note('r'); })));
    std::thread([] {
        join_main_thread(main_thread);
        CHECK_EQ(cukeep_is_exiting(), 0);
        main_ended.open();
    }).detach();
    pthread_exit(nullptr);
}

CASE(a_main_that_ends_in_pthread_exit_beside_a_lasting_helper_without_cukeep, twin(SIGALRM)) {
    std::thread([] { Latch().wait(); }).detach();
    hang_ahead();
    pthread_exit(nullptr);
}
