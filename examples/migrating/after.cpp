// before.cpp, moved to cukeep.
#include <cukeep.hpp>

using cublasHandle_t = struct cublasContext *;

static cukeep::handle owner;

cublasHandle_t blas() {
    if (!owner) owner = cukeep::make<cukeep_handle_create>(0, "cublas");
    return static_cast<cublasHandle_t>(cukeep::get<cukeep_handle_native>(owner));
}

int main() { return blas() ? 0 : 1; }
