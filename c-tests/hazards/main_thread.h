#ifndef CUKEEP_TESTS_MAIN_THREAD_H
#define CUKEEP_TESTS_MAIN_THREAD_H

#include "harness.h"

// Calls the C library's pthread_join, because AddressSanitizer's knows only threads that it has seen start.
inline void join_main_thread(pthread_t main_thread) {
    const auto join = reinterpret_cast<decltype(&pthread_join)>(dlsym(RTLD_NEXT, "pthread_join"));
    CHECK_EQ(join(main_thread, nullptr), 0);
}

#endif
