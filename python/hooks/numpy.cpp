// NumPy's data allocator. The sizes that NumPy passes to free are not always right, so the ledger's are used.
#include "hooks.h"
#include "interpreter.h"
#include "ledger.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>

namespace {

// A pool that cannot grow hands out a block that another stream is still using, and makes ours wait for that one.
// NumPy writes at once, so it must wait too; but not for ever, since that work may be waiting for our caller.
bool becomes_idle(cukeep_stream stream, hooks::Gil &gil) {
    using namespace std::chrono;
    const auto is_idle = [stream] { return cukeep::get<cukeep_stream_query>(stream) != 0; };
    if (is_idle()) return true;
    gil.give_up();
    for (const auto limit = steady_clock::now() + seconds(2); steady_clock::now() < limit;) {
        std::this_thread::sleep_for(microseconds(100));
        if (is_idle()) return true;
    }
    return false;
}

// NumPy calls with or without the GIL. It is given up only to wait, since taking it back from a busy thread costs
// milliseconds.
void *from_default_allocator(size_t size) {
    hooks::Gil gil;
    const hooks::Allocated allocated = hooks::allocate(CUKEEP_HOST, size, nullptr, &gil);
    std::unique_ptr<void, decltype(&hooks::release)> unless_ready(allocated.pointer, hooks::release);
    return becomes_idle(allocated.stream, gil) ? unless_ready.release() : nullptr;
}

void *numpy_malloc(void *, size_t size) noexcept try {
    size = std::max<size_t>(size, 1);
    try {
        return from_default_allocator(size);
    } catch (const cukeep::error &error) {
        // The second is a default allocator written in Python, once the interpreter has begun to end.
        const bool is_over = error.status() == CUKEEP_ERROR_EXITING || error.status() == CUKEEP_ERROR_RUNTIME_DOWN;
        return is_over ? hooks::allocate_outside(size) : nullptr;
    }
} catch (const std::bad_alloc &) {
    return nullptr;
}

void *numpy_calloc(void *context, size_t count, size_t size) noexcept {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes)) return nullptr;
    void *pointer = numpy_malloc(context, bytes);
    return pointer ? std::memset(pointer, 0, bytes) : nullptr;
}

void *numpy_realloc(void *context, void *pointer, size_t size) noexcept {
    if (!pointer) return numpy_malloc(context, size);
    const std::optional<hooks::Facts> old = hooks::find(pointer);
    void *moved = old ? numpy_malloc(context, size) : nullptr;
    if (!moved) return nullptr;
    std::memcpy(moved, pointer, std::min(size, old->size));
    hooks::release(pointer);
    return moved;
}

void numpy_free(void *, void *pointer, size_t) noexcept { hooks::release(pointer); }

} // namespace

const cukeep_numpy_policy cukeep_numpy_handler{
    "cukeep", 1, {nullptr, numpy_malloc, numpy_calloc, numpy_realloc, numpy_free}};
const char cukeep_numpy_capsule_name[] = "mem_handler";
