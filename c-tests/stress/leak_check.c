/* Linked into each program by scripts/deep/sanitizers. Says in which processes no leaks are looked for:
 *
 * - A forked child. It abandons all that it inherited, which is the contract.
 * - One that has outlived its main thread. glibc then loses its own list of that thread's thread-local destructors. */
#define _GNU_SOURCE
#include <pthread.h>
#include <unistd.h>

static pid_t first_process;
static _Atomic int has_main_ended;

static void note_end(void *unused) { (void)unused, has_main_ended = 1; }

__attribute__((constructor)) static void note_start(void) {
    pthread_key_t key;
    first_process = getpid();
    if (pthread_key_create(&key, note_end) == 0) pthread_setspecific(key, &first_process);
}

int __lsan_is_turned_off(void) { return getpid() != first_process || (has_main_ended && gettid() != first_process); }
