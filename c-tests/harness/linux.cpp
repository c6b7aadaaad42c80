// The part of the harness that depends on the system. ../windows/harness.cpp is the other.
#include "harness.h"

#include <dirent.h>
#include <linux/futex.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <climits>

void harness::prepare_process() {
    const rlimit no_core_dumps{0, 0};
    setrlimit(RLIMIT_CORE, &no_core_dumps);
}

void harness::end_process(int status) { _exit(status); }

std::string harness::program_path() {
    char program[PATH_MAX];
    CHECK(realpath("/proc/self/exe", program));
    return program;
}

void hang_ahead() {
    hazard_ahead();
    ualarm(300'000, 0);
}

void Latch::open() {
    state_ = 1;
    syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

void Latch::wait() {
    while (!is_open()) syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, 0, nullptr, nullptr, 0);
}

// The threads that a tool keeps in the process.
static int foreign_threads() {
#ifdef __SANITIZE_THREAD__
    // It starts its own along with the program's first. A thread is still listed for a moment after it is joined.
    static std::once_flag started;
    std::call_once(started, [] {
        std::string task;
        on_thread([&] { task = "/proc/self/task/" + std::to_string(gettid()); });
        CHECK(eventually([&] { return access(task.c_str(), F_OK) != 0; }));
    });
    return 1;
#else
    return std::atoi(parameter("EMULATOR_THREADS").c_str());
#endif
}

int thread_count() {
    int count = -foreign_threads();
    DIR *tasks = opendir("/proc/self/task");
    CHECK(tasks);
    while (const dirent *task = readdir(tasks)) count += task->d_name[0] != '.';
    closedir(tasks);
    return count;
}

void in_child(const std::function<void()> &body) {
    const pid_t child = fork();
    if (child == 0) {
        body();
        std::exit(0);
    }
    join_child(child);
}

void join_child(pid_t child) {
    CHECK(child > 0);
    int wait_status = -1;
    CHECK_EQ(waitpid(child, &wait_status, 0), child);
    CHECK_EQ(wait_status, 0);
}
