// A CUDA driver whose calls cost nothing, for cukeep, and the same behind the runtime's names, for RMM.
// Its addresses are numbers with no memory behind them, and its streams and events are always done.
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string_view>

namespace {

constexpr uint64_t primary_context = 16;
constexpr uint64_t page = 2 << 20;

// What each call touches is per thread, so that the driver adds no contention.
[[gnu::tls_model("initial-exec")]] thread_local uint64_t event_records;
[[gnu::tls_model("initial-exec")]] thread_local uint64_t contexts_pushed;
std::atomic<uint64_t> next_handle{4096}, next_address{uint64_t{1} << 40}, bytes_allocated;

template <class T> int give(T *out, T value) {
    *out = value;
    return 0;
}

int succeed() { return 0; }
int give_zero(int *out) { return give(out, 0); }
int give_one(int *out) { return give(out, 1); }
int create(uint64_t *out) { return give(out, next_handle += 16); }
int retain_context(uint64_t *out) { return give(out, primary_context); }
int context_state(int, int *flags, int *active) { return give_zero(flags) | give_one(active); }
int context_of(void *, uint64_t *out) { return retain_context(out); }
int current_context(uint64_t *out) { return give(out, contexts_pushed ? primary_context : 0); }
int is_capturing(void *, int *out) { return give_zero(out); }

int push_context() {
    ++contexts_pushed;
    return 0;
}

int pop_context(uint64_t *out) {
    --contexts_pushed;
    return out ? retain_context(out) : 0;
}

int record_event() {
    ++event_records;
    return 0;
}

// No two allocations touch, so neither side can merge them.
int allocate(uint64_t *out, size_t size) {
    bytes_allocated += size;
    return give(out, next_address.fetch_add((size / page + 2) * page));
}

template <class Function> void *address(Function *function) { return reinterpret_cast<void *>(function); }

}  // namespace

extern "C" {

// This thread's.
uint64_t null_driver_event_records() { return event_records; }
uint64_t null_driver_bytes_allocated() { return bytes_allocated; }

int cuGetProcAddress_v2(const char *name, void **out, int, uint64_t, int *) {
    static const std::map<std::string_view, void *> with_effects{
        {"cuCtxGetCurrent", address(current_context)},
        {"cuCtxGetId", address(context_of)},
        {"cuCtxPopCurrent", address(pop_context)},
        {"cuCtxPushCurrent", address(push_context)},
        {"cuDeviceGet", address(give_zero)},
        {"cuDeviceGetCount", address(give_one)},
        {"cuDevicePrimaryCtxGetState", address(context_state)},
        {"cuDevicePrimaryCtxRetain", address(retain_context)},
        {"cuEventCreate", address(create)},
        {"cuEventRecord", address(record_event)},
        {"cuMemAlloc", address(allocate)},
        {"cuStreamCreateWithPriority", address(create)},
        {"cuStreamGetCtx", address(context_of)},
        {"cuStreamIsCapturing", address(is_capturing)},
    };
    auto found = with_effects.find(name);
    return give(out, found == with_effects.end() ? address(succeed) : found->second);
}

int cudaEventCreateWithFlags(uint64_t *out, unsigned) { return create(out); }
int cudaEventDestroy(void *) { return 0; }
int cudaEventRecord(void *, void *) { return record_event(); }
int cudaEventSynchronize(void *) { return 0; }
int cudaFree(void *) { return 0; }
int cudaGetLastError() { return 0; }
int cudaMalloc(uint64_t *out, size_t size) { return allocate(out, size); }
int cudaStreamWaitEvent(void *, void *, unsigned) { return 0; }
const char *cudaGetErrorName(int) { return "cudaSuccess"; }
const char *cudaGetErrorString(int) { return "no error"; }
}
