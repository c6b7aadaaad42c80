// Runs a check in a new process, so that its crash, hang, reset or fault reaches no other.
#pragma once

#include <chrono>
#include <string>

namespace gpu {

enum class Verdict { passed, failed, skipped };

struct Outcome {
    Verdict verdict;
    std::string report;
    std::string other_output;
};

// Runs this program again as `--run name`, and kills it at the limit.
Outcome run_child(const std::string &name, std::chrono::seconds limit);

// For a forked process: it is killed when its parent ends, so that nothing is left on the GPU.
void end_with_parent();

} // namespace gpu
