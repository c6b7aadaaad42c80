// The command line and the table. This process never loads the driver: only its children do.
#include "child.h"
#include "objects.h"

#include <algorithm>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <sstream>

namespace gpu {

namespace {

constexpr int CANNOT_RUN = 2;
constexpr char MACHINE[] = "machine";
constexpr char USAGE[] = R"(usage: cukeep-gpu-check [--list] [--time-limit SECONDS] [PREFIX...]

Tries cukeep on this machine's CUDA driver, each check in a process of its own, and prints a table. It uses device 0,
and device 1 for a few checks; CUDA_VISIBLE_DEVICES chooses the cards. 15-fault and after-a-fault run a kernel that
traps, which the driver may note in the system log.

  PREFIX                run only the checks whose names start with one of these
  --list                print the checks' names instead of running them
  --time-limit SECONDS  for each process; 120 by default
  --run NAME            run one check in this process, as for a debugger

Exit status: 0 if nothing failed, 1 if something did, 2 if nothing could be run.
)";

struct Labels {
    const char *heading, *passed;
};

const std::map<Kind, Labels> LABELS = {
    {Kind::hazard, {"Hazards that cukeep must survive", "passed"}},
    {Kind::belief, {"What cukeep believes of the driver", "held"}},
    {Kind::question, {"Questions on which cukeep does not depend", "answered"}},
};

std::string describe_machine() {
    int count = 0, version = 0;
    char name[256] = "";
    MUST(cuDeviceGetCount(&count));
    MUST(cuDeviceGetName(name, sizeof name, device_at(0)));
    MUST(cuDriverGetVersion(&version));
    use_context(); // a card that is full, or reserved for another process, is reported once instead of in every row
    // NVIDIA's file has the driver's release in its real name. In GCC 8, std::filesystem needs a library of its own.
    char real[PATH_MAX];
    const char *file = realpath(driver().file, real) ? real : driver().file;
    return name + (" (device 0 of " + std::to_string(count) + "), driver for CUDA ") + std::to_string(version / 1000) +
           "." + std::to_string(version % 1000 / 10) + ", " + file;
}

int refuse(const std::string &reason) {
    std::fprintf(stderr, "cukeep-gpu-check: %s\n", reason.c_str());
    return CANNOT_RUN;
}

int run_here(const std::function<std::string()> &run) {
    prepare_process();
    report(run());
    return 0;
}

Outcome judge(const Check &check, std::chrono::seconds limit) {
    for (int run = 1;; ++run) {
        Outcome outcome = run_child(check.name, limit);
        if (check.kind == Kind::hazard && outcome.verdict == Verdict::passed && !outcome.other_output.empty()) {
            return {Verdict::failed, "something was printed", outcome.other_output};
        }
        if (outcome.verdict != Verdict::passed || run == check.runs) return outcome;
    }
}

void print_row(const Check &check, const Outcome &outcome) {
    const char *label = LABELS.at(check.kind).passed;
    if (outcome.verdict != Verdict::passed) label = outcome.verdict == Verdict::failed ? "FAILED" : "skipped";
    std::printf("  %-32s %-9s %s\n", check.name.c_str(), label, outcome.report.c_str());
    std::istringstream lines(outcome.verdict == Verdict::failed ? outcome.other_output : "");
    std::string line;
    for (int shown = 0; shown < 10 && std::getline(lines, line); ++shown) std::printf("      | %s\n", line.c_str());
}

int print_table(const std::vector<Check> &checks, std::chrono::seconds limit) {
    std::signal(SIGCHLD, SIG_DFL); // if it was inherited as ignored, there would be no exit statuses
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    Outcome machine = run_child(MACHINE, limit);
    if (machine.verdict != Verdict::passed) {
        std::fputs(machine.other_output.c_str(), stderr);
        return refuse("nothing was checked: " + machine.report);
    }
    unsigned version = cukeep_version();
    std::printf("cukeep %u.%u.%u on %s\n", version / 1000000, version / 1000 % 1000, version % 1000,
                machine.report.c_str());

    std::map<Verdict, int> counts;
    for (const auto &[kind, labels] : LABELS) {
        bool is_first = true;
        for (const Check &check : checks) {
            if (check.kind != kind) continue;
            if (std::exchange(is_first, false)) std::printf("\n%s\n", labels.heading);
            Outcome outcome = judge(check, limit);
            ++counts[outcome.verdict];
            print_row(check, outcome);
        }
    }
    std::printf("\n%d passed, %d failed, %d skipped\n", counts[Verdict::passed], counts[Verdict::failed],
                counts[Verdict::skipped]);
    return counts[Verdict::failed] ? FAILED : 0;
}

int run_command(const std::vector<std::string> &arguments) {
    std::vector<Check> all;
    for (auto part : {hazards, pool_hazards, context_checks, order_checks, memory_checks, virtual_memory_checks,
                      capture_checks, graph_checks, user_object_checks, library_checks}) {
        for (Check &check : part()) all.push_back(std::move(check));
    }
    // The order of the table.
    std::stable_sort(all.begin(), all.end(), [](const Check &a, const Check &b) { return a.kind < b.kind; });

    if (arguments.size() == 2 && arguments[0] == "--run") {
        if (arguments[1] == MACHINE) return run_here(describe_machine);
        for (const Check &check : all) {
            if (check.name == arguments[1]) return run_here(check.run);
        }
        return refuse("no check is named " + arguments[1] + "; see --list");
    }

    std::vector<Check> chosen;
    std::chrono::seconds limit = 120s;
    bool only_list = false;
    for (auto next = arguments.begin(); next != arguments.end(); ++next) {
        if (*next == "--help" || *next == "-h") {
            std::fputs(USAGE, stdout);
            return 0;
        } else if (*next == "--list") {
            only_list = true;
        } else if (*next == "--time-limit") {
            char *rest = nullptr;
            long seconds = ++next == arguments.end() ? 0 : std::strtol(next->c_str(), &rest, 10);
            if (seconds < 1 || seconds > 86400 || *rest) return refuse("--time-limit takes 1 to 86400 seconds");
            limit = std::chrono::seconds(seconds);
        } else {
            size_t before = chosen.size();
            auto matches = [&](const Check &check) { return check.name.rfind(*next, 0) == 0; };
            std::copy_if(all.begin(), all.end(), std::back_inserter(chosen), matches);
            if (chosen.size() == before) return refuse(*next + " is no option and starts no check's name; see --help");
        }
    }
    if (chosen.empty()) chosen = all;
    if (!only_list) return print_table(chosen, limit);
    for (const Check &check : chosen) std::puts(check.name.c_str());
    return 0;
}

} // namespace

} // namespace gpu

int main(int count, char **arguments) { return gpu::run_command({arguments + 1, arguments + count}); }
