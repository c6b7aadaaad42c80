// The part of the harness that depends on the system. Dying of a signal is an exit with 128 and its number.
#include "harness.h"

#include <windows.h>

#include <tlhelp32.h>

void harness::prepare_process() {
    SetUnhandledExceptionFilter([](EXCEPTION_POINTERS *exception) -> LONG {
        const DWORD code = exception->ExceptionRecord->ExceptionCode;
        std::fprintf(stderr, "exception %#lx\n", code);
        end_process(128 + (code == EXCEPTION_ACCESS_VIOLATION ? SIGSEGV : SIGILL));
    });
    // There is no cuQuantum for Windows, so cukeep finds its stand-ins only if told.
    SetEnvironmentVariableA("CUKEEP_CUSTATEVEC_PATH", "custatevec.dll");
    SetEnvironmentVariableA("CUKEEP_CUTENSORNET_PATH", "cutensornet.dll");
    std::signal(SIGABRT, [](int signal) { end_process(128 + signal); });
}

// _exit would detach the DLLs.
void harness::end_process(int status) {
    std::fflush(stderr);
    // For launch.c. Once the DLLs are detaching, Wine's server keeps the exit code that it has.
    char name[32], text[16];
    std::snprintf(name, sizeof name, "exit-code.%lu", GetCurrentProcessId());
    const HANDLE file = CreateFileA(name, GENERIC_WRITE, 0, nullptr, CREATE_ALWAYS, 0, nullptr);
    DWORD written;
    WriteFile(file, text, std::snprintf(text, sizeof text, "%d", status), &written, nullptr);
    CloseHandle(file);
    for (;;) TerminateProcess(GetCurrentProcess(), status);
}

std::string harness::program_path() {
    char program[MAX_PATH];
    std::string path(program, GetModuleFileNameA(nullptr, program, sizeof program));
    std::replace(path.begin(), path.end(), '\\', '/');
    return path;
}

void hang_ahead() {
    hazard_ahead();
    std::thread([] { Sleep(300), harness::end_process(128 + SIGALRM); }).detach();
}

void Latch::open() {
    state_ = 1;
    WakeByAddressAll(&state_);
}

void Latch::wait() {
    for (int closed = 0; !is_open();) WaitOnAddress(&state_, &closed, sizeof closed, INFINITE);
}

int thread_count() {
    const HANDLE snapshot = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
    CHECK(snapshot != INVALID_HANDLE_VALUE);
    THREADENTRY32 thread{};
    thread.dwSize = sizeof thread;
    int count = 0;
    for (bool found = Thread32First(snapshot, &thread); found; found = Thread32Next(snapshot, &thread)) {
        count += thread.th32OwnerProcessID == GetCurrentProcessId();
    }
    CloseHandle(snapshot);
    return count;
}

void in_child(const std::function<void()> &) { SKIP_ON_WINDOWS("there is no fork"); }
