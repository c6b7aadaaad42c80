/* Times a call through the shim, and cukeep's gate alone, each less a direct call timed in the same round. */
#include <cukeep.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

int cudaFree(void *pointer);
int uncoveredFree(void *pointer);

enum { CALLS = 20000, ROUNDS = 201, GOAL = 15 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

#define NANOSECONDS_EACH(result, statement)                     \
    double result = -now();                                     \
    for (int call = 0; call < CALLS; ++call) statement;         \
    result = (result + now()) / CALLS

static int gated_free(void) {
    const cukeep_runtime process = {0};
    if (cukeep_runtime_enter(process) != CUKEEP_OK) abort();
    uncoveredFree(NULL);
    return cukeep_runtime_leave(process);
}

struct samples {
    double direct[ROUNDS], gate[ROUNDS], shim[ROUNDS];
};

static void *measure(void *out) {
    struct samples *samples = out;
    for (int round = 0; round < ROUNDS; ++round) {
        NANOSECONDS_EACH(direct, uncoveredFree(NULL));
        NANOSECONDS_EACH(gate, gated_free());
        NANOSECONDS_EACH(shim, cudaFree(NULL));
        samples->direct[round] = direct;
        samples->gate[round] = gate - direct;
        samples->shim[round] = shim - direct;
    }
    return NULL;
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Returns the median. */
static double report(const char *name, double *times) {
    qsort(times, ROUNDS, sizeof *times, compare);
    printf("  %-18s%6.1f ns  (quartiles %.1f to %.1f)\n", name, times[ROUNDS / 2], times[ROUNDS / 4],
           times[ROUNDS * 3 / 4]);
    return times[ROUNDS / 2];
}

int main(void) {
    static struct samples ours, others;
    for (int threads = 1; threads <= 2; ++threads) {
        pthread_t other;
        if (threads == 2 && pthread_create(&other, NULL, measure, &others)) abort();
        measure(&ours);
        if (threads == 2) pthread_join(other, NULL);
        printf("%d thread%s\n", threads, threads == 1 ? "" : "s");
        report("direct call", ours.direct);
        report("added by the gate", ours.gate);
        const double added = report("added by the shim", ours.shim);
        printf("  the goal of %d ns is %s\n", GOAL, added <= GOAL ? "met" : "missed");
    }
    /* Only the shim makes this call succeed, so a run that timed something else fails. */
    cukeep_runtime_shutdown((cukeep_runtime){0}, CUKEEP_SHUTDOWN_ABANDON);
    return cudaFree(&ours);
}
