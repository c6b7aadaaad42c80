#include <sys/mman.h>
#include <windows.h>

void *mmap(void *, size_t size, int protection, int, int, int) {
    void *pages = VirtualAlloc(nullptr, size, MEM_RESERVE | MEM_COMMIT, protection ? PAGE_READWRITE : PAGE_NOACCESS);
    return pages ? pages : MAP_FAILED;
}

int madvise(void *pages, size_t size, int) {
    return VirtualFree(pages, size, MEM_DECOMMIT) && VirtualAlloc(pages, size, MEM_COMMIT, PAGE_READWRITE) ? 0 : -1;
}

int msync(void *page, size_t, int) {
    MEMORY_BASIC_INFORMATION region;
    return VirtualQuery(page, &region, sizeof region) && region.State == MEM_COMMIT ? 0 : -1;
}

long long sysconf(int name) {
    MEMORYSTATUSEX status{};
    status.dwLength = sizeof status;
    GlobalMemoryStatusEx(&status);
    return name == _SC_PAGESIZE ? getpagesize() : status.ullTotalPhys / getpagesize();
}
