#include "child.h"

#include "check.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <sstream>
#include <system_error>

namespace gpu {

namespace {

int checked(int result, const char *call) {
    if (result < 0) throw std::system_error(errno, std::generic_category(), call);
    return result;
}

Outcome read_output(int file) {
    std::string text(64 * KIB, '\0');
    text.resize(checked(static_cast<int>(pread(file, text.data(), text.size(), 0)), "pread"));
    Outcome outcome{Verdict::failed, "", ""};
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
        if (line.rfind(REPORT, 0) == 0) outcome.report = line.substr(std::strlen(REPORT));
        else outcome.other_output += line + "\n";
    }
    return outcome;
}

} // namespace

void end_with_parent() { prctl(PR_SET_PDEATHSIG, SIGKILL); }

Outcome run_child(const std::string &name, std::chrono::seconds limit) {
    // Unlike a pipe, a file never makes the child wait.
    int output = checked(memfd_create("output", MFD_CLOEXEC), "memfd_create");
    pid_t child = checked(fork(), "fork");
    if (child == 0) {
        end_with_parent();
        dup2(output, STDOUT_FILENO);
        dup2(output, STDERR_FILENO);
        execl("/proc/self/exe", "cukeep-gpu-check", "--run", name.c_str(), static_cast<char *>(nullptr));
        std::perror("/proc/self/exe");
        _exit(127);
    }

    int status = 0;
    bool ended = eventually([&] { return checked(waitpid(child, &status, WNOHANG), "waitpid") == child; }, limit);
    if (!ended) {
        kill(child, SIGKILL);
        waitpid(child, &status, 0);
    }
    Outcome outcome = read_output(output);
    close(output);

    // A child that has reported success can still crash or hang as it exits.
    std::string when = outcome.report.empty() ? "" : " at exit";
    int code = WEXITSTATUS(status);
    if (!ended) outcome.report = "timed out" + when + " after " + std::to_string(limit.count()) + " s";
    else if (WIFSIGNALED(status)) outcome.report = "died" + when + ": " + strsignal(WTERMSIG(status));
    else if (outcome.report.empty()) outcome.report = "exited with " + std::to_string(code) + " and no report";
    else if (code == 0) outcome.verdict = Verdict::passed;
    else if (code == SKIPPED) outcome.verdict = Verdict::skipped;
    else if (code != FAILED) outcome.report = "exited with " + std::to_string(code);
    return outcome;
}

} // namespace gpu
