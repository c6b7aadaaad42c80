// Finding the driver and the vendors' DLLs. The simulated ones have their names.
#include "support.h"

#include "objects.h"

namespace {

void check_cublas_is(const char *dll) {
    CHECK_OK(cukeep_handle_destroy(GET(cukeep_handle_create, 0, "cublas")));
    CHECK(GetModuleHandleA(dll));
}

} // namespace

CASE(each_library_is_found_on_the_path, simulated_driver()) {
    CHECK(!GetModuleHandleA("nvcuda.dll"));
    for (const char *name : {"cublas", "cublaslt", "cusolver", "cusparse", "curand", "cufft", "cudnn", "cutensor"}) {
        CHECK_OK(cukeep_handle_destroy(GET(cukeep_handle_create, 0, name)));
    }
    CHECK_EQ(counters().released, 8);
}

CASE(cuda_13_is_tried_first, library_path("sim/vendors12"), simulated_driver()) { check_cublas_is("cublas64_13.dll"); }

CASE(a_loaded_copy_is_preferred_and_kept, simulated_driver()) {
    void *copy = load(build_path("sim/vendors12/cublas64_12.dll"));
    check_cublas_is("cublas64_12.dll");
    CHECK_EQ(dlclose(copy), 0);
    check_cublas_is("cublas64_12.dll");
    CHECK(!GetModuleHandleA("cublas64_13.dll"));
}

// This is what Python's os.add_dll_directory calls.
CASE(a_folder_of_add_dll_directory_is_searched) {
    std::string folder = build_path("sim/vendors12");
    std::replace(folder.begin(), folder.end(), '/', '\\');
    CHECK(AddDllDirectory(std::wstring(folder.begin(), folder.end()).c_str()));
    check_cublas_is("cublas64_12.dll");
}

CASE(the_current_folder_is_searched_only_by_a_path) {
    CHECK(SetCurrentDirectoryA(build_path("sim/vendors12").c_str()));
    CHECK_REFUSED(CUKEEP_ERROR_UNAVAILABLE, cukeep_handle_create, 0, "cublas");
    CHECK_CONTAINS(cukeep_last_error(), "cublas64_13.dll or cublas64_12.dll was not found");
    CHECK_CONTAINS(cukeep_last_error(), "to PATH");
    CHECK_OK(cukeep_library_set_path("cublas", "./cublas64_12.dll"));
    check_cublas_is("cublas64_12.dll");
}

CASE(there_is_no_cuquantum, simulated_driver()) {
    CHECK(SetEnvironmentVariableA("CUKEEP_CUSTATEVEC_PATH", nullptr));
    CHECK_REFUSED(CUKEEP_ERROR_UNAVAILABLE, cukeep_handle_create, 0, "custatevec");
    CHECK_CONTAINS(cukeep_last_error(), "NVIDIA ships no custatevec");
}

CASE(without_a_driver_there_are_no_devices) {
    CHECK(SetEnvironmentVariableA("PATH", nullptr));
    CHECK_EQ(GET(cukeep_device_count), 0);
    CHECK_REFUSED(CUKEEP_ERROR_UNAVAILABLE, cukeep_stream_create, 0, 0, 0);
    CHECK_CONTAINS(cukeep_last_error(), "nvcuda.dll");
}
