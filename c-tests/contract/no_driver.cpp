// Asking for CUDA where there is none.
#include "objects.h"

namespace {

void skip_if_there_is_a_driver() {
    if (dlopen("libcuda.so.1", RTLD_LAZY)) skip("this machine has a CUDA driver");
}

void check_cuda_is_unavailable() {
    const auto check_message = [] { CHECK_CONTAINS(cukeep_last_error(), "libcuda.so.1"); };
    CHECK_REFUSED(CUKEEP_ERROR_UNAVAILABLE, cukeep_stream_create, 0, 0, 0), check_message();
    CHECK_REFUSED(CUKEEP_ERROR_UNAVAILABLE, cukeep_stream_borrow, 0, nullptr, 0), check_message();
    CHECK_REFUSED(CUKEEP_ERROR_UNAVAILABLE, cukeep_event_create, 0, 0), check_message();
    CHECK_REFUSED(CUKEEP_ERROR_UNAVAILABLE, cukeep_allocator_create, 0), check_message();
    CHECK_REFUSED(CUKEEP_ERROR_UNAVAILABLE, cukeep_device_runtime, 0), check_message();
    CHECK_REFUSED(CUKEEP_ERROR_UNAVAILABLE, cukeep_handle_create, 0, "cublas"), check_message();
    CHECK_EQ(counters().live, 0);
    CHECK_OK(cukeep_stream_synchronize(host_stream()));
}

} // namespace

CASE(there_are_no_devices_and_nothing_falls_back_to_the_host) {
    skip_if_there_is_a_driver();
    CHECK_EQ(GET(cukeep_device_count), 0);
    check_cuda_is_unavailable();
}

// The empty file hides a real driver, so this runs on any machine.
CASE(a_driver_that_cannot_be_loaded_is_unavailable, env("LD_LIBRARY_PATH", ".")) {
    CHECK_EQ(std::fclose(std::fopen("libcuda.so.1", "w")), 0);
    check_cuda_is_unavailable();
}

CASE(an_ordinal_that_no_machine_has_is_unavailable) {
    CHECK_REFUSED(CUKEEP_ERROR_UNAVAILABLE, cukeep_stream_create, INT32_MAX, 0, 0);
    CHECK_REFUSED(CUKEEP_ERROR_UNAVAILABLE, cukeep_allocator_create, INT32_MAX);
    CHECK_REFUSED(CUKEEP_ERROR_UNAVAILABLE, cukeep_device_runtime, INT32_MAX);
}
