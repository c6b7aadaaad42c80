// Runs one case, or lists them all for conftest.py. It calls nothing of cukeep's, so a program need not link it.
#include "harness.h"

#include <chrono>

namespace {

struct Case {
    std::string name;
    std::string listing; // the name, the source file and the options, separated by tabs
    void (*body)();
};

std::vector<Case> &cases() {
    static std::vector<Case> all;
    return all;
}

Option option(const char *key, const std::string &value) { return {'\t' + std::string(key) + '=' + value}; }

// Whether the condition has this value at some point within the limit.
bool reaches(bool value, const std::function<bool()> &condition, std::chrono::milliseconds limit) {
    const auto deadline = std::chrono::steady_clock::now() + limit;
    while (std::chrono::steady_clock::now() < deadline) {
        if (condition() == value) return true;
        usleep(200);
    }
    return condition() == value;
}

} // namespace

Option repeat(int times) { return option("repeat", std::to_string(times)); }
Option time_limit(int seconds) { return option("time_limit", std::to_string(seconds)); }
Option env(const char *name, const char *value) { return option("env", std::string(name) + '=' + value); }
Option library_path(const char *folder) { return option("library_path", folder); }
Option simulated_driver() { return {library_path("sim").text + library_path("sim/vendors").text}; }
Option twin(const char *text) { return option("twin_text", text); }
Option twin(int signal) { return option("twin_signal", std::to_string(signal)); }

Option each(const char *name, std::initializer_list<const char *> values) {
    Option all;
    for (const char *value : values) all.text += option("each", std::string(name) + '=' + value).text;
    return all;
}

std::string parameter(const char *name) {
    const char *value = std::getenv(name);
    return value ? value : "";
}

std::string build_path(const std::string &relative) {
    const std::string path = harness::program_path();
    return path.substr(0, path.rfind("test-programs/")) + relative;
}

void hazard_ahead() { std::fputs("hazard ahead\n", stderr); }

void skip(const char *reason) {
    std::fputs(reason, stderr);
    harness::end_process(77);
}

bool eventually(const std::function<bool()> &condition) { return reaches(true, condition, std::chrono::seconds(10)); }

bool for_a_while(const std::function<bool()> &condition) {
    return !reaches(false, condition, std::chrono::milliseconds(50));
}

void on_threads(int count, const std::function<void(int)> &body) {
    Latch start;
    std::vector<std::thread> threads;
    for (int index = 0; index < count; ++index) {
        threads.emplace_back([&, index] {
            start.wait();
            body(index);
        });
    }
    start.open();
    for (std::thread &thread : threads) thread.join();
}

void on_thread(const std::function<void()> &body) { std::thread(body).join(); }

bool harness::add_case(const char *file, const char *name, void (*body)(), std::initializer_list<Option> options) {
    std::string stem = file;
    stem.erase(stem.rfind('.')).erase(0, stem.rfind('/') + 1);
    Case added{stem + '.' + name, stem + '.' + name + '\t' + file, body};
    for (const Option &one : options) added.listing += one.text;
    cases().push_back(added);
    return true;
}

void harness::fail(const char *file, int line, const std::string &what) {
    std::fprintf(stderr, "%s:%d: check failed: %s\n", file, line, what.c_str());
    end_process(1);
}

void harness::check_contains(const char *file, int line, const std::string &text, const std::string &part) {
    if (text.find(part) == std::string::npos) fail(file, line, show(text) + " lacks " + show(part));
}

int main(int argc, char **argv) {
    harness::prepare_process();
    const std::string wanted = argc == 2 ? argv[1] : "";
    if (wanted == "--list") {
        for (const Case &one : cases()) std::puts(one.listing.c_str());
        return 0;
    }
    for (const Case &one : cases()) {
        if (one.name != wanted) continue;
        one.body();
        return 0;
    }
    std::fprintf(stderr, "usage: %s --list | <file stem>.<case>\n", argv[0]);
    return 2;
}
