/* Preloaded to spoil one call of the simulated driver. SABOTAGE is the call's name and then "crash", "hang", "print",
 * or a code that it returns without doing anything; with 0, it pretends to succeed. */
#include "sim.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char name[64], effect[16];

static void misbehave(void *unused) {
    (void)unused;
    if (strcmp(effect, "crash") == 0) raise(SIGKILL); /* it leaves no core file */
    while (strcmp(effect, "hang") == 0) pause();
    fputs("a stray line\n", stderr);
}

__attribute__((constructor)) static void sabotage(void) {
    const char *plan = getenv("SABOTAGE");
    int code;
    if (!plan || sscanf(plan, "%63s %15s", name, effect) != 2) abort();
    if (sscanf(effect, "%d", &code) == 1) cusim_fail_call(name, 1, code, CUSIM_FAIL_FOREVER);
    else cusim_set_hook(name, misbehave, NULL);
}
