/* Linked into each program by scripts/deep/sanitizers. A forked child abandons all that it inherited, which is the
 * contract, so leaks are looked for in the first process alone. */
#include <unistd.h>

static pid_t first_process;

__attribute__((constructor)) static void note_first_process(void) { first_process = getpid(); }

int __lsan_is_turned_off(void) { return getpid() != first_process; }
