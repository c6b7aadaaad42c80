// It takes no lock and has no static with a destructor, so that all that can go wrong is what it reports.
#include "fake_runtime.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>

namespace {

struct Object {
    std::atomic<bool> alive;
    std::atomic<int> children;
    Object *parent;
    pid_t process;
};

Object objects[4096];
std::atomic<int> live, calls;
std::atomic<bool> used, torn_down;
thread_local bool in_callback;

void require(bool condition, const char *misuse) {
    if (condition) return;
    std::fprintf(stderr, "fake runtime: %s\n", misuse);
    _exit(3);
}

bool style_is(const char *style) {
    const char *chosen = std::getenv("TEARDOWN");
    return std::strcmp(chosen ? chosen : "first_use", style) == 0;
}

void tear_down() {
    torn_down = true;
    require(calls == 0, "call overlaps teardown");
    usleep(500); // Other threads get the time to make a mistake.
}

[[gnu::constructor]] void on_load() {
    pthread_atfork(nullptr, nullptr, [] { calls = 0; });
    if (style_is("load")) std::atexit(tear_down);
}

[[gnu::destructor]] void on_unload() {
    if (style_is("fini")) tear_down();
}

struct Call {
    Call() {
        ++calls;
        require(!torn_down, "call after teardown");
        require(!in_callback, "call in a callback");
        if (!used.exchange(true) && style_is("first_use")) std::atexit(tear_down);
    }
    ~Call() { --calls; }

    Object &find(void *address) const {
        Object &object = *static_cast<Object *>(address);
        require(object.alive, "dead object");
        require(object.process == getpid(), "call in a forked child");
        return object;
    }
};

} // namespace

void *fake_create(void *parent) {
    const Call call;
    if (parent) ++call.find(parent).children;
    for (Object &object : objects) {
        if (object.alive.exchange(true)) continue;
        object.parent = static_cast<Object *>(parent);
        object.process = getpid();
        ++live;
        return &object;
    }
    std::abort();
}

void fake_destroy(void *address) {
    const Call call;
    Object &object = call.find(address);
    require(object.children == 0, "parent before child");
    if (object.parent) --object.parent->children;
    object.alive = false;
    --live;
}

void fake_use(void *object) {
    const Call call;
    call.find(object);
    usleep(100);
}

int fake_live_count() { return live; }

void *fake_allocate(void *context, size_t size, void *) {
    const Call call;
    ++call.find(context).children;
    ++live;
    return operator new(size, std::align_val_t{256});
}

void fake_free(void *context, void *pointer, size_t, void *) {
    const Call call;
    require(call.find(context).children-- > 0, "dead object");
    operator delete(pointer, std::align_val_t{256});
    --live;
}

void fake_run_callback(void (*function)(void *), void *argument) {
    in_callback = true;
    function(argument);
    in_callback = false;
}

void fake_finish_starting() {
    if (style_is("late")) std::atexit(tear_down);
}
