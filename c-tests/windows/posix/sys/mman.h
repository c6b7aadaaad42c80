// Anonymous mappings over VirtualAlloc.
#ifndef CUKEEP_TESTS_MMAN_H
#define CUKEEP_TESTS_MMAN_H

#include <cstddef>

enum { PROT_NONE, PROT_READ, PROT_WRITE, MAP_PRIVATE, MAP_ANONYMOUS, MAP_NORESERVE, MADV_DONTNEED, MS_ASYNC };
#define MAP_FAILED reinterpret_cast<void *>(-1)

inline int getpagesize() { return 4096; }
// Readable and writable, unless PROT_NONE.
void *mmap(void *, size_t size, int protection, int, int, int);
// Leaves zeros.
int madvise(void *pages, size_t size, int);
// 0 if the page is mapped.
int msync(void *page, size_t, int);

#endif
