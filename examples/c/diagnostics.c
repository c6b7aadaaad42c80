/* Forgets a pointer of a pool on CUDA device 0, and asks who holds the pool. Try CUKEEP_DIAGNOSTICS=leaks,strict. */
#include <cukeep.h>

#include <stdio.h>
#include <stdlib.h>

static void check(cukeep_status status) {
    if (status == CUKEEP_OK) return;
    fprintf(stderr, "%s\n", cukeep_last_error());
    exit(1);
}

int main(void) {
    const cukeep_stream default_stream = {0};
    cukeep_allocator pool;
    void *forgotten;
    check(cukeep_allocator_create_from_description(0, "pool(64MiB)", &pool));
    check(cukeep_set_label(pool.id, "scratch"));
    check(cukeep_malloc(pool, 4096, default_stream, &forgotten));
    check(cukeep_allocator_destroy(pool));

    char text[4096];
    size_t length;
    check(cukeep_why_alive(pool.id, text, sizeof text, &length));
    fputs(text, stdout);

    cukeep_handle snapshot;
    void *json;
    check(cukeep_snapshot_create(&snapshot));
    check(cukeep_handle_native(snapshot, &json));
    fputs(json, stdout);
    check(cukeep_handle_destroy(snapshot));

    return cukeep_allocator_destroy(pool) == CUKEEP_ERROR_STALE ? 0 : 1;
}
