/* Builds allocators for CUDA device 0 from descriptions, shows two failures, and writes allocations.csv. */
#include <cukeep.h>

#include <stdio.h>
#include <stdlib.h>

static void check(cukeep_status status) {
    if (status == CUKEEP_OK) return;
    fprintf(stderr, "%s\n", cukeep_last_error());
    exit(1);
}

static void use_a_pool(cukeep_stream stream) {
    cukeep_allocator allocator;
    void *pointer;
    check(cukeep_allocator_create_from_description(0, "pool(64MiB, maximum=50%) | statistics", &allocator));
    check(cukeep_malloc(allocator, 4096, stream, &pointer));
    check(cukeep_allocator_destroy(allocator)); /* the stack lives until the free */
    check(cukeep_free(pointer, stream));
}

static void show_failures(cukeep_stream stream) {
    cukeep_allocator allocator;
    if (cukeep_allocator_create_from_description(0, "pool(4 gigs)", &allocator) != CUKEEP_OK) puts(cukeep_last_error());

    void *first, *second;
    check(cukeep_allocator_create_from_description(0, "pool(maximum=4096) | logging(allocations.csv)", &allocator));
    check(cukeep_malloc(allocator, 3072, stream, &first));
    if (cukeep_malloc(allocator, 2048, stream, &second) != CUKEEP_OK) puts(cukeep_last_error());
    check(cukeep_free(first, stream));
    check(cukeep_allocator_destroy(allocator));
}

int main(void) {
    cukeep_stream stream;
    check(cukeep_stream_create(0, 0, 0, &stream));
    use_a_pool(stream);
    show_failures(stream);
    check(cukeep_stream_destroy(stream));
    return 0;
}
