// Loading the library, in a program that is not linked to it.
#include "library.h"

// The simulated driver is on the path, so that there is a CUDA to load.
CASE(loading_and_host_objects_start_no_thread_and_load_no_cuda, simulated_driver()) {
    CHECK(!is_loaded(cukeep_path()));
    void *cukeep = load(cukeep_path());
    CHECK_EQ(thread_count(), 1);
    cukeep_stream stream;
    cukeep_allocator memory;
    cukeep_buffer buffer;
    CHECK_EQ(SYMBOL(cukeep, cukeep_stream_create)(CUKEEP_HOST, 0, 0, &stream), CUKEEP_OK);
    CHECK_EQ(SYMBOL(cukeep, cukeep_allocator_create)(CUKEEP_HOST, &memory), CUKEEP_OK);
    CHECK_EQ(SYMBOL(cukeep, cukeep_buffer_create)(memory, 1, stream, &buffer), CUKEEP_OK);
    for (uint64_t id : {buffer.id, memory.id, stream.id}) CHECK_EQ(SYMBOL(cukeep, cukeep_destroy)(id), CUKEEP_OK);
    CHECK_EQ(thread_count(), 1);
    CHECK(!is_loaded("libcuda.so.1"));

    int32_t devices;
    CHECK_EQ(SYMBOL(cukeep, cukeep_device_count)(&devices), CUKEEP_OK);
    CHECK(is_loaded("libcuda.so.1"));
}

CASE(loading_installs_no_signal_handler) {
    const auto handlers = [] {
        std::vector<void (*)(int)> all;
        for (int signal = 1; signal <= SIGRTMAX; ++signal) {
            struct sigaction action {};
            sigaction(signal, nullptr, &action);
            all.push_back(action.sa_handler);
        }
        return all;
    };
    const auto before = handlers();
    cukeep_stream stream;
    CHECK_EQ(SYMBOL(load(cukeep_path()), cukeep_stream_create)(CUKEEP_HOST, 0, 0, &stream), CUKEEP_OK);
    CHECK(handlers() == before);
}

CASE(a_malformed_wait_limit_harms_nothing, each("CUKEEP_WAIT_LIMIT_MS", {"soon", "-1", "99999999999999999999999"})) {
    CHECK_EQ(SYMBOL(load(cukeep_path()), cukeep_runtime_shutdown)({0}, CUKEEP_SHUTDOWN_RELEASE), CUKEEP_OK);
}
