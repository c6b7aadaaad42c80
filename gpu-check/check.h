// What a check is, and what the checks share. Each runs in a process of its own, whose end cleans up after it.
#pragma once

#include "driver.h"

#include <cukeep.hpp>

#include <atomic>
#include <chrono>
#include <functional>
#include <string>
#include <vector>

namespace gpu {

using namespace std::chrono_literals;

constexpr size_t KIB = 1024, MIB = 1024 * KIB;

enum class Kind {
    hazard,   // cukeep must survive it, and nothing may be printed
    belief,   // cukeep relies on this behaviour of the driver
    question, // cukeep is right whatever the answer
};

struct Check {
    Kind kind;
    std::string name;
    // Returns what it saw, in words, or calls fail or skip.
    std::function<std::string()> run;
    int runs = 1;
};

std::vector<Check> hazards();
std::vector<Check> beliefs_and_questions();

// A child reports by its exit status, and by a line of output that starts with REPORT.
constexpr int FAILED = 1, SKIPPED = 77;
constexpr char REPORT[] = "report: ";
void report(const std::string &text);

// These end the process without running destructors, which could wait for ever on a stalled stream.
[[noreturn]] void fail(const std::string &reason);
[[noreturn]] void skip(const std::string &reason);
void expect(bool holds, const std::string &otherwise);

// Whether `holds` comes true within the limit.
bool eventually(const std::function<bool()> &holds, std::chrono::milliseconds limit = 10s);

int device_at(int ordinal);
// False also if the driver does not know the attribute. It is asked of device 0.
bool has_attribute(int attribute);
bool is_context_active(int ordinal);
Context current_context();
// Retains device 0's primary context, as any other CUDA code in the process would, and makes it current.
Context use_context();
// Runs `work` on a new thread that has this context current, or none, and waits for it.
void on_another_thread(Context context, const std::function<void()> &work);

// These need a current context.
Stream new_stream(unsigned flags = CU_STREAM_NON_BLOCKING);
Address new_memory(size_t size);

// A handle of a vendor library on device 0. The check is skipped if the library is not installed.
cukeep::handle vendor_handle(const std::string &library);

// Keeps a stream busy, in a host function, until end() or the limit. Unlike a spinning kernel it occupies no GPU.
// It needs a current context, as does Capture.
class Stall {
public:
    explicit Stall(Stream stream, std::chrono::milliseconds limit = 10s);
    void end() { state_->ended = true; }
    bool has_expired() const { return state_->expired; }

private:
    struct State {
        std::chrono::milliseconds limit;
        std::atomic<bool> ended{false}, expired{false};
    };
    State *state_; // never freed, as the host function may outlive this object
};

// A capture with a fill before and a fill after whatever is tried during it.
class Capture {
public:
    explicit Capture(Stream stream, int mode = CU_STREAM_CAPTURE_MODE_GLOBAL);
    // Ends the capture. Says what is wrong with its graph, or returns "".
    std::string damage();

private:
    int fill() const;
    Stream stream_;
    Address scratch_;
};

} // namespace gpu
