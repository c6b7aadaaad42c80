/* A runtime that does nothing, so that only the way to it is timed. */

int cudaFree(void *pointer) { return pointer != 0; }

/* The shim has no such name. */
int uncoveredFree(void *pointer) { return pointer != 0; }
