/* `launch PROGRAM ARGUMENTS...` runs a program, and writes its exit code to the file `exit-code`.
 *
 * Wine's server sends SIGKILL to a Linux process that outlasts its Windows process by about half a second, as one can
 * on a busy machine. The exit code is then lost to a Linux parent, but not to a Windows one. */
#include <windows.h>

#include <stdio.h>
#include <wchar.h>

static int fail(const char *what) {
    fprintf(stderr, "launch: %s failed with error %lu\n", what, GetLastError());
    return 1;
}

int main(void) {
    wchar_t *command = GetCommandLineW();
    command = wcschr(command + 1, *command == L'"' ? L'"' : L' ');
    if (!command) return fail("finding the program's name");
    command += 1 + wcsspn(command + 1, L" ");

    STARTUPINFOW startup = {.cb = sizeof startup};
    PROCESS_INFORMATION child;
    DWORD code;
    if (!CreateProcessW(NULL, command, NULL, NULL, TRUE, 0, NULL, NULL, &startup, &child)) return fail("starting");
    WaitForSingleObject(child.hProcess, INFINITE);
    if (!GetExitCodeProcess(child.hProcess, &code)) return fail("waiting");

    char own_word[32]; /* from harness::end_process */
    snprintf(own_word, sizeof own_word, "exit-code.%lu", child.dwProcessId);
    if (MoveFileA(own_word, "exit-code")) return 0;
    FILE *file = fopen("exit-code", "w");
    return file && fprintf(file, "%lu", code) > 0 && fclose(file) == 0 ? 0 : fail("writing the exit code");
}
