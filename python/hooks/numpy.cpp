// NumPy's data allocator.
#include "hooks.h"
#include "interpreter.h"
#include "lock.h"
#include "memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <thread>
#include <unordered_map>

namespace {

// NumPy tells realloc no old size. A header before the data would change the sizes that statistics and logs show, and
// could not be read once a shutdown has released the memory, so the sizes are kept here.
struct Array {
    size_t size;
    // From the C library, when cukeep could give no more.
    bool is_outside;
    // More than 1 if a shutdown released older arrays at this address, which are taken to be freed first.
    size_t count;
};

// A forked child keeps it, to resize what it inherited.
auto &arrays = *new std::unordered_map<void *, Array>;

// Frees the memory if there is no room for its entry.
void *add_array(std::unique_ptr<void, void (*)(void *)> memory, size_t size, bool is_outside) {
    if (!memory) return nullptr;
    const std::lock_guard guard(hooks::lock);
    Array &array = arrays[memory.get()];
    array = {size, is_outside, array.count + 1};
    return memory.release();
}

// 0 for an unknown pointer.
size_t size_of_array(void *pointer) {
    const std::lock_guard guard(hooks::lock);
    const auto found = arrays.find(pointer);
    return found == arrays.end() ? 0 : found->second.size;
}

// Returns whether the memory is the C library's.
bool remove_array(void *pointer) {
    const std::lock_guard guard(hooks::lock);
    const auto found = arrays.find(pointer);
    return found != arrays.end() && --found->second.count == 0 && arrays.extract(found).mapped().is_outside;
}

// The stream of every array. It is given no work, and is replaced once a fork or a shutdown has taken it.
cukeep_stream own_stream() {
    static std::atomic<uint64_t> shared{0};
    uint64_t id = shared;
    if (void *unused; id != 0 && cukeep_stream_native({id}, &unused) == CUKEEP_OK) return {id};
    cukeep::stream made = cukeep::make<cukeep_stream_create>(CUKEEP_HOST, 0, 0);
    if (!shared.compare_exchange_strong(id, made.id())) return {id};
    cukeep_destroy(id);
    return made.release();
}

// A pool that cannot grow hands out a block that another stream is still using, and makes ours wait for that one.
// NumPy writes at once, so it must wait too; but not for ever, since that work may be waiting for our caller.
bool becomes_idle(cukeep_stream stream) {
    using namespace std::chrono;
    const auto is_idle = [stream] { return cukeep::get<cukeep_stream_query>(stream) != 0; };
    if (is_idle()) return true;
    hooks::give_up_gil();
    for (const auto limit = steady_clock::now() + seconds(2); steady_clock::now() < limit;) {
        std::this_thread::sleep_for(microseconds(100));
        if (is_idle()) return true;
    }
    return false;
}

void release_inside(void *pointer) { hooks::release(CUKEEP_HOST, pointer); }

// NumPy calls with or without the GIL. It is given up only to wait, since taking it back from a busy thread costs
// milliseconds.
struct WaitsWithoutGil : hooks::GilScope {
    WaitsWithoutGil() { cukeep_set_wait_hook([]() noexcept -> int32_t { return hooks::give_up_gil(), 0; }); }
    ~WaitsWithoutGil() { cukeep_set_wait_hook(nullptr); }
};

void *from_default_allocator(size_t size) {
    const WaitsWithoutGil gil;
    const hooks::SharedSource source = hooks::default_source(CUKEEP_HOST);
    const cukeep_stream stream = own_stream();
    std::unique_ptr<void, void (*)(void *)> memory(hooks::allocate(source, size, stream), release_inside);
    return becomes_idle(stream) ? add_array(std::move(memory), size, false) : nullptr;
}

void *numpy_malloc(void *, size_t size) noexcept try {
    size = std::max<size_t>(size, 1);
    try {
        return from_default_allocator(size);
    } catch (const cukeep::error &error) {
        // The second is a default allocator written in Python, once the interpreter has begun to end.
        const bool is_over = error.status() == CUKEEP_ERROR_EXITING || error.status() == CUKEEP_ERROR_RUNTIME_DOWN;
        return is_over ? add_array({std::malloc(size), std::free}, size, true) : nullptr;
    }
} catch (const std::bad_alloc &) {
    return nullptr;
}

void numpy_free(void *, void *pointer, size_t) noexcept {
    remove_array(pointer) ? std::free(pointer) : release_inside(pointer);
}

// Reading a page that was never written takes no memory, and writing it does.
void clear_if_dirty(char *page, size_t size) {
    if (page[0] != 0 || std::memcmp(page, page + 1, size - 1) != 0) std::memset(page, 0, size);
}

// Makes pages read as zeros without touching them. That holds only for private, anonymous memory, and a callback
// allocator may give any kind. MADV_FREE refuses the other kinds.
bool discard(char *pages, size_t size) {
    return madvise(pages, size, MADV_FREE) == 0 && madvise(pages, size, MADV_DONTNEED) == 0;
}

// Pages that are in memory are never discarded: the allocator may have registered them with a device.
void clear_pages(char *pages, size_t count, size_t page_size) {
    unsigned char states[4096];
    for (size_t batch; count > 0; count -= batch) {
        batch = std::min(count, sizeof states);
        if (mincore(pages, batch * page_size, states) != 0) std::memset(states, 1, batch);
        for (size_t first = 0, last; first < batch; first = last) {
            const bool is_resident = states[first] & 1;
            for (last = first + 1; last < batch && (states[last] & 1) == is_resident;) ++last;
            char *const end = pages + (last - first) * page_size;
            if (!is_resident && discard(pages, end - pages)) pages = end;
            for (; pages < end; pages += page_size) clear_if_dirty(pages, page_size);
        }
    }
}

void *clear(void *pointer, size_t size) {
    // From this size on, the C library's calloc leaves new pages alone too.
    constexpr size_t MIN_LAZY_SIZE = 128 << 10;
    const size_t page_size = getpagesize();
    if (size < std::max(MIN_LAZY_SIZE, page_size)) return std::memset(pointer, 0, size);
    const size_t head = -reinterpret_cast<uintptr_t>(pointer) % page_size, tail = (size - head) % page_size;
    char *const start = static_cast<char *>(pointer);
    clear_pages(start + head, (size - head) / page_size, page_size);
    std::memset(start + size - tail, 0, tail);
    return std::memset(start, 0, head);
}

void *numpy_calloc(void *context, size_t count, size_t size) noexcept {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes)) return nullptr;
    void *pointer = numpy_malloc(context, bytes);
    return pointer ? clear(pointer, bytes) : nullptr;
}

void *numpy_realloc(void *context, void *pointer, size_t size) noexcept {
    if (!pointer) return numpy_malloc(context, size);
    const size_t old_size = size_of_array(pointer);
    void *moved = old_size ? numpy_malloc(context, size) : nullptr;
    if (!moved) return nullptr;
    std::memcpy(moved, pointer, std::min(size, old_size));
    numpy_free(context, pointer, old_size);
    return moved;
}

} // namespace

const cukeep_numpy_policy cukeep_numpy_handler{
    "cukeep", 1, {nullptr, numpy_malloc, numpy_calloc, numpy_realloc, numpy_free}};
const char cukeep_numpy_capsule_name[] = "mem_handler";
