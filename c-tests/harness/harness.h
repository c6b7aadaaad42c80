// Named cases, each of which pytest runs alone in a child process (see ../conftest.py).
//
//     CASE(second_destroy_is_stale) { ... }
//     CASE(race, repeat(200), each("WAY", {"return", "exit"})) { ... parameter("WAY") ... }
//     CASE(without_cukeep, twin("call after teardown")) { ... }
//
// A case passes if its process exits with 0 and has printed nothing. Returning from the case returns from main. It
// starts in an empty folder of its own. By hand: `<build>/test-programs/<program> <file stem>.<case>`, with the
// environment that a failure's report shows.
#ifndef CUKEEP_TESTS_HARNESS_H
#define CUKEEP_TESTS_HARNESS_H

#include <cukeep.h>

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <mutex>
#include <random>
#include <string>
#include <thread>
#include <vector>

// ---- Cases ----

// CASE(name, options...) { body }
#define CASE(...) HARNESS_CASE(__VA_ARGS__, Option{})

struct Option {
    std::string text;
};

// Runs the case in this many processes, one after another. All must pass.
Option repeat(int times);
// The limit for each process. The default is 30.
Option time_limit(int seconds);
// Sets an environment variable. "{build}" in the value stands for the build folder.
Option env(const char *name, const char *value);
// Makes one test for each value, which the environment variable `name` then holds. Several of these multiply.
Option each(const char *name, std::initializer_list<const char *> values);
// Puts a subfolder of the build folder on LD_LIBRARY_PATH, behind those of earlier options.
Option library_path(const char *folder);
// library_path("sim") and library_path("sim/vendors").
Option simulated_driver();
// An unprotected twin: it must write this text to stderr. With repeat(), one run must, and those before it must pass.
Option twin(const char *text);
// An unprotected twin that must die of this signal, having called hazard_ahead() or hang_ahead().
Option twin(int signal);

// The value that each() or env() gave, or "". Works before main too.
std::string parameter(const char *name);
// The absolute path of something in the build folder.
std::string build_path(const std::string &relative);
// Marks the end of a twin's set-up, so that an earlier crash does not count.
void hazard_ahead();
// As hazard_ahead(), for twin(SIGALRM): the process dies of that signal if it still runs 300 ms later.
void hang_ahead();
// Ends the case as skipped, with a reason that pytest shows.
[[noreturn]] void skip(const char *reason);
#ifdef _WIN32
#define SKIP_ON_WINDOWS(reason) skip("on Windows, " reason)
#else
#define SKIP_ON_WINDOWS(reason) void()
#endif

// ---- Checks. A failed one ends the process at once, on any thread, and runs no exit handler. ----

#define CHECK(...) ((__VA_ARGS__) ? void() : harness::fail(__FILE__, __LINE__, #__VA_ARGS__))
// For integers, pointers and strings. Prints both sides.
#define CHECK_EQ(actual, expected) harness::check_equal(__FILE__, __LINE__, #actual, actual, expected)
#define CHECK_CONTAINS(text, part) harness::check_contains(__FILE__, __LINE__, text, part)
// These print the status and cukeep_last_error().
#define CHECK_STATUS(call, expected) harness::check_status(__FILE__, __LINE__, #call, call, expected)
#define CHECK_OK(...) harness::check_status(__FILE__, __LINE__, #__VA_ARGS__, __VA_ARGS__, CUKEEP_OK)

// ---- Threads and processes ----

// Closed until open() is called. It has no destructor, so a static one is safe to use during exit.
class Latch {
public:
    void open();
    // Waits without a limit of its own.
    void wait();
    bool is_open() const { return state_ != 0; }

private:
    std::atomic<int> state_{0};
};

// Whether the condition comes true within ten seconds.
[[nodiscard]] bool eventually(const std::function<bool()> &condition);
// Whether the condition stays true for 50 ms: for what must not happen yet.
[[nodiscard]] bool for_a_while(const std::function<bool()> &condition);
// Runs body(0) to body(count - 1) on as many new threads, which start together, and joins them.
void on_threads(int count, const std::function<void(int)> &body);
// Runs the body on a new thread and joins it.
void on_thread(const std::function<void()> &body);
// The threads of this process, the caller included.
int thread_count();
// Forks. The child runs the body and calls exit(0); the parent waits for it and checks that it did.
void in_child(const std::function<void()> &body);
// Waits for a child and checks that it exited with 0.
void join_child(pid_t child);

// ---- What the macros expand to ----

#define HARNESS_CASE(name, ...)                                                                         \
    static void case_##name();                                                                          \
    static const bool added_##name = harness::add_case(__FILE__, #name, case_##name, {__VA_ARGS__});    \
    static void case_##name()

namespace harness {

void prepare_process();
// Runs no handler.
[[noreturn]] void end_process(int status);
// Absolute, with forward slashes.
std::string program_path();
bool add_case(const char *file, const char *name, void (*body)(), std::initializer_list<Option> options);
[[noreturn]] void fail(const char *file, int line, const std::string &what);
void check_contains(const char *file, int line, const std::string &text, const std::string &part);

template <class T> std::string show(const T &value) {
    if constexpr (std::is_null_pointer_v<T>) {
        return "null";
    } else if constexpr (std::is_convertible_v<const T &, std::string>) {
        return '"' + std::string(value) + '"';
    } else if constexpr (std::is_convertible_v<const T &, const void *>) {
        char text[32];
        std::snprintf(text, sizeof text, "%#jx", reinterpret_cast<uintmax_t>(static_cast<const void *>(value)));
        return text;
    } else {
        return std::to_string(value);
    }
}

template <class A, class B> void check_equal(const char *file, int line, const char *what, const A &a, const B &b) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wsign-compare" // so that a count can be compared with a plain literal
    if (!(a == b)) fail(file, line, std::string(what) + " is " + show(a) + ", not " + show(b));
#pragma GCC diagnostic pop
}

inline void check_status(const char *file, int line, const char *call, cukeep_status actual, cukeep_status expected) {
    if (actual == expected) return;
    fail(file, line,
         std::string(call) + " gave " + cukeep_status_name(actual) + ", not " + cukeep_status_name(expected) +
             "; last error: " + cukeep_last_error());
}

} // namespace harness

// ---- The library ----

inline cukeep_counters counters() {
    cukeep_counters result{};
    result.struct_size = sizeof result;
    CHECK_OK(cukeep_get_counters(&result));
    return result;
}

#endif
