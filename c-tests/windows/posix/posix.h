// The little of POSIX that MinGW lacks and the portable tests use. Every file of the Windows build begins with this.
#ifndef CUKEEP_TESTS_POSIX_H
#define CUKEEP_TESTS_POSIX_H

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include <chrono>
#include <thread>

// MinGW's rounds down to a millisecond, which would turn short pauses into busy loops.
#define usleep(microseconds) std::this_thread::sleep_for(std::chrono::nanoseconds(1000LL * (microseconds) + 999'999))

#undef pthread_atfork
inline int pthread_atfork(void (*)(), void (*)(), void (*)()) { return 0; }

enum { _SC_PAGESIZE, _SC_PHYS_PAGES };
long long sysconf(int name);

// There are no signals to block.
constexpr int SIGHUP = 1, SIGUSR1 = 10, SIGUSR2 = 12, SIGALRM = 14, SIGCHLD = 17, SIGPROF = 27;
constexpr int SIGRTMIN = 34, SIGRTMAX = 64;
using sigset_t = int;
#undef pthread_sigmask
inline int pthread_sigmask(int, const sigset_t *, sigset_t *old) { return old ? *old = 0 : 0; }
inline int sigemptyset(sigset_t *set) { return *set = 0; }
inline int sigfillset(sigset_t *set) { return *set = 0; }
inline int sigaddset(sigset_t *, int) { return 0; }
inline int sigismember(const sigset_t *, int) { return 0; }

#endif
