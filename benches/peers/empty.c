/* The least that a shared library can be. */
void bench_do_nothing(void) {}
