#include <cukeep.h>
#include <stdio.h>

static void close_file(void *file) { fclose((FILE *)file); }

int main(void) {
    const cukeep_runtime process = {0};
    cukeep_handle file;
    void *native;

    // cukeep owns the pointer from here on, and the program holds an id.
    if (cukeep_handle_adopt(process, tmpfile(), close_file, 0, &file) != CUKEEP_OK ||
        cukeep_handle_native(file, &native) != CUKEEP_OK) {
        fprintf(stderr, "%s\n", cukeep_last_error());
        return 1;
    }
    fputs("some work\n", (FILE *)native);

    cukeep_handle_destroy(file);                           // calls close_file
    puts(cukeep_status_name(cukeep_handle_destroy(file))); // only prints CUKEEP_ERROR_STALE
    return 0;
}
