// A CUDA program that knows nothing of cukeep. Its argument names a scenario, and test_shim_programs.py runs each.
#include "cudart.h"

#include <sim.h>

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <future>
#include <map>
#include <memory>
#include <string>
#include <thread>

extern "C" int cublasCreate_v2(void **handle);
extern "C" int cublasDestroy_v2(void *handle);

#define EXPECT(call, expected) expect(#call, static_cast<long>(call), expected)
#define CHECK(call) EXPECT(call, 0)

namespace {

void expect(const char *call, long actual, long expected) {
    if (actual == expected) return;
    std::fprintf(stderr, "%s gave %ld, not %ld\n", call, actual, expected);
    _exit(1);
}

// Its destructor is as careful as a real pool's, and as unforgiving.
struct Pool {
    Pool() {
        CHECK(cudaSetDevice(1));
        CHECK(cudaStreamCreate(&stream));
        CHECK(cudaMalloc(&memory, 4096));
    }
    ~Pool() {
        int previous = -1;
        CUevent event;
        CHECK(cudaGetDevice(&previous));
        EXPECT(previous >= 0, true);
        CHECK(cudaSetDevice(1));
        CHECK(cudaEventCreate(&event));
        CHECK(cudaEventRecord(event, stream));
        if (waits) CHECK(cudaEventSynchronize(event));
        CHECK(cudaEventDestroy(event));
        if (waits) CHECK(cudaStreamSynchronize(stream));
        CHECK(cudaFree(memory));
        CHECK(cudaStreamDestroy(stream));
        CHECK(cudaSetDevice(previous));
    }
    // A framework's destructors only mark the stream.
    bool waits = true;
    CUstream stream;
    void *memory;
};

struct DriverMemory {
    DriverMemory() {
        CHECK(cuInit(0));
        CHECK(cuDevicePrimaryCtxRetain(&context, 0));
        CHECK(cuCtxSetCurrent(context));
        CHECK(cuMemAlloc(&memory, 4096));
    }
    ~DriverMemory() {
        CHECK(cuCtxPushCurrent(context));
        CHECK(cuMemFree(memory));
        CHECK(cuCtxPopCurrent(nullptr));
        CHECK(cuDevicePrimaryCtxRelease(0));
    }
    CUcontext context;
    CUdeviceptr memory;
};

struct Handle {
    Handle() {
        CHECK(cudaSetDevice(0));
        CHECK(cublasCreate_v2(&handle));
    }
    ~Handle() {
        CHECK(cudaSetDevice(0));
        CHECK(cublasDestroy_v2(handle));
    }
    void *handle;
};

void use_thread_local_handle() { thread_local Handle handle; }

// A thread that does one thing now, and another when it is stopped.
struct Worker {
    Worker(void (*first)(), void (*last)()) {
        thread = std::thread([=] {
            first();
            started.set_value();
            stopped.get_future().wait();
            last();
        });
        started.get_future().wait();
    }
    ~Worker() {
        stopped.set_value();
        thread.join();
    }
    std::promise<void> started, stopped;
    std::thread thread;
};

// Made before the driver starts, and so destroyed after its teardown.
std::unique_ptr<Pool> pool;
std::unique_ptr<DriverMemory> driver_memory;
std::unique_ptr<Worker> worker;

void in_child(void (*body)()) {
    const pid_t child = fork();
    if (child == 0) {
        body();
        std::exit(0);
    }
    int status = -1;
    EXPECT(waitpid(child, &status, 0), child);
    CHECK(status);
}

// Returns once another thread is inside cublasDestroy, where it stays for this long.
void begin_slow_destroy(useconds_t microseconds) {
    static useconds_t delay;
    static auto &inside = *new std::promise<void>;
    delay = microseconds;
    auto hook = [](void *) {
        inside.set_value();
        usleep(delay);
    };
    cusim_set_hook("cublasDestroy", hook, nullptr);
    std::thread([] { Handle(); }).detach();
    inside.get_future().wait();
}

void pool_in_a_static() {
    pool = std::make_unique<Pool>();
    cusim_register_teardown();
}

void driver_memory_in_a_static() {
    driver_memory = std::make_unique<DriverMemory>();
    cusim_register_teardown();
}

void handle_in_a_workers_thread_local() {
    worker = std::make_unique<Worker>(use_thread_local_handle, [] {});
    cusim_register_teardown();
}

void destroy_in_progress() {
    begin_slow_destroy(150'000);
    cusim_register_teardown();
}

void exit_on_a_thread_that_never_called() {
    begin_slow_destroy(150'000);
    std::thread([] { std::exit(0); }).join();
}

void call_that_never_returns() {
    cusim_print_violations(0);
    begin_slow_destroy(3'000'000'000);
}

void live_thread_during_exit() {
    worker = std::make_unique<Worker>([] { CHECK(cudaSetDevice(0)); },
                                      [] {
                                          void *memory;
                                          EXPECT(cudaSetDevice(0), CUDA_ERROR_DEINITIALIZED);
                                          EXPECT(cudaStreamSynchronize(nullptr), CUDA_ERROR_DEINITIALIZED);
                                          EXPECT(cudaMalloc(&memory, 1), CUDA_ERROR_DEINITIALIZED);
                                      });
}

void forked_worker() {
    pool = std::make_unique<Pool>();
    use_thread_local_handle();
    in_child([] {});
    EXPECT(cusim_is_alive(CUSIM_DEVICE_MEMORY, pool->memory), true);
    pool.reset();
    CHECK(cusim_live_count(CUSIM_DEVICE_MEMORY));
}

void forked_worker_drops_what_it_inherited() {
    pool = std::make_unique<Pool>();
    driver_memory = std::make_unique<DriverMemory>();
    in_child([] {
        pool->waits = false;
        pool.reset();
        std::thread([] { driver_memory.reset(); }).join();
    });
    EXPECT(cusim_is_alive(CUSIM_DEVICE_MEMORY, pool->memory), true);
    pool.reset();
    driver_memory.reset();
}

void forked_worker_tries_real_work() {
    pool = std::make_unique<Pool>();
    in_child([] {
        const long calls = cusim_call_count(nullptr);
        void *pointer;
        CUevent event;
        CHECK(cudaFree(pool->memory));
        CHECK(cudaSetDevice(0));
        CHECK(cudaEventCreate(&event));
        CHECK(cudaEventRecord(event, pool->stream));
        EXPECT(cudaEventSynchronize(event), CUDA_ERROR_NOT_INITIALIZED);
        EXPECT(cudaMalloc(&pointer, 1), CUDA_ERROR_NOT_INITIALIZED);
        EXPECT(cudaStreamSynchronize(pool->stream), CUDA_ERROR_NOT_INITIALIZED);
        EXPECT(cuInit(0), CUDA_ERROR_NOT_INITIALIZED);
        EXPECT(cublasCreate_v2(&pointer), 1);
        in_child([] { EXPECT(cudaStreamSynchronize(nullptr), CUDA_ERROR_NOT_INITIALIZED); });
        EXPECT(cusim_call_count(nullptr), calls);
    });
    pool.reset();
}

void ordinary_life() {
    Pool();
    DriverMemory();
    std::thread(use_thread_local_handle).join();
    EXPECT(cusim_call_count("cublasDestroy"), 1);
    CHECK(cusim_live_count(CUSIM_ALL));
    EXPECT(cudaSetDevice(99), CUDA_ERROR_INVALID_DEVICE);
}

void child_of_a_parent_that_only_loaded_cuda() { in_child(ordinary_life); }

void child_of_a_parent_that_failed_to_start_cuda() {
    cusim_set_init_result(CUDA_ERROR_NO_DEVICE);
    EXPECT(cuInit(0), CUDA_ERROR_NO_DEVICE);
    cusim_set_init_result(0);
    in_child(ordinary_life);
}

} // namespace

#define SCENARIO(name) {#name, name}

int main(int argc, char **argv) {
    const std::map<std::string, void (*)()> scenarios = {
        SCENARIO(pool_in_a_static),
        SCENARIO(driver_memory_in_a_static),
        SCENARIO(handle_in_a_workers_thread_local),
        SCENARIO(destroy_in_progress),
        SCENARIO(exit_on_a_thread_that_never_called),
        SCENARIO(call_that_never_returns),
        SCENARIO(live_thread_during_exit),
        SCENARIO(forked_worker),
        SCENARIO(forked_worker_drops_what_it_inherited),
        SCENARIO(forked_worker_tries_real_work),
        SCENARIO(ordinary_life),
        SCENARIO(child_of_a_parent_that_only_loaded_cuda),
        SCENARIO(child_of_a_parent_that_failed_to_start_cuda),
    };
    scenarios.at(argc == 2 ? argv[1] : "")();
}
