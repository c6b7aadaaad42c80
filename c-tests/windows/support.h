// What the cases for Windows share.
#ifndef CUKEEP_TESTS_WINDOWS_SUPPORT_H
#define CUKEEP_TESTS_WINDOWS_SUPPORT_H

#include "../hazards/libraries/paths.h"

#include <windows.h>

#include <process.h>

// The fake runtime that RUNTIME names: the "dll", or the copy that is "linked" into the program.
struct Runtime {
    void *dll = parameter("RUNTIME") == "linked" ? nullptr : load(fake_runtime_path());
#define ENTRY(name) decltype(&::fake_##name) name = dll ? SYMBOL(dll, fake_##name) : ::fake_##name
    ENTRY(create);
    ENTRY(destroy);
    ENTRY(use);
    ENTRY(live_count);
    ENTRY(finish_starting);
#undef ENTRY
};

// Loads the plugin, a DLL that runs this function when it detaches.
inline void *load_plugin(void (*at_detach)()) {
    void *plugin = load(plugin_path());
    SYMBOL(plugin, plugin_set_static_destructor)(at_detach);
    return plugin;
}

// Ends the process in the way that WAY names. The status fails a case, unless a destructor ends it first.
[[noreturn]] inline void end_process(int status = 1) {
    const std::string way = parameter("WAY");
    if (way == "ExitProcess") ExitProcess(status);
    if (way == "ExitProcess_on_a_stranger") on_thread([=] { ExitProcess(status); });
    if (way == "exit_on_a_stranger") on_thread([=] { std::exit(status); });
    std::exit(status);
}

// Runs this case again in a new process, which runs the body and exits. Checks that it did so with 0.
inline void in_new_process(const std::function<void()> &body) {
    if (!parameter("IS_NEW_PROCESS").empty()) body(), end_process(0);
    CHECK_EQ(_putenv("IS_NEW_PROCESS=1"), 0);
    CHECK_EQ(_spawnl(_P_WAIT, harness::program_path().c_str(), "again", __argv[1], nullptr), 0);
}

inline size_t count_lines(const wchar_t *path) {
    FILE *file = _wfopen(path, L"rb");
    CHECK(file);
    size_t lines = 0;
    char block[1 << 16];
    while (size_t size = std::fread(block, 1, sizeof block, file)) lines += std::count(block, block + size, '\n');
    std::fclose(file);
    return lines;
}

#endif
