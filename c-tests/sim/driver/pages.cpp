#include "pages.h"

#include "object.h"

#include <sys/mman.h>
#include <unistd.h>

#include <vector>

namespace cusim {

namespace {

constexpr size_t LARGEST_ALLOCATION = size_t{1} << 38;

std::map<uintptr_t, uintptr_t> &mappings = *new std::map<uintptr_t, uintptr_t>; // begin, keyed by end
std::map<size_t, std::vector<void *>> &spare_pages = *new std::map<size_t, std::vector<void *>>;

} // namespace

std::shared_ptr<void> map_pages(size_t size) {
    require(size <= LARGEST_ALLOCATION, CUDA_ERROR_OUT_OF_MEMORY);
    size_t length = getpagesize();
    while (length < size) length *= 2;
    std::vector<void *> &spare = spare_pages[length];
    if (spare.empty()) {
        void *fresh = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        require(fresh != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
        mappings[address_of(fresh) + length] = address_of(fresh);
        spare.push_back(fresh);
    }
    void *begin = spare.back();
    spare.pop_back();
    return {begin, [&spare, length](void *pages) {
                madvise(pages, length, MADV_DONTNEED);
                spare.push_back(pages);
            }};
}

bool is_driver_address(uintptr_t address) {
    auto found = mappings.upper_bound(address);
    return found != mappings.end() && found->second <= address;
}

} // namespace cusim
