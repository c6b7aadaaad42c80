#include "check.h"

#include <unistd.h>

#include <cstdio>
#include <thread>

namespace gpu {

void report(const std::string &text) {
    std::printf("%s%s\n", REPORT, text.c_str());
    std::fflush(stdout);
}

void fail(const std::string &reason) {
    report(reason);
    _exit(FAILED);
}

void skip(const std::string &reason) {
    report(reason);
    _exit(SKIPPED);
}

void expect(bool holds, const std::string &otherwise) {
    if (!holds) fail(otherwise);
}

bool eventually(const std::function<bool()> &holds, std::chrono::milliseconds limit) {
    auto deadline = std::chrono::steady_clock::now() + limit;
    while (!holds()) {
        if (std::chrono::steady_clock::now() > deadline) return false;
        std::this_thread::sleep_for(1ms);
    }
    return true;
}

int device_at(int ordinal) {
    int device = 0;
    MUST(cuDeviceGet(&device, ordinal));
    return device;
}

bool has_attribute(int attribute) {
    int value = 0;
    return driver().cuDeviceGetAttribute(&value, attribute, device_at(0)) == 0 && value != 0;
}

bool is_context_active(int ordinal) {
    unsigned flags = 0;
    int active = 0;
    MUST(cuDevicePrimaryCtxGetState(device_at(ordinal), &flags, &active));
    return active != 0;
}

Context current_context() {
    Context context = nullptr;
    MUST(cuCtxGetCurrent(&context));
    return context;
}

Context use_context() {
    Context context = nullptr;
    MUST(cuDevicePrimaryCtxRetain(&context, device_at(0)));
    MUST(cuCtxSetCurrent(context));
    return context;
}

void on_another_thread(Context context, const std::function<void()> &work) {
    std::thread([&] {
        if (context) MUST(cuCtxSetCurrent(context));
        work();
    }).join();
}

Stream new_stream(unsigned flags) {
    Stream stream = nullptr;
    MUST(cuStreamCreate(&stream, flags));
    return stream;
}

Address new_memory(size_t size) {
    Address address = 0;
    MUST(cuMemAlloc(&address, size));
    return address;
}

cukeep::handle vendor_handle(const std::string &library) {
    cukeep_handle handle{};
    cukeep_status status = cukeep_handle_create(0, library.c_str(), &handle);
    if (status == CUKEEP_ERROR_UNAVAILABLE) {
        // What follows the cause is advice, and too long for a table.
        std::string error = cukeep_last_error();
        skip(error.substr(0, error.find(';')));
    }
    cukeep::check(status);
    return cukeep::handle(handle);
}

Stall::Stall(Stream stream, std::chrono::milliseconds limit) : state_(new State{limit}) {
    auto wait = [](void *argument) {
        auto *state = static_cast<State *>(argument);
        state->expired = !eventually([&] { return state->ended.load(); }, state->limit);
    };
    MUST(cuLaunchHostFunc(stream, wait, state_));
}

Capture::Capture(Stream stream, int mode) : stream_(stream), scratch_(new_memory(KIB)) {
    // Whatever the driver sets up for its first fill is done before the capture.
    succeed(fill(), "a fill");
    MUST(cuStreamSynchronize(stream));
    MUST(cuStreamBeginCapture(stream, mode));
    succeed(fill(), "a captured fill");
}

int Capture::fill() const { return driver().cuMemsetD8Async(scratch_, 0, KIB, stream_); }

std::string Capture::damage() {
    CUgraph_st *graph = nullptr;
    int filled = fill(), ended = driver().cuStreamEndCapture(stream_, &graph);
    if (filled || ended) return "the capture broke with " + result_name(ended ? ended : filled);
    size_t nodes = 0;
    MUST(cuGraphGetNodes(graph, nullptr, &nodes));
    MUST(cuGraphDestroy(graph));
    return nodes == 2 ? "" : "the graph has " + std::to_string(nodes) + " nodes instead of 2";
}

} // namespace gpu
