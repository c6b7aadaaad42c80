/* The least that a shared library can be. Its function is also the destructor that the Python rows adopt. */
void bench_do_nothing(void *native) { (void)native; }
