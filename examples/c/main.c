/* Creates a stream, an allocator, a buffer and a handle, then destroys parents first, and one id twice. */
#include <cukeep.h>

#include <stdio.h>
#include <stdlib.h>

static void check(cukeep_status status) {
    if (status == CUKEEP_OK) return;
    fprintf(stderr, "%s\n", cukeep_last_error());
    exit(1);
}

/* Stands for the destructor of some library's object. */
static void close_session(void *name) { printf("closed %s\n", (const char *)name); }

int main(void) {
    cukeep_stream stream;
    cukeep_allocator allocator;
    cukeep_buffer buffer;
    check(cukeep_stream_create(CUKEEP_HOST, 0, 0, &stream)); /* or a CUDA ordinal */
    check(cukeep_allocator_create(CUKEEP_HOST, &allocator));
    check(cukeep_buffer_create(allocator, 1024, stream, &buffer));

    void *data;
    check(cukeep_buffer_data(buffer, &data));
    check(cukeep_stream_fill(stream, data, 42, 1024));
    check(cukeep_stream_synchronize(stream));

    /* The session uses the buffer, which uses the allocator and the stream. */
    const cukeep_runtime process = {0};
    cukeep_handle session;
    check(cukeep_handle_adopt(process, "the session", close_session, 0, &session));
    check(cukeep_depend(session.id, buffer.id));

    /* These ids end here, but the session keeps their objects alive. */
    check(cukeep_stream_destroy(stream));
    check(cukeep_allocator_destroy(allocator));
    check(cukeep_buffer_destroy(buffer));
    printf("the buffer still holds %d\n", ((unsigned char *)data)[1023]);

    check(cukeep_handle_destroy(session)); /* releases all four, children first */
    printf("a second destroy gives %s\n", cukeep_status_name(cukeep_handle_destroy(session)));
    return 0;
}
