// What the cases on the simulated driver share. A violation prints, so it fails a case wherever it happens.
#ifndef CUKEEP_TESTS_CUDA_SUPPORT_H
#define CUKEEP_TESTS_CUDA_SUPPORT_H

#include "library.h"
#include "objects.h"

#include <cuda.h>
#include <sim.h>

#define CHECK_CU(...) CHECK_EQ(static_cast<int>(__VA_ARGS__), 0)

// ---- The driver, called as another library of the process would ----

inline CUcontext primary_context(int device) {
    CUcontext context = nullptr;
    CHECK_CU(cuInit(0));
    CHECK_CU(cuDevicePrimaryCtxRetain(&context, device));
    return context;
}

inline void use_device(int device) { CHECK_CU(cuCtxSetCurrent(primary_context(device))); }

inline CUcontext current_context() {
    CUcontext context = nullptr;
    CHECK_CU(cuCtxGetCurrent(&context));
    return context;
}

// A stream of the current context.
inline CUstream raw_stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
    CUstream stream = nullptr;
    CHECK_CU(cuStreamCreate(&stream, flags));
    return stream;
}

inline CUdeviceptr raw_memory(size_t size) {
    CUdeviceptr address = 0;
    CHECK_CU(cuMemAlloc(&address, size));
    return address;
}

inline void *pointer(CUdeviceptr address) { return reinterpret_cast<void *>(address); }

inline void launch(CUstream stream, const Action &work) {
    CHECK_CU(cuLaunchHostFunc(stream, run_action, new Action(work)));
}

// Returns once the stream is stopped in a host function that cukeep knows nothing of.
inline Stall &stall_native(CUstream stream) {
    Stall &stall = Stall::create();
    launch(stream, [&stall] { stall.stop(); });
    stall.reached.wait();
    return stall;
}

// Runs `hook` at the start of every driver or library call of this name, even during exit.
inline void on_call(const char *name, const Action &hook) {
    cusim_set_hook(name, [](void *action) { (*static_cast<Action *>(action))(); }, new Action(hook));
}

inline void fail_next(const char *name, int code) { cusim_fail_call(name, 1, code, CUSIM_FAIL_ONCE); }

// A stand-in's create and destroy, for the twins.
struct RawLibrary {
    RawLibrary(const char *soname, const char *create_name, const char *destroy_name)
        : create(reinterpret_cast<int (*)(void **)>(find_symbol(load(soname), create_name))),
          destroy(reinterpret_cast<int (*)(void *)>(find_symbol(load(soname), destroy_name))) {}

    void *handle() const {
        void *made = nullptr;
        CHECK_EQ(create(&made), 0);
        return made;
    }

    int (*create)(void **);
    int (*destroy)(void *);
};

inline RawLibrary raw_cublas() { return {"libcublas.so.13", "cublasCreate_v2", "cublasDestroy_v2"}; }

// ---- cukeep's objects ----

inline cukeep_stream new_stream(int device = 0) {
    return GET(cukeep_stream_create, device, CUKEEP_STREAM_NON_BLOCKING, 0);
}
inline cukeep_allocator device_memory(int device = 0) { return GET(cukeep_allocator_create, device); }
inline cukeep_handle new_handle(const char *library, int device = 0) {
    return GET(cukeep_handle_create, device, library);
}

inline CUstream native(cukeep_stream stream) { return static_cast<CUstream>(GET(cukeep_stream_native, stream)); }
inline void *native(cukeep_handle handle) { return GET(cukeep_handle_native, handle); }
inline void *native(cukeep_buffer buffer) { return GET(cukeep_buffer_data, buffer); }

template <class... Objects> void destroy(Objects... objects) { (CHECK_OK(cukeep_destroy(objects.id)), ...); }

// A buffer that is all that keeps its allocator alive.
inline cukeep_buffer buffer_from(cukeep_allocator allocator, cukeep_stream stream, size_t size = KIB) {
    const cukeep_buffer buffer = GET(cukeep_buffer_create, allocator, size, stream);
    destroy(allocator);
    return buffer;
}

inline cukeep_buffer plain_buffer(cukeep_stream stream, size_t size = KIB) {
    return buffer_from(device_memory(), stream, size);
}

// "plain" or "pool".
inline cukeep_allocator allocator_named(const std::string &name, int device = 0) {
    return name == "plain" ? device_memory(device) : pool_over(device_memory(device), MIB, MIB);
}

#define EACH_KIND each("KIND", {"stream", "event", "plain", "pool", "handle", "adopted"})

// The one id that keeps something of the driver's alive. "plain" and "pool" are buffers with all that they depend on,
// and "adopted" is memory in the device's runtime whose destructor is the caller's.
inline uint64_t make(const std::string &kind, int device = 0) {
    if (kind == "stream") return new_stream(device).id;
    if (kind == "event") return GET(cukeep_event_create, device, 0).id;
    if (kind == "handle") return new_handle("cublas", device).id;
    if (kind == "adopted") {
        const cukeep_runtime runtime = GET(cukeep_device_runtime, device);
        CUdeviceptr address = 0;
        on_thread([&] {
            use_device(device);
            address = raw_memory(KIB);
        });
        const auto free = [](void *memory, void *) -> int32_t {
            return cuMemFree(reinterpret_cast<CUdeviceptr>(memory));
        };
        const cukeep_handle handle = GET(cukeep_handle_adopt_with, runtime, pointer(address), +free, nullptr, 0);
        destroy(runtime);
        return handle.id;
    }
    const cukeep_stream stream = new_stream(device);
    const cukeep_buffer buffer = buffer_from(allocator_named(kind, device), stream);
    destroy(stream);
    return buffer.id;
}

inline std::vector<uint64_t> make_one_of_each(int device = 0) {
    std::vector<uint64_t> ids;
    for (const char *kind : {"stream", "event", "plain", "pool", "handle", "adopted"}) {
        ids.push_back(make(kind, device));
    }
    return ids;
}

inline void destroy_all(const std::vector<uint64_t> &ids) {
    for (uint64_t id : ids) CHECK_OK(cukeep_destroy(id));
}

inline cukeep_vendor_error first_vendor_error() {
    cukeep_vendor_error error{};
    error.struct_size = sizeof error;
    CHECK_OK(cukeep_get_first_vendor_error(&error));
    return error;
}

// ---- The end of a case ----

inline std::string leaks() { return cusim_leaks(); }

// Nothing is left in cukeep or in the driver, and no release failed.
inline void check_clean() {
    CHECK_OK(cukeep_flush());
    CHECK_EQ(leaks(), "");
    CHECK_EQ(counters().live, 0);
    CHECK_EQ(counters().queued, 0);
    CHECK_EQ(counters().failed, 0);
    CHECK_EQ(cusim_violation_count(), 0);
}

#endif
