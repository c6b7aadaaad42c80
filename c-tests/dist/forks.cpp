// Forks workers while another thread keeps unwinding, and prints how many of them failed or hung.
//
// `forks throws`: that thread throws and catches. `forks allocates`: it allocates with backtraces.
#include <cukeep.h>

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

static void check(cukeep_status status) {
    if (status != CUKEEP_OK) std::abort();
}

static void allocate(cukeep_allocator allocator) {
    void *pointer;
    check(cukeep_malloc(allocator, 256, {}, &pointer));
    check(cukeep_free(pointer, {}));
}

static void use_cukeep() {
    cukeep_handle handle;
    check(cukeep_handle_adopt({}, nullptr, [](void *) {}, CUKEEP_RELEASE_INLINE, &handle));
    check(cukeep_drop(handle.id));
}

static void throw_and_catch() {
    try {
        throw 1;
    } catch (int) {
    }
}

int main(int count, char **arguments) {
    const bool throws = count > 1 && std::string(arguments[1]) == "throws";
    std::atomic<bool> done{false};
    cukeep_allocator tracking;
    check(cukeep_allocator_create(CUKEEP_HOST, &tracking));
    check(cukeep_allocator_create_tracking(tracking, CUKEEP_TRACKING_BACKTRACES, &tracking));
    std::thread other([&] {
        while (!done) throws ? throw_and_catch() : allocate(tracking);
    });
    int failed = 0;
    for (int round = 0; round < 500 && failed < 3; ++round) {
        const pid_t child = fork();
        if (child == 0) {
            alarm(20);
            std::thread(use_cukeep).join();
            if (!throws) throw_and_catch(); // cukeep has left the unwinder usable
            std::exit(0);
        }
        int status = -1;
        failed += child < 0 || waitpid(child, &status, 0) != child || status != 0;
    }
    done = true;
    other.join();
    std::printf("%d failed\n", failed);
}
