// A CUDA driver whose calls cost nothing, for cukeep, and the same behind the runtime's names, for RMM.
// Its addresses are numbers with no memory behind them, and its streams and events are always done.
#include <cstddef>

#include "../python/replay/idle_driver.h"

using namespace idle_driver;

namespace {

[[gnu::tls_model("initial-exec")]] thread_local uint64_t event_records;
std::atomic<uint64_t> next_address{uint64_t{1} << 40}, bytes_allocated;

int record_event() {
    ++event_records;
    return 0;
}

int allocate(uint64_t *out, size_t size) {
    bytes_allocated += size;
    return give(out, next_address.fetch_add(span(size)));
}

}  // namespace

extern "C" {

// This thread's.
uint64_t null_driver_event_records() { return event_records; }
uint64_t null_driver_bytes_allocated() { return bytes_allocated; }

int cuGetProcAddress_v2(const char *name, void **out, int, uint64_t, int *) {
    return look_up(name, out, {{"cuEventRecord", address(record_event)}, {"cuMemAlloc", address(allocate)}});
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
